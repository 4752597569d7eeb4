#include "proxy/session/handlers/fetch_repeats.h"

#include <utlist.h>

#include "proxy/cluster/topic_names.h"
#include "proxy/core/fetch/repeat_filter.h"
#include "proxy/session/session.h"

/* The other partitions of an answer wait as long. */
#define ANSWER_WAIT ((msec)500)
/* In case the follower's news comes just before the request has begun to wait for it. */
#define FOLLOWER_POLL ((msec)20)

struct filtered_topic {
	const struct fetch_topic *requested;
	struct topic_partition tp; /* for its name */
};

struct rewritten {
	struct sink records;
	struct rewritten *next;
};

/* --- The request --- */

static void on_progress(struct id_waiter *waiter)
{
	forward_resume_now(CONTAINER_OF(waiter, struct fetch_repeats, waiter)->req);
}

/* NULL if the topic has no filter, or no known name. */
static const char *filtered_name(struct session *session, const struct fetch_topic *topic,
                                 struct topic_partition *tp, bool *is_pending)
{
	struct span name = topic->name;

	*is_pending |= !name.data && topic_names_find(&session->tenant->upstream, topic->id,
	                                              &name) == NAME_PENDING;

	const struct topic_config *rules = topic_partition_make(tp, name, 0)
	                                       ? config_topic(session_config(session), tp->topic)
	                                       : NULL;
	return rules && rules->id_filter &&
	               !config_retry_rules(session_config(session), session->listener, tp->topic)
	                    .observe
	           ? tp->topic
	           : NULL;
}

/* NULL if the arena is full. */
static struct fetch_repeats *repeats_new(struct request *req, int32_t count)
{
	struct fetch_repeats *repeats = arena_alloc(&req->arena, 1, sizeof(*repeats));
	struct topic_partition tp;

	if (!repeats || !ARRAY_RESERVE(repeats->topics, count, &req->arena))
		return NULL;
	repeats->req = req;
	repeats->waiter.wake = on_progress;
	EACH(topic, ((const struct fetch_request *)req->decoded)->topics) {
		if (repeats->topics.count < count &&
		    filtered_name(req->session, topic, &tp, &(bool){false}))
			repeats->topics.items[repeats->topics.count++] =
			    (struct filtered_topic){topic, tp};
	}
	return repeats;
}

bool fetch_repeats_open(struct request *req, struct fetch_repeats **repeats, msec now)
{
	const struct fetch_request *request;
	struct topic_partition tp;
	bool is_pending = false;
	int32_t count = 0;

	*repeats = NULL;
	if (!config_latest(session_config(req->session))->has_id_filter)
		return true;
	if (!(request = request_decode(req)))
		return false;
	EACH(topic, request->topics)
		count += filtered_name(req->session, topic, &tp, &is_pending) != NULL;
	if (is_pending && now - req->began < CATCH_UP_WAIT)
		return false;
	if (count > 0 && (count > FOLLOWED_TOPICS_MAX || !(*repeats = repeats_new(req, count))))
		request_fail(req, "a Fetch request names too many topics with message.id.filter");
	return !req->failed;
}

/* --- The answer --- */

/* NULL if the topic has no filter. */
static const char *name_of(const struct fetch_repeats *repeats, const struct fetched_topic *fetched)
{
	EACH(topic, repeats->topics) {
		if (fetched->name.data ? span_equal(fetched->name, topic->requested->name)
		                       : uuid_equal(fetched->id, topic->requested->id))
			return topic->tp.topic;
	}
	return NULL;
}

static struct id_index *index_of(const struct fetch_repeats *repeats)
{
	return session_proxy(repeats->req->session)->id_index;
}

static enum reach reach_of(const struct fetch_repeats *repeats, const char *topic,
                           const struct fetched_partition *fetched, uint64_t *seed)
{
	if (!topic || fetched->error || fetched->records.len == 0)
		return REACH_PARTLY;
	return log_progress_of_records(&index_of(repeats)->progress, topic, fetched,
	                               records_end_offset(fetched->records), seed);
}

static bool is_pending(const struct fetch_repeats *repeats, const struct fetch_response *response)
{
	uint64_t seed;
	bool any = false;

	EACH(topic, response->topics) {
		const char *name = name_of(repeats, topic);

		EACH(fetched, topic->partitions)
			any |= reach_of(repeats, name, fetched, &seed) == REACH_PENDING;
	}
	return any;
}

msec fetch_repeats_wait(struct fetch_repeats *repeats, const struct fetch_response *response,
                        msec now)
{
	struct session *session = repeats->req->session;

	if (!repeats->waits_until)
		repeats->waits_until = now + ANSWER_WAIT;
	if (now < repeats->waits_until && !session->peer_gone && is_pending(repeats, response)) {
		id_waiters_add(&session->worker->id_waiters, &repeats->waiter);
		return MIN(now + FOLLOWER_POLL, repeats->waits_until);
	}
	id_waiter_cancel(&repeats->waiter);
	repeats->waits_until = 0;
	return 0;
}

/* Returns whether that has left a batch without records. */
static bool filter_partition(struct fetch_repeats *repeats, struct repeat_filter *filter,
                             struct fetched_partition *fetched)
{
	struct sink records = {0};

	if (!repeat_filter_run(filter, fetched, &records) || records.failed) {
		sink_free(&records);
		return false;
	}

	struct rewritten *rewritten = xcalloc(1, sizeof(*rewritten));
	rewritten->records = records;
	LL_PREPEND(repeats->rewritten, rewritten);
	fetched->records = sink_span(&records);
	id_index_count_hidden(index_of(repeats), filter->hidden);
	return filter->has_empty_batch;
}

void fetch_repeats_filter(struct fetch_repeats *repeats, struct fetch_op *fetch_op,
                          struct fetch_response *response)
{
	EACH(topic, response->topics) {
		const char *name = name_of(repeats, topic);

		EACH(fetched, topic->partitions) {
			uint64_t key = partition_key(topic->name, &topic->id, fetched->index);
			struct repeat_filter filter = {
			    .partition = {.id_index = index_of(repeats), .index = fetched->index},
			    .inflate_limit = fetch_op->setup.inflate_limit,
			    .offset = fetch_op_offset(fetch_op, key)};
			enum reach reach = reach_of(repeats, name, fetched, &filter.partition.seed);

			if (reach == REACH_PENDING)
				fetched->records.len = 0;
			if (reach == REACH_WHOLE && filter_partition(repeats, &filter, fetched))
				fetch_op_note_empty_batch(fetch_op, key);
		}
	}
}

void fetch_repeats_release(struct fetch_repeats *repeats)
{
	struct rewritten *rewritten, *next;

	LL_FOREACH_SAFE(repeats->rewritten, rewritten, next) {
		sink_free(&rewritten->records);
		free(rewritten);
	}
	repeats->rewritten = NULL;
}
