/* One topic that the follower reads: its partitions, when each is asked for, and its progress. */
#include "protocol/errors.h"
#include "protocol/messages/admin.h"
#include "proxy/base/log.h"
#include "proxy/cluster/metadata_cache.h"
#include "proxy/runtime/follower_internal.h"

#define POLL_INTERVAL ((msec)500)
#define RETRY_DELAY ((msec)100)
/* For new partitions, and for a cleanup.policy that has changed. */
#define DESCRIBE_INTERVAL (5 * SECOND)
#define POLICY_LASTS (30 * SECOND)
#define DENIAL_LASTS (5 * SECOND)
/* The first reading may stand still for this long, and take this long in all. */
#define BUILD_STALL (2 * CATCH_UP_WAIT)
#define BUILD_WAIT MINUTE
#define MISSING_KEPT (10 * MINUTE)
#define UNCHECKED "so repeats can pass"

static struct metadata_cache *metadata_of(const struct followed_topic *topic)
{
	return topic->follower->upstream.metadata_cache;
}

static const struct topic_config *rules_for(const struct follower *follower, const char *name)
{
	const struct topic_config *rules = config_topic(follower->setup.config, name);

	return rules && rules->id_scope == SCOPE_CLUSTER ? rules : NULL;
}

struct followed_topic *followed_topic_find(const struct follower *follower, struct span name)
{
	struct followed_topic *topic;

	HASH_FIND(hh, follower->topics, name.data, (unsigned)name.len, topic);
	return topic;
}

struct followed_topic *followed_topic_get(struct follower *follower, const char *name, msec now)
{
	struct followed_topic *topic = followed_topic_find(follower, span_of(name));
	size_t len = strlen(name);

	if (topic || !rules_for(follower, name) ||
	    HASH_COUNT(follower->topics) >= FOLLOWED_TOPICS_MAX)
		return topic;
	topic = xcalloc(1, sizeof(*topic) + len + 1);
	topic->follower = follower;
	topic->began_at = topic->demanded_at = topic->policy_at = now;
	topic->published.is_building = true;
	memcpy(topic->name, name, len + 1);
	HASH_ADD_KEYPTR(hh, follower->topics, topic->name, (unsigned)len, topic);
	return topic;
}

bool followed_topic_has_id(const struct followed_topic *topic)
{
	struct brokers *brokers = upstream_brokers(&topic->follower->upstream);
	struct versions versions;

	brokers_versions(brokers, ANY_BROKER, &versions, NULL);
	brokers_common_versions(brokers, &versions);
	return versions.api[API_FETCH].max >= FETCH_BY_ID &&
	       !uuid_equal(topic->id, (struct uuid){0});
}

void followed_topic_wake(struct followed_topic *topic)
{
	topic->due = 0;
	topic->has_news = true;
	timer_fire_now(&topic->follower->timer);
}

/* --- Partitions --- */

static size_t reader_size(void)
{
	return sizeof(struct partition_reader) + sizeof(struct partition_reader *) +
	       2 * sizeof(struct partition_progress);
}

static void drop_partitions(struct followed_topic *topic)
{
	EACH(reader, topic->partitions) {
		follower_conns_withdraw(*reader);
		followed_partition_free(&(*reader)->log);
		free(*reader);
	}
	memory_refund(POOL_TABLES, (size_t)topic->partitions.count * reader_size());
	topic->partitions.count = 0;
}

void followed_topic_free(struct followed_topic *topic)
{
	drop_partitions(topic);
	free(topic->partitions.items);
	free(topic->published.partitions.items);
	free(topic);
}

static void add_partitions(struct followed_topic *topic, int32_t count, msec now)
{
	struct follower *follower = topic->follower;
	size_t inflate_limit = (size_t)follower->setup.config->proxy.batch_max_bytes;

	topic->partitions.items = must(reallocarray(topic->partitions.items, (size_t)count,
	                                            sizeof(struct partition_reader *)));
	topic->published.partitions.items = must(reallocarray(
	    topic->published.partitions.items, (size_t)count, sizeof(struct partition_progress)));
	while (topic->partitions.count < count) {
		struct partition_reader *reader = xcalloc(1, sizeof(*reader));
		struct indexed_partition indexed = {follower->setup.id_index, topic->rules,
		                                    topic->seed, topic->partitions.count};

		followed_partition_init(&reader->log, indexed, inflate_limit, now);
		reader->topic = topic;
		reader->progress_at = now;
		memory_charge(POOL_TABLES, reader_size());
		topic->partitions.items[topic->partitions.count++] = reader;
	}
}

static void begin_anew(struct followed_topic *topic, uint64_t seed, msec now)
{
	drop_partitions(topic);
	topic->seed = seed;
	topic->began_at = now;
	topic->left_out_at = 0;
	topic->published.is_building = seed != 0;
}

static void note_denied(struct followed_topic *topic, msec now)
{
	if (!topic->denied_at)
		log_error("cannot read %s for its message IDs, " UNCHECKED
		          ": the first listener's Kafka user needs the ACL Read on that topic",
		          topic->name);
	topic->denied_at = now;
}

