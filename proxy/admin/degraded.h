/* The name and the explanation of each reason for which a guarantee can be degraded. */
#ifndef PROXY_ADMIN_DEGRADED_H
#define PROXY_ADMIN_DEGRADED_H

#include "proxy/stats/counters.h"

struct degraded_words {
	const char *name, *meaning;
};

extern const struct degraded_words degraded_words[DEGRADED_COUNT];

#endif
