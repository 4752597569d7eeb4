/*
 * Finds out whether a producer still gets its answers. A success that leaves for a client that has
 * gone makes its retry hard to recognise, so the history wants to know early, and how it ended.
 *
 * While the proxy does not read, the client's close waits behind the bytes that it could not send.
 * Only data makes its kernel say that the socket is gone. So the session probes: it sends the first
 * byte of the next answer, which is the zero at the top of its length, and looks for a reset.
 */
#ifndef PROXY_SESSION_DELIVERY_H
#define PROXY_SESSION_DELIVERY_H

#include "proxy/core/retry/history_conn.h"

struct session;
struct request;

struct delivery {
	msec pause_began, pause_ended; /* of the last time that the input was not read */
	bool paused;
	bool probing;
	bool byte_sent; /* of the next answer */
	msec probed_at;
	bool answered_write; /* the last answer was to a Produce request */
};

/* For each step: the first before answers are given, the second once the stream is set to wait. */
void delivery(struct session *session, msec now);
void delivery_note_reading(struct session *session, msec now);

/* False if the answer to the first request, which has a produce op, must wait for a probe. */
MUST_CHECK bool delivery_is_confirmed(struct session *session, msec now);
/* Queues the answer, less what a probe has sent of it. */
void delivery_answer(struct session *session, const struct request *req, msec now);

enum tcp_ack delivery_tcp_ack(void *session, msec now);
/* Tells the session's source, if it has one, how the connection has ended. */
void delivery_end(struct session *session, msec now);

#endif
