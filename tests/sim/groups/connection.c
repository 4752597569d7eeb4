/*
 * An app's connections: one to bootstrap, one to the coordinator, one to each broker that it
 * fetches from, and one for its producer. It knows the leaders without asking.
 */
#include <stdlib.h>
#include <utlist.h>

#include "tests/sim/groups/sim.h"

/* Clients wait about this long before they ask for a coordinator again. */
#define FIND_BACKOFF 250

struct connection {
	struct socket *socket;
	int proxy;
	bool is_retired;    /* it is closed once it has had its answers */
	bool outlasts_move; /* it has had calls open since its app got another home */
	struct call *unanswered;
};

struct socket_name proxy_address(int proxy, int broker)
{
	return (struct socket_name){IP(10, 1, 0, proxy + 1),
	                            KAFKA_PORT + (is_single() ? 0 : 1 + broker)};
}

static bool is_open(const struct connection *connection)
{
	return connection && !connection->socket->is_closed;
}

static void retire(struct connection **slot)
{
	struct connection *connection = *slot;

	*slot = NULL;
	if (!is_open(connection))
		return;
	connection->is_retired = true;
	if (!connection->unanswered)
		socket_close(connection->socket);
}

/* --- Answers --- */

static void transmit(struct connection **slot, struct call *call);

static void fail_call(struct call *call, msec at)
{
	call->error = ERR_NETWORK_EXCEPTION;
	schedule(at, app_answered, call);
}

static void take_coordinator(const struct call *found)
{
	struct connections *connections = &found->app->connections;
	struct call *call, *next;

	LL_FOREACH_SAFE(connections->waiting, call, next) {
		call->proxy = found->proxy;
		call->broker = found->broker;
		if (found->error)
			fail_call(call, engine.now + FIND_BACKOFF);
		else
			transmit(&connections->coordinator, call);
	}
	connections->waiting = NULL;
	connections->finding = false;
}

/* A proxy that drains takes no new connection, so to a producer without one it is as if dead. */
static void note_write(const struct call *call)
{
	bool *is_cut = &call->app->connections.producer_is_cut;

	*is_cut &= call->error != ERR_NONE;
	if (*is_cut && world.proxies[call->proxy]->draining)
		promises_note_crash();
}

static void conclude(struct call *call)
{
	struct app *app = call->app;

	if (call->life != app->life || call->consumer != app->consumer.serial)
		return;
	if (world.is_fleet)
		call->proxy = world.homes[app->host];
	if (call->kind == CALL_PRODUCE)
		note_write(call);
	if (call->error == ERR_NOT_COORDINATOR)
		retire(&app->connections.coordinator);
	if (call->kind == CALL_FIND_COORDINATOR)
		take_coordinator(call);
	else
		schedule(engine.now, app_answered, call);
}

static void break_off(struct connection *connection)
{
	socket_close(connection->socket);
	for (struct call *call; (call = connection->unanswered);) {
		LL_DELETE(connection->unanswered, call);
		call->error = ERR_NETWORK_EXCEPTION;
		conclude(call);
	}
}

static void take_answer(struct connection *connection, struct span frame)
{
	struct call *call = connection->unanswered;

	if (!call || !call_read(call, frame)) {
		broken("transparency: an app gets an answer that it cannot use");
		return;
	}
	LL_DELETE(connection->unanswered, call);
	connection->outlasts_move &= connection->unanswered != NULL;
	conclude(call);
}

static void on_changed(struct socket *socket)
{
	struct connection *connection = socket->owner;

	for (struct span frame; (frame = socket_read_frame(socket)).data;) {
		take_answer(connection, frame);
		free((void *)frame.data);
	}
	if (!socket->is_closed &&
	    (socket_has_ended(socket) || (connection->is_retired && !connection->unanswered)))
		break_off(connection);
}

/* --- Requests --- */

static struct connection *connection_open(const struct call *call)
{
	struct connection *connection = world_alloc(sizeof(*connection));

