#include "proxy/stats/tally.h"

const msec histogram_bounds[HISTOGRAM_BOUNDS] = {1,   2,   5,    10,   25,   50,    100,
                                                 250, 500, 1000, 2500, 5000, 10000, 30000};

void add_up(int64_t *total, const int64_t *more, size_t size)
{
	for (size_t i = 0; i < size / sizeof(*total); i++)
		total[i] += more[i];
}

void tally_init(struct tally *tally, int32_t groups)
{
	*tally =
	    (struct tally){.groups = {xcalloc((size_t)groups, sizeof(struct group_tally)), groups}};
}

void tally_free(struct tally *tally)
{
	HASH_DESTROY(tally->topics, free);
	free(tally->groups.items);
}

static uint64_t sum_of(const struct id_counts *ids)
{
	return ids->stored + ids->repeats + ids->missing + ids->bad_json + ids->evicted;
}

void tally_add(struct tally *total, const struct tally *more)
{
	ADD_UP(&total->figures, &more->figures);
	/* They only grow, so the later ones are the larger. */
	if (sum_of(&more->ids) > sum_of(&total->ids))
		total->ids = more->ids;
	for (enum lapse lapse = 0; lapse < LAPSE_COUNT; lapse++)
		tally_lapse(total, lapse, more->lapsed_until[lapse]);
	for (const struct topic_tally *topic = more->topics; topic; topic = topic->hh.next)
		ADD_UP(tally_topic(total, span_of(topic->name)), &topic->figures);
	for (int32_t i = 0; i < more->groups.count; i++)
		ADD_UP(&total->groups.items[i], &more->groups.items[i]);
}

void tally_reset(struct tally *tally)
{
	*tally = (struct tally){.topics = tally->topics, .groups = tally->groups};
	for (struct topic_tally *topic = tally->topics; topic; topic = topic->hh.next)
		topic->figures = (struct topic_figures){0};
	EACH(group, tally->groups)
		*group = (struct group_tally){0};
}

static struct topic_tally *find_topic(const struct tally *tally, struct span name)
{
	struct topic_tally *topic;

	HASH_FIND(hh, tally->topics, name.data, (unsigned)name.len, topic);
	return topic;
}

struct topic_figures *tally_topic(struct tally *tally, struct span topic)
{
	struct topic_tally *found = find_topic(tally, topic);

	if (!found && (HASH_COUNT(tally->topics) >= TOPIC_LABELS_MAX || topic.len > TOPIC_MAX_LEN))
		found = find_topic(tally, topic = span_of(OTHER_TOPICS));
	if (!found) {
		found = xcalloc(1, sizeof(*found));
		memcpy(found->name, topic.data, topic.len);
		HASH_ADD(hh, tally->topics, name, (unsigned)topic.len, found);
	}
	return &found->figures;
}

void tally_lapse(struct tally *tally, enum lapse lapse, msec until)
{
	tally->lapsed_until[lapse] = MAX(tally->lapsed_until[lapse], until);
}

void histogram_add(struct histogram *histogram, msec duration)
{
	size_t bucket = 0;

	while (bucket < HISTOGRAM_BOUNDS && duration > histogram_bounds[bucket])
		bucket++;
	histogram->buckets[bucket]++;
	histogram->sum += MAX(duration, 0);
}
