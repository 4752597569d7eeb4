#include "proxy/core/fetch/fetch_op.h"

#include "protocol/batch.h"
#include "protocol/errors.h"
#include "proxy/base/memory.h"
#include "proxy/base/table.h"

#define FIRST_WITH_TIMESTAMPS 2
#define FIRST_WITH_SOFT_LIMITS 3
#define FIRST_WITH_BATCHES 4
/* kafka-python 2.0, which speaks version 4, raises IndexError on a batch without records. */
#define FIRST_WITH_EMPTY_BATCHES 5
#define FIRST_WITH_LOG_START 5
/* The first to take zstd, and the last that cannot send a consumer off to a follower. */
#define OLD_CONSUMERS_VERSION 10
/* How long the proxy may go on skipping records, even if the consumer's max wait is shorter. */
#define SKIPPING_LASTS SECOND
/* No leader leaves, loses records and comes back so quickly. */
#define SHORT_PAUSE (3 * SECOND)

/* While the consumer stays at the first offset, there is nothing for it up to the second. */
struct skip_offset {
	uint64_t key;
	int64_t from, to;
	int64_t log_start; /* beyond this, a repeat among them may be the only copy left */
	msec asked_at;
	int expiries; /* at this `from` */
	UT_hash_handle hh;
};

/* One partition of the consumer's request. */
struct partition_fetch {
	uint64_t key;
	const struct fetch_topic *topic;
	const struct fetch_partition *requested;
	struct fetched_partition *answer;
	int64_t offset;    /* in the request to the broker */
	bool is_filtered;  /* its records go through a record filter, and so into the sink */
	size_t records_at; /* there */
};

static struct skip_offset *skip_offset_find(const struct skip_offsets *skip_offsets, uint64_t key)
{
	struct skip_offset *skip;

	HASH_FIND(hh, skip_offsets->by_partition, &key, sizeof(key), skip);
	return skip;
}

void skip_offsets_free(struct skip_offsets *skip_offsets)
{
	memory_refund(POOL_TABLES,
	              HASH_COUNT(skip_offsets->by_partition) * sizeof(struct skip_offset));
	HASH_DESTROY(skip_offsets->by_partition, free);
}

static void move_to(const struct fetch_op *fetch_op, struct partition_fetch *fetch, int64_t offset)
{
	struct skip_offsets *skip_offsets = fetch_op->setup.skip_offsets;
	struct skip_offset *skip = skip_offset_find(skip_offsets, fetch->key);

	if (!skip && HASH_COUNT(skip_offsets->by_partition) >= PARTITIONS_PER_FETCH_MAX)
		skip_offsets_free(skip_offsets);
	if (!skip) {
		skip = xcalloc(1, sizeof(*skip));
		skip->key = fetch->key;
		memory_charge(POOL_TABLES, sizeof(*skip));
		HASH_ADD(hh, skip_offsets->by_partition, key, sizeof(skip->key), skip);
	}
	skip->log_start = fetch->answer->log_start_offset;
	skip->asked_at = fetch_op->began;
	skip->from = fetch->requested->offset;
	skip->to = fetch->offset = offset;
}

/*
 * A consumer that has been away may have followed another leader, and the offsets that were skipped
 * may hold other records by now. Each expiry doubles the time, so that a slow consumer gets on.
 */
static void resume_skip(const struct fetch_op *fetch_op, struct skip_offset *skip, int64_t offset)
{
	msec pause = fetch_op->began - skip->asked_at - fetch_op->client_request->max_wait_ms;

	if (skip->from != offset) {
		skip->from = skip->to = offset;
		skip->expiries = 0;
	} else if (skip->to != offset && pause > SHORT_PAUSE << skip->expiries) {
		skip->to = offset;
		skip->expiries++;
	}
	skip->asked_at = fetch_op->began;
}

