/* Concludes how an app commits, and which of the producers at its host is its own. */
#ifndef PROXY_ADMIN_COMMIT_STYLE_H
#define PROXY_ADMIN_COMMIT_STYLE_H

#include "proxy/admin/inventory.h"

/* No app counts as one that flushes first before it has shown that so often. */
#define FLUSH_COMMITS_MIN ((int64_t)20)

enum commit_kind {
	COMMITS_UNKNOWN,   /* there have been too few */
	COMMITS_IRREGULAR, /* at no fixed period, and neither of the two below is shown */
	COMMITS_ON_TIMER,
	COMMITS_AHEAD, /* of its outputs */
	COMMITS_AFTER_FLUSH,
	COMMITS_IN_TRANSACTIONS,
};

struct commit_style {
	enum commit_kind kind;
	msec period; /* or 0 */
	/* Both are NULL unless exactly one producer fits. */
	const struct client_info *producer;
	const struct pairing *pairing;
	bool is_named; /* by the group's section, so that it is no guess */
};

struct commit_style commit_style_of(const struct inventory *inventory, const struct config *config,
                                    const struct group_commits *group);
bool section_names_producer(const struct group_config *section, const struct client_info *producer);
/* NULL for COMMITS_UNKNOWN. */
const char *commit_kind_name(enum commit_kind kind);

#endif
