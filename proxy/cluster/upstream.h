#ifndef PROXY_CLUSTER_UPSTREAM_H
#define PROXY_CLUSTER_UPSTREAM_H

#include "proxy/cluster/directory.h"
#include "proxy/net/loop.h"

/* Who the proxy is to the cluster. Links, metadata and writers are never shared between two. */
struct principal {
	const char *name;
	struct directory directory;
};

/* One thread's way to the cluster as one principal. */
struct upstream {
	struct loop *loop;
	const struct config *config;
	struct principal *principal;
	struct topology *topology;
	struct coordinator_line *coordinators;
};

#endif