static void add_partition(struct fetch_op *fetch_op, const struct fetch_topic *topic,
                          const struct fetch_partition *requested, struct fetched_partition *answer)
{
	struct partition_fetch *fetch = &fetch_op->fetches.items[fetch_op->fetches.count++];
	uint64_t key = partition_key(topic->name, &topic->id, requested->index);
	struct skip_offset *skip = skip_offset_find(fetch_op->setup.skip_offsets, key);

	if (skip)
		resume_skip(fetch_op, skip, requested->offset);
	*fetch = (struct partition_fetch){
	    .key = key,
	    .topic = topic,
	    .requested = requested,
	    .answer = answer,
	    .offset = skip ? skip->to : requested->offset,
	};
	fetch->is_filtered = fetch->offset != requested->offset || fetch_op->setup.committed_only ||
	                     fetch_op->setup.version < FIRST_WITH_BATCHES;
	fetch_op->by_key.items[fetch_op->by_key.count++] =
	    (struct partition_index_item){key, fetch};
}

/* The broker's request has room for one more topic, as rotating the partitions can split one. */
struct fetch_op *fetch_op_open(const struct fetch_request *client_request,
                               struct fetch_op_setup setup, struct arena *arena, msec now)
{
	struct fetch_op *fetch_op = arena_alloc(arena, 1, sizeof(*fetch_op));
	struct fetched_partition *answers;
	size_t count = 0;

	EACH(topic, client_request->topics)
		count += (size_t)topic->partitions.count;
	if (!fetch_op || count > PARTITIONS_PER_FETCH_MAX)
		return NULL;
	*fetch_op = (struct fetch_op){.setup = setup,
	                              .client_request = client_request,
	                              .request = *client_request,
	                              .began = now};
	if (!ARRAY_RESERVE(fetch_op->fetches, count, arena) ||
	    !ARRAY_RESERVE(fetch_op->by_key, count, arena) ||
	    !ARRAY_RESERVE(fetch_op->answer.topics, client_request->topics.count, arena) ||
	    !ARRAY_RESERVE(fetch_op->request.topics, client_request->topics.count + 1, arena) ||
	    !(fetch_op->partitions = arena_alloc(arena, count, sizeof(*fetch_op->partitions))) ||
	    !(answers = arena_alloc(arena, count, sizeof(*answers))))
		return NULL;
	EACH(topic, client_request->topics) {
		fetch_op->answer.topics.items[fetch_op->answer.topics.count++] =
		    (struct fetched_topic){
		        .name = topic->name,
		        .id = topic->id,
		        .partitions = {answers, topic->partitions.count},
		    };
		EACH(partition, topic->partitions)
			add_partition(fetch_op, topic, partition, answers++);
	}
	partition_index_sort(&fetch_op->by_key);
	return fetch_op;
}

int16_t fetch_op_version(const struct fetch_op *fetch_op)
{
	if (fetch_op->setup.version < FIRST_WITH_BATCHES)
		return OLD_CONSUMERS_VERSION;
	return (int16_t)MAX(fetch_op->setup.version, FIRST_WITH_LOG_START);
}

static int32_t first_in_turn(const struct fetch_op *fetch_op)
{
	const struct partition_fetch *starved =
	    partition_index_get(&fetch_op->by_key, fetch_op->setup.skip_offsets->starved);

	if (starved)
		return (int32_t)(starved - fetch_op->fetches.items);
	if (fetch_op->setup.version < FIRST_WITH_SOFT_LIMITS && fetch_op->fetches.count > 0)
		return (int32_t)(fetch_op->setup.random % (uint64_t)fetch_op->fetches.count);
	return 0;
}

static void list_partitions(struct fetch_op *fetch_op)
{
	struct fetch_request *request = &fetch_op->request;
	const struct fetch_topic *current = NULL;
	int32_t first = first_in_turn(fetch_op);

	request->topics.count = 0;
	for (int32_t i = 0; i < fetch_op->fetches.count; i++) {
		const struct partition_fetch *fetch =
		    &fetch_op->fetches.items[(first + i) % fetch_op->fetches.count];

		if (fetch->topic != current)
			request->topics.items[request->topics.count++] = (struct fetch_topic){
			    .name = fetch->topic->name,
			    .id = fetch->topic->id,
			    .partitions = {&fetch_op->partitions[i], 0},
			};
		current = fetch->topic;
		request->topics.items[request->topics.count - 1].partitions.count++;
		fetch_op->partitions[i] = *fetch->requested;
		fetch_op->partitions[i].offset = fetch->offset;
	}
}

