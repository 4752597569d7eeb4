/*
 * The identities under which the proxy connects to the cluster, and each thread's state for them.
 */
#ifndef PROXY_CLUSTER_UPSTREAM_H
#define PROXY_CLUSTER_UPSTREAM_H

#include "proxy/auth/hasher.h"
#include "proxy/auth/issuer.h"
#include "proxy/cluster/brokers.h"

/*
 * One configured set of cluster settings, and the brokers found through it. All threads share it.
 * It is known by its name. After a reload has removed it, it stays for the writes that are open.
 */
struct principal {
	const struct principal_config *config;       /* in the config that first had it */
	const struct principal_config *_Atomic keys; /* in the last that did; NULL for the same */
	struct brokers brokers;
	atomic_bool is_reached; /* its brokers are known */
	struct issuer *issuer;  /* only for OAUTHBEARER and GSSAPI */
	struct principal *_Atomic next;
};

/*
 * One thread's access to the cluster as one user: the principal's own, or a passed-through one.
 * Connections, metadata, producers and transactions are never shared between two upstreams.
 */
struct upstream {
	struct loop *loop;
	const struct config *config;
	struct principal *principal;
	struct hasher *hasher;
	const char *name; /* NULL for a client whose password is still being tried */
	int mechanism;
	const char *username, *password; /* for SASL */
	msec token_expires; /* not 0 if `password` is a passed-through OAUTHBEARER message */
	bool locked_out;    /* the journal knows the user, who has not logged in since */
	struct scram_secret derived; /* from the password, for the broker's last salt */

	struct metadata_cache *metadata_cache;
	struct coordinator_conn *coordinators;
	struct coordinator_cache
	    *coordinator_cache; /* this and the next two are NULL until needed */
	struct partition_requests *partition_requests;
	struct topic_names *topic_names;
	struct broker_conn *conns; /* all that are open, the longest unused first */
};

static inline struct brokers *upstream_brokers(const struct upstream *upstream)
{
	return &upstream->principal->brokers;
}

static inline const struct access *upstream_access(const struct upstream *upstream)
{
	return &upstream->principal->config->access;
}

/* The [proxy] section. */
static inline const struct proxy_config *upstream_settings(const struct upstream *upstream)
{
	return &upstream->config->proxy;
}

/* The principal's password and TLS context. The result is valid as long as config_latest()'s. */
static inline const struct principal_config *upstream_keys(const struct upstream *upstream)
{
	const struct principal_config *keys = upstream->principal->keys;

	return keys ? keys : upstream->principal->config;
}

/* Call this after each reload, unless the upstream is for a passed-through user. */
static inline void upstream_renew(struct upstream *upstream)
{
	upstream->password = upstream_keys(upstream)->password;
	upstream->derived = (struct scram_secret){0};
}

/* Makes it log in as a passed-through client, with a password unless `token_expires` is set. */
static inline void upstream_pass(struct upstream *upstream, const char *secret, msec token_expires)
{
	int own = upstream_access(upstream)->mechanism;

	upstream->password = secret;
	upstream->token_expires = token_expires;
	upstream->derived = (struct scram_secret){0};
	if (token_expires)
		upstream->mechanism = MECHANISM_OAUTHBEARER;
	else
		upstream->mechanism = mechanism_is(own, WITH_PASSWORD) ? own : MECHANISM_PLAIN;
}

static inline struct upstream upstream_of(struct principal *principal, const struct config *config,
                                          struct loop *loop, struct hasher *hasher)
{
	const struct principal_config *own = principal->config;
	struct upstream upstream = {
	    .loop = loop,
	    .config = config,
	    .principal = principal,
	    .hasher = hasher,
	    .name = own->name,
	    .mechanism = own->access.mechanism,
	    .username = own->access.username,
	};

	upstream_renew(&upstream);
	return upstream;
}

#endif
