/*
 * TCP, as far as the proxy can tell from Linux's: bytes wait in the sender while the receiver's
 * window is full, and a close waits behind them. A close with bytes unread is a reset, and so is
 * the reply to bytes that reach a closed socket.
 *
 * The proxy reaches sockets through syscalls.c. The models call these functions.
 */
#ifndef TESTS_SIM_SYSTEM_TCP_H
#define TESTS_SIM_SYSTEM_TCP_H

#include "tests/sim/engine.h"

#define SOCKET_BUFFER (128 * KIB)
#define ALL_NETWORKS 0
#define IP(a, b, c, d) ((uint32_t)((a) << 24 | (b) << 16 | (c) << 8 | (d)))

struct socket_name {
	uint32_t ip;
	int port;
};

struct byte_queue {
	uint8_t *data;
	size_t from, to, capacity;
};

struct socket {
	/* A model sets these. `changed` is called when bytes, a close or a reset have come. */
	void (*changed)(struct socket *socket);
	void *owner;
	size_t window;        /* how much it takes in unread */
	bool is_balanced;     /* a balancer in front acknowledges for it, and hides its resets */
	bool loses_output;    /* nothing that it sends arrives, not even its close */
	msec output_clear_at; /* nothing that it sends arrives before then */

	struct socket_name name;
	int opener; /* the `life` of the process that made it, or 0 */
	struct socket *peer;
	struct segment *held; /* what it has sent into a cut */
	struct byte_queue unread, unsent;
	size_t in_transit; /* sent and not acknowledged */
	size_t low_water;
	bool is_connected, is_listening, resets_on_close;
	bool is_finishing, has_finished; /* its close is due; and has been sent */
	bool is_closed, peer_finished, is_reset;
	int error; /* is reported once */

	struct event_base *watcher;
	struct event *events; /* that are added for it */
	void (*accepted)(struct socket *listener, struct socket *socket);
	struct socket *backlog, *next;
};

struct socket *socket_new(uint32_t ip);
/* Without `accepted`, connections wait in the backlog. False if the name is in use. */
bool socket_listen(struct socket *socket, struct socket_name name);
/* The socket can be written to at once. If nobody listens, it is reset. */
void socket_connect(struct socket *socket, struct socket_name to);

void socket_write(struct socket *socket, struct span bytes);
struct span socket_unread(const struct socket *socket);
void socket_consume(struct socket *socket, size_t len);
/* Frames have their length in front. The result is null if none is whole; the caller frees it. */
void socket_write_frame(struct socket *socket, struct span frame);
struct span socket_read_frame(struct socket *socket);

void socket_finish(struct socket *socket);
void socket_close(struct socket *socket);
void socket_abort(struct socket *socket);

/* Whether the peer's close or reset has come, perhaps behind unread bytes. */
bool socket_has_ended(const struct socket *socket);
bool socket_is_readable(const struct socket *socket);
bool socket_is_writable(const struct socket *socket);
size_t socket_room(const struct socket *socket);
/* Makes bytes readable at once, as on a pipe. */
void socket_deliver(struct socket *socket, struct span bytes);

/* Until then nothing passes between the host and the network, a /16, in either direction. */
void tcp_cut(uint32_t host, uint32_t network, msec until);
/* The same for two hosts. */
void tcp_cut_hosts(uint32_t host, uint32_t other, msec until);
void tcp_reset(void);

#endif
