/*
 * All name resolution. It is the system's, so a name means what it means to the clients. Each
 * lookup has a thread, which those of one loop that ask for the same name share.
 */
#ifndef PROXY_NET_RESOLVER_H
#define PROXY_NET_RESOLVER_H

#include "proxy/base/address.h"

struct loop;

union socket_address {
	struct sockaddr any;
	struct sockaddr_in four;
	struct sockaddr_in6 six;
};

#define RESOLVED_MAX 32

/* A name's first addresses, without ports, in the order in which to try them. */
struct resolved {
	union socket_address items[RESOLVED_MAX];
	int count;
};

/* `found` is NULL, and `error` set, on failure. The lookup is gone once this is called. */
typedef void lookup_done(void *owner, const struct resolved *found, const char *error);

struct resolver *resolver_new(struct loop *loop, const char *resolv_conf);
/* All lookups must be done or cancelled. It waits for no name server. */
void resolver_free(struct resolver *resolver);

/* `done` is called on the loop, and never from inside this. */
struct lookup *lookup_start(struct resolver *resolver, const char *host, lookup_done *done,
                            void *owner);
void lookup_cancel(struct lookup *lookup);

/* Blocks, so it is for the start of the process. */
MUST_CHECK bool resolve_now(const char *host, struct resolved *found, struct reason *why);

#endif
