#include "proxy/auth/token_source.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "config.h"
#include "proxy/auth/oauth.h"
#include "proxy/base/file.h"

#define POLL_INTERVAL 20

/* It has a byte to spare, which shows that there was too much. */
struct answer {
	uint8_t bytes[OAUTH_ANSWER_MAX + 1];
	size_t len;
};

static bool append(struct answer *answer, const void *data, size_t len)
{
	len = MIN(len, sizeof(answer->bytes) - answer->len);
	memcpy(answer->bytes + answer->len, data, len);
	answer->len += len;
	return answer->len <= OAUTH_ANSWER_MAX;
}

/* --- An endpoint --- */

#if HAVE_CURL
#include <curl/curl.h>

static void start_curl(void)
{
	curl_global_init(CURL_GLOBAL_DEFAULT);
}

static size_t on_data(char *data, size_t size, size_t count, void *answer)
{
	return append(answer, data, count) ? count : 0;
}

static int on_progress(void *request, curl_off_t to_get, curl_off_t got, curl_off_t to_send,
                       curl_off_t sent)
{
	return *((const struct credential_request *)request)->is_cancelled;
}

static void describe_request(CURL *curl, const struct credential_request *request)
{
	const struct oauth_config *oauth = &request->oauth;
	char *scope = oauth->scope ? must(curl_easy_escape(curl, oauth->scope, 0)) : NULL;
	char *form = xasprintf("grant_type=client_credentials%s%s", scope ? "&scope=" : "",
	                       scope ? scope : "");

	curl_easy_setopt(curl, CURLOPT_URL, oauth->url);
	curl_easy_setopt(curl, CURLOPT_USERNAME, oauth->client_id);
	curl_easy_setopt(curl, CURLOPT_PASSWORD, oauth->secret);
	curl_easy_setopt(curl, CURLOPT_COPYPOSTFIELDS, form);
	curl_easy_setopt(curl, CURLOPT_USERAGENT, PACKAGE_NAME "/" PACKAGE_VERSION);
	curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)request->timeout);
	curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
	curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
	curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
	curl_easy_setopt(curl, CURLOPT_XFERINFODATA, request);
	curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_data);
	if (oauth->ca) {
		curl_easy_setopt(curl, CURLOPT_CAINFO, oauth->ca);
		curl_easy_setopt(curl, CURLOPT_CAPATH, NULL);
	}
	curl_free(scope);
	free(form);
}

static bool check_status(long status, const struct answer *answer, struct reason *why)
{
	if (status == 200)
		return true;

	const char *code = oauth_read_error((struct span){answer->bytes, answer->len});
	const char *cure = "";
	if (code && strcmp(code, "invalid_scope") == 0)
		cure = "; check sasl.oauthbearer.scope";
	else if (code || status == 401 || status == 403)
		cure = "; check sasl.oauthbearer.client.id and sasl.oauthbearer.client.secret";
	else if (status < 500 && status != 429)
		cure = "; check sasl.oauthbearer.token.endpoint.url";
	return fail(why, "the token endpoint answers with status %ld%s%s%s", status,
	            code ? " and " : "", code ? code : "", cure);
}

/* libcurl's own messages are the fixed ones, since the others can quote the server or the URL. */
static bool ask_endpoint(const struct credential_request *request, struct answer *answer,
                         struct reason *why)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	long status = 0;

	pthread_once(&once, start_curl);

	CURL *curl = must(curl_easy_init());
	struct curl_slist *headers = must(curl_slist_append(NULL, "Accept: application/json"));
	describe_request(curl, request);
	curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
	curl_easy_setopt(curl, CURLOPT_WRITEDATA, answer);

	CURLcode code = curl_easy_perform(curl);
	curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
	curl_easy_cleanup(curl);
	curl_slist_free_all(headers);
	if (code == CURLE_OPERATION_TIMEDOUT)
		return fail(why, "the token endpoint does not answer within request.timeout");
	if (code != CURLE_OK && code != CURLE_WRITE_ERROR)
		return fail(
		    why, "the token endpoint cannot be asked: %s%s", curl_easy_strerror(code),
		    code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE
		        ? "; check https.ca.location"
		        : "");
	return check_status(status, answer, why);
}
#else
static bool ask_endpoint(const struct credential_request *request, struct answer *answer,
                         struct reason *why)
{
	return fail(why, "this oncegate was built without libcurl");
}
#endif

/* --- A file --- */

static bool read_file(const struct credential_request *request, struct answer *answer,
                      struct reason *why)
{
	char *text = file_read_text(request->oauth.file, why);
	bool ok = text;

