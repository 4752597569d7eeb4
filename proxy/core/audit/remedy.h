/* Picks the setting that would have stopped a topic's duplicates, as far as the evidence allows. */
#ifndef PROXY_CORE_AUDIT_REMEDY_H
#define PROXY_CORE_AUDIT_REMEDY_H

#include "proxy/config/config.h"
#include "proxy/core/audit/findings.h"

enum remedy_setting {
	REMEDY_NONE,
	REMEDY_TIMESTAMP,
	/* These two can drop records. */
	REMEDY_CONTENT,
	REMEDY_MESSAGE_ID,
};

/* Why repeats remain that the setting does not stop. */
enum remedy_obstacle {
	OBSTACLE_NONE,
	OBSTACLE_CHANGED_IDS,
	OBSTACLE_RECURRING_ID,
	OBSTACLE_COMPACTED,
	OBSTACLE_RECURRING,
	OBSTACLE_REPLAYED,
};

struct remedy {
	enum remedy_setting setting;
	enum remedy_obstacle obstacle;
	msec id_window;
};

struct remedy remedy_for(const struct findings *findings, const struct id_source *id);

/* The repeats that may be retries, and that only retry.match = content would stop. */
int64_t remedy_suspects(const struct findings *findings);

#endif
