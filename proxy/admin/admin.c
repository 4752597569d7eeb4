#include "proxy/admin/admin.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/http.h>
#include <event2/listener.h>

#include "proxy/admin/advice_json.h"
#include "proxy/admin/metrics.h"
#include "proxy/admin/page.h"
#include "proxy/admin/status.h"
#include "proxy/base/log.h"

#define CONNECTIONS_MAX 32
#define WAITING_MAX 64
#define HEADERS_MAX (8 * KIB)
#define INPUT_MAX (4 * HEADERS_MAX)
#define TIMEOUT_SECONDS 75 /* longer than a scraper's usual interval */
#define PLAIN_TEXT "text/plain; charset=utf-8"

struct route {
	const char *path, *content_type;
	int (*answer)(const struct overview *view, FILE *out); /* returns the HTTP status */
	bool needs_snapshot, needs_clients;
};

struct pending_request {
	struct evhttp_request *request;
	const struct route *route;
};

struct admin_conn {
	struct bufferevent *connection; /* a reference of our own, or NULL */
	uint64_t serial;                /* 0 for none */
};

struct admin {
	struct overview view;
	struct collection collection;
	struct evhttp *http;
	struct evconnlistener *listener;
	struct timer tick;
	struct admin_conn conns[CONNECTIONS_MAX];
	uint64_t last_serial;

	/* The first `collecting` are answered by the current collection, the rest by the next. */
	struct pending_request waiting[WAITING_MAX];
	size_t waiting_count, collecting;
};

/* --- Routes --- */

static int answer_health(const struct overview *view, FILE *out)
{
	fputs("ok\n", out);
	return HTTP_OK;
}

static int answer_readiness(const struct overview *view, FILE *out)
{
	const char *unready = overview_unready(view);

	fprintf(out, "%s\n", unready ? unready : "ready");
	return unready ? HTTP_SERVUNAVAIL : HTTP_OK;
}

static int answer_metrics(const struct overview *view, FILE *out)
{
	metrics_write(view, out);
	return HTTP_OK;
}

static int answer_status(const struct overview *view, FILE *out)
{
	status_write(view, out);
	return HTTP_OK;
}

static int answer_advice(const struct overview *view, FILE *out)
{
	advice_json_write(view, out);
	return HTTP_OK;
}

static int answer_page(const struct overview *view, FILE *out)
{
	page_write(view, out);
	return HTTP_OK;
}

static int answer_unknown(const struct overview *view, FILE *out)
{
	fputs("oncegate serves /, /metrics, /healthz, /readyz, /status and /advice\n", out);
	return HTTP_NOTFOUND;
}

static const struct route routes[] = {
    {"/healthz", PLAIN_TEXT, answer_health},
    {"/readyz", PLAIN_TEXT, answer_readiness, .needs_snapshot = true},
    {"/metrics", PLAIN_TEXT "; version=0.0.4", answer_metrics, .needs_snapshot = true},
    {"/status", "application/json", answer_status, .needs_snapshot = true, .needs_clients = true},
    {"/advice", "application/json", answer_advice, .needs_snapshot = true, .needs_clients = true},
    {"/", "text/html; charset=utf-8", answer_page, .needs_snapshot = true, .needs_clients = true},
    {NULL, PLAIN_TEXT, answer_unknown},
};

/* --- Requests --- */

static void reply(struct admin *admin, struct pending_request pending)
{
	struct evhttp_request *request = pending.request;
	struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
	char *body;
	size_t len;
	FILE *out = must(open_memstream(&body, &len));

	admin->view.now = clock_now();
	int status = pending.route->answer(&admin->view, out);
	fclose(out);
	evhttp_add_header(headers, "Content-Type", pending.route->content_type);
	evhttp_add_header(headers, "Content-Security-Policy", PAGE_POLICY);
	evhttp_add_header(headers, "X-Content-Type-Options", "nosniff");
	if (evhttp_request_get_command(request) != EVHTTP_REQ_HEAD)
		evbuffer_add(evhttp_request_get_output_buffer(request), body, len);
	evhttp_send_reply(request, status, NULL, NULL);
	free(body);
}

static void begin_collection(struct admin *admin)
{
	bool list_clients = false;

	if (admin->collecting > 0 || admin->waiting_count == 0)
		return;
	for (; admin->collecting < admin->waiting_count; admin->collecting++)
		list_clients |= admin->waiting[admin->collecting].route->needs_clients;
	collect_begin(&admin->collection, list_clients);
}

static void on_collected(void *owner)
{
	struct admin *admin = owner;

	for (size_t i = 0; i < admin->collecting; i++)
		reply(admin, admin->waiting[i]);
	admin->waiting_count -= admin->collecting;
	memmove(admin->waiting, admin->waiting + admin->collecting,
	        admin->waiting_count * sizeof(*admin->waiting));
	admin->collecting = 0;
	begin_collection(admin);
}

