/*
 * Forwards requests to the session's broker, over a connection that is opened on first use.
 *
 * If that connection fails, the client's is closed too, as it would be without the proxy. Requests
 * that any broker can answer, such as Metadata, are sent to another broker instead, since writes
 * that are going well may share the client's connection.
 *
 * With routing = single, requests that need a certain broker go to the session's router instead.
 */
#ifndef PROXY_SESSION_FORWARD_H
#define PROXY_SESSION_FORWARD_H

#include "proxy/session/request.h"

/* A session's connections to brokers, and the load of its forwarded requests. */
struct forwarder {
	struct broker_conn *own_conn;   /* to the session's broker; or NULL */
	struct broker_conn *spare_conn; /* to any broker, when that one fails; or NULL */
	struct router *router;          /* or NULL */
	struct broker_answer *answer;   /* while a forward_then runs */
	size_t bytes;
	unsigned count;
	msec retry_at; /* when forward_retry() next has work; or 0 */
};

/*
 * Receives the broker's answer, decoded and without its tagged fields. It must answer the request,
 * fail it, or forward it again. If it is NULL, the client gets the answer unchanged and uncopied.
 */
typedef void forward_then(struct request *req, void *response);

/* Sends the request as the client did. */
void forward_as_is(struct request *req, forward_then *then);
/* Sends `request` in its place, at `version` or the nearest that the broker speaks. */
void forward_changed(struct request *req, int16_t version, const void *request, forward_then *then);
/* Sends `request` to the group's coordinator. */
void forward_to_coordinator(struct request *req, struct span group, int16_t key, int16_t version,
                            const void *request, forward_then *then);
/* Calls `resume` at `when`. Like a handler, that must answer, fail or forward the request. */
void forward_later(struct request *req, msec when, void (*resume)(struct request *req));
/* From inside a forward_then for the session's broker: `then` gets the same answer at `when`. */
void forward_keep_answer(struct request *req, msec when, forward_then *then);
/* From inside such a forward_then: the client gets the answer as the broker has sent it. */
void forward_pass_answer(struct request *req);
/* Ends the wait of forward_later() or forward_keep_answer() early. */
void forward_resume_now(struct request *req);
/* For a request that is being freed; its broker connection must be closed or done with it. */
void forward_cancel(struct request *req);

/* Resends and resumes the requests that are due. */
void forward_retry(struct session *session, msec now);
/* Whether the session must stop reading until brokers have answered. */
bool forward_is_full(const struct session *session);
/* Stops reading answers while the client is behind, or while too many wait for their turn. */
void forward_pace(struct session *session, bool client_is_behind);
void forward_disconnect(struct session *session);

#endif