/* The seed stands for the topic's ID, its rules, and the log that has not been cut back. */
static void follow_metadata(struct followed_topic *topic, msec now)
{
	struct topic_outline outline = metadata_cache_outline(metadata_of(topic), topic->name);

	if (outline.error == ERR_TOPIC_AUTHORIZATION_FAILED)
		note_denied(topic, now);
	if (outline.error == ERR_UNKNOWN_TOPIC_OR_PARTITION)
		begin_anew(topic, 0, now);
	if (outline.partitions == 0)
		return;

	uint64_t seed = log_index_seed(topic->follower->setup.id_index, topic->rules,
	                               span_of(topic->name), outline.id, topic->is_truncated, now);
	topic->is_truncated = false;
	if (seed != topic->seed)
		begin_anew(topic, seed, now);
	if (!uuid_equal(outline.id, topic->id)) {
		topic->id = outline.id;
		topic->filter = FILTER_UNCHECKED;
		topic->policy_at = now;
	}
	if (outline.partitions > topic->partitions.count)
		add_partitions(topic, outline.partitions, now);
}

void followed_topic_take_result(struct partition_reader *reader, enum follow_result result,
                                int16_t error, msec now)
{
	struct followed_topic *topic = reader->topic;
	const struct followed_partition *log = &reader->log;

	followed_topic_wake(topic);
	if (result == FOLLOW_FAILED) {
		reader->error = error;
		reader->not_before = now + RETRY_DELAY;
		metadata_cache_want(metadata_of(topic), topic->name);
	}
	if (error == ERR_TOPIC_AUTHORIZATION_FAILED) {
		note_denied(topic, now);
		reader->not_before = now + DENIAL_LASTS / 2;
	}
	if (result == FOLLOW_TRUNCATED && !topic->is_truncated)
		log_warning("%s-%d has lost records, so the topic's message IDs are read again",
		            topic->name, log->indexed.index);
	topic->is_truncated |= result == FOLLOW_TRUNCATED;
	if (result == FOLLOW_LEFT_OUT) {
		log_warning("some message IDs of %s-%d are not read, " UNCHECKED ": %s",
		            topic->name, log->indexed.index, log->complaint);
		topic->left_out_at = now;
	}
}

/* --- The filter --- */

static void turn_filter_off(struct followed_topic *topic, const char *why)
{
	if (topic->filter != FILTER_OFF)
		log_error(
		    "message.id.filter is refused for %s, whose consumers get all records: %s",
		    topic->name, why);
	topic->filter = FILTER_OFF;
}

/* The cleaner may have taken first copies while the filter was off, so they are read again. */
void followed_topic_take_policy(struct followed_topic *topic, struct span policy, int16_t error,
                                msec now)
{
	if (!policy.data && error != ERR_TOPIC_AUTHORIZATION_FAILED)
		return;
	topic->policy_at = now;
	followed_topic_wake(topic);
	if (!policy.data) {
		turn_filter_off(topic,
		                "to see that it is not compacted, the first listener's Kafka "
		                "user needs the ACL DescribeConfigs on that topic");
	} else if (!followed_topic_has_id(topic)) {
		turn_filter_off(
		    topic, "before Kafka 3.1, a topic that is made again can pass for the old one");
	} else if (policy_compacts(policy)) {
		turn_filter_off(topic, "it is compacted, so an ID's first record may be gone");
	} else {
		topic->is_truncated |= topic->filter == FILTER_OFF;
		topic->filter = FILTER_ON;
	}
}

static enum filter_state filter_of(const struct followed_topic *topic, msec now)
{
	msec patience = topic->filter == FILTER_UNCHECKED ? BUILD_STALL : POLICY_LASTS;

	if (!topic->rules->id_filter || (topic->seed && now - topic->policy_at >= patience))
		return FILTER_OFF;
	return topic->filter;
}

static void check_policy(struct followed_topic *topic, msec now)
{
	bool is_unchecked = topic->filter == FILTER_UNCHECKED;

	if (!topic->rules->id_filter || !topic->seed)
		return;
	if (is_unchecked || now - topic->policy_at >= DESCRIBE_INTERVAL)
		topic->follower->admin.wants_policies = true;
	if (filter_of(topic, now) == FILTER_OFF)
		topic->follower->unfiltered_at = now;
}

/* --- Steps --- */

static bool is_built(const struct partition_reader *reader)
{
	return reader->log.last.current_at >= reader->topic->began_at;
}

static bool wants_request(const struct partition_reader *reader, msec now)
{
	const struct followed_partition *log = &reader->log;

	return log->step != FOLLOW_READ || log->has_more || !is_built(reader) ||
	       log->reached < reader->topic->ticket || now - log->answered_at >= POLL_INTERVAL;
}

