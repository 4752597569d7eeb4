#include "proxy/admin/admin.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/http.h>
#include <event2/listener.h>

#include "proxy/admin/metrics.h"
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
	bool needs_census, needs_clients;
};

struct question {
	struct evhttp_request *request;
	const struct route *route;
};

struct visitor {
	struct bufferevent *connection; /* a reference of our own, or NULL */
	uint64_t serial;                /* 0 for none */
};

struct admin {
	struct overview view;
	struct roll_call call;
	struct evhttp *http;
	struct evconnlistener *listener;
	struct timer tick;
	struct visitor visitors[CONNECTIONS_MAX];
	uint64_t arrivals;

	/* The first `called` came before the roll call that is under way; the rest need the next.
	 */
	struct question waiting[WAITING_MAX];
	size_t waiting_count, called;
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

static int answer_unknown(const struct overview *view, FILE *out)
{
	fputs("oncegate serves /metrics, /healthz, /readyz and /status\n", out);
	return HTTP_NOTFOUND;
}

static const struct route routes[] = {
    {"/healthz", PLAIN_TEXT, answer_health},
    {"/readyz", PLAIN_TEXT, answer_readiness, .needs_census = true},
    {"/metrics", PLAIN_TEXT "; version=0.0.4", answer_metrics, .needs_census = true},
    {"/status", "application/json", answer_status, .needs_census = true, .needs_clients = true},
    {NULL, PLAIN_TEXT, answer_unknown},
};

/* --- Requests --- */

static void reply(struct admin *admin, struct question question)
{
	struct evhttp_request *request = question.request;
	char *body;
	size_t len;
	FILE *out = must(open_memstream(&body, &len));

	admin->view.now = clock_now();
	int status = question.route->answer(&admin->view, out);
	fclose(out);
	evhttp_add_header(evhttp_request_get_output_headers(request), "Content-Type",
	                  question.route->content_type);
	if (evhttp_request_get_command(request) != EVHTTP_REQ_HEAD)
		evbuffer_add(evhttp_request_get_output_buffer(request), body, len);
	evhttp_send_reply(request, status, NULL, NULL);
	free(body);
}

static void call_roll(struct admin *admin)
{
	bool list_clients = false;

	if (admin->called > 0 || admin->waiting_count == 0)
		return;
	for (; admin->called < admin->waiting_count; admin->called++)
		list_clients |= admin->waiting[admin->called].route->needs_clients;
	roll_call_begin(&admin->call, list_clients);
}

static void on_roll_called(void *owner)
{
	struct admin *admin = owner;

	for (size_t i = 0; i < admin->called; i++)
		reply(admin, admin->waiting[i]);
	admin->waiting_count -= admin->called;
	memmove(admin->waiting, admin->waiting + admin->called,
	        admin->waiting_count * sizeof(*admin->waiting));
	admin->called = 0;
	call_roll(admin);
}

static void on_request(struct evhttp_request *request, void *argument)
{
	struct admin *admin = argument;
	const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request));
	struct question question = {request, routes};

	while (question.route->path && !(path && strcmp(question.route->path, path) == 0))
		question.route++;
	if (!question.route->needs_census) {
		reply(admin, question);
	} else if (admin->waiting_count == WAITING_MAX) {
		evhttp_send_error(request, HTTP_SERVUNAVAIL, NULL);
	} else {
		admin->waiting[admin->waiting_count++] = question;
		call_roll(admin);
	}
}

/* --- Connections, which libevent 2.1 neither counts nor caps --- */

/*
 * A connection goes on reading for as long as a visitor refers to it, even after evhttp has closed
 * it. So it must own its descriptor, or it would read from the next socket to get that number.
 */
static struct bufferevent *connection_new(struct event_base *base)
{
	struct bufferevent *connection =
	    must(bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE));

	bufferevent_setwatermark(connection, EV_READ, 0, INPUT_MAX);
	return connection;
}

/* evhttp takes its callbacks off a connection when it closes it. */
static bool is_open(const struct visitor *visitor)
{
	bufferevent_event_cb on_event = NULL;

	if (visitor->connection)
		bufferevent_getcb(visitor->connection, NULL, NULL, &on_event, NULL);
	return on_event;
}

static void show_out(struct visitor *visitor)
{
	if (is_open(visitor))
		shutdown(bufferevent_getfd(visitor->connection), SHUT_RDWR);
	if (visitor->connection)
		bufferevent_decref(visitor->connection);
	*visitor = (struct visitor){0};
}

static void free_closed(struct admin *admin)
{
	for (size_t i = 0; i < CONNECTIONS_MAX; i++) {
		if (!is_open(&admin->visitors[i]))
			show_out(&admin->visitors[i]);
	}
}

/* The oldest makes room, so that idle connections cannot keep a probe out. */
static struct bufferevent *on_connection(struct event_base *base, void *argument)
{
	struct admin *admin = argument;
	struct visitor *place = admin->visitors;

	free_closed(admin);
	for (struct visitor *other = place; other < admin->visitors + CONNECTIONS_MAX; other++) {
		if (other->serial < place->serial)
			place = other;
	}
	show_out(place);
	*place = (struct visitor){connection_new(base), ++admin->arrivals};
	bufferevent_incref(place->connection);
	return place->connection;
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

struct admin *admin_new(int fd, struct loop *loop, struct crew *crew, const struct vitals *vitals)
{
	struct admin *admin = xcalloc(1, sizeof(*admin));

	admin->view = (struct overview){crew, vitals, &admin->call};
	roll_call_init(&admin->call, crew, loop, on_roll_called, admin);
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
	loop_deliver(admin->call.loop);
	/* A request whose connection has gone is freed only by an answer. */
	for (size_t i = 0; i < admin->waiting_count; i++)
		evhttp_send_error(admin->waiting[i].request, HTTP_SERVUNAVAIL, NULL);
	evhttp_free(admin->http);
	for (size_t i = 0; i < CONNECTIONS_MAX; i++)
		show_out(&admin->visitors[i]);
	roll_call_free(&admin->call);
	timer_free(&admin->tick);
	free(admin);
}
