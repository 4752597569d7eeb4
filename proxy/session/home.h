/*
 * Takes a session to its client's home in a fleet. A connection is served where it has landed until
 * its first write or, once there has been a [group], until its first request. From then on each
 * request is served here if the client's shard is here, and is otherwise relayed.
 *
 * A request waits while the shard has no home, or that cannot be reached. If that lasts, the
 * connection is closed, so that the client tries another instance. If it lasts much longer, the
 * client is served here without its shard, since an outage is worse than a duplicate.
 */
#ifndef PROXY_SESSION_HOME_H
#define PROXY_SESSION_HOME_H

#include "proxy/fleet/view.h"
#include "proxy/session/request.h"

struct home_state {
	uint32_t shard_hash;
	bool has_hash;
	msec waiting_since; /* for a home; or 0 */
	bool waits_behind;  /* requests that are open at the last home */
	msec next_attempt;
	msec failing_since; /* of the home that the last attempt did not reach; or 0 */
	msec alone_until;   /* it is served here until then, or until the view changes */
};

enum home_route {
	HOME_IS_HERE,
	HOME_IS_AWAITED, /* the request must be parked */
	HOME_IS_DONE,    /* it has been relayed, or has failed */
};

/* Whether every such request needs home_route(). If not, only a write without a producer ID does.
 */
bool home_is_needed(const struct request *req);
MUST_CHECK enum home_route home_route(struct request *req, msec now);

/* The shard of the session's client, or NO_SHARD. The client must have logged in. */
int home_shard(struct session *session);
/* Whether the client's shard is here, and still takes its connections. */
bool home_has_shard(struct session *session);
/* Higher for a connection that its client has opened later, wherever that has landed. */
int64_t home_connection_id(const struct session *session);

/* Call it in each step, before requests are read. */
void home_step(struct session *session, msec now);
void home_follow_view(struct session *session);
/* For the relay: the member has answered its hello, or could not be reached. */
void home_note_answer(struct session *session, const struct member_view *member, bool is_accepted,
                      msec now);
void home_note_failure(struct session *session, const struct member_view *member, const char *why,
                       msec now);

#endif
