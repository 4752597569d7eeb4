/* The client side of a SASL login to a broker: a connection's first login, or a renewal. */
#ifndef PROXY_CLUSTER_SASL_CLIENT_H
#define PROXY_CLUSTER_SASL_CLIENT_H

#include "proxy/cluster/broker_conn.h"

/* None of these is called from inside sasl_client_start(). */
struct sasl_client_hooks {
	/* Sends a request ahead of all that wait. */
	void (*send)(void *self, struct broker_request *request, const void *body);
	/* A `lifetime` of 0 has no end. */
	void (*succeeded)(void *self, msec lifetime);
	/* `refused` says that the broker does not accept the credentials. */
	void (*failed)(void *self, bool refused, const char *why);
};

struct sasl_client {
	struct upstream *upstream; /* NULL unless it is started */
	const char *host;
	const struct sasl_client_hooks *hooks;
	void *self;
	const struct client_mechanism *mechanism;
	struct broker_request request;
	int tokens_sent;
	bool has_sent_last;

	struct timer timer; /* asks for the credentials, until `deadline` */
	msec deadline;
	struct credential credential;
	struct scram scram;
	struct hashing *hashing;
	struct kerberos_login *kerberos;
};

/* `sasl_client` must be zeroed or ended. `host` is the broker's, and must last. */
void sasl_client_start(struct sasl_client *client, struct upstream *upstream, const char *host,
                       const struct sasl_client_hooks *hooks, void *self);
void sasl_client_end(struct sasl_client *client);

#endif