const struct fetch_request *fetch_op_request(struct fetch_op *fetch_op, msec now)
{
	struct fetch_request *request = &fetch_op->request;

	request->max_wait_ms =
	    (int32_t)MAX(fetch_op->client_request->max_wait_ms - (now - fetch_op->began), 0);
	request->max_bytes = (int32_t)MIN((size_t)MAX(fetch_op->client_request->max_bytes, 0),
	                                  fetch_op->setup.answer_limit);
	if (fetch_op->setup.committed_only)
		request->isolation = READ_COMMITTED;
	request->session_id = 0;
	request->session_epoch = NO_FETCH_SESSION;
	request->forgotten.count = 0;
	list_partitions(fetch_op);
	return request;
}

int64_t fetch_op_offset(const struct fetch_op *fetch_op, uint64_t key)
{
	const struct partition_fetch *fetch = partition_index_get(&fetch_op->by_key, key);

	return fetch ? fetch->offset : -1;
}

void fetch_op_note_empty_batch(struct fetch_op *fetch_op, uint64_t key)
{
	struct partition_fetch *fetch = partition_index_get(&fetch_op->by_key, key);

	if (fetch)
		fetch->is_filtered = true;
}

static struct record_filter filter_for(const struct fetch_op *fetch_op,
                                       const struct partition_fetch *fetch, size_t filled)
{
	int16_t version = fetch_op->setup.version;
	size_t own = (size_t)MAX(fetch->requested->max_bytes, 0),
	       all = (size_t)fetch_op->request.max_bytes;
	size_t left = all - MIN(filled, all);
	struct record_filter filter = {
	    .format = FORMAT_BATCHES,
	    .room = MIN(own, left),
	    .oversize = filled == 0 ? OVERSIZE_PASSES : OVERSIZE_WAITS,
	    .inflate_limit = fetch_op->setup.inflate_limit,
	    .offset = fetch->offset,
	};

	if (version < FIRST_WITH_BATCHES)
		filter.format = version < FIRST_WITH_TIMESTAMPS ? 0 : 1;
	/* A cut message tells the consumer to raise its limit, so cut only at that limit. */
	if (version < FIRST_WITH_SOFT_LIMITS && (own <= left || filled == 0)) {
		filter.room = own;
		filter.oversize = OVERSIZE_IS_CUT;
	}
	return filter;
}

/* The result of one response from the broker. */
struct round {
	struct sink *records;
	bool moved, failed, starved;
	bool passed; /* a partition that is not filtered has something for the consumer */
};

static void check_starved(struct fetch_op *fetch_op, const struct partition_fetch *fetch,
                          struct round *round)
{
	const struct fetched_partition *answer = fetch->answer;
	int64_t end = fetch_op->request.isolation == READ_COMMITTED ? answer->last_stable_offset
	                                                            : answer->high_watermark;

	if (!round->starved && fetch->offset < end) {
		fetch_op->setup.skip_offsets->starved = fetch->key;
		round->starved = true;
	}
}

/* An empty batch moves the consumer's offset on, as after compaction. Some clients ignore it. */
static void deliver_nothing(struct fetch_op *fetch_op, struct partition_fetch *fetch,
                            int64_t reached, struct round *round)
{
	if (reached > fetch->offset) {
		move_to(fetch_op, fetch, reached);
		round->moved = true;
	} else {
		check_starved(fetch_op, fetch, round);
	}
	if (reached > fetch->requested->offset && fetch->answer->log_start_offset >= 0 &&
	    fetch_op->setup.version >= FIRST_WITH_EMPTY_BATCHES)
		batch_write_empty(fetch->requested->offset, reached, round->records);
}

