/* Applies message.id.filter to a Fetch: finds its topics, waits for the follower, and filters. */
#ifndef PROXY_SESSION_HANDLERS_FETCH_REPEATS_H
#define PROXY_SESSION_HANDLERS_FETCH_REPEATS_H

#include "proxy/core/fetch/fetch_op.h"
#include "proxy/runtime/id_waiters.h"
#include "proxy/session/request.h"

/* It lives in its request's arena. */
struct fetch_repeats {
	struct request *req;
	ARRAY_OF(struct filtered_topic) topics;
	struct id_waiter waiter;
	msec waits_until;            /* 0 unless an answer is kept */
	struct rewritten *rewritten; /* the records of the last answer */
};

/*
 * Finds the request's topics that have the filter, and leaves `*repeats` NULL if there are none.
 * False if the request has failed, or if it has to be tried again since a topic's name is unknown.
 */
MUST_CHECK bool fetch_repeats_open(struct request *req, struct fetch_repeats **repeats, msec now);
/* When to look at the answer again at the latest, or 0 if it is to go on now. */
msec fetch_repeats_wait(struct fetch_repeats *repeats, const struct fetch_response *response,
                        msec now);
/* Takes the repeats out of the answer, and all records that the follower has yet to read. */
void fetch_repeats_filter(struct fetch_repeats *repeats, struct fetch_op *fetch_op,
                          struct fetch_response *response);
/* Frees the records that the filter has put into the answer. */
void fetch_repeats_release(struct fetch_repeats *repeats);

#endif
