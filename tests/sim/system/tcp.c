#include "tests/sim/system/tcp.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "tests/sim/system/system.h"

#define FIRST_CLIENT_PORT 32768
#define NETWORK_MASK 0xffff0000
#define RETRANSMISSION_MAX 200

struct segment {
	enum {
		SYN,
		DATA,
		FIN,
		RST
	} kind;
	struct socket *from;
	struct segment *next; /* while it is held */
	size_t len;
	uint8_t data[];
};

struct cut {
	uint32_t host, others, mask;
	msec until;
	struct cut *next;
};

static struct socket *listeners;
static struct cut *cuts;
static int ports_used;

void tcp_reset(void)
{
	listeners = NULL;
	cuts = NULL;
	ports_used = 0;
}

/* --- Queues --- */

static struct span queue_span(const struct byte_queue *queue)
{
	return (struct span){queue->data ? queue->data + queue->from : NULL,
	                     queue->to - queue->from};
}

static void queue_add(struct byte_queue *queue, struct span bytes)
{
	struct span old = queue_span(queue);

	if (queue->to + bytes.len > queue->capacity) {
		struct byte_queue grown = {.to = old.len, .capacity = 2 * (old.len + bytes.len)};

		grown.data = world_malloc(grown.capacity);
		if (old.data)
			memcpy(grown.data, old.data, old.len);
		free(queue->data);
		*queue = grown;
	}
	if (bytes.data && bytes.len > 0)
		memcpy(queue->data + queue->to, bytes.data, bytes.len);
	queue->to += bytes.len;
}

static void queue_drop(struct byte_queue *queue, size_t len)
{
	queue->from += len;
	if (queue->from == queue->to)
		queue->from = queue->to = 0;
}

/* --- Segments --- */

static void arrive(void *argument);

static void send_segment(struct socket *from, int kind, struct span bytes)
{
	struct segment *segment = world_malloc(sizeof(*segment) + bytes.len);
	msec arrives = engine.now + random_between(&engine.network, 1, 3);

	*segment = (struct segment){.kind = kind, .from = from, .len = bytes.len};
	if (bytes.data && bytes.len > 0)
		memcpy(segment->data, bytes.data, bytes.len);
	from->in_transit += bytes.len;
	from->output_clear_at = MAX(from->output_clear_at, arrives);
	schedule(from->output_clear_at, arrive, segment);
}

static void transmit(struct socket *socket)
{
	const struct socket *peer = socket->peer;
	struct span bytes = queue_span(&socket->unsent);

	if (!peer || socket->is_reset || socket->has_finished)
		return;

	size_t filled = socket_unread(peer).len + socket->in_transit;
	bool is_all = filled + bytes.len <= peer->window || bytes.len == 0;

	bytes.len = MIN(bytes.len, peer->window - MIN(filled, peer->window));
	if (bytes.data && bytes.len > 0)
		send_segment(socket, DATA, bytes);
	queue_drop(&socket->unsent, bytes.len);
	if (is_all && socket->is_finishing) {
		send_segment(socket, FIN, (struct span){0});
		socket->has_finished = true;
	}
	if (bytes.len > 0 && socket->watcher)
		events_note(socket);
}

static void send_reset(struct socket *socket)
{
	if (!socket->is_reset)
		send_segment(socket, RST, (struct span){0});
	socket->is_reset = true;
}

static void notify(struct socket *socket)
{
	if (socket->watcher)
		events_note(socket);
	else if (socket->changed && !socket->is_closed)
		socket->changed(socket);
}

static struct socket *listener_at(struct socket_name name)
{
	struct socket *listener = listeners;

	while (listener && (listener->name.ip != name.ip || listener->name.port != name.port))
		listener = listener->next;
	return listener;
}

static void take_connection(struct socket *socket)
{
	struct socket *listener = listener_at(socket->name);

	if (!listener) {
		socket_abort(socket);
		return;
	}
	socket->peer->is_connected = true;
	if (listener->accepted)
		listener->accepted(listener, socket);
	else
		LL_APPEND(listener->backlog, socket);
	notify(listener);
	notify(socket->peer);
}

static void take_data(struct socket *socket, const struct segment *segment)
{
	bool is_taken = !socket->is_closed && !socket->is_reset && !segment->from->loses_output;

	if (is_taken || socket->is_balanced)
		segment->from->in_transit -= segment->len;
	if (is_taken)
		socket_deliver(socket, (struct span){segment->data, segment->len});
	else if (!segment->from->loses_output)
		send_reset(socket);
	transmit(segment->from);
}

static void take_reset(struct socket *socket)
{
	if (socket->is_reset)
		return;
	socket->is_reset = true;
	socket->error = !socket->is_connected   ? ECONNREFUSED
	                : socket->peer_finished ? EPIPE
	                                        : ECONNRESET;
	notify(socket);
}

static void take_segment(struct segment *segment)
{
	struct socket *socket = segment->from->peer;

	if (segment->kind == DATA) {
		take_data(socket, segment);
	} else if (segment->from->loses_output) {
		/* It is lost. */
	} else if (segment->kind == SYN) {
		take_connection(socket);
	} else if (segment->kind == FIN) {
		socket->peer_finished = true;
		notify(socket);
	} else {
		take_reset(socket);
	}
	free(segment);
}

/* --- Cuts --- */

static void add_cut(struct cut cut)
{
	cut.next = cuts;
	cuts = memcpy(world_malloc(sizeof(cut)), &cut, sizeof(cut));
}

