#include "proxy/commands/status.h"

#include <event2/buffer.h>
#include <event2/event.h>
#include <event2/http.h>
#include <signal.h>
#include <stdlib.h>

#include "proxy/base/log.h"
#include "proxy/commands/status_tables.h"
#include "proxy/config/file.h"

#define USAGE "usage: oncegate status [HOST:PORT | --config FILE] [--fleet] [--json]"
#define DEFAULT_ADDRESS "127.0.0.1:19404"
#define TIMEOUT_SECONDS 10
#define ANSWER_MAX GIB

struct query {
	struct event_base *base;
	int status; /* 0 if no answer came */
	char *body;
	yajl_val tree;
};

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

bool status_read_arguments(int argc, char **argv, struct status_options *options,
                           struct reason *why)
{
	const char *file = NULL, *address = NULL;

	*options = (struct status_options){0};
	for (int i = 0; i < argc; i++) {
		bool is_first = !file && !address;

		if (strcmp(argv[i], "--json") == 0)
			options->as_json = true;
		else if (strcmp(argv[i], "--fleet") == 0)
			options->whole_fleet = true;
		else if (is_first && i + 1 < argc &&
		         (strcmp(argv[i], "--config") == 0 || strcmp(argv[i], "-c") == 0))
			file = argv[++i];
		else if (is_first && strncmp(argv[i], "--config=", strlen("--config=")) == 0)
			file = argv[i] + strlen("--config=");
		else if (is_first && argv[i][0] != '-')
			address = argv[i];
		else
			return fail(why, USAGE);
	}
	return file ? address_from_file(file, &options->admin, why)
	            : address_parse(address ? address : DEFAULT_ADDRESS, &options->admin, why);
}

static void on_answer(struct evhttp_request *request, void *argument)
{
	struct query *query = argument;

	event_base_loopexit(query->base, NULL);
	if (!request || !(query->status = evhttp_request_get_response_code(request)))
		return;

	struct evbuffer *body = evhttp_request_get_input_buffer(request);
	query->body = xcalloc(1, evbuffer_get_length(body) + 1);
	evbuffer_remove(body, query->body, evbuffer_get_length(body));
}

static void be_silent(int severity, const char *message)
{
}

static struct query get_status(const struct address *admin)
{
	struct query query = {.base = must(event_base_new())};
	struct evhttp_connection *connection =
	    must(evhttp_connection_base_new(query.base, NULL, admin->host, admin->port));
	struct evhttp_request *request = must(evhttp_request_new(on_answer, &query));

	signal(SIGPIPE, SIG_IGN);
	event_set_log_callback(be_silent);
	evhttp_connection_set_timeout(connection, TIMEOUT_SECONDS);
	evhttp_connection_set_max_headers_size(connection, 64 * KIB);
	evhttp_connection_set_max_body_size(connection, ANSWER_MAX);
	evhttp_add_header(evhttp_request_get_output_headers(request), "Host",
	                  address_format(admin->host, admin->port).text);
	if (evhttp_make_request(connection, request, EVHTTP_REQ_GET, "/status") == 0)
		event_base_dispatch(query.base);
	evhttp_connection_free(connection);
	event_base_free(query.base);
	signal(SIGPIPE, SIG_DFL);
	return query;
}

/* The proxy answers with one printable line. Anything else could send escapes to the terminal. */
static bool is_printable_line(const char *text)
{
	while (*text >= ' ' && *text <= '~')
		text++;
	return strcmp(text, "\n") == 0;
}

/* Free the query after a failure too. */
static bool ask(const struct address *admin, struct query *query, struct reason *why)
{
	struct address_text where = address_format(admin->host, admin->port);

	*query = get_status(admin);
	if (!query->status)
		return fail(
		    why,
		    "no HTTP answer from %s; is the proxy running, and is that its admin.listen?",
		    log_escape(where.text).text);
	if (query->status == HTTP_OK && is_printable_line(query->body))
		query->tree = yajl_tree_parse(query->body, NULL, 0);
	return status_tables_can_show(query->tree) ||
	       fail(why, "%s answered with HTTP %d, and not with oncegate's status",
	            log_escape(where.text).text, query->status);
}

static void query_free(struct query *query)
{
	yajl_tree_free(query->tree);
	free(query->body);
}

static const char *text_of(yajl_val object, const char *name)
{
	yajl_val value = status_field(object, name);

	return YAJL_IS_STRING(value) ? value->u.string : "";
}

static bool show_member(const struct status_options *options, yajl_val member)
{
	const char *name = text_of(member, "address");
	struct reason why = {"it has no admin.listen"};
	struct query query = {0};
	struct address admin;
	bool ok = *text_of(member, "admin") &&
	          address_parse(text_of(member, "admin"), &admin, &why) &&
	          ask(&admin, &query, &why);

	if (!ok)
		fprintf(stderr, "oncegate: member %s: %s\n", log_escape(name).text, why.text);
	else if (options->as_json)
		fputs(query.body, stdout);
	else
		status_tables_show_clients(query.tree, name, stdout);
	query_free(&query);
	return ok;
}

static bool show_other_members(const struct status_options *options, yajl_val fleet,
                               struct reason *why)
{
	yajl_val members = status_field(fleet, "members");
	int missing = 0;

	if (!YAJL_IS_ARRAY(members))
		return fail(why, "that instance is in no fleet");
	for (size_t i = 0; i < members->u.array.len; i++) {
		yajl_val member = members->u.array.values[i];

		if (strcmp(text_of(member, "address"), text_of(fleet, "member")) != 0)
			missing += !show_member(options, member);
	}
	return missing == 0 || fail(why, "the clients of %d of the members are missing", missing);
}

bool status_show(const struct status_options *options, struct reason *why)
{
	struct query query;
	bool ok = ask(&options->admin, &query, why);

	if (ok && options->as_json)
		fputs(query.body, stdout);
	else if (ok)
		status_tables_show(query.tree, stdout);
	if (ok && options->whole_fleet)
		ok = show_other_members(options, status_field(query.tree, "fleet"), why);
	query_free(&query);
	return ok;
}
