/*
 * Polls the cluster's metadata as each principal, on the main thread, to find brokers and outages.
 */
#ifndef PROXY_SERVER_CLUSTER_MONITOR_H
#define PROXY_SERVER_CLUSTER_MONITOR_H

#include "proxy/admin/health.h"
#include "proxy/session/proxy.h"

struct cluster_monitor_events {
	/*
	 * The principal has had its first answer. `is_added` says that the proxy's readiness
	 * has not waited for it: it is a user's, or came by a reload. Not called in a drain.
	 */
	void (*reached)(void *owner, struct principal *principal, bool is_added);
	/* A broker has answered for another cluster. Called on any thread. */
	void (*cluster_changed)(void *owner, const char *first, struct span now);
	void *owner;
};

struct cluster_monitor {
	struct proxy *proxy;
	struct health *health;
	struct cluster_monitor_events events;
	struct loop *loop;
	struct metadata_poller *pollers;
	ARRAY_OF(const struct config *)
	retired; /* references, for the keys of removed principals */
};

/*
 * Adds the config's principals to proxy->principals and health->clusters, and keeps both up to
 * date. `cluster` is the ID that they must find, or NULL if that is not known yet. A config that
 * adds one must stay for good.
 */
void cluster_monitor_add(struct cluster_monitor *monitor, const struct config *config,
                         const char *cluster);
/* After a reload: picks up new credentials and polls at once, or stops for a principal that is
 * gone. */
void cluster_monitor_renew(struct cluster_monitor *monitor, const struct config *old);
void cluster_monitor_stop(struct cluster_monitor *monitor);

#endif
