/*
 * Carries requests to the session's broker, over a broker connection that is opened at the first
 * need.
 *
 * When the broker connection fails, the connection closes as a direct one would. Questions that any
 * broker can answer are asked elsewhere instead: they may stand in line with writes that are still
 * going well.
 */
#ifndef PROXY_SESSION_FORWARD_H
#define PROXY_SESSION_FORWARD_H

#include "proxy/session/request.h"

/* A session's connections to brokers, and the load of its forwarded requests. */
struct forwarder {
	struct broker_conn *own_conn;   /* to the session's broker; or NULL */
	struct broker_conn *spare_conn; /* to any broker, when that one fails; or NULL */
	size_t bytes;
	unsigned count;
	msec retry_at; /* when forward_retry() next has work; or 0 */
};

/*
 * Takes the broker's answer, decoded and without its tagged fields. It answers or fails the
 * request, or forwards it again. Where it is NULL, the client gets the answer as it came,
 * uncopied.
 */
typedef void forward_then(struct request *req, void *response);

/* These send the request as it came; `request` in its place; and that to the group's coordinator.
 */
void forward_as_is(struct request *req, forward_then *then);
void forward_changed(struct request *req, int16_t version, const void *request, forward_then *then);
void forward_to_coordinator(struct request *req, struct span group, int16_t key, int16_t version,
                            const void *request, forward_then *then);
/* Parks the request, and then hands it to `resume` as if to a handler. */
void forward_later(struct request *req, msec when, void (*resume)(struct request *req));
/* For a request that is being freed; its broker connection must be closed or done with it. */
void forward_cancel(struct request *req);

/* Sends what is due to be asked again. */
void forward_retry(struct session *session, msec now);
bool forward_is_full(const struct session *session);
/* Stops reading answers while the client is behind, or while too many wait for their turn. */
void forward_pace(struct session *session, bool client_is_behind);
void forward_disconnect(struct session *session);

#endif
