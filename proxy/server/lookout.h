/* The main thread's eye on the cluster: one lookout for each principal. */
#ifndef PROXY_SERVER_LOOKOUT_H
#define PROXY_SERVER_LOOKOUT_H

#include "proxy/admin/overview.h"

struct lookout_events {
	/* The principal has had its first answer. Not called in a drain. */
	void (*reached)(void *owner, int principal, const char *cluster);
	/* A broker has answered for another cluster. Called on any thread. */
	void (*cluster_changed)(void *owner, const char *first, struct span now);
	void *owner;
};

struct watch {
	struct crew *crew;
	struct health *health;
	struct lookout_events events;
	ARRAY_OF(struct lookout) lookouts;
};

/* Makes the crew's principals, and keeps the vitals' `reaches` up to date. */
void watch_begin(struct watch *watch, struct loop *loop);
/* After a reload. */
void watch_renew(struct watch *watch);
void watch_end(struct watch *watch);

#endif
