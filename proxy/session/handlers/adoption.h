/*
 * Decides which batches with a producer ID of their own the proxy adopts. That is settled once for
 * each producer ID and partition: a broker that has seen some of its sequences would take those
 * that it never saw for a gap. So the proxy adopts only what the partition's leader does not know.
 */
#ifndef PROXY_SESSION_HANDLERS_ADOPTION_H
#define PROXY_SESSION_HANDLERS_ADOPTION_H

#include "protocol/messages/produce.h"
#include "proxy/session/request.h"

/* A Produce request in two. Either may have no topics. */
struct divided_request {
	struct produce_request adopted, passed;
};

/* Whether the request's topics matter. If not, it passes through whatever they are. */
bool adoption_needs_names(const struct request *req, const struct produce_request *request);
/* Whether some of the request may be adopted, so that it needs the client's producer. */
bool adoption_is_possible(const struct request *req, const struct produce_request *request);
/* The session must have its producer. False if the request has to be parked, or has failed. */
MUST_CHECK bool adoption_divide(struct request *req, const struct produce_request *request,
                                struct divided_request *divided, struct arena *arena, msec now);
/* Cancels the session's open requests to leaders. */
void adoption_end(struct session *session);

/* Keeps the broker's answer for what has passed, until the produce op is due. */
void adoption_keep_answer(struct request *req, void *response);
/* Answers with the op's response, and with what was kept. */
void adoption_answer(struct request *req, struct produce_response *adopted);

#endif