	world_need_proxy(call->proxy);
	connection->proxy = world.is_fleet ? fleet_choose_entry() : call->proxy;
	connection->socket = socket_new(IP(10, 0, 0, call->app->host + 1));
	connection->socket->owner = connection;
	connection->socket->changed = on_changed;
	socket_connect(connection->socket, proxy_address(connection->proxy, call->broker));
	return connection;
}

static bool leads_to(const struct connection *connection, int proxy)
{
	return is_open(connection) && (connection->proxy == proxy || world.is_fleet);
}

/* The manual's limit: no home knows of an output that waits in a silent instance, or a former home.
 */
void connections_excuse_held_up(const struct app *app, bool has_moved)
{
	struct connection *connection = app->connections.produce;

	if (!is_open(connection) || !(holds_commits() || commits_ahead()))
		return;
	connection->outlasts_move |= has_moved && connection->unanswered;
	if (!connection->outlasts_move && engine.now >= world.silent_until[connection->proxy])
		return;
	for (const struct call *call = connection->unanswered; call; call = call->next) {
		for (int i = 0; i < call->output_count; i++)
			promises_excuse(call->outputs[i].input);
	}
}

static void transmit(struct connection **slot, struct call *call)
{
	struct sink out = {0};

	if (!leads_to(*slot, call->proxy)) {
		retire(slot);
		*slot = connection_open(call);
	}
	call->correlation_id = ++call->app->connections.requests;
	call->connection = *slot;
	LL_APPEND((*slot)->unanswered, call);
	connections_excuse_held_up(call->app, false);
	call_write(call, &out);
	socket_write_frame((*slot)->socket, sink_span(&out));
	sink_free(&out);
}

bool connections_have_coordinator(const struct app *app)
{
	return !app->connections.finding &&
	       leads_to(app->connections.coordinator, app->proxies[ROUTE_GROUP]);
}

/* So a member is silent while it finds no coordinator. */
static void send_to_coordinator(struct call *call)
{
	struct connections *connections = &call->app->connections;

	if (connections_have_coordinator(call->app)) {
		transmit(&connections->coordinator, call);
		return;
	}
	LL_APPEND(connections->waiting, call);
	if (connections->finding)
		return;
	connections->finding = true;
	transmit(&connections->bootstrap, app_new_call(call->app, CALL_FIND_COORDINATOR));
}

void connection_send(struct call *call)
{
	struct connections *connections = &call->app->connections;

	if (call->kind == CALL_PRODUCE)
		transmit(&connections->produce, call);
	else if (call->kind == CALL_FETCH || call->kind == CALL_LIST_OFFSETS)
		transmit(&connections->fetch[call->broker], call);
	else
		send_to_coordinator(call);
}

/* --- Closing --- */

#define SLOTS (3 + KAFKA_BROKERS)

/* The producer's is the last. */
static struct connection **slot_at(struct app *app, int index)
{
	struct connections *all = &app->connections;
	struct connection **others[] = {&all->bootstrap, &all->coordinator, &all->produce};

	return index < KAFKA_BROKERS ? &all->fetch[index] : others[index - KAFKA_BROKERS];
}

void connections_close_consumer(struct app *app)
{
	for (int i = 0; i < SLOTS - 1; i++)
		retire(slot_at(app, i));
	app->connections.waiting = NULL;
	app->connections.finding = false;
}

void connections_close(struct app *app, bool at_once)
{
	for (int i = 0; i < SLOTS; i++) {
		if (at_once && is_open(*slot_at(app, i)))
			socket_close((*slot_at(app, i))->socket);
		retire(slot_at(app, i));
	}
}

/* The reset tells the proxy that an answer may be lost. */
void connection_cut_one(void *app)
{
	int index = chance(40) ? SLOTS - 1 : between(0, SLOTS - 2);
	struct connection *connection = *slot_at(app, index);

	if (!is_open(connection))
		return;
	trace("fault: connection %d of app %d is reset", index, ((struct app *)app)->id);
	((struct app *)app)->connections.producer_is_cut |=
	    connection == ((struct app *)app)->connections.produce;
	socket_abort(connection->socket);
	break_off(connection);
}
