#include "proxy/core/audit/timeline.h"

#include "proxy/base/util.h"

/* One stray timestamp, such as 0 or one in microseconds, would squeeze all others in one column. */
#define YEAR_2000 (946684800 * SECOND)
#define YEAR_2100 (4102444800 * SECOND)

/* Each width is a multiple of the one before, so that no column has to be split. */
static msec wider_than(msec width)
{
	static const msec widths[] = {SECOND, 5 * SECOND, 10 * SECOND, 30 * SECOND,
	                              MINUTE, 5 * MINUTE, 10 * MINUTE, 30 * MINUTE,
	                              HOUR,   3 * HOUR,   6 * HOUR,    12 * HOUR};

	for (size_t i = 0; i < COUNT_OF(widths); i++) {
		if (widths[i] > width)
			return widths[i];
	}
	return 2 * width;
}

static bool is_plausible(msec timestamp)
{
	return timestamp >= YEAR_2000 && timestamp < YEAR_2100;
}

static int64_t column_of(const struct timeline *timeline, msec timestamp)
{
	return timestamp / timeline->width - timeline->first / timeline->width;
}

int timeline_columns(const struct timeline *timeline)
{
	return timeline->width ? (int)column_of(timeline, timeline->last) + 1 : 0;
}

msec timeline_column_start(const struct timeline *timeline, int column)
{
	return (timeline->first / timeline->width + column) * timeline->width;
}

static void redraw(struct timeline *timeline, msec first, msec last)
{
	struct timeline wider = {first, last, MAX(timeline->width, SECOND)};

	while (column_of(&wider, last) >= TIMELINE_COLUMNS)
		wider.width = wider_than(wider.width);
	for (int column = 0; column < timeline_columns(timeline); column++) {
		int64_t to = column_of(&wider, timeline_column_start(timeline, column));

		for (int series = 0; series < SERIES_COUNT; series++)
			wider.counts[series][to] += timeline->counts[series][column];
	}
	*timeline = wider;
}

void timeline_cover(struct timeline *timeline, msec timestamp)
{
	if ((timestamp >= timeline->first && timestamp <= timeline->last) ||
	    !is_plausible(timestamp))
		return;

	msec first = timeline->width ? MIN(timeline->first, timestamp) : timestamp;
	msec last = MAX(timeline->last, timestamp);
	if (timeline->width && column_of(timeline, first) == 0 &&
	    column_of(timeline, last) < TIMELINE_COLUMNS) {
		timeline->first = first;
		timeline->last = last;
	} else {
		redraw(timeline, first, last);
	}
}

void timeline_add(struct timeline *timeline, enum series series, msec timestamp, int64_t count)
{
	timeline_cover(timeline, timestamp);
	if (is_plausible(timestamp))
		timeline->counts[series][column_of(timeline, timestamp)] += count;
}
