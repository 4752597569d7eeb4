#include "proxy/session/handlers/adoption.h"

#include <utlist.h>

#include "protocol/errors.h"
#include "proxy/cluster/partition_request.h"
#include "proxy/config/groups.h"
#include "proxy/session/session.h"

#define LOOKUP_POLL ((msec)50)
/* Further partitions of a request are looked up when these are done. */
#define LOOKUPS_MAX 256

/* Asks a leader whether it knows a producer ID. */
struct producer_lookup {
	struct session *session;
	struct sequence_key key;
	bool is_first_batch;
	msec began, not_before;
	struct partition_request *request; /* NULL between two attempts */
	struct producer_lookup *prev, *next;
};

enum decision {
	DECISION_PASS,
	DECISION_ADOPT,
	DECISION_OPEN,
};

/* --- What the settings and the producer say --- */

static bool settings_adopt(const struct session *session)
{
	const struct config *config = config_latest(session_config(session));

	return listener_latest(session_config(session), session->listener)->adopts &&
	       (config->has_ids || config->has_stamps || config->has_links);
}

static bool needs_proxy(const struct request *req, const char *topic)
{
	const struct session *session = req->session;
	const struct topic_config *rules = config_topic(session_config(session), topic);

	if (!settings_adopt(session))
		return false;
	if (rules && (rules->id.kind || rules->id_header))
		return true;

	char *client_id = xspandup(req->header.client_id);
	struct span group;
	bool is_output =
	    group_of_output(session_config(session), session->listener, client_id, topic, &group);

	free(client_id);
	return is_output;
}

/* NULL if the client has none. */
static struct producer *producer_of(const struct request *req)
{
	const struct session *session = req->session;
	struct client_key storage;

	if (session->produce.source &&
	    span_equal(session->produce.client_id, req->header.client_id))
		return session->produce.source->producer;
	if (!session->tenant->producers.producer_ios)
		return NULL;
	return producer_table_find(&session->tenant->producers,
	                           session_client_key(session, req->header.client_id, &storage));
}

/* A transaction's batches always pass, and so does what no broker would take. */
static bool read_key(const struct produce_topic *topic, const struct produce_partition *partition,
                     struct sequence_key *key, int32_t *sequence)
{
	struct cursor in = cursor_over(partition->records);
	struct batch batch;

	if (!batch_read(&in, &batch) || batch.seq.producer_id < 0 || batch.seq.epoch < 0 ||
	    batch.seq.sequence < 0 || (batch.attributes & (BATCH_TRANSACTIONAL | BATCH_CONTROL)))
		return false;
	key->producer_id = batch.seq.producer_id;
	*sequence = batch.seq.sequence;
	return partition->index >= 0 &&
	       topic_partition_make(&key->tp, topic->name, partition->index);
}

/* The journal shows who was adopted before a restart, under settings that may have changed. */
static enum decision decide(const struct request *req, struct producer *producer,
                            const struct sequence_key *key, msec now)
{
	if (producer && (sequences_find(&producer->sequences, key) ||
	                 history_had_producer_id(&producer->history, &key->tp, key->producer_id)))
		return sequences_get(&producer->sequences, key, true, now)->is_adopted
		           ? DECISION_ADOPT
		           : DECISION_PASS;
	return needs_proxy(req, key->tp.topic) ? DECISION_OPEN : DECISION_PASS;
}

bool adoption_needs_names(const struct request *req, const struct produce_request *request)
{
	return !req->session->internal && request->acks != 0 && !request->transactional_id.data &&
	       (settings_adopt(req->session) || producer_of(req));
}

bool adoption_is_possible(const struct request *req, const struct produce_request *request)
{
	struct sequence_key key;
	int32_t sequence;

	if (!adoption_needs_names(req, request))
		return false;

	struct producer *producer = producer_of(req);
	EACH(topic, request->topics) {
		EACH(partition, topic->partitions) {
			if (read_key(topic, partition, &key, &sequence) &&
			    decide(req, producer, &key, req->began) != DECISION_PASS)
				return true;
		}
	}
	return false;
}

