#include "proxy/core/fetch/reading.h"

#include "protocol/batch.h"
#include "protocol/errors.h"
#include "proxy/base/memory.h"
#include "proxy/base/table.h"

#define FIRST_WITH_TIMESTAMPS 2
#define FIRST_WITH_SOFT_LIMITS 3
#define FIRST_WITH_BATCHES 4
/* kafka-python 2.0, which speaks version 4, raises IndexError on a batch without records. */
#define FIRST_WITH_EMPTY_BATCHES 5
/* The first to take zstd, and the last that cannot send a consumer off to a follower. */
#define OLD_CONSUMERS_VERSION 10
/* How long even a consumer that will not wait is kept while the proxy steps over records. */
#define SKIPPING_LASTS SECOND

/* There is nothing for the consumer from one offset up to the other. */
struct bookmark {
	uint64_t key;
	int64_t from, to;
	UT_hash_handle hh;
};

struct want {
	uint64_t key;
	const struct fetch_topic *topic;
	const struct fetch_partition *asked;
	struct fetched_partition *answer;
	int64_t offset;    /* from which the broker is asked */
	size_t records_at; /* in the sink */
};

static struct bookmark *bookmark_find(const struct bookmarks *bookmarks, uint64_t key)
{
	struct bookmark *mark;

	HASH_FIND(hh, bookmarks->by_partition, &key, sizeof(key), mark);
	return mark;
}

void bookmarks_free(struct bookmarks *bookmarks)
{
	memory_refund(POOL_TABLES, HASH_COUNT(bookmarks->by_partition) * sizeof(struct bookmark));
	HASH_DESTROY(bookmarks->by_partition, free);
}

static void move_to(struct bookmarks *bookmarks, struct want *want, int64_t offset)
{
	struct bookmark *mark = bookmark_find(bookmarks, want->key);

	if (!mark && HASH_COUNT(bookmarks->by_partition) >= PARTITIONS_PER_FETCH_MAX)
		bookmarks_free(bookmarks);
	if (!mark) {
		mark = xcalloc(1, sizeof(*mark));
		mark->key = want->key;
		memory_charge(POOL_TABLES, sizeof(*mark));
		HASH_ADD(hh, bookmarks->by_partition, key, sizeof(mark->key), mark);
	}
	mark->from = want->asked->offset;
	mark->to = want->offset = offset;
}

static void add_want(struct reading *reading, const struct fetch_topic *topic,
                     const struct fetch_partition *asked, struct fetched_partition *answer)
{
	struct want *want = &reading->wants.items[reading->wants.count++];
	uint64_t key = partition_key(topic->name, &topic->id, asked->index);
	const struct bookmark *mark = bookmark_find(reading->setup.bookmarks, key);

	*want = (struct want){key, topic, asked, answer,
	                      mark && mark->from == asked->offset ? mark->to : asked->offset};
	reading->by_key.items[reading->by_key.count++] = (struct finder_item){key, want};
}

/* The broker's request has room for one more topic, since its turn can begin inside one. */
struct reading *reading_open(const struct fetch_request *asked, struct reading_setup setup,
                             struct arena *arena, msec now)
{
	struct reading *reading = arena_alloc(arena, 1, sizeof(*reading));
	struct fetched_partition *answers;
	size_t count = 0;

	EACH(topic, asked->topics)
		count += (size_t)topic->partitions.count;
	if (!reading || count > PARTITIONS_PER_FETCH_MAX)
		return NULL;
	*reading =
	    (struct reading){.setup = setup, .asked = asked, .request = *asked, .began = now};
	if (!ARRAY_RESERVE(reading->wants, count, arena) ||
	    !ARRAY_RESERVE(reading->by_key, count, arena) ||
	    !ARRAY_RESERVE(reading->answer.topics, asked->topics.count, arena) ||
	    !ARRAY_RESERVE(reading->request.topics, asked->topics.count + 1, arena) ||
	    !(reading->partitions = arena_alloc(arena, count, sizeof(*reading->partitions))) ||
	    !(answers = arena_alloc(arena, count, sizeof(*answers))))
		return NULL;
	EACH(topic, asked->topics) {
		reading->answer.topics.items[reading->answer.topics.count++] =
		    (struct fetched_topic){
		        topic->name, topic->id, {answers, topic->partitions.count}};
		EACH(partition, topic->partitions)
			add_want(reading, topic, partition, answers++);
	}
	finder_sort(&reading->by_key);
	return reading;
}

