/* Counts duplicates by time, in columns that widen until they cover all timestamps. */
#ifndef PROXY_CORE_AUDIT_TIMELINE_H
#define PROXY_CORE_AUDIT_TIMELINE_H

#include "proxy/base/clock.h"

#define TIMELINE_COLUMNS 60

enum series {
	SERIES_RETRIES,
	SERIES_REPEATS,
	SERIES_IDS,
	SERIES_COUNT,
};

/* Empty when zeroed. */
struct timeline {
	msec first, last; /* of the timestamps */
	msec width;       /* of a column; 0 while there is no timestamp */
	int64_t counts[SERIES_COUNT][TIMELINE_COLUMNS];
};

/* These pass over a timestamp that no clock can have given. */
void timeline_cover(struct timeline *timeline, msec timestamp);
void timeline_add(struct timeline *timeline, enum series series, msec timestamp, int64_t count);

int timeline_columns(const struct timeline *timeline);
msec timeline_column_start(const struct timeline *timeline, int column);

#endif
