/* One SASL login to a broker, the first on a link or a renewal. */
#ifndef PROXY_CLUSTER_LOGIN_H
#define PROXY_CLUSTER_LOGIN_H

#include "proxy/cluster/link.h"

/* None of these is called from inside login_start(), except `send`. */
struct login_hooks {
	/* Sends a request ahead of all that wait. */
	void (*send)(void *self, struct call *call, const void *request);
	/* A `lifetime` of 0 has no end. */
	void (*succeeded)(void *self, msec lifetime);
	/* `refused` says that the broker does not accept the name and password. */
	void (*failed)(void *self, bool refused, const char *why);
};

struct login {
	struct upstream *upstream;
	const struct login_hooks *hooks;
	void *self;
	struct call call;
	struct scram scram;
	struct hashing *hashing;
	int tokens_sent;
};

/* `login` must be zeroed or ended. */
void login_start(struct login *login, struct upstream *upstream, const struct login_hooks *hooks,
                 void *self);
void login_end(struct login *login);

#endif
