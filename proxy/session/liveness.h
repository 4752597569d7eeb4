/*
 * Finds out whether a producer still gets its answers. A success that leaves for a client that has
 * gone makes its retry hard to recognise, so the history wants to know early, and how it ended.
 *
 * While the proxy does not read, the client's close waits behind the bytes that it could not send.
 * Only data makes its kernel say that the socket is gone. So the session probes: it sends the first
 * byte of the next answer, which is the zero at the top of its length, and looks for a reset.
 */
#ifndef PROXY_SESSION_LIVENESS_H
#define PROXY_SESSION_LIVENESS_H

#include "proxy/core/retry/history_conn.h"

struct session;
struct request;

struct liveness {
	msec pause_began, pause_ended; /* of the last time that the input was not read */
	bool paused;
	bool probing;
	bool byte_sent; /* of the next answer */
	msec probed_at;
	bool answered_write; /* the last answer was to a Produce request */
};

/* Call it before reading. Returns true if the client has closed and no read has shown it yet. */
bool liveness_finds_close(struct session *session);
/* Call it before sending answers. Starts a probe if one is needed, and follows it. */
void liveness_step(struct session *session, msec now);
/* Call it after stream_want_input(), to record pauses in reading. */
void liveness_note_reading(struct session *session, msec now);

/* False if the answer to the first request, which has a produce op, must wait for a probe. */
MUST_CHECK bool liveness_may_answer(struct session *session, msec now);
/* Queues the answer, less what a probe has sent of it. */
void liveness_send_answer(struct session *session, const struct request *req, msec now);

enum tcp_ack liveness_tcp_ack(void *session, msec now);
/* Tells the session's source, if it has one, how the connection has ended. */
void liveness_end(struct session *session, msec now);

#endif
