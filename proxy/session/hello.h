/*
 * The home's end of a relay. The other instance has proved the fleet's secret in its TLS handshake,
 * and its first frame says whose connection this is. From then on it is that client's session.
 */
#ifndef PROXY_SESSION_HELLO_H
#define PROXY_SESSION_HELLO_H

#include <netinet/in.h>

#include "proxy/base/memory.h"

struct session;

struct hello_state {
	bool is_awaited;
	bool is_relayed; /* the hello has been accepted */
	int shard;       /* if so */
	bool told_of_move;
	struct in6_addr local_ip; /* at the other instance */
};

/* The other end's part: describes the session. */
void hello_write(const struct session *session, int64_t home, msec now, struct sink *out);

void hello_await(struct session *session);
/* Takes over the frame. */
void hello_take(struct session *session, struct buffer *frame, msec now);
void hello_end(struct session *session);
/* Closes the session if no hello has come within login.timeout. */
void hello_step(struct session *session, msec now);
/* If the shard is leaving, says so once. Call it only between two answers. */
void hello_tell_of_move(struct session *session, msec now);

#endif
