#include "proxy/commands/admin_query.h"

#include <event2/buffer.h>
#include <event2/event.h>
#include <event2/http.h>
#include <signal.h>
#include <stdlib.h>

#include "proxy/base/log.h"
#include "proxy/config/file.h"

#define USAGE "usage: oncegate %s [HOST:PORT | --config FILE] [--fleet] [--json]"
#define DEFAULT_ADDRESS "127.0.0.1:19404"
#define TIMEOUT_SECONDS 10
#define ANSWER_MAX GIB

struct response {
	struct event_base *base;
	int status; /* 0 if no answer came */
	char *body;
	yajl_val tree;
};

yajl_val json_field(yajl_val object, const char *name)
{
	return object ? yajl_tree_get(object, (const char *[]){name, NULL}, yajl_t_any) : NULL;
}

const char *json_text(yajl_val value)
{
	return YAJL_IS_STRING(value) ? value->u.string : "";
}

long long json_number(yajl_val value)
{
	return YAJL_IS_INTEGER(value) ? YAJL_GET_INTEGER(value) : 0;
}

size_t json_length(yajl_val list)
{
	return YAJL_IS_ARRAY(list) ? list->u.array.len : 0;
}

static const char *text_of(yajl_val object, const char *name)
{
	return json_text(json_field(object, name));
}

static bool address_from_file(const char *path, struct address *address, struct reason *why)
{
	struct config *config = config_new();
	bool ok = config_read_key(config, path, "admin.listen", why);

	*address = config->proxy.admin;
	config_free(config);
	if (host_is_wildcard(address->host))
		snprintf(address->host, sizeof(address->host), "127.0.0.1");
	return ok && (address->port > 0 || fail(why, "%s has no admin.listen in [proxy]", path));
}

bool admin_query_read_arguments(struct admin_query *query, const struct admin_command *command,
                                int argc, char **argv, struct reason *why)
{
	const char *file = NULL, *address = NULL;

	*query = (struct admin_query){.command = command};
	for (int i = 0; i < argc; i++) {
		bool is_first = !file && !address;

		if (strcmp(argv[i], "--json") == 0)
			query->as_json = true;
		else if (strcmp(argv[i], "--fleet") == 0)
			query->whole_fleet = true;
		else if (is_first && i + 1 < argc &&
		         (strcmp(argv[i], "--config") == 0 || strcmp(argv[i], "-c") == 0))
			file = argv[++i];
		else if (is_first && strncmp(argv[i], "--config=", strlen("--config=")) == 0)
			file = argv[i] + strlen("--config=");
		else if (is_first && argv[i][0] != '-')
			address = argv[i];
		else
			return fail(why, USAGE, command->name);
	}
	return file ? address_from_file(file, &query->admin, why)
	            : address_parse(address ? address : DEFAULT_ADDRESS, &query->admin, why);
}

static void on_answer(struct evhttp_request *request, void *argument)
{
	struct response *response = argument;

	event_base_loopexit(response->base, NULL);
	if (!request || !(response->status = evhttp_request_get_response_code(request)))
		return;

	struct evbuffer *body = evhttp_request_get_input_buffer(request);
	response->body = xcalloc(1, evbuffer_get_length(body) + 1);
	evbuffer_remove(body, response->body, evbuffer_get_length(body));
}

static void be_silent(int severity, const char *message)
{
}

static struct response get(const struct address *admin, const char *route)
{
	struct response response = {.base = must(event_base_new())};
	struct evhttp_connection *connection =
	    must(evhttp_connection_base_new(response.base, NULL, admin->host, admin->port));
	struct evhttp_request *request = must(evhttp_request_new(on_answer, &response));

