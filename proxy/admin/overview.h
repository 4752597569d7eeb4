/* All that is known of the proxy at one moment, from which the admin routes make their answers. */
#ifndef PROXY_ADMIN_OVERVIEW_H
#define PROXY_ADMIN_OVERVIEW_H

#include "proxy/admin/collect.h"

/* How one principal's look at the cluster has gone. */
struct cluster_health {
	bool ever;
	msec failing_since; /* 0 if the last attempt succeeded */
	struct reason error;
};

/* What the main thread knows by itself. */
struct health {
	msec started_at;
	bool draining;
	bool journal_lost;
	int64_t refused;                         /* connections, for max.connections */
	ARRAY_OF(struct cluster_health) reaches; /* as the principals */
	int64_t reloads[2];                      /* that succeeded, and that failed */
	struct reason reload_error;              /* empty unless the last one failed */
};

struct overview {
	const struct proxy *proxy;
	const struct health *health;
	const struct collection *collection;
	msec now;
};

struct degraded_words {
	const char *name, *meaning;
};

extern const struct degraded_words degraded_words[DEGRADED_COUNT];
extern const char *const gate_state_names[GATE_STATES];

/* Each worker's latest. */
#define EACH_SNAPSHOT(each, view)                                                                  \
	EACH(worker_report_, (view)->collection->worker_reports)                                   \
		for (const struct snapshot *(each) = worker_report_->snapshot; (each);             \
		     (each) = NULL)

bool overview_reaches(const struct overview *view, int principal);
/* NULL if the proxy is ready. */
const char *overview_unready(const struct overview *view);
bool overview_has_degraded(const struct overview *view, enum degraded_reason degraded);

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