static bool is_behind(const struct partition_reader *reader, msec now)
{
	const struct followed_topic *topic = reader->topic;
	msec delivery_timeout = topic->follower->setup.config->proxy.delivery_timeout;

	if (is_built(reader))
		return reader->wanted_at && now - reader->wanted_at >= CATCH_UP_WAIT;
	return now - reader->progress_at >= BUILD_STALL ||
	       now - topic->began_at >= MIN(BUILD_WAIT, delivery_timeout / 2);
}

static void judge_pace(struct partition_reader *reader, msec now)
{
	struct followed_topic *topic = reader->topic;
	const struct followed_partition *log = &reader->log;

	if (log->last.current_at >= reader->wanted_at)
		reader->wanted_at = log->has_more ? log->target_of.sent_at : 0;
	if (!reader->wanted_at && wants_request(reader, now))
		reader->wanted_at = now;
	if (reader->is_behind == is_behind(reader, now))
		return;
	reader->is_behind = !reader->is_behind;
	topic->has_news = true;
	if (!reader->is_behind)
		log_info("%s-%d is read to its end again", topic->name, log->indexed.index);
	else if (!topic->denied_at)
		log_warning("%s-%d is not read to its end, " UNCHECKED ": %s", topic->name,
		            log->indexed.index,
		            reader->error ? error_name(reader->error) : "that takes too long");
}

/* Returns when to look at it again. 0 is for a partition that waits for its leader's connection. */
static msec step_partition(struct partition_reader *reader, msec now)
{
	struct followed_topic *topic = reader->topic;

	judge_pace(reader, now);
	if (reader->request || !wants_request(reader, now))
		return NEVER;
	if (now < reader->not_before)
		return reader->not_before;

	int32_t leader =
	    metadata_cache_route(metadata_of(topic), topic->name, reader->log.indexed.index);
	if (leader >= 0)
		return follower_conns_gather(reader, leader, now) ? NEVER : 0;
	followed_partition_failed(&reader->log);
	reader->error = ERR_LEADER_NOT_AVAILABLE;
	return reader->not_before = now + RETRY_DELAY;
}

static void add_progress(struct topic_progress *state, const struct partition_reader *reader,
                         msec now)
{
	const struct followed_partition *log = &reader->log;

	state->partitions.items[state->partitions.count++] = (struct partition_progress){
	    log->position, followed_partition_stable(log), reader->is_behind};
	state->elected_at = MAX(state->elected_at, log->elected_at);
	state->is_whole &= !reader->is_behind;
	state->is_building |= !reader->is_behind && !is_built(reader);
	if (!reader->is_behind)
		state->reached = MIN(state->reached, log->reached);
	else if (now - reader->progress_at < CATCH_UP_WAIT)
		state->reached = MIN(state->reached, reader->answered);
	else
		state->is_silent = true;
}

static void publish(struct followed_topic *topic, msec now)
{
	struct topic_progress *state = &topic->published;
	bool was_building = state->is_building, was_silent = state->is_silent;
	bool is_unknown = was_building && !topic->seed;

	if (topic->denied_at && now - topic->denied_at >= DENIAL_LASTS)
		topic->denied_at = 0;
	*state = (struct topic_progress){
	    .seed = topic->seed,
	    .reached = topic->ticket,
	    .is_whole = !topic->left_out_at || now - topic->left_out_at > topic->rules->id_window,
	    .is_building = is_unknown,
	    .filter = filter_of(topic, now),
	    .partitions.items = state->partitions.items,
	};
	EACH(reader, topic->partitions)
		add_progress(state, *reader, now);
	state->is_unreadable =
	    topic->denied_at || (is_unknown && now - topic->began_at >= BUILD_STALL);
	/* Without the right to read, the IDs count as they do in the scope `instance`. */
	state->is_silent = !topic->denied_at && (state->is_silent || state->is_unreadable);
	topic->has_news |= state->is_silent && !was_silent;
	if (state->is_unreadable || !state->is_whole)
		topic->follower->behind_at = now;
	if (was_building && !state->is_building && topic->seed && state->is_whole)
		log_info("the message IDs of %s are read, in %lld ms", topic->name,
		         (long long)(now - topic->began_at));
	log_progress_publish(&topic->follower->setup.id_index->progress, topic->name, state);
}

bool followed_topic_step(struct followed_topic *topic, msec now)
{
	topic->rules = rules_for(topic->follower, topic->name);
	if (!topic->rules || (!topic->seed && now - topic->demanded_at >= MISSING_KEPT))
		return false;
	if (now - topic->described_at >= DESCRIBE_INTERVAL / (topic->denied_at ? 2 : 1)) {
		metadata_cache_want(metadata_of(topic), topic->name);
		topic->described_at = now;
	}
	follow_metadata(topic, now);
	check_policy(topic, now);
	topic->due = now + POLL_INTERVAL / 2;
	EACH(reader, topic->partitions) {
		msec due = step_partition(*reader, now);

		topic->due = MIN(topic->due, due);
	}
	publish(topic, now);
	return true;
}
