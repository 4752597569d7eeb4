/* All that is known of the proxy at one moment, from which the admin routes make their answers. */
#ifndef PROXY_ADMIN_OVERVIEW_H
#define PROXY_ADMIN_OVERVIEW_H

#include "proxy/admin/collect.h"
#include "proxy/admin/degraded.h"
#include "proxy/admin/health.h"

struct overview {
	const struct proxy *proxy;
	const struct health *health;
	const struct collection *collection;
	msec now;
};

extern const char *const gate_state_names[GATE_STATES];

/* Loops over each worker's latest snapshot. */
#define EACH_SNAPSHOT(each, view)                                                                  \
	EACH(report_, (view)->collection->reports)                                                 \
		for (const struct snapshot *(each) = report_->snapshot; (each); (each) = NULL)

static inline const struct config *overview_config(const struct overview *view)
{
	return config_latest(view->proxy->config);
}

const struct cluster_health *overview_cluster(const struct overview *view, const char *principal);
bool overview_reaches(const struct overview *view, const struct cluster_health *cluster_health);
/* Why the proxy is not ready, or NULL if it is. */
const char *overview_unready(const struct overview *view);
int64_t overview_connection_limit(const struct overview *view);
bool overview_is_degraded(const struct overview *view, enum degraded_reason degraded);

/* A broker as one listener serves it. */
struct served_broker {
	const struct listener_config *listener;
	struct known_broker known;
	int port; /* -1 if it has none */
};

typedef ARRAY_OF(struct served_broker) served_broker_list;

/* The caller frees the items. */
served_broker_list overview_brokers(const struct overview *view);

#endif
