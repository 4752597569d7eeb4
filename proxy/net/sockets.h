/* Listening sockets: those that a service manager has handed over, and else new ones. */
#ifndef PROXY_NET_SOCKETS_H
#define PROXY_NET_SOCKETS_H

#include "proxy/base/address.h"

/* An address of this machine, without a port. */
struct site {
	const char *host;
	union socket_address {
		struct sockaddr any;
		struct sockaddr_in four;
		struct sockaddr_in6 six;
	} address;
};

struct inherited_socket {
	int fd; /* -1 once it has been taken */
	struct endpoint at;
};

struct sockets {
	ARRAY_OF(struct inherited_socket) inherited;
};

/* `host` must outlast the site. */
MUST_CHECK bool site_resolve(struct site *site, const char *host, struct reason *why);
bool site_has(const struct site *site, const struct inherited_socket *socket);

MUST_CHECK bool sockets_inherit(struct sockets *sockets, struct reason *why);
/* Closes those that were not taken. Also after a failure. */
void sockets_free(struct sockets *sockets);
/* Returns one that does not block, and that the caller closes; or -1. */
int sockets_listen(struct sockets *sockets, const struct site *site, int port, struct reason *why);

#endif
