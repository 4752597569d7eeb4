#ifndef PROXY_CLUSTER_UPSTREAM_H
#define PROXY_CLUSTER_UPSTREAM_H

#include "proxy/auth/hasher.h"
#include "proxy/cluster/directory.h"

/* One configured way to the cluster, and the brokers that are at its end. All threads share it. */
struct principal {
	const struct principal_config *config;
	struct directory directory;
};

/*
 * One thread's way to the cluster as one user: the principal's own, or one that is passed through
 * it. Links, topics, writers and transactions are never shared between two.
 */
struct upstream {
	struct loop *loop;
	const struct config *config;
	struct principal *principal;
	struct hasher *hasher;
	const char *name;                /* NULL for a client whose password is still being tried */
	const char *username, *password; /* for SASL */
	bool locked_out;             /* the journal knows the user, who has not logged in since */
	struct scram_secret derived; /* from the password, for the broker's last salt */

	struct topology *topology;
	struct coordinator_line *coordinators;
};

static inline struct upstream upstream_of(struct principal *principal, const struct config *config,
                                          struct loop *loop, struct hasher *hasher)
{
	const struct principal_config *own = principal->config;

	return (struct upstream){
	    loop, config, principal, hasher, own->name, own->access.username, own->password};
}

#endif