int16_t reading_version(const struct reading *reading)
{
	return (int16_t)(reading->setup.version < FIRST_WITH_BATCHES ? OLD_CONSUMERS_VERSION
	                                                             : reading->setup.version);
}

static int32_t first_in_turn(const struct reading *reading)
{
	const struct want *starved =
	    finder_get(&reading->by_key, reading->setup.bookmarks->starved);

	if (starved)
		return (int32_t)(starved - reading->wants.items);
	if (reading->setup.version < FIRST_WITH_SOFT_LIMITS && reading->wants.count > 0)
		return (int32_t)(reading->setup.dice % (uint64_t)reading->wants.count);
	return 0;
}

static void list_partitions(struct reading *reading)
{
	struct fetch_request *request = &reading->request;
	const struct fetch_topic *current = NULL;
	int32_t first = first_in_turn(reading);

	request->topics.count = 0;
	for (int32_t i = 0; i < reading->wants.count; i++) {
		const struct want *want = &reading->wants.items[(first + i) % reading->wants.count];

		if (want->topic != current)
			request->topics.items[request->topics.count++] = (struct fetch_topic){
			    want->topic->name, want->topic->id, {&reading->partitions[i], 0}};
		current = want->topic;
		request->topics.items[request->topics.count - 1].partitions.count++;
		reading->partitions[i] = *want->asked;
		reading->partitions[i].offset = want->offset;
	}
}

const struct fetch_request *reading_request(struct reading *reading, msec now)
{
	struct fetch_request *request = &reading->request;

	request->max_wait_ms =
	    (int32_t)MAX(reading->asked->max_wait_ms - (now - reading->began), 0);
	request->max_bytes =
	    (int32_t)MIN((size_t)MAX(reading->asked->max_bytes, 0), reading->setup.answer_limit);
	if (reading->setup.committed_only)
		request->isolation = READ_COMMITTED;
	request->session_id = 0;
	request->session_epoch = NO_FETCH_SESSION;
	request->forgotten.count = 0;
	list_partitions(reading);
	return request;
}

int64_t reading_offset(const struct reading *reading, struct span topic, int32_t partition)
{
	const struct want *want =
	    finder_get(&reading->by_key, partition_key(topic, NULL, partition));

	return want ? want->offset : -1;
}

static struct sieve sieve_for(const struct reading *reading, const struct want *want, size_t filled)
{
	int16_t version = reading->setup.version;
	size_t own = (size_t)MAX(want->asked->max_bytes, 0),
	       all = (size_t)reading->request.max_bytes;
	size_t left = all - MIN(filled, all);
	struct sieve sieve = {.format = FORMAT_BATCHES,
	                      .room = MIN(own, left),
	                      .oversize = filled == 0 ? OVERSIZE_PASSES : OVERSIZE_WAITS,
	                      .inflate_limit = reading->setup.inflate_limit,
	                      .offset = want->offset};

	if (version < FIRST_WITH_BATCHES)
		sieve.format = version < FIRST_WITH_TIMESTAMPS ? 0 : 1;
	/* A cut message blames the consumer's own limit, so that must be the one that it is over.
	 */
	if (version < FIRST_WITH_SOFT_LIMITS && (own <= left || filled == 0)) {
		sieve.room = own;
		sieve.oversize = OVERSIZE_IS_CUT;
	}
	return sieve;
}

/* What one answer of the broker has brought. */
struct round {
	struct sink *records;
	bool moved, failed, starved;
};

