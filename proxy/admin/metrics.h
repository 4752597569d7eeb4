/* The one table of metrics. /metrics and the manual both come from it. */
#ifndef PROXY_ADMIN_METRICS_H
#define PROXY_ADMIN_METRICS_H

#include <stdio.h>

#include "proxy/admin/overview.h"

#define METRIC_PREFIX "oncegate_"
#define LABELS_MAX 2

struct exposition;

struct metric {
	const char *name, *type;
	void (*write)(struct exposition *to);
	const char *help; /* with no backslash or line break */
	const char *labels[LABELS_MAX];
};

extern const struct metric metrics[];
extern const size_t metric_count;

/* In Prometheus' text format. */
void metrics_write(const struct overview *view, FILE *out);

#endif