/* --- What the leader says --- */

static void lookup_free(struct producer_lookup *lookup)
{
	partition_request_cancel(lookup->request);
	DL_DELETE(lookup->session->produce.lookups, lookup);
	free(lookup);
}

void adoption_end(struct session *session)
{
	struct producer_lookup *lookup, *next;

	DL_FOREACH_SAFE(session->produce.lookups, lookup, next)
		lookup_free(lookup);
}

static bool is_listed(const struct active_producers *producers, int64_t producer_id)
{
	EACH(producer, producers->all) {
		if (producer->id == producer_id)
			return true;
	}
	return false;
}

/* Without the leader's word, only a producer's first batch is sure enough to be unknown to it. */
static bool may_adopt(const struct producer_lookup *lookup,
                      const struct partition_response *response)
{
	if (!response->error)
		return !is_listed(&response->producers, lookup->key.producer_id);
	if (!lookup->is_first_batch)
		log_warning(
		    "%s is not adopted on %s-%d, whose leader does not say whether it knows "
		    "the producer: %s",
		    session_format(lookup->session).text, lookup->key.tp.topic,
		    lookup->key.tp.partition,
		    response->error == ERR_TOPIC_AUTHORIZATION_FAILED
		        ? "its Kafka user lacks the ACL Read on that topic"
		        : error_name(response->error));
	return lookup->is_first_batch;
}

/* A first batch does not wait for a leader, since it would hold up the connection's others. */
static void on_described(void *owner, const struct partition_response *response)
{
	struct producer_lookup *lookup = owner;
	struct session *session = lookup->session;
	msec now = clock_now();

	lookup->request = NULL;
	lookup->not_before = now + LOOKUP_POLL;
	if (response->error && !error_is_definite(response->error) && !lookup->is_first_batch &&
	    now - lookup->began < session_settings(session)->request_timeout)
		return;
	sequences_get(&session->produce.source->producer->sequences, &lookup->key,
	              may_adopt(lookup, response), now);
	lookup_free(lookup);
	if (!session->produce.lookups) {
		session->rests_until = 0;
		session_wake(session);
	}
}

static void add_lookup(struct session *session, const struct sequence_key *key, int32_t sequence,
                       msec now)
{
	struct producer_lookup *lookup = xcalloc(1, sizeof(*lookup));

	*lookup = (struct producer_lookup){
	    .session = session, .key = *key, .is_first_batch = sequence == 0, .began = now};
	DL_APPEND(session->produce.lookups, lookup);
}

static void await_lookups(struct session *session, msec now)
{
	for (struct producer_lookup *each = session->produce.lookups; each; each = each->next) {
		struct partition_query query = {.key = API_DESCRIBE_PRODUCERS, .tp = each->key.tp};

		if (!each->request && now >= each->not_before)
			each->request =
			    partition_request_start(&session->tenant->upstream, &query,
			                            (struct span){0}, on_described, each);
	}
	if (session->produce.lookups)
		session->rests_until = now + LOOKUP_POLL;
}

/* --- Dividing a request --- */

static bool begin_half(struct produce_request *half, const struct produce_request *request,
                       struct arena *arena)
{
	*half = *request;
	return ARRAY_RESERVE(half->topics, request->topics.count, arena);
}

static bool add_partition(struct produce_request *half, const struct produce_topic *topic,
                          const struct produce_partition *partition, bool *has_topic,
                          struct arena *arena)
{
	half->topics.count += !*has_topic;

	struct produce_topic *last = &half->topics.items[half->topics.count - 1];
	if (!*has_topic) {
		*last = *topic;
		if (!ARRAY_RESERVE(last->partitions, topic->partitions.count, arena))
			return false;
	}
	last->partitions.items[last->partitions.count++] = *partition;
	return *has_topic = true;
}

/* Returns how many partitions are undecided, or -1 if the arena is full. */
static int divide_topic(struct request *req, const struct produce_topic *topic,
                        struct divided_request *divided, struct arena *arena, int open, msec now)
{
	struct session *session = req->session;
	bool has_topic[DECISION_OPEN] = {false};
	struct sequence_key key;
	int32_t sequence;

