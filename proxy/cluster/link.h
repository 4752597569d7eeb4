/*
 * A connection to one broker. It dials, sets up TLS, asks for the broker's versions and logs in,
 * and again before the login expires. Calls that are made meanwhile wait. Answers come in the order
 * of the calls.
 *
 * Callbacks come only from the event loop, and may close the link.
 */
#ifndef PROXY_CLUSTER_LINK_H
#define PROXY_CLUSTER_LINK_H

#include "proxy/cluster/upstream.h"
#include "proxy/net/output.h"

#define OWN_CLIENT_ID "oncegate"

struct link;
struct stream;

/* The caller owns a call, and keeps it until it is answered or the link is gone. */
struct call {
	int16_t key, version;
	int32_t correlation_id;
	bool impatient; /* the link fails if the broker is silent for request.timeout */
	/* `body` lies in `frame`, which the callee must hold if it wants to keep it. */
	void (*answered)(struct call *call, struct buffer *frame, struct cursor *body);
	/*
	 * May be NULL. It can name a stream that a large answer is passed on to as it comes, and
	 * `answered` then gets no frame.
	 */
	struct stream *(*receiver)(struct call *call);
	struct call *prev, *next;
};

struct link_owner {
	/* The link is freed after this, and its calls are never answered. */
	void (*failed)(void *self, struct link *link, const char *why);
	void *self;
	bool for_client;           /* its answers can be large, and wait for memory */
	void (*ready)(void *self); /* it has logged in; may be NULL */
};

struct link *link_open(struct upstream *upstream, int32_t broker, struct link_owner owner);
/* Accepts NULL. */
void link_close(struct link *link);

/* Queues a call. The caller writes exactly one frame to the buffer that this returns. */
struct evbuffer *link_call(struct link *link, struct call *call);
/* Encodes and queues a request that the proxy makes itself. */
void link_request(struct link *link, struct call *call, struct span client_id, const void *request);

/* Sends what is queued at once, and not after the other work that is due. */
void link_flush(struct link *link);

/* For the `failed` callback: whether the broker has refused the name and password. */
bool link_was_refused(const struct link *link);

/* Makes the link fail, for an answer that makes no sense. */
void link_abort(struct link *link, const char *why);

/* Stops reading answers while their receiver is behind. */
void link_pause(struct link *link, bool paused);

#endif
