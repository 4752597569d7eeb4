/*
 * A client's connection. Its answers are sent in the order of its requests, wherever they come
 * from:
 *
 *                 +--> ApiVersions, SASL: answered by the proxy itself --------+
 *                 |                                                            |
 *   dispatch.c ---+--> Produce, unless it passes: becomes a produce op --------+--> answer
 *                 |                                                            |
 *                 +--> the rest: goes to the session's broker (forward.c), ----+
 *                      unchanged or rewritten by a handler
 *
 * In a fleet, home.c can send all of a session's requests to another instance instead.
 *
 * Callbacks only change state and wake the session. All reading, writing and freeing happens in
 * step(), in session.c.
 */
#ifndef PROXY_SESSION_SESSION_H
#define PROXY_SESSION_SESSION_H

#include "proxy/net/stream.h"
#include "proxy/session/client_stats.h"
#include "proxy/session/correlation.h"
#include "proxy/session/forward.h"
#include "proxy/session/handlers/fetch.h"
#include "proxy/session/handlers/produce.h"
#include "proxy/session/hello.h"
#include "proxy/session/home.h"
#include "proxy/session/liveness.h"
#include "proxy/session/login.h"
#include "proxy/session/request.h"
#include "proxy/session/sasl_server.h"
#include "proxy/session/worker.h"

/* A session goes through these in order. */
enum session_state {
	SESSION_OPEN,
	SESSION_CLOSING,   /* takes no more requests, and sends the answers that it owes */
	SESSION_LINGERING, /* waits for the peer's close, since a reset could destroy answers */
};

struct session {
	struct worker *worker;
	struct tenant *tenant; /* NULL until it has logged in and reached its home worker */
	const struct listener_config *listener;
	struct principal *principal;
	int64_t id;
	msec opened;
	struct endpoint peer;
	struct ip_text local_host; /* advertised to the client of a wildcard listener */
	int32_t broker;            /* whose port the client connected to, or ANY_BROKER */
	bool internal;             /* from a transaction thread; no limit or drain applies */

	enum session_state state;
	bool takes_acks_0; /* in a drain, still takes acks=0 writes, which nobody would retry */
	bool input_ended;
	bool peer_gone; /* no answer can reach the client, though requests may still be unread */
	msec close_by;
	msec rests_until; /* reads nothing until then, after a long turn; or 0 */

	struct stream stream;
	struct timer timer;   /* runs step() */
	size_t copied_unsent; /* bytes of small answers in the output, charged to POOL_ANSWERS */
	size_t copied_lately; /* since the last flush, and not charged yet */

	struct request *requests; /* begun and not yet answered, oldest first */
	unsigned request_count;
	size_t answer_bytes;        /* of answers that wait for earlier ones */
	struct request *blocking;   /* a commit or login that later requests must not overtake */
	struct request *parked;     /* read, but not begun until the others are answered */
	unsigned late_links_seen;   /* their count, when its home was last looked up */
	struct worker *destination; /* where the session must move before `parked` can begin */

	/* Each of these is written only by the module that declares it. */
	struct login login;
	struct forwarder forwarder;
	struct produce_state produce;
	struct fetch_state fetch;
	struct liveness liveness;
	struct correlation_tracker correlation;
	struct client_stats stats;
	struct home_state home;
	struct hello_state hello;
	struct relay *relay; /* or NULL; see relay.h */

	struct session *prev, *next;
};

static inline struct proxy *session_proxy(const struct session *session)
{
	return session->worker->proxy;
}

static inline const struct config *session_config(const struct session *session)
{
	return session_proxy(session)->config;
}

static inline bool session_is_single(const struct session *session)
{
	return session->listener->routing == ROUTING_SINGLE;
}

/* The [proxy] section. */
static inline const struct proxy_config *session_settings(const struct session *session)
{
	return worker_settings(session->worker);
}

static inline struct totals *session_totals(const struct session *session)
{
	return &session->worker->counters.totals;
}

/* Takes over the transport. Call it on the worker's thread. */
void session_accept(struct worker *worker, const struct accepted_socket *accepted,
                    struct transport transport);
/* Takes over a transaction thread's connection. May be called on any thread. */
void session_accept_internal(struct tenant *tenant, int fd, int32_t broker);
/* Takes no more requests. The connection closes once the answers that it owes have been sent. */
void session_close(struct session *session);
/* The same, but it still takes writes with acks=0, which nobody would retry. */
void session_hang_up(struct session *session);
void session_free(struct session *session);
/* Queues a frame that belongs to no request of this session. Takes over the reference. */
void session_send(struct session *session, struct buffer *frame, bool answers_write, msec now);
/* Whether the client must read its answers before it gets more. */
bool session_is_behind(const struct session *session);
/* The address that the client has connected to. */
struct in6_addr session_local_ip(const struct session *session);
/* Schedules a step. */
void session_wake(void *session);

struct session_text {
	char text[96];
};

/* Names the connection in log lines. */
struct session_text session_format(const struct session *session);

/* Builds, in `storage`, the key of the client that uses this client.id on this connection. */
struct span session_client_key(const struct session *session, struct span client_id,
                               struct client_key *storage);
/* Joins that client's tenant. If it is on another worker, sets `destination` and returns false. */
bool session_join_tenant(struct session *session, struct span client_key);

#endif