	EACH(partition, topic->partitions) {
		enum decision decision =
		    read_key(topic, partition, &key, &sequence)
		        ? decide(req, session->produce.source->producer, &key, now)
		        : DECISION_PASS;

		/* A batch that has passed must reach the leader before that is asked. */
		if (decision == DECISION_OPEN && open++ < LOOKUPS_MAX && !session->requests)
			add_lookup(session, &key, sequence, now);
		if (decision != DECISION_OPEN &&
		    !add_partition(decision == DECISION_ADOPT ? &divided->adopted
		                                              : &divided->passed,
		                   topic, partition, &has_topic[decision], arena))
			return -1;
	}
	return open;
}

bool adoption_divide(struct request *req, const struct produce_request *request,
                     struct divided_request *divided, struct arena *arena, msec now)
{
	int open = 0;

	if (req->session->produce.lookups) {
		await_lookups(req->session, now);
		return false;
	}
	if (!begin_half(&divided->adopted, request, arena) ||
	    !begin_half(&divided->passed, request, arena))
		open = -1;
	for (int32_t i = 0; i < request->topics.count && open >= 0; i++)
		open = divide_topic(req, &request->topics.items[i], divided, arena, open, now);
	if (open < 0)
		request_fail(req, "a Produce request names too many partitions");
	await_lookups(req->session, now);
	return open == 0;
}

/* --- Joining the answers --- */

static void drop_kept_answer(struct request *req, msec now)
{
	buffer_unref(req->state);
}

void adoption_keep_answer(struct request *req, void *response)
{
	struct sink out = {0};

	schema_write(&produce_response_schema, api_dialect(API_PRODUCE, req->header.version),
	             response, &out, NULL);
	req->state = buffer_adopt(POOL_ANSWERS, &out);
	req->cancel = drop_kept_answer;
	if (!req->state)
		request_fail(req, "out of memory for an answer");
}

/* Some clients keep only the last entry of a topic that is named twice. */
static bool join_topic(struct produce_response *joined, const struct produced_topic *more,
                       struct arena *arena)
{
	struct produced_topic *topic = joined->topics.items, *end = topic + joined->topics.count;

	while (topic < end &&
	       !(more->name.data && topic->name.data ? span_equal(topic->name, more->name)
	                                             : uuid_equal(topic->id, more->id)))
		topic++;
	if (topic == end) {
		joined->topics.items[joined->topics.count++] = *more;
		return true;
	}

	struct produced_topic first = *topic;
	if (!ARRAY_RESERVE(topic->partitions, first.partitions.count + more->partitions.count,
	                   arena))
		return false;
	EACH(partition, first.partitions)
		topic->partitions.items[topic->partitions.count++] = *partition;
	EACH(partition, more->partitions)
		topic->partitions.items[topic->partitions.count++] = *partition;
	return true;
}

static bool join(struct request *req, const struct produce_response *adopted,
                 struct produce_response *joined)
{
	struct cursor in = cursor_over(buffer_span(req->state));
	struct produce_response passed;
	bool ok =
	    response_read(API_PRODUCE, req->header.version, &in, &req->arena, &passed) &&
	    ARRAY_RESERVE(joined->topics, adopted->topics.count + passed.topics.count, &req->arena);

	if (!ok)
		return false;
	joined->throttle_ms = MAX(adopted->throttle_ms, passed.throttle_ms);
	EACH(topic, adopted->topics)
		joined->topics.items[joined->topics.count++] = *topic;
	EACH(topic, passed.topics)
		ok = ok && join_topic(joined, topic, &req->arena);
	return ok;
}

void adoption_answer(struct request *req, struct produce_response *adopted)
{
	struct produce_response joined;

	if (!req->state)
		request_answer(req, adopted);
	else if (join(req, adopted, &joined))
		request_answer(req, &joined);
	else
		request_fail(req, "out of memory for an answer");
}
