#include "proxy/core/ids/log_progress.h"

#include <utlist.h>

#include "proxy/base/table.h"
#include "proxy/base/util.h"

struct shared_topic {
	struct topic_progress state;
	struct topic_demand demand;
	bool is_demanded; /* it is on that list */
	struct shared_topic *next;
	UT_hash_handle hh;
	char name[];
};

void log_progress_init(struct log_progress *progress)
{
	*progress = (struct log_progress){0};
	pthread_mutex_init(&progress->lock, NULL);
}

static void topic_free(struct shared_topic *topic)
{
	free(topic->state.partitions.items);
	free(topic);
}

void log_progress_free(struct log_progress *progress)
{
	HASH_DESTROY(progress->topics, topic_free);
	pthread_mutex_destroy(&progress->lock);
}

static struct shared_topic *topic_find(const struct log_progress *progress, const char *name)
{
	struct shared_topic *topic;

	HASH_FIND(hh, progress->topics, name, (unsigned)strlen(name), topic);
	return topic;
}

/* NULL if there are too many. */
static struct shared_topic *topic_get(struct log_progress *progress, const char *name)
{
	struct shared_topic *topic = topic_find(progress, name);
	size_t len = strlen(name);

	if (topic || HASH_COUNT(progress->topics) >= FOLLOWED_TOPICS_MAX)
		return topic;
	topic = xcalloc(1, sizeof(*topic) + len + 1);
	topic->state.is_building = true;
	memcpy(topic->name, name, len + 1);
	HASH_ADD_KEYPTR(hh, progress->topics, topic->name, (unsigned)len, topic);
	return topic;
}

/* --- For workers --- */

static void demand(struct log_progress *progress, struct shared_topic *topic)
{
	topic->demand.ticket = ++progress->last_ticket;
	if (topic->is_demanded)
		return;
	if (!progress->demanded && progress->wake)
		progress->wake(progress->follower);
	topic->is_demanded = true;
	LL_PREPEND(progress->demanded, topic);
}

uint64_t log_progress_demand(struct log_progress *progress, const char *topic)
{
	pthread_mutex_lock(&progress->lock);

	struct shared_topic *shared = topic_get(progress, topic);
	if (shared)
		demand(progress, shared);

	uint64_t ticket = progress->last_ticket;
	pthread_mutex_unlock(&progress->lock);
	return ticket;
}

static enum reach reach_of_ticket(struct log_progress *progress, struct shared_topic *topic,
                                  uint64_t ticket, uint64_t seed)
{
	const struct topic_progress *state = &topic->state;

	if (state->is_silent)
		return REACH_NONE;
	if (state->is_unreadable)
		return REACH_PARTLY;
	if (state->is_building)
		return REACH_BUILDING;
	if (state->reached < ticket)
		return REACH_PENDING;
	if (state->seed == seed)
		return state->is_whole ? REACH_WHOLE : REACH_PARTLY;
	topic->demand.doubts_seed = true;
	demand(progress, topic);
	return REACH_PENDING;
}

enum reach log_progress_of_ticket(struct log_progress *progress, const char *topic, uint64_t ticket,
                                  uint64_t seed)
{
	pthread_mutex_lock(&progress->lock);

	struct shared_topic *shared = topic_find(progress, topic);
	enum reach reach = shared ? reach_of_ticket(progress, shared, ticket, seed) : REACH_PARTLY;

	pthread_mutex_unlock(&progress->lock);
	return reach;
}

msec log_progress_elected_at(struct log_progress *progress, const char *topic)
{
	pthread_mutex_lock(&progress->lock);

	const struct shared_topic *shared = topic_find(progress, topic);
	msec elected_at = shared && !shared->state.is_unreadable ? shared->state.elected_at : 0;

	pthread_mutex_unlock(&progress->lock);
	return elected_at;
}

/* Behind an open transaction, the verdicts are as final as they can be at the answer's watermark.
 */
static enum reach reach_of_records(const struct topic_progress *state,
                                   const struct fetched_partition *fetched, int64_t end)
{
	if (state->is_unreadable || state->filter == FILTER_OFF)
		return REACH_PARTLY;
	if (state->filter == FILTER_UNCHECKED || fetched->index < 0 ||
	    fetched->index >= state->partitions.count)
		return REACH_PENDING;

	const struct partition_progress *partition = &state->partitions.items[fetched->index];
	if (partition->stable >= end || partition->position >= fetched->high_watermark ||
	    partition->is_behind)
		return REACH_WHOLE;
	return REACH_PENDING;
}

enum reach log_progress_of_records(struct log_progress *progress, const char *topic,
                                   const struct fetched_partition *fetched, int64_t end,
                                   uint64_t *seed)
{
	pthread_mutex_lock(&progress->lock);

	struct shared_topic *shared = topic_get(progress, topic);
	enum reach reach = shared ? reach_of_records(&shared->state, fetched, end) : REACH_PARTLY;

	if (reach == REACH_WHOLE)
		*seed = shared->state.seed;
	if (reach == REACH_PENDING) {
		shared->demand.doubts_seed |= fetched->index >= shared->state.partitions.count;
		demand(progress, shared);
	}
	pthread_mutex_unlock(&progress->lock);
	return reach;
}

/* --- For the follower --- */

void log_progress_attach(struct log_progress *progress, void (*wake)(void *), void *follower)
{
	pthread_mutex_lock(&progress->lock);
	progress->wake = wake;
	progress->follower = follower;
	pthread_mutex_unlock(&progress->lock);
}

void log_progress_take_demands(struct log_progress *progress,
                               void (*visit)(void *follower, const char *topic,
                                             struct topic_demand demand))
{
	pthread_mutex_lock(&progress->lock);
	for (struct shared_topic *topic = progress->demanded; topic; topic = topic->next) {
		visit(progress->follower, topic->name, topic->demand);
		topic->is_demanded = topic->demand.doubts_seed = false;
	}
	progress->demanded = NULL;
	pthread_mutex_unlock(&progress->lock);
}

static void copy_state(struct topic_progress *to, const struct topic_progress *from)
{
	struct partition_progress *items = to->partitions.items;
	size_t count = (size_t)from->partitions.count;

	if (from->partitions.count > to->partitions.count)
		items = must(reallocarray(items, count, sizeof(*items)));
	*to = *from;
	to->partitions.items = items;
	if (count > 0)
		memcpy(items, from->partitions.items, count * sizeof(*items));
}

void log_progress_publish(struct log_progress *progress, const char *topic,
                          const struct topic_progress *state)
{
	pthread_mutex_lock(&progress->lock);

	struct shared_topic *shared = topic_get(progress, topic);
	if (shared)
		copy_state(&shared->state, state);
	pthread_mutex_unlock(&progress->lock);
}

/* A topic with a new demand stays, and the follower takes it up again. */
void log_progress_forget(struct log_progress *progress, const char *topic)
{
	pthread_mutex_lock(&progress->lock);

	struct shared_topic *shared = topic_find(progress, topic);
	if (shared && !shared->is_demanded) {
		/* NOLINTNEXTLINE(clang-analyzer-*): it cannot know that the head has no prev */
		HASH_DEL(progress->topics, shared);
		topic_free(shared);
	}
	pthread_mutex_unlock(&progress->lock);
}