void tcp_cut(uint32_t host, uint32_t network, msec until)
{
	uint32_t mask = network == ALL_NETWORKS ? 0 : NETWORK_MASK;

	add_cut((struct cut){host, network & mask, mask, until});
}

void tcp_cut_hosts(uint32_t host, uint32_t other, msec until)
{
	add_cut((struct cut){host, other, UINT32_MAX, until});
}

static msec cut_until(const struct socket *socket)
{
	uint32_t here = socket->name.ip, there = socket->peer->name.ip;
	msec until = 0;

	for (const struct cut *cut = cuts; cut; cut = cut->next) {
		if ((cut->host == here && (there & cut->mask) == cut->others) ||
		    (cut->host == there && (here & cut->mask) == cut->others))
			until = MAX(until, cut->until);
	}
	return until;
}

static void retransmit(void *argument);

static void retransmit_after_cut(struct socket *socket)
{
	msec until = cut_until(socket);

	if (until != NEVER)
		schedule(until + random_between(&engine.network, 1, RETRANSMISSION_MAX), retransmit,
		         socket);
}

static void retransmit(void *argument)
{
	struct socket *socket = argument;

	if (engine.now < cut_until(socket)) {
		retransmit_after_cut(socket);
		return;
	}
	while (socket->held) {
		struct segment *segment = socket->held;

		socket->held = segment->next;
		/* A socket that has been reset sends nothing again, but its reset. */
		if (segment->kind == RST || !socket->is_reset)
			take_segment(segment);
	}
}

static void arrive(void *argument)
{
	struct segment *segment = argument;
	struct socket *from = segment->from;

	if (!from->held && engine.now >= cut_until(from)) {
		take_segment(segment);
		return;
	}
	if (!from->held)
		retransmit_after_cut(from);
	LL_APPEND(from->held, segment);
}

/* --- Sockets --- */

struct socket *socket_new(uint32_t ip)
{
	struct socket *socket = world_alloc(sizeof(*socket));

	socket->name =
	    (struct socket_name){ip, FIRST_CLIENT_PORT + ports_used++ % FIRST_CLIENT_PORT};
	socket->window = SOCKET_BUFFER;
	socket->low_water = 1;
	return socket;
}

bool socket_listen(struct socket *socket, struct socket_name name)
{
	if (listener_at(name))
		return false;
	socket->name = name;
	socket->is_listening = true;
	LL_PREPEND(listeners, socket);
	return true;
}

void socket_connect(struct socket *socket, struct socket_name to)
{
	socket->peer = socket_new(to.ip);
	socket->peer->name = to;
	socket->peer->peer = socket;
	socket->peer->is_connected = true;
	send_segment(socket, SYN, (struct span){0});
}

void socket_deliver(struct socket *socket, struct span bytes)
{
	queue_add(&socket->unread, bytes);
	notify(socket);
}

void socket_write(struct socket *socket, struct span bytes)
{
	queue_add(&socket->unsent, bytes);
	transmit(socket);
}

void socket_write_frame(struct socket *socket, struct span frame)
{
	uint8_t length[sizeof(int32_t)];

	store_int32(length, (int32_t)frame.len);
	queue_add(&socket->unsent, (struct span){length, sizeof(length)});
	socket_write(socket, frame);
}

struct span socket_unread(const struct socket *socket)
{
	return queue_span(&socket->unread);
}

void socket_consume(struct socket *socket, size_t len)
{
	queue_drop(&socket->unread, len);
	if (socket->peer)
		transmit(socket->peer);
}

/* A model that reads whole frames opens its window as far as the next one needs. */
struct span socket_read_frame(struct socket *socket)
{
	struct cursor in = cursor_over(socket_unread(socket));
	size_t len = (size_t)cursor_int32(&in);
	struct span frame = cursor_take(&in, len);

	if (in.error) {
		socket->window = MAX(socket->window, sizeof(int32_t) + len);
		socket_consume(socket, 0);
		return (struct span){0};
	}
	frame.data = memcpy(world_malloc(len), frame.data, len);
	socket_consume(socket, sizeof(int32_t) + len);
	return frame;
}

void socket_finish(struct socket *socket)
{
	socket->is_finishing = true;
	transmit(socket);
}

static void end(struct socket *socket, bool resets)
{
	socket->is_closed = true;
	socket->watcher = NULL;
	socket->events = NULL;
	queue_drop(&socket->unread, socket_unread(socket).len);
	if (resets && !socket->is_balanced)
		send_reset(socket);
	else
		socket_finish(socket);
}

void socket_abort(struct socket *socket)
{
	end(socket, true);
}

void socket_close(struct socket *socket)
{
	if (socket->is_listening)
		LL_DELETE(listeners, socket);
	for (struct socket *waiting = socket->backlog; waiting; waiting = waiting->next)
		socket_abort(waiting);
	end(socket, socket->peer && (socket_unread(socket).len > 0 || socket->resets_on_close));
}

bool socket_has_ended(const struct socket *socket)
{
	return socket->peer_finished || socket->is_reset;
}

bool socket_is_readable(const struct socket *socket)
{
	return socket_unread(socket).len >= socket->low_water || socket_has_ended(socket) ||
	       socket->backlog;
}

size_t socket_room(const struct socket *socket)
{
	return SOCKET_BUFFER - MIN(queue_span(&socket->unsent).len, SOCKET_BUFFER);
}

bool socket_is_writable(const struct socket *socket)
{
	return socket->is_reset || (socket->is_connected && socket_room(socket) > 0);
}
