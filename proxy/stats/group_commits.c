#include "proxy/stats/group_commits.h"

#include "proxy/core/record/record_set.h"

#define INTERVALS_MIN 5
/* Commits in a loop come at short intervals that are much alike, too. */
#define PERIOD_MIN ((msec)90)
#define JITTER_DIVISOR 12
#define JITTER_MAX ((msec)300)
#define PERIODIC_PERCENT 80
#define LASTING_PERIOD 8
#define MEMBER_SILENCE (2 * MINUTE)
/* A commit that moves further than this is a seek. */
#define INPUTS_MAX ((int64_t)1 << 31)

static struct group_commits *allocate(const struct group_commits *from)
{
	struct group_commits *group = xcalloc(1, sizeof(*group) + from->name.len + 1);

	*group = *from;
	group->name.data = (uint8_t *)(group + 1);
	if (from->name.len > 0)
		memcpy(group + 1, from->name.data, from->name.len);
	group->topics.items = xcalloc(INPUT_TOPICS_MAX, sizeof(*group->topics.items));
	return group;
}

struct group_commits *group_commits_new(struct span name)
{
	return allocate(&(struct group_commits){.name = name, .longest_hold = -1});
}

struct group_commits *group_commits_copy(const struct group_commits *group, msec now)
{
	struct group_commits *copy = allocate(group);

	for (int32_t i = 0; i < group->topics.count; i++)
		copy->topics.items[i] = xstrdup(group->topics.items[i]);
	if (group->trace_check)
		copy->trace = trace_check_summarize(group->trace_check, now);
	copy->positions = NULL;
	copy->trace_check = NULL;
	copy->next = NULL;
	return copy;
}

void group_commits_free(struct group_commits *group)
{
	EACH(topic, group->topics)
		free(*topic);
	free(group->topics.items);
	HASH_DESTROY(group->positions, free);
	trace_check_free(group->trace_check);
	free(group);
}

size_t group_commits_size(const struct group_commits *group)
{
	return sizeof(*group) + group->name.len + (size_t)group->topics.count * TOPIC_MAX_LEN +
	       HASH_COUNT(group->positions) * sizeof(struct position) +
	       (group->trace_check ? sizeof(*group->trace_check) : 0);
}

/* --- Positions --- */

uint64_t topic_hash(struct span name, struct uuid id)
{
	return name.data ? XXH3_64bits(name.data, name.len) : XXH3_64bits(&id, sizeof(id));
}

static struct position *find_position(const struct group_commits *group, struct position_key key)
{
	struct position *position;

	HASH_FIND(hh, group->positions, &key, sizeof(key), position);
	return position;
}

const struct position *group_commits_position(const struct group_commits *group,
                                              struct position_key key)
{
	return find_position(group, key);
}

static void note_topic(struct group_commits *group, struct span name, bool may_grow)
{
	EACH(topic, group->topics) {
		if (span_equal(span_of(*topic), name))
			return;
	}
	if (may_grow && name.len > 0 && name.len <= TOPIC_MAX_LEN &&
	    group->topics.count < INPUT_TOPICS_MAX)
		group->topics.items[group->topics.count++] = xspandup(name);
	else
		group->has_more_topics = true;
}

/* Another member may have moved any partition since. */
static void note_rebalance(struct group_commits *group, int32_t generation)
{
	group->generation = generation;
	group->member = 0;
	group->probe.began = 0;
	HASH_DESTROY(group->positions, free);
	if (group->trace_check)
		trace_check_drop_inputs(group->trace_check);
}

/* The last offset that was fetched may be a transaction's marker, which is not committed. */
static void end_probe(struct group_commits *group, struct position_key key, int64_t offset,
                      msec now)
{
	struct hold_probe *probe = &group->probe;

	if (!probe->began || probe->key.topic != key.topic ||
	    probe->key.partition != key.partition ||
	    offset < MAX(probe->fetched - 1, probe->committed + 1))
		return;
	if (probe->fetched - probe->committed > 1 || offset == probe->fetched)
		group->longest_hold = MAX(group->longest_hold, now - probe->began);
	probe->began = 0;
}

