#include "proxy/stats/counters.h"

const msec histogram_bounds[HISTOGRAM_BOUNDS] = {1,   2,   5,    10,   25,   50,    100,
                                                 250, 500, 1000, 2500, 5000, 10000, 30000};

void add_up(int64_t *total, const int64_t *more, size_t size)
{
	for (size_t i = 0; i < size / sizeof(*total); i++)
		total[i] += more[i];
}

void counters_free(struct counters *counters)
{
	HASH_DESTROY(counters->topics, free);
	HASH_DESTROY(counters->groups, free);
}

static uint64_t sum_of(const struct id_counts *ids)
{
	return ids->stored + ids->repeats + ids->missing + ids->bad_json + ids->evicted +
	       ids->read + ids->hidden;
}

void counters_add(struct counters *total, const struct counters *more)
{
	ADD_UP(&total->totals, &more->totals);
	/*
	 * ID counts are shared by all workers and only grow, so the larger reading is the later
	 * one.
	 */
	if (sum_of(&more->ids) > sum_of(&total->ids))
		total->ids = more->ids;
	for (enum degraded_reason degraded = 0; degraded < DEGRADED_COUNT; degraded++)
		counters_degraded(total, degraded, more->degraded_until[degraded]);
	for (size_t i = 0; i < MINUTES_KEPT; i++)
		counters_absorbed(total, more->absorbed[i].minute, more->absorbed[i].count);
	for (const struct topic_counters *topic = more->topics; topic; topic = topic->hh.next)
		ADD_UP(counters_topic(total, span_of(topic->name)), &topic->totals);
	for (const struct group_counters *group = more->groups; group; group = group->hh.next)
		ADD_UP(counters_group(total, span_of(group->name), group->has_section),
		       &group->totals);
}

void counters_reset(struct counters *counters)
{
	*counters = (struct counters){.topics = counters->topics, .groups = counters->groups};
	for (struct topic_counters *topic = counters->topics; topic; topic = topic->hh.next)
		topic->totals = (struct topic_totals){0};
	for (struct group_counters *group = counters->groups; group; group = group->hh.next)
		group->totals = (struct group_totals){0};
}

struct topic_counters *counters_find_topic(const struct counters *counters, struct span topic)
{
	struct topic_counters *found;

	HASH_FIND(hh, counters->topics, topic.data, (unsigned)topic.len, found);
	return found;
}

struct topic_totals *counters_topic(struct counters *counters, struct span topic)
{
	struct topic_counters *found = counters_find_topic(counters, topic);

	if (!found &&
	    (HASH_COUNT(counters->topics) >= TOPIC_LABELS_MAX || topic.len > TOPIC_MAX_LEN))
		found = counters_find_topic(counters, topic = span_of(OTHER_TOPICS));
	if (!found) {
		found = xcalloc(1, sizeof(*found));
		memcpy(found->name, topic.data, topic.len);
		HASH_ADD(hh, counters->topics, name, (unsigned)topic.len, found);
	}
	return &found->totals;
}

struct group_counters *counters_find_group(const struct counters *counters, struct span group)
{
	struct group_counters *found;

	HASH_FIND(hh, counters->groups, group.data, (unsigned)group.len, found);
	return found;
}

struct group_totals *counters_group(struct counters *counters, struct span group, bool has_section)
{
	struct group_counters *found = counters_find_group(counters, group);

	if (!found && !has_section && HASH_COUNT(counters->groups) >= GROUP_LABELS_MAX)
		found = counters_find_group(counters, group = span_of(OTHER_GROUPS));
	if (!found) {
		found = xcalloc(1, sizeof(*found) + group.len + 1);
		memcpy(found->name, group.data, group.len);
		HASH_ADD(hh, counters->groups, name, (unsigned)group.len, found);
	}
	found->has_section |= has_section;
	return &found->totals;
}

void counters_degraded(struct counters *counters, enum degraded_reason degraded, msec until)
{
	counters->degraded_until[degraded] = MAX(counters->degraded_until[degraded], until);
}

void counters_absorbed(struct counters *counters, int64_t minute, int64_t count)
{
	struct minute_count *slot = &counters->absorbed[minute % MINUTES_KEPT];

	if (minute > slot->minute)
		*slot = (struct minute_count){minute};
	if (minute == slot->minute)
		slot->count += count;
}

int64_t counters_absorbed_in(const struct counters *counters, int64_t minute)
{
	const struct minute_count *slot = &counters->absorbed[MAX(minute, 0) % MINUTES_KEPT];

	return slot->minute == minute ? slot->count : 0;
}

void histogram_add(struct histogram *histogram, msec duration)
{
	size_t bucket = 0;

	while (bucket < HISTOGRAM_BOUNDS && duration > histogram_bounds[bucket])
		bucket++;
	histogram->buckets[bucket]++;
	histogram->sum += MAX(duration, 0);
}
