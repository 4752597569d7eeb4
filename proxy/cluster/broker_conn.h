/*
 * A connection to one broker. It dials, sets up TLS, sends ApiVersions and logs in, and logs in
 * again before the login expires. Requests that are queued meanwhile wait. Answers come in the
 * order of the requests.
 *
 * Callbacks come only from the event loop, and may close the connection.
 */
#ifndef PROXY_CLUSTER_BROKER_CONN_H
#define PROXY_CLUSTER_BROKER_CONN_H

#include "proxy/cluster/upstream.h"
#include "proxy/net/output.h"

#define OWN_CLIENT_ID "oncegate"

struct broker_conn;
struct stream;

/* How to read an answer that is too large to have come in one piece. */
enum answer_route {
	ANSWER_BUFFERED, /* whole, into memory */
	ANSWER_SPLICED,  /* to a stream, as it arrives; `answered` gets no frame */
	ANSWER_WAITS,    /* not yet: the connection is paused, and asks again once resumed */
};

struct large_answer {
	struct cursor body; /* as much as has come */
	/* These are set for ANSWER_SPLICED. */
	struct stream *to;
	struct sink new_head; /* unless empty, it replaces all that lies before the cursor */
};

/* The caller owns this, and keeps it until it is answered or the connection is gone. */
struct broker_request {
	int16_t key, version;
	int32_t correlation_id;
	bool has_timeout;
	msec timeout; /* 0 for request.timeout */
	/*
	 * The proxy has chosen `version`. If the broker lacks it, the request is sent at the
	 * nearest one that both speak, which `version` then is. If none will do, the connection
	 * fails.
	 */
	bool negotiates;
	/* `body` points into `frame`. To keep it, the callee takes a reference. */
	void (*answered)(struct broker_request *request, struct buffer *frame, struct cursor *body);
	/* Without this, answers are buffered. */
	enum answer_route (*route)(struct broker_request *request, struct large_answer *answer);

	/* The connection's own. The two versions differ after a translation. */
	int16_t preferred, translated_to;
	struct broker_request *prev, *next;
};

struct broker_conn_owner {
	/* The connection is freed after this, and its requests are never answered. */
	void (*failed)(void *self, struct broker_conn *conn, const char *why);
	void *self;
	bool for_client;           /* its answers can be large, and wait for memory */
	void (*ready)(void *self); /* it has logged in; may be NULL */
};

struct broker_conn *broker_conn_open(struct upstream *upstream, int32_t broker,
                                     struct broker_conn_owner owner);
/* Accepts NULL. */
void broker_conn_close(struct broker_conn *conn);

/* Queues a request. The caller writes exactly one frame to the buffer that this returns. */
struct evbuffer *broker_conn_enqueue(struct broker_conn *conn, struct broker_request *request);
/* Encodes and queues a request that the proxy makes itself, and sets its `negotiates`. */
void broker_conn_send(struct broker_conn *conn, struct broker_request *request,
                      struct span client_id, const void *body);

/* Sends what is queued at once, and not after the other work that is due. */
void broker_conn_flush(struct broker_conn *conn);

/* For the `ready` callback. NEVER if the broker has set no end. */
msec broker_conn_login_expires(const struct broker_conn *conn);

/* For the `failed` callback: whether the broker has refused the credentials. */
bool broker_conn_was_refused(const struct broker_conn *conn);

/* Likewise: whether the broker had said which versions it speaks. */
bool broker_conn_has_greeted(const struct broker_conn *conn);

/* Makes the connection fail in its next step, as after an answer that makes no sense. */
void broker_conn_abort(struct broker_conn *conn, const char *why);

/* Makes some of the longest idle connections fail, so that others get their descriptors. */
void broker_conns_close_idle(struct upstream *upstream);

/* Stops or resumes reading answers, for a client that is behind. Accepts NULL. */
void broker_conn_pause(struct broker_conn *conn, bool paused);

#endif
