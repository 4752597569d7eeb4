/* The main thread's eye on the cluster: one lookout for each principal. */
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

/* Makes the crew's principals, and keeps the vitals' `reaches` up to date. */
void cluster_monitor_start(struct cluster_monitor *monitor, struct loop *loop);
/* After a reload. */
void cluster_monitor_renew(struct cluster_monitor *monitor);
void cluster_monitor_stop(struct cluster_monitor *monitor);

#endif
