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

struct cluster_watch {
	struct proxy *proxy;
	struct health *health;
	struct cluster_monitor_events events;
	ARRAY_OF(struct cluster_monitor) lookouts;
};

/* Makes the crew's principals, and keeps the vitals' `reaches` up to date. */
void watch_begin(struct cluster_watch *watch, struct loop *loop);
/* After a reload. */
void watch_renew(struct cluster_watch *watch);
void watch_end(struct cluster_watch *watch);

#endif