static void note_if_starved(struct reading *reading, const struct want *want, struct round *round)
{
	const struct fetched_partition *answer = want->answer;
	int64_t end = reading->request.isolation == READ_COMMITTED ? answer->last_stable_offset
	                                                           : answer->high_watermark;

	if (!round->starved && want->offset < end) {
		reading->setup.bookmarks->starved = want->key;
		round->starved = true;
	}
}

/* A consumer of batches is moved on by an empty one, as after compaction. Not all take the hint. */
static void deliver_nothing(struct reading *reading, struct want *want, int64_t reached,
                            struct round *round)
{
	if (reached > want->offset) {
		move_to(reading->setup.bookmarks, want, reached);
		round->moved = true;
		if (reading->setup.version >= FIRST_WITH_EMPTY_BATCHES)
			batch_write_empty(want->asked->offset, reached, round->records);
	} else {
		note_if_starved(reading, want, round);
	}
}

static void digest_records(struct reading *reading, struct want *want,
                           struct fetched_partition *fetched, struct round *round)
{
	struct sieve sieve = sieve_for(reading, want, round->records->len);

	want->answer->error = sieve_run(&sieve, fetched, round->records);
	if (want->answer->error) {
		reading->complaint = sieve.complaint;
		reading->damaged_topic = want->topic->name;
		reading->damaged_partition = want->asked->index;
	} else if (sieve.delivered == 0) {
		deliver_nothing(reading, want, sieve.offset, round);
	}
}

static bool needs_sieve(const struct reading *reading)
{
	return reading->setup.committed_only || reading->setup.version < FIRST_WITH_BATCHES;
}

static void digest_partition(struct reading *reading, struct want *want,
                             struct fetched_partition *fetched, struct round *round)
{
	struct fetched_partition *answer = want->answer;

	*answer = *fetched;
	if (!needs_sieve(reading)) {
		if (fetched->records.len == 0 && !fetched->error)
			note_if_starved(reading, want, round);
		return;
	}
	answer->aborted.count = MIN(answer->aborted.count, 0);
	/* A consumer that did not ask for it would take the rest for records that it has missed. */
	if (reading->request.isolation != reading->asked->isolation &&
	    fetched->last_stable_offset >= 0)
		answer->high_watermark = fetched->last_stable_offset;
	want->records_at = round->records->len;
	if (fetched->error == ERR_NONE) {
		digest_records(reading, want, fetched, round);
	} else if (want->offset != want->asked->offset) {
		/* The log may have been cut back, and it is the consumer's own offset that counts.
		 */
		move_to(reading->setup.bookmarks, want, want->asked->offset);
		if (fetched->error == ERR_OFFSET_OUT_OF_RANGE)
			answer->error = ERR_NONE;
	}
	answer->records.len = round->records->len - want->records_at;
	round->failed |= fetched->error || answer->error || fetched->preferred_replica >= 0;
}

bool reading_digest(struct reading *reading, struct fetch_response *response, struct sink *records,
                    msec now)
{
	struct round round = {records};

	reading->answer.throttle_ms = response->throttle_ms;
	reading->answer.error = response->error;
	EACH(want, reading->wants) {
		*want->answer = (struct fetched_partition){
		    want->asked->index, response->error, -1, -1, -1, .preferred_replica = -1};
		want->records_at = 0;
	}
	EACH(topic, response->topics) {
		EACH(fetched, topic->partitions) {
			struct want *want =
			    finder_get(&reading->by_key,
			               partition_key(topic->name, &topic->id, fetched->index));

			if (want)
				digest_partition(reading, want, fetched, &round);
		}
	}
	/* A throttled broker sends no records, which says nothing of whose turn it is. */
	if (!round.starved && response->throttle_ms == 0)
		reading->setup.bookmarks->starved = 0;
	EACH(want, reading->wants) {
		if (needs_sieve(reading) || !want->answer->records.data)
			want->answer->records.data = sink_span(records).data + want->records_at;
	}
	return records->len > 0 || round.failed || !round.moved ||
	       now - reading->began >= MAX(reading->asked->max_wait_ms, SKIPPING_LASTS);
}