static void digest_records(struct fetch_op *fetch_op, struct partition_fetch *fetch,
                           struct fetched_partition *fetched, struct round *round)
{
	struct record_filter filter = filter_for(fetch_op, fetch, round->records->len);

	fetch->answer->error = record_filter_run(&filter, fetched, round->records);
	if (fetch->answer->error) {
		fetch_op->complaint = filter.complaint;
		fetch_op->damaged_topic = fetch->topic->name;
		fetch_op->damaged_partition = fetch->requested->index;
	} else if (filter.delivered == 0) {
		deliver_nothing(fetch_op, fetch, filter.offset, round);
	}
}

static bool skip_is_stale(const struct fetch_op *fetch_op, const struct partition_fetch *fetch)
{
	const struct skip_offset *skip = skip_offset_find(fetch_op->setup.skip_offsets, fetch->key);

	return skip && fetch->offset != fetch->requested->offset &&
	       fetch->answer->log_start_offset > skip->log_start;
}

static void digest_partition(struct fetch_op *fetch_op, struct partition_fetch *fetch,
                             struct fetched_partition *fetched, struct round *round)
{
	struct fetched_partition *answer = fetch->answer;

	*answer = *fetched;
	if (!fetch->is_filtered) {
		round->passed |=
		    fetched->records.len > 0 || fetched->error || fetched->preferred_replica >= 0;
		if (fetched->records.len == 0 && !fetched->error)
			check_starved(fetch_op, fetch, round);
		return;
	}
	answer->aborted.count = MIN(answer->aborted.count, 0);
	/* A read_uncommitted consumer would count the unstable records as lag. */
	if (fetch_op->request.isolation != fetch_op->client_request->isolation &&
	    fetched->last_stable_offset >= 0)
		answer->high_watermark = fetched->last_stable_offset;
	fetch->records_at = round->records->len;
	if (fetched->error == ERR_NONE && !skip_is_stale(fetch_op, fetch)) {
		digest_records(fetch_op, fetch, fetched, round);
	} else if (fetch->offset != fetch->requested->offset) {
		/* The log may have been truncated, so go back to the consumer's own offset. */
		move_to(fetch_op, fetch, fetch->requested->offset);
		if (fetched->error == ERR_OFFSET_OUT_OF_RANGE)
			answer->error = ERR_NONE;
	}
	answer->records.len = round->records->len - fetch->records_at;
	round->failed |= fetched->error || answer->error || fetched->preferred_replica >= 0;
}

bool fetch_op_digest(struct fetch_op *fetch_op, struct fetch_response *response,
                     struct sink *records, msec now)
{
	struct round round = {.records = records};

	fetch_op->answer.throttle_ms = response->throttle_ms;
	fetch_op->answer.error = response->error;
	EACH(fetch, fetch_op->fetches) {
		*fetch->answer = (struct fetched_partition){
		    .index = fetch->requested->index,
		    .error = response->error,
		    .high_watermark = -1,
		    .last_stable_offset = -1,
		    .log_start_offset = -1,
		    .preferred_replica = -1,
		};
		fetch->records_at = 0;
	}
	EACH(topic, response->topics) {
		EACH(fetched, topic->partitions) {
			struct partition_fetch *fetch = partition_index_get(
			    &fetch_op->by_key,
			    partition_key(topic->name, &topic->id, fetched->index));

			if (fetch)
				digest_partition(fetch_op, fetch, fetched, &round);
		}
	}
	/* A throttled broker sends no records, which says nothing of whose turn it is. */
	if (!round.starved && response->throttle_ms == 0)
		fetch_op->setup.skip_offsets->starved = 0;
	EACH(fetch, fetch_op->fetches) {
		if (fetch->is_filtered || !fetch->answer->records.data)
			fetch->answer->records.data = sink_span(records).data + fetch->records_at;
	}
	return records->len > 0 || round.passed || round.failed || !round.moved ||
	       now - fetch_op->began >= MAX(fetch_op->client_request->max_wait_ms, SKIPPING_LASTS);
}
