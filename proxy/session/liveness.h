/*
 * Finds out whether a producer is still there to receive its answers. If a success is sent to a
 * client that has gone, its retry is hard to recognise. So the retry history needs to know early
 * that the connection has ended, and how.
 *
 * While the proxy is not reading, the client's close is queued behind bytes that it could not send.
 * Only incoming data makes the client's kernel report that the socket is gone. So the session sends
 * a probe, and looks for a reset. The probe is the first byte of the next answer: the zero at the
 * top of its length.
 */
#ifndef PROXY_SESSION_LIVENESS_H
#define PROXY_SESSION_LIVENESS_H

#include "proxy/core/retry/history_conn.h"

struct session;

struct liveness {
	msec pause_began, pause_ended; /* of the latest pause in reading */
	bool paused;
	bool probing;
	bool byte_sent; /* a probe has sent the next answer's first byte */
	msec probed_at;
	bool answered_write; /* the last answer was to a Produce request */
};

/* Call it before reading. Returns true if the client has closed and no read has shown it yet. */
bool liveness_finds_close(struct session *session);
/* Call it before sending answers. Starts a probe if one is needed, and follows it. */
void liveness_step(struct session *session, msec now);
/* Call it after stream_want_input(), to record pauses in reading. */
void liveness_note_reading(struct session *session, msec now);

/* Returns false if the answer to the oldest request, a write, must wait for a probe. */
MUST_CHECK bool liveness_may_answer(struct session *session, msec now);
/* Queues the answer, without the byte that a probe may have sent already. */
void liveness_send_answer(struct session *session, struct buffer *answer, bool answers_write,
                          msec now);
/* Queues a probe, unless one has been sent for the next answer. */
void liveness_send_probe(struct session *session, msec now);

/* Whether the client's TCP has acknowledged the last Produce answer. */
enum tcp_ack liveness_tcp_ack(void *argument, msec now); /* a session */
/* Tells the session's producer or relay, if it has one, how the connection has ended. */
void liveness_end(struct session *session, msec now);

#endif