	signal(SIGPIPE, SIG_IGN);
	event_set_log_callback(be_silent);
	evhttp_connection_set_timeout(connection, TIMEOUT_SECONDS);
	evhttp_connection_set_max_headers_size(connection, 64 * KIB);
	evhttp_connection_set_max_body_size(connection, ANSWER_MAX);
	evhttp_add_header(evhttp_request_get_output_headers(request), "Host",
	                  address_format(admin->host, admin->port).text);
	if (evhttp_make_request(connection, request, EVHTTP_REQ_GET, route) == 0)
		event_base_dispatch(response.base);
	evhttp_connection_free(connection);
	event_base_free(response.base);
	signal(SIGPIPE, SIG_DFL);
	return response;
}

/* The proxy answers with one printable line. Anything else could send escapes to the terminal. */
static bool is_printable_line(const char *text)
{
	while (*text >= ' ' && *text <= '~')
		text++;
	return strcmp(text, "\n") == 0;
}

/* Keep the response after a failure too. */
static bool ask(const struct admin_command *command, const struct address *admin,
                struct response *response, struct reason *why)
{
	struct address_text where = address_format(admin->host, admin->port);

	*response = get(admin, command->route);
	if (!response->status)
		return fail(
		    why,
		    "no HTTP answer from %s; is the proxy running, and is that its admin.listen?",
		    log_escape(where.text).text);
	if (response->status == HTTP_OK && is_printable_line(response->body))
		response->tree = yajl_tree_parse(response->body, NULL, 0);

	yajl_val list = json_field(response->tree, command->list);
	return (*text_of(response->tree, "version") && YAJL_IS_ARRAY(list)) ||
	       fail(why, "%s answered with HTTP %d, and not with oncegate's %s",
	            log_escape(where.text).text, response->status, command->route + 1);
}

typedef ARRAY_OF(yajl_val) answer_list;

/* The list owns the answer's tree from then on. */
static void keep(answer_list *answers, struct response *response)
{
	answers->items =
	    must(reallocarray(answers->items, (size_t)answers->count + 1, sizeof(yajl_val)));
	answers->items[answers->count++] = response->tree;
	free(response->body);
}

static bool show_member(const struct admin_query *query, yajl_val member, answer_list *answers)
{
	const char *name = text_of(member, "address");
	struct reason why = {"it has no admin.listen"};
	struct response response = {0};
	struct address admin;
	bool ok = *text_of(member, "admin") &&
	          address_parse(text_of(member, "admin"), &admin, &why) &&
	          ask(query->command, &admin, &response, &why);

	if (!ok)
		fprintf(stderr, "oncegate: member %s: %s\n", log_escape(name).text, why.text);
	else if (query->as_json)
		fputs(response.body, stdout);
	else
		query->command->show_member(response.tree, name, stdout);
	keep(answers, &response);
	return ok;
}

static bool show_other_members(const struct admin_query *query, answer_list *answers,
                               struct reason *why)
{
	yajl_val fleet = json_field(answers->items[0], "fleet");
	yajl_val members = json_field(fleet, "members");
	int missing = 0;

	if (!YAJL_IS_ARRAY(members))
		return fail(why, "that instance is in no fleet");
	for (size_t i = 0; i < members->u.array.len; i++) {
		yajl_val member = members->u.array.values[i];

		if (strcmp(text_of(member, "address"), text_of(fleet, "member")) != 0)
			missing += !show_member(query, member, answers);
	}
	return missing == 0 || fail(why, "the clients of %d of the members are missing", missing);
}

bool admin_query_run(const struct admin_query *query, struct reason *why)
{
	struct response response;
	answer_list answers = {0};
	bool ok = ask(query->command, &query->admin, &response, why);

	if (ok && query->as_json)
		fputs(response.body, stdout);
	else if (ok)
		query->command->show(response.tree, stdout);
	keep(&answers, &response);
	if (ok && query->whole_fleet)
		ok = show_other_members(query, &answers, why);
	if (ok && !query->as_json && query->command->conclude)
		query->command->conclude(answers.items, (size_t)answers.count, stdout);
	EACH(answer, answers)
		yajl_tree_free(*answer);
	free(answers.items);
	return ok;
}
