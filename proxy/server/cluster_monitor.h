/*
 * Polls the cluster's metadata as each principal, on the main thread, to find brokers and outages.
 */
#ifndef PROXY_SERVER_CLUSTER_MONITOR_H
#define PROXY_SERVER_CLUSTER_MONITOR_H

#include "proxy/admin/health.h"
#include "proxy/session/proxy.h"

struct cluster_monitor_events {
	/* The principal has had its first answer. Not called in a drain. */
	void (*reached)(void *owner, int principal, const char *cluster);
	/* A broker has answered for another cluster. Called on any thread. */
	void (*cluster_changed)(void *owner, const char *first, struct span now);
	void *owner;
};

struct cluster_monitor {
	struct proxy *proxy;
	struct health *health;
	struct cluster_monitor_events events;
	ARRAY_OF(struct metadata_poller) pollers;
};

/* Creates proxy->principals and health->clusters, and keeps both up to date. */
void cluster_monitor_start(struct cluster_monitor *monitor, struct loop *loop);
/* Picks up new credentials after a reload, and polls at once. */
void cluster_monitor_renew(struct cluster_monitor *monitor);
void cluster_monitor_stop(struct cluster_monitor *monitor);

#endif
