/* Opens listening sockets, or takes those that a service manager has handed over. */
#ifndef PROXY_NET_SOCKETS_H
#define PROXY_NET_SOCKETS_H

#include "proxy/net/resolver.h"

/* An address of this machine, without a port. */
struct bind_address {
	const char *host;
	union socket_address address;
};

struct inherited_socket {
	int fd; /* -1 once it has been taken */
	struct endpoint at;
};

struct sockets {
	ARRAY_OF(struct inherited_socket) inherited;
};

/* `host` must outlast `bind_address`. */
MUST_CHECK bool bind_address_resolve(struct bind_address *bind_address, const char *host,
                                     struct reason *why);
bool bind_address_has(const struct bind_address *bind_address,
                      const struct inherited_socket *socket);

MUST_CHECK bool sockets_inherit(struct sockets *sockets, struct reason *why);
/* Closes the inherited sockets that were not taken. Call it after a failure too. */
void sockets_free(struct sockets *sockets);
/* Returns a non-blocking socket that the caller closes, or -1. */
int sockets_listen(struct sockets *sockets, const struct bind_address *bind_address, int port,
                   struct reason *why);

#endif
