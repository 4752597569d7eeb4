/* What the main thread knows of the process and the cluster, without the help of the workers. */
#ifndef PROXY_ADMIN_HEALTH_H
#define PROXY_ADMIN_HEALTH_H

#include "protocol/schema.h"
#include "proxy/base/clock.h"
#include "proxy/base/util.h"

/* The outcome of one principal's Metadata polls. */
struct cluster_health {
	const char *principal;
	bool ever_reached;
	/* For the proxy to be ready. One that a reload adds is, once it is reached. */
	bool is_needed;
	bool is_for_user;   /* and so never needed */
	msec failing_since; /* 0 if the last attempt succeeded */
	struct reason error;
	struct cluster_health *next;
};

struct health {
	msec started_at;
	bool draining;
	bool journal_lost;
	int64_t refused;      /* connections, for either limit */
	msec lacked_files_at; /* when one was last refused for the limit of open files; or 0 */
	struct cluster_health *clusters; /* one for each principal */
	int64_t reloads[2];              /* that succeeded, and that failed */
	struct reason reload_error;      /* empty unless the last one failed */
};

#endif