static void on_request(struct evhttp_request *request, void *argument)
{
	struct admin *admin = argument;
	const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request));
	struct pending_request pending = {request, routes};

	while (pending.route->path && !(path && strcmp(pending.route->path, path) == 0))
		pending.route++;
	if (!pending.route->needs_snapshot) {
		reply(admin, pending);
	} else if (admin->waiting_count == WAITING_MAX) {
		evhttp_send_error(request, HTTP_SERVUNAVAIL, NULL);
	} else {
		admin->waiting[admin->waiting_count++] = pending;
		begin_collection(admin);
	}
}

/* --- Connections, which libevent 2.1 neither counts nor caps --- */

/*
 * A connection goes on reading for as long as an admin_conn refers to it, even after evhttp has
 * closed it. So it must own its descriptor, or it would read from the next socket to get that
 * number.
 */
static struct bufferevent *connection_new(struct event_base *base)
{
	struct bufferevent *connection =
	    must(bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE));

	bufferevent_setwatermark(connection, EV_READ, 0, INPUT_MAX);
	return connection;
}

/* evhttp takes its callbacks off a connection when it closes it. */
static bool is_open(const struct admin_conn *conn)
{
	bufferevent_event_cb on_event = NULL;

	if (conn->connection)
		bufferevent_getcb(conn->connection, NULL, NULL, &on_event, NULL);
	return on_event;
}

static void close_conn(struct admin_conn *conn)
{
	if (is_open(conn))
		shutdown(bufferevent_getfd(conn->connection), SHUT_RDWR);
	if (conn->connection)
		bufferevent_decref(conn->connection);
	*conn = (struct admin_conn){0};
}

static void free_closed(struct admin *admin)
{
	for (size_t i = 0; i < CONNECTIONS_MAX; i++) {
		if (!is_open(&admin->conns[i]))
			close_conn(&admin->conns[i]);
	}
}

/*
 * The oldest connection is closed to make room, so that idle ones cannot keep a health check out.
 */
static struct bufferevent *on_connection(struct event_base *base, void *argument)
{
	struct admin *admin = argument;
	struct admin_conn *slot = admin->conns;

	free_closed(admin);
	for (struct admin_conn *other = slot; other < admin->conns + CONNECTIONS_MAX; other++) {
		if (other->serial < slot->serial)
			slot = other;
	}
	close_conn(slot);
	*slot =
	    (struct admin_conn){.connection = connection_new(base), .serial = ++admin->last_serial};
	bufferevent_incref(slot->connection);
	return slot->connection;
}

static void on_accept_failed(struct evconnlistener *listener, void *http)
{
	log_error("cannot accept on admin.listen: %s", strerror(errno));
	evconnlistener_disable(listener);
}

static void on_tick(void *argument)
{
	struct admin *admin = argument;

	free_closed(admin);
	evconnlistener_enable(admin->listener);
	timer_set(&admin->tick, clock_now() + SECOND);
}

struct admin *admin_new(int fd, struct loop *loop, struct proxy *proxy, const struct health *health)
{
	struct admin *admin = xcalloc(1, sizeof(*admin));

	admin->view =
	    (struct overview){.proxy = proxy, .health = health, .collection = &admin->collection};
	collect_init(&admin->collection, proxy, loop, on_collected, admin);
	admin->http = must(evhttp_new(loop->base));
	evhttp_set_allowed_methods(admin->http, EVHTTP_REQ_GET | EVHTTP_REQ_HEAD);
	evhttp_set_max_headers_size(admin->http, HEADERS_MAX);
	evhttp_set_max_body_size(admin->http, 0);
	evhttp_set_timeout(admin->http, TIMEOUT_SECONDS);
	evhttp_set_gencb(admin->http, on_request, admin);
	evhttp_set_bevcb(admin->http, on_connection, admin);
	admin->listener = must(evconnlistener_new(
	    loop->base, NULL, NULL, LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, 0, fd));
	must(evhttp_bind_listener(admin->http, admin->listener));
	evconnlistener_set_error_cb(admin->listener, on_accept_failed);
	timer_init(&admin->tick, loop, on_tick, admin);
	timer_fire_now(&admin->tick);
	return admin;
}

void admin_free(struct admin *admin)
{
	if (!admin)
		return;
	loop_deliver(admin->collection.loop);
	/* A request whose connection has gone is freed only by an answer. */
	for (size_t i = 0; i < admin->waiting_count; i++)
		evhttp_send_error(admin->waiting[i].request, HTTP_SERVUNAVAIL, NULL);
	evhttp_free(admin->http);
	for (size_t i = 0; i < CONNECTIONS_MAX; i++)
		close_conn(&admin->conns[i]);
	collect_free(&admin->collection);
	timer_free(&admin->tick);
	free(admin);
}
