#include "proxy/commands/audit_reader.h"

#include <inttypes.h>
#include <stdlib.h>
#include <utlist.h>

#include "protocol/errors.h"
#include "proxy/cluster/metadata_cache.h"
#include "proxy/cluster/partition_request.h"
#include "proxy/commands/audit_progress.h"
#include "proxy/core/audit/log_scan.h"
#include "proxy/net/loop.h"

/* The open fetches share this, so a topic with few partitions needs fewer round trips. */
#define FETCH_BYTES_IN_ALL (8 * MIB)
#define FETCH_BYTES_MAX (4 * MIB)
/*
 * Only a few partitions are read at a time, each to its end. With thousands in turn, the judge
 * would have forgotten a batch by the time that its retry is fetched.
 */
#define FETCHES_MAX 8
#define LISTINGS_MAX 64
#define REST_TIME ((msec)200)
/* A partition is given up once it has failed for this many times request.timeout. */
#define PATIENCE 3

enum step {
	STEP_LIST_END,
	STEP_LIST_START,
	STEP_FETCH,
	STEP_CATCH_UP, /* its offset is out of range, so it asks where the log begins now */
};

struct partition {
	struct reader *reader;
	enum step step;
	struct log_scan scan;
	msec failing_since;            /* NEVER after a success */
	struct partition *prev, *next; /* in a lane or at rest, unless it has a request open */
};

struct lane {
	struct partition *waiting;
	int open, open_max;
};

struct reader {
	struct upstream *upstream;
	struct audit_reading *reading;
	struct lane listings, fetches;
	struct partition *resting;
	msec rest_ends;
	struct timer timer;
	struct audit_progress progress;
};

static struct lane *lane_of(const struct partition *partition)
{
	struct reader *reader = partition->reader;

	return partition->step == STEP_FETCH ? &reader->fetches : &reader->listings;
}

/* A partition that has begun goes ahead of those that have not. */
static void resume(struct partition *partition, enum step step)
{
	partition->step = step;
	DL_PREPEND(lane_of(partition)->waiting, partition);
}

/* --- Failures --- */

static void note_incomplete(const struct partition *partition, const struct reason *why)
{
	struct audit_reading *reading = partition->reader->reading;

	if (reading->incomplete++ == 0)
		fail(&reading->fault, "partition %d %s", partition->scan.partition.index,
		     why->text);
}

static void give_up(const struct partition *partition, int16_t error)
{
	const struct reader *reader = partition->reader;
	int32_t leader =
	    metadata_cache_last_leader(reader->upstream->metadata_cache, reader->reading->topic,
	                               partition->scan.partition.index);
	struct address address;
	struct reason why;

	if (error == ERR_NETWORK_EXCEPTION && leader >= 0 &&
	    brokers_address(upstream_brokers(reader->upstream), leader, &address))
		fail(&why, "is on broker %d at %s, which cannot be reached", leader,
		     address_format(address.host, address.port).text);
	else if (error == ERR_LEADER_NOT_AVAILABLE)
		fail(&why, "has no leader");
	else if (error == ERR_UNKNOWN_TOPIC_OR_PARTITION)
		fail(&why, "no longer exists");
	else if (error == ERR_OFFSET_OUT_OF_RANGE)
		fail(&why, "has lost the records from offset %" PRId64 " on",
		     partition->scan.offset);
	else
		fail(&why, "gives error %d (%s)", error, error_name(error));
	note_incomplete(partition, &why);
}

static void rest(struct partition *partition, int16_t error)
{
	struct reader *reader = partition->reader;
	msec now = clock_now();

	partition->failing_since = MIN(partition->failing_since, now);
	if (now - partition->failing_since >=
	    PATIENCE * upstream_settings(reader->upstream)->request_timeout) {
		give_up(partition, error);
		return;
	}
	if (!reader->resting)
		reader->rest_ends = now + REST_TIME;
	DL_APPEND(reader->resting, partition);
}

/* --- Answers --- */

static void finish(const struct partition *partition)
{
	const struct log_scan *scan = &partition->scan;
	struct reason why;

	if (!scan->complaint)
		return;
	fail(&why, "has a batch at offset %" PRId64 " that was left out, since %s",
	     scan->complaint_offset, scan->complaint);
	note_incomplete(partition, &why);
}

/* Offsets are listed without the right to read, so even an empty topic gets one fetch. */
static void take_start(struct partition *partition, int64_t offset)
{
	struct log_scan *scan = &partition->scan;

	scan->offset = offset < 0 ? scan->end : MIN(offset, scan->end);
	partition->reader->progress.total += scan->end - scan->offset;
	partition->step = STEP_FETCH;
	partition->failing_since = NEVER;
	if (scan->offset < scan->end || scan->partition.index == 0)
		DL_APPEND(lane_of(partition)->waiting, partition);
}

static void go_on(struct partition *partition, int64_t advance)
{
	audit_progress_advance(&partition->reader->progress, advance);
	partition->failing_since = NEVER;
	if (partition->scan.offset < partition->scan.end)
		resume(partition, STEP_FETCH);
	else
		finish(partition);
}

/* Returns how many offsets were skipped, and adds them to `count`. */
static int64_t skip_to(struct log_scan *scan, int64_t offset, int64_t *count)
{
	int64_t skipped = MIN(offset, scan->end) - scan->offset;

	scan->offset += skipped;
	*count += skipped;
	return skipped;
}