/* Returns how far the partition moves, or -1 if that is not known. */
static int64_t move(struct group_commits *group, struct position_key key, int64_t offset,
                    bool may_grow)
{
	struct position *position = find_position(group, key);
	int64_t moved = position ? offset - position->committed : -1;

	if (!position && may_grow && HASH_COUNT(group->positions) < POSITIONS_MAX) {
		position = xcalloc(1, sizeof(*position));
		position->key = key;
		HASH_ADD(hh, group->positions, key, sizeof(key), position);
	}
	if (position)
		position->committed = offset;
	return moved < 0 || moved > INPUTS_MAX ? -1 : moved;
}

void group_commits_note_fetch(struct group_commits *group, struct position_key key, int64_t offset,
                              msec now)
{
	const struct position *position = group->probe.began ? NULL : find_position(group, key);

	if (position && offset > position->committed)
		group->probe = (struct hold_probe){key, position->committed, offset, now};
}

/* --- Commits --- */

/* A timer with nothing to commit may skip its turn, so an interval can be a multiple. */
static bool fits_period(const msec *intervals, int64_t count, msec period)
{
	msec jitter = MIN(period / JITTER_DIVISOR, JITTER_MAX);
	int64_t fitting = 0;

	for (const msec *each = intervals; each < intervals + count; each++)
		fitting += *each >= period - jitter && (*each + jitter) % period <= 2 * jitter;
	return fitting * 100 >= count * PERIODIC_PERCENT;
}

static msec recent_period(const struct group_commits *group)
{
	int64_t count = MIN(group->interval_count, INTERVALS_KEPT);
	msec period = 0;

	for (int64_t i = 0; i < count && count >= INTERVALS_MIN; i++) {
		if (group->intervals[i] >= MAX(period, PERIOD_MIN) &&
		    fits_period(group->intervals, count, group->intervals[i]))
			period = group->intervals[i];
	}
	return period;
}

static void note_interval(struct group_commits *group, msec interval)
{
	group->intervals[group->interval_count++ % INTERVALS_KEPT] = interval;

	msec period = recent_period(group);

	group->periodic = group->periodic << 1 | (period > 0);
	group->period = period ? period : group->period;
}

/* A busy machine blurs a timer for a while, so a period that has lasted is not forgotten at once.
 */
msec group_commits_period(const struct group_commits *group)
{
	return group->periodic & 1 || __builtin_popcountll(group->periodic) >= LASTING_PERIOD
	           ? group->period
	           : 0;
}

static void note_time(struct group_commits *group, struct span member, msec now)
{
	uint64_t hash = XXH3_64bits(member.data, member.len);

	if (hash == group->member)
		note_interval(group, now - group->committed_at);
	else if (group->member && now - group->committed_at < MEMBER_SILENCE)
		return;
	group->member = hash;
	group->committed_at = now;
}

bool group_commits_note_commit(struct group_commits *group,
                               const struct offset_commit_request *request, bool may_grow,
                               int64_t *inputs, msec now)
{
	bool is_known = true;

	if (request->generation != group->generation)
		note_rebalance(group, request->generation);
	if (group->commits++ == 0 && request->generation < 0)
		group->kind = GROUP_BY_HAND;
	note_time(group, request->member, now);
	*inputs = 0;
	EACH(topic, request->topics) {
		struct position_key key = {.topic = topic_hash(topic->name, topic->id)};

		note_topic(group, topic->name, may_grow);
		EACH(partition, topic->partitions) {
			if (partition->offset < 0)
				continue;
			key.partition = partition->index;
			end_probe(group, key, partition->offset, now);

			int64_t moved = move(group, key, partition->offset, may_grow);
			is_known &= moved >= 0;
			*inputs += moved;
		}
	}
	*inputs = is_known ? *inputs : 0;
	return !is_known || *inputs > 0;
}
