/* One request of a client, from when it is read until its answer is queued for sending. */
#ifndef PROXY_SESSION_REQUEST_H
#define PROXY_SESSION_REQUEST_H

#include "protocol/api.h"
#include "proxy/base/memory.h"

struct session;

struct request {
	struct session *session;
	struct request_header header; /* its client ID points into `frame` */
	struct buffer *frame;         /* as the client sent it; NULL once a produce op has it */
	struct cursor body;
	msec began;
	msec first_parked; /* to wait for its topics' names; or 0 */

	struct arena arena; /* for `decoded`, and whatever else must last until the answer */
	size_t arena_charged;
	void *decoded;              /* set by request_decode() */
	void *state;                /* the handler's own */
	struct client_info *writer; /* a reference, once a write has begun; for client_stats.c */

	/* What the request waits for, or its result. */
	struct forwarding *forwarding;
	struct produce_op *op;
	struct buffer *answer;

	bool is_token;   /* a bare SASL token, as sent after SaslHandshake v0 */
	bool unanswered; /* the client expects no answer, or has had it through a splice */
	bool failed;     /* it gets no answer, so the requests after it cannot get one either */

	/* Set by a handler that has something to undo if the request is freed unanswered. */
	void (*cancel)(struct request *req, msec now);
	struct request *prev, *next;
};

/* Takes over the frame. Returns NULL and sets `why` if the header is bad or not supported. */
struct request *request_new(struct session *session, struct buffer *frame, struct reason *why);
void request_free(struct request *req, msec now);
/* Lets the session read on, if this request has blocked it. Its answer may still have to wait. */
void request_unblock(struct request *req);

/* Whether it is a Produce request with acks=0. */
bool request_has_no_acks(const struct request *req);
/* Sets and returns req->decoded. If the body is malformed, fails the request and returns NULL. */
void *request_decode(struct request *req);
/* Charges the arena's growth to memory.limit. Call it before a request starts to wait. */
void request_charge(struct request *req);

/* Encodes the answer at the request's version, with only the error codes of that version. */
void request_answer(struct request *req, void *response);
/* Answers with a frame that is already encoded. Takes over the reference. */
void request_answer_with(struct request *req, struct buffer *frame);

/* Logs the cause, and closes the connection once the answers before `req` have been sent. */
void request_fail(struct request *req, const char *format, ...) PRINTF(2);
/* Fails the request with the error and position that the cursor has recorded. */
void request_malformed(struct request *req, const struct cursor *in);

#endif