static void catch_up(struct partition *partition, int64_t log_start)
{
	struct log_scan *scan = &partition->scan;

	partition->step = STEP_FETCH;
	if (log_start > scan->offset || scan->offset == scan->end)
		go_on(partition, skip_to(scan, MAX(log_start, scan->offset),
		                         &partition->reader->reading->expired));
	else
		rest(partition, ERR_OFFSET_OUT_OF_RANGE);
}

static void take_records(struct partition *partition, const struct fetched_partition *fetched)
{
	struct log_scan *scan = &partition->scan;
	int64_t from = scan->offset, stable = fetched->last_stable_offset;

	log_scan_take(scan, fetched);
	if (stable >= 0 && scan->offset >= stable && stable < fetched->high_watermark)
		skip_to(scan, scan->end, &partition->reader->reading->undecided);
	/* A new leader may not yet show all that the old one did. */
	if (scan->offset == from && from < scan->end)
		rest(partition, ERR_OFFSET_NOT_AVAILABLE);
	else
		go_on(partition, scan->offset - from);
}

static void on_response(void *owner, const struct partition_response *response)
{
	struct partition *partition = owner;
	struct reader *reader = partition->reader;

	lane_of(partition)->open--;
	timer_fire_now(&reader->timer);
	if (response->error == ERR_TOPIC_AUTHORIZATION_FAILED) {
		reader->reading->is_denied = true;
	} else if (response->error == ERR_OFFSET_OUT_OF_RANGE) {
		resume(partition, STEP_CATCH_UP);
	} else if (response->error) {
		rest(partition, response->error);
	} else if (partition->step == STEP_LIST_END) {
		partition->scan.end = MAX(response->offset, 0);
		resume(partition, STEP_LIST_START);
	} else if (partition->step == STEP_LIST_START) {
		take_start(partition, response->offset);
	} else if (partition->step == STEP_CATCH_UP) {
		catch_up(partition, response->offset);
	} else {
		take_records(partition, &response->fetched);
	}
}

/* --- Requests --- */

static void ask(struct partition *partition)
{
	const struct reader *reader = partition->reader;
	const int64_t arguments[] = {[STEP_LIST_END] = LATEST_OFFSET,
	                             [STEP_LIST_START] = reader->reading->since,
	                             [STEP_FETCH] = partition->scan.offset,
	                             [STEP_CATCH_UP] = EARLIEST_OFFSET};
	struct partition_query query = {.key = partition->step == STEP_FETCH ? API_FETCH
	                                                                     : API_LIST_OFFSETS,
	                                .argument = arguments[partition->step]};

	topic_partition_make(&query.tp, span_of(reader->reading->topic),
	                     partition->scan.partition.index);
	partition_request_start(reader->upstream, &query, (struct span){0}, on_response, partition);
}

static void fill(struct lane *lane)
{
	while (lane->waiting && lane->open < lane->open_max) {
		struct partition *partition = lane->waiting;

		DL_DELETE(lane->waiting, partition);
		lane->open++;
		ask(partition);
	}
}

static void end_rest(struct reader *reader)
{
	struct partition *partition, *next;

	DL_FOREACH_SAFE(reader->resting, partition, next)
		resume(partition, partition->step);
	reader->resting = NULL;
}

static void step(void *argument)
{
	struct reader *reader = argument;
	bool is_denied = reader->reading->is_denied;

	if (is_denied || clock_now() >= reader->rest_ends)
		end_rest(reader);
	if (!is_denied) {
		fill(&reader->listings);
		fill(&reader->fetches);
	}
	if (reader->resting)
		timer_set(&reader->timer, reader->rest_ends);
	else if (reader->listings.open + reader->fetches.open == 0)
		loop_stop(reader->upstream->loop);
}

static int32_t fetch_bytes_for(int32_t partitions)
{
	size_t share = FETCH_BYTES_IN_ALL / (size_t)MIN(partitions, FETCHES_MAX);

	return (int32_t)MIN(share, FETCH_BYTES_MAX);
}

void audit_reader_run(struct upstream *upstream, struct audit_reading *reading, struct judge *judge)
{
	struct partition *partitions = xcalloc((size_t)reading->partitions, sizeof(*partitions));
	struct reader reader = {.upstream = upstream,
	                        .reading = reading,
	                        .listings.open_max = LISTINGS_MAX,
	                        .fetches.open_max = FETCHES_MAX,
	                        .progress = audit_progress_begin(reading->topic)};

	for (int32_t i = 0; i < reading->partitions; i++) {
		partitions[i] =
		    (struct partition){.reader = &reader,
		                       .scan = {.judge = judge,
		                                .partition.index = i,
		                                .inflate_limit = reading->inflate_limit},
		                       .failing_since = NEVER};
		DL_APPEND(reader.listings.waiting, &partitions[i]);
	}
	partition_requests_set_fetch(upstream, READ_COMMITTED,
	                             fetch_bytes_for(reading->partitions));
	timer_init(&reader.timer, upstream->loop, step, &reader);
	timer_fire_now(&reader.timer);
	loop_run(upstream->loop);
	timer_free(&reader.timer);
	audit_progress_end(&reader.progress);
	free(partitions);
}
