/* The listening sockets: each listener's bootstrap port, and a port per listener and broker. */
#ifndef PROXY_SESSION_LISTENERS_H
#define PROXY_SESSION_LISTENERS_H

#include "proxy/config/config.h"
#include "proxy/net/loop.h"
#include "proxy/net/sockets.h"

struct accepted_socket {
	int fd;
	struct endpoint peer;
	const struct listener_config *listener;
	int32_t broker; /* ANY_BROKER on the bootstrap port */
	int64_t id;     /* higher for a later one */
	msec time;
};

typedef void listeners_accepted(void *owner, const struct accepted_socket *accepted);

/* Binds the bootstrap ports. `accepted` is called on the thread of `loop`. NULL on failure. */
struct listeners *listeners_new(struct loop *loop, const struct config *config,
                                struct sockets *sockets, listeners_accepted *accepted, void *owner,
                                struct reason *why);
/* Starts to accept on the principal's listeners. Until then, connections wait in the kernel. */
void listeners_start(struct listeners *listeners, const char *principal);
/*
 * Serves the inherited sockets of brokers that have not been seen. A client can already connect to
 * those, and what it wrote with acks=0 would otherwise be lost.
 */
void listeners_serve_inherited(struct listeners *listeners);
/* Binds the bootstrap ports of a reload's new listeners. On failure nothing has changed. */
MUST_CHECK bool listeners_prepare(struct listeners *listeners, const struct config *fresh,
                                  struct reason *why);
/*
 * Must follow that. It closes the ports of the listeners that are gone, and moves those that have
 * changed. Connections to the old ones stay open.
 */
void listeners_renew(struct listeners *listeners, const struct config *fresh);
/* Closes the sockets for good. */
void listeners_stop(struct listeners *listeners);
void listeners_free(struct listeners *listeners);

/*
 * Opens the broker's ports. They stay open after the broker has gone, because producers that still
 * use them are served all the same. This and the next three may be called on any thread.
 */
void listeners_serve(struct listeners *listeners, const char *principal, int32_t broker,
                     const struct address *real);
/* The same, only for the listeners that have not heard of the broker. NULL stands for all. */
void listeners_serve_new(struct listeners *listeners, const char *principal, int32_t broker,
                         const struct address *real);
/* The port to advertise: the broker's or, if that cannot be bound, the bootstrap port. */
int listeners_port_for(struct listeners *listeners, const struct listener_config *listener,
                       int32_t broker);
/* The broker's port, or -1 if it is not bound. This never tries to bind it. */
int listeners_bound_port(struct listeners *listeners, const struct listener_config *listener,
                         int32_t broker);

#endif
