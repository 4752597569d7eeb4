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
/* Until this, connections to the principal's listeners wait in the kernel. */
void listeners_start(struct listeners *listeners, int principal);
/*
 * Serves the inherited sockets of brokers that have not been seen. A client can connect to those,
 * and what it wrote with acks=0 would else be lost.
 */
void listeners_serve_inherited(struct listeners *listeners);
/* Closes the sockets for good. */
void listeners_stop(struct listeners *listeners);
void listeners_free(struct listeners *listeners);

/*
 * These may be called on any thread. A broker's port stays open after the broker has gone,
 * because producers that still use it are served all the same.
 */
void listeners_serve(struct listeners *listeners, int principal, int32_t broker,
                     const struct address *real);
/* The broker's port or, if that cannot be had, the bootstrap port. */
int listeners_port_for(struct listeners *listeners, const struct listener_config *listener,
                       int32_t broker);
/* The broker's port, or -1. It opens none. */
int listeners_bound_port(struct listeners *listeners, const struct listener_config *listener,
                         int32_t broker);

#endif
