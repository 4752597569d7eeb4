/*
 * A client's connection. Each request becomes a request, and answers leave in the order of the
 * requests, whoever makes them:
 *
 *                +--> ApiVersions: answered at once (api_versions.c) -----------------+
 *   request -----+--> Produce without a producer ID: a produce op (produce.c) ------+--> answer
 *                +--> all else: over the session's own broker connection (forward.c), ---------+
 *                     as it came or through the handler in request.c's table
 *
 * Callbacks only change state and wake the session. All reading, writing and freeing happens in
 * its step, in session.c.
 */
#ifndef PROXY_SESSION_SESSION_H
#define PROXY_SESSION_SESSION_H

#include "proxy/core/fetch/fetch_op.h"
#include "proxy/net/stream.h"
#include "proxy/session/delivery.h"
#include "proxy/session/worker.h"

struct request {
	struct session *session;
	struct request_header header; /* its client ID lies in `request` */
	struct buffer *request;
	struct cursor body;
	msec began;
	struct arena arena; /* the decoded request, and whatever else lasts until the answer */
	size_t arena_charged;
	void *decoded, *state;

	/* At most one of these is set; neither while a broker is being asked. */
	struct produce_op *op;
	struct buffer *answer;
	bool is_token;   /* a bare SASL token, as follows SaslHandshake 0 */
	bool unanswered; /* the client expects no answer, or has had it through a splice */
	bool failed;     /* it will get none, and so neither can those after it */

	struct forwarding *forwarding;
	/* Set by a handler that has something to undo if the request is freed before it is
	 * answered. */
	void (*cancel)(struct request *req, msec now);
	struct request *prev, *next;
};

enum session_state {
	SESSION_OPEN,
	SESSION_CLOSING,   /* takes no more requests, and gives the answers that it owes */
	SESSION_LINGERING, /* waits for the peer's close, since a reset would destroy those answers
	                    */
};

struct session {
	struct worker *worker;
	struct tenant *tenant; /* once it has logged in and is at home */
	const struct listener_config *listener;
	struct principal *principal;
	struct sasl_server *sasl; /* until it has logged in */
	char *user, *password;    /* if they are passed through */
	msec logged_in_at;
	struct client_info *info; /* for client_stats.c */
	int64_t id;
	msec opened;
	struct endpoint peer;
	int32_t broker;
	struct ip_text local_host; /* what answers point to, on a wildcard listener */
	bool internal;             /* a transaction thread's, which no limit or drain may stop */

	enum session_state state;
	/* In a drain, acks=0 writes are taken to the last, since their sender will never retry
	 * them. */
	bool salvaging;
	bool input_ended;
	bool peer_gone; /* no answer can reach it, though requests may still be unread */
	msec close_by;
	msec rests_until; /* after a long turn; or 0 */
	struct stream stream;
	size_t copied_unsent; /* answers that are charged here, having no buffer of their own */
	struct timer timer;

	struct request *requests;
	unsigned request_count;
	struct request *parked;     /* read, but it must wait until the others are answered */
	struct worker *destination; /* where it must move before `parked` can go on */
	struct request *blocking; /* a commit or a login, which later requests must not overtake */

	/* For forward.c. */
	struct broker_conn *own_conn, *spare_conn;
	size_t forwarded_bytes, answer_bytes;
	unsigned forwarded_count;
	msec retry_at;

	struct delivery delivery;       /* for delivery.c */
	struct correlation correlation; /* for correlation.c; its `last` stays 0 */
	bool has_spoken;
	struct skip_offsets skip_offsets; /* for fetch.c */

	/* For produce.c. */
	struct producer_source *source;
	struct span client_id; /* of the source */
	bool passes_through, warned_of_ids;

	struct session *prev, *next;
};

struct session_text {
	char text[96];
};

static inline const struct config *session_config(const struct session *session)
{
	return session->worker->proxy->config;
}

/* For log lines. */
struct session_text session_format(const struct session *session);

/* Takes over the transport, on the worker's thread. */
void session_accept(struct worker *worker, const struct accepted_socket *accepted,
                    struct transport transport);
/* For a transaction thread's connection. May be called on any thread. */
void session_accept_own(struct tenant *tenant, int fd, int32_t broker);
void session_free(struct session *session);
void session_wake(void *session);

/* The name of the client that a request with this client.id comes from. */
struct span session_client_key(const struct session *session, struct span client_id,
                               struct client_key *storage);
/* Joins that client's tenant. False, with the destination set, if that is on another worker. */
bool session_is_home(struct session *session, struct span client_key);

/* Takes no more requests. The connection closes once the answers that it owes have left. */
void session_close(struct session *session);

/* Takes over the frame. NULL, with `why` set, if it is no request that oncegate takes. */
struct request *request_new(struct session *session, struct buffer *frame, struct reason *why);
/* False if it has to wait until the session has no other request, and has perhaps moved. */
MUST_CHECK bool request_begin(struct request *req, msec now);
void request_free(struct request *req, msec now);

/* Logs the cause, and closes the connection once the answers before `req` have left. */
void request_fail(struct request *req, const char *format, ...) PRINTF(2);
/* For a request that the cursor could not read. */
void request_malformed(struct request *req, const struct cursor *in);
/* Sets and returns request->decoded. NULL if the request is malformed, which fails the request.
 */
void *request_decode(struct request *req);
/* Charges what the arena has grown by, for a request that will wait. */
void request_charge(struct request *req);
/* Encodes the answer at the request's version, with error codes that it knows. */
void request_answer(struct request *req, void *response);
/* The frame is ready as it is. Takes over the reference. */
void request_answer_with(struct request *req, struct buffer *frame);

#endif