	if (ok)
		append(answer, text, strlen(text));
	free_secret(text);
	return ok;
}

/* --- A command --- */

/* Its errors are dropped, since a traced script prints its token there. Returns an errno. */
static int spawn(char *command, int output, pid_t *pid)
{
	static char shell[] = "/bin/sh", flag[] = "-c";
	posix_spawn_file_actions_t files;
	posix_spawnattr_t attributes;
	sigset_t none, all;

	sigemptyset(&none);
	sigfillset(&all);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setsigmask(&attributes, &none);
	posix_spawnattr_setsigdefault(&attributes, &all);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK |
	                                          POSIX_SPAWN_SETSIGDEF);
	posix_spawn_file_actions_init(&files);
	posix_spawn_file_actions_adddup2(&files, output, STDOUT_FILENO);
	posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
	posix_spawn_file_actions_addopen(&files, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
	posix_spawn_file_actions_addclosefrom_np(&files, STDERR_FILENO + 1);

	int error = posix_spawn(pid, shell, &files, &attributes,
	                        (char *[]){shell, flag, command, NULL}, environ);
	posix_spawn_file_actions_destroy(&files);
	posix_spawnattr_destroy(&attributes);
	return error;
}

static void read_output(struct pollfd *output, int patience, struct answer *answer)
{
	while (answer->len <= OAUTH_ANSWER_MAX && poll(output, 1, patience) > 0) {
		ssize_t len = read(output->fd, answer->bytes + answer->len,
		                   sizeof(answer->bytes) - answer->len);

		answer->len += len > 0 ? (size_t)len : 0;
		output->fd = len > 0 ? output->fd : -1;
		patience = 0;
	}
}

/* The command's exit counts, and not its output's end, which a child of it can put off. */
static bool await_command(const struct credential_request *request, pid_t pid, int fd,
                          struct answer *answer, struct reason *why)
{
	struct pollfd output = {fd, POLLIN};
	msec deadline = clock_now() + request->timeout;
	int status = 0;

	while (waitpid(pid, &status, WNOHANG) == 0) {
		read_output(&output, POLL_INTERVAL, answer);
		if (answer->len <= OAUTH_ANSWER_MAX && clock_now() < deadline &&
		    !*request->is_cancelled)
			continue;
		kill(-pid, SIGKILL);
		waitpid(pid, NULL, 0);
		return answer->len > OAUTH_ANSWER_MAX ||
		       fail(why, "the token command does not end within request.timeout");
	}
	read_output(&output, 0, answer);
	return status == 0 ||
	       fail(why, "the token command ends with %s %d; run it by hand to see why",
	            WIFEXITED(status) ? "status" : "signal",
	            WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status));
}

static bool run_command(const struct credential_request *request, struct answer *answer,
                        struct reason *why)
{
	int ends[2];
	pid_t pid;

	if (pipe2(ends, O_CLOEXEC) != 0)
		return fail(why, "the token command cannot be run: %s", strerror(errno));

	int error = spawn(request->oauth.command, ends[1], &pid);
	close(ends[1]);

	bool ok = error ? fail(why, "the token command cannot be run: %s", strerror(error))
	                : await_command(request, pid, ends[0], answer, why);
	close(ends[0]);
	return ok;
}

/* --- Any of them --- */

static bool take_answer(const struct oauth_config *oauth, const struct answer *answer,
                        struct credential *credential, struct reason *why)
{
	const char *source = oauth->url    ? "endpoint answers with"
	                     : oauth->file ? "file holds"
	                                   : "command prints";
	struct oauth_token token;

	if (answer->len > OAUTH_ANSWER_MAX)
		return fail(why, "the token %s more than %zu bytes", source, OAUTH_ANSWER_MAX);
	if (!oauth_read_answer((struct span){answer->bytes, answer->len}, !oauth->url, clock_wall(),
	                       &token, why))
		return fail(why, "the token %s %s", source, why->text);
	credential->secret = token.text;
	credential->len = strlen(token.text);
	credential->expires = token.lifetime == NEVER ? NEVER : clock_now() + token.lifetime;
	return true;
}

bool token_source_get(const struct credential_request *request, struct credential *token,
                      struct reason *why)
{
	const struct oauth_config *oauth = &request->oauth;
	struct answer *answer = xcalloc(1, sizeof(*answer));
	bool ok = (oauth->url    ? ask_endpoint
	           : oauth->file ? read_file
	                         : run_command)(request, answer, why) &&
	          take_answer(oauth, answer, token, why);

	explicit_bzero(answer->bytes, answer->len);
	free(answer);
	return ok;
}
