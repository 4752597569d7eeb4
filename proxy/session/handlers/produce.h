/* Handles Produce: hands the records to the client's producer, or passes the request through. */
#ifndef PROXY_SESSION_HANDLERS_PRODUCE_H
#define PROXY_SESSION_HANDLERS_PRODUCE_H

#include <netinet/in.h>

#include "proxy/session/request.h"

struct worker;

struct produce_state {
	struct producer_source *source;  /* NULL until the first write that does not pass through */
	struct span client_id;           /* that `source` was opened for; an owned C string */
	struct producer_lookup *lookups; /* see adoption.h */
	size_t prechecked;               /* bytes of the frame that is arriving */
	bool passes_through;             /* some batch with a producer ID of its own has */
	bool warned_of_ids;
};

/* Returns false if the request must be parked; see dispatch_request(). */
MUST_CHECK bool handle_produce(struct request *req, msec now);
/* Works on the request that is still arriving, if there is one; see precheck.h. */
void produce_precheck(struct session *session, msec now);
/* Call this when a request of any kind has begun. */
void produce_drop_prechecks(struct session *session);
/* Whether the session must stop reading until its producer has caught up. */
bool produce_is_full(const struct session *session);
/* Detaches the session from its producer. It must have no produce ops left. */
void produce_end(struct session *session);

/* When the oldest unanswered pass-through write from that address began; or NEVER. */
msec produce_oldest_passthrough(const struct worker *worker, const struct in6_addr *ip);

#endif
