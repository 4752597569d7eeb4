#include "proxy/core/ids/followed_partition.h"

#include "protocol/errors.h"
#include "proxy/base/memory.h"
#include "proxy/base/table.h"

#define NO_TARGET (-1)
/* As a saved `stable`: the window was not read whole. */
#define NOT_BUILT (-1)
/* In a longer pause a topic could be made again and refilled, which its name does not show. */
#define PAUSE_MAX (5 * SECOND)
#define SAVE_INTERVAL SECOND
#define RECORDS_AT_ONCE 256
#define MARKER_COMMIT 1

/* The records of a transaction that has no marker yet. The oldest comes first in the table. */
struct open_txn {
	int64_t producer_id, first_offset;
	struct read_record *records;
	size_t count, capacity;
	UT_hash_handle hh;
};

/* One answer, while it is read. */
struct reading {
	struct followed_partition *partition;
	msec now, wall;
	struct read_record records[RECORDS_AT_ONCE];
	size_t count;
};

void followed_partition_init(struct followed_partition *partition, struct indexed_partition indexed,
                             size_t inflate_limit, msec now)
{
	*partition = (struct followed_partition){
	    .indexed = indexed, .inflate_limit = inflate_limit, .target = NO_TARGET};
	partition->must_seek =
	    !log_index_load(&indexed, &partition->last, now) || partition->last.stable == NOT_BUILT;
	/* The last batch is checked all the same, since the entries up to it are still there. */
	if (partition->must_seek)
		partition->last =
		    (struct read_position){partition->last.end, partition->last.batch};
	partition->position = partition->last.stable;
}

/* --- Transactions --- */

static void txn_free(struct open_txn *txn)
{
	memory_refund(POOL_TABLES, sizeof(*txn) + txn->capacity * sizeof(*txn->records));
	free(txn->records);
	free(txn);
}

void followed_partition_free(struct followed_partition *partition)
{
	HASH_DESTROY(partition->open_txns, txn_free);
}

static struct open_txn *txn_find(const struct followed_partition *partition, int64_t producer_id)
{
	struct open_txn *txn;

	HASH_FIND(hh, partition->open_txns, &producer_id, sizeof(producer_id), txn);
	return txn;
}

static struct open_txn *txn_get(struct followed_partition *partition, const struct batch *batch)
{
	struct open_txn *txn = txn_find(partition, batch->seq.producer_id);

	if (txn)
		return txn;
	txn = xcalloc(1, sizeof(*txn));
	txn->producer_id = batch->seq.producer_id;
	txn->first_offset = batch->base_offset;
	memory_charge(POOL_TABLES, sizeof(*txn));
	HASH_ADD(hh, partition->open_txns, producer_id, sizeof(txn->producer_id), txn);
	return txn;
}

/* The histories give way to this, so only its own share limits it. */
static bool txn_add(struct open_txn *txn, const struct read_record *record)
{
	size_t more = MAX(txn->capacity, 16), size = sizeof(*record);

	if (txn->count == txn->capacity) {
		if ((txn->capacity + more) * size > memory_size(POOL_TABLES) / 2 ||
		    memory_used(POOL_TABLES) > memory_size(POOL_TABLES))
			return false;
		txn->capacity += more;
		txn->records = must(reallocarray(txn->records, txn->capacity, size));
		memory_charge(POOL_TABLES, more * size);
	}
	txn->records[txn->count++] = *record;
	return true;
}

int64_t followed_partition_stable(const struct followed_partition *partition)
{
	return partition->open_txns ? partition->open_txns->first_offset : partition->position;
}

/* --- Records --- */

static void flush(struct reading *reading)
{
	log_index_add(&reading->partition->indexed, reading->records, reading->count, reading->now);
	reading->count = 0;
}

/* A record was stored after the log was last read to its end, whatever its timestamp says. */
static struct read_record read_record_of(const struct reading *reading, const struct record *record,
                                         uint32_t batch)
{
	const struct followed_partition *partition = reading->partition;
	struct reservation hashed = reservation_of(record, &partition->indexed.rules->id,
	                                           partition->indexed.seed, &(struct id_counts){0});
	bool is_dated = record->timestamp > 0 && record->timestamp < reading->wall + 8760 * HOUR;
	msec timestamp = is_dated ? record->timestamp - reading->wall + reading->now : reading->now;

	hashed.entry.end = wrapping_add(record->offset, 1);
	return (struct read_record){
	    .entry = hashed.entry,
	    .key = hashed.key,
	    .timestamp = timestamp,
	    .stored_at = MIN(MAX(timestamp, partition->last.current_at), reading->now),
	    .batch = batch,
	    .lacks_id = hashed.lacks_id,
	    .is_tombstone = hashed.is_tombstone,
	};
}

static void take_records(struct reading *reading, struct batch_reader *reader)
{
	struct followed_partition *partition = reading->partition;
	const struct batch *batch = &reader->batch;
	struct open_txn *txn =
	    batch->attributes & BATCH_TRANSACTIONAL ? txn_get(partition, batch) : NULL;
	uint32_t check = batch_check(batch);
	struct record record;

	while (batch_reader_next(reader, &record)) {
		if (record.offset < partition->position)
			continue;

		struct read_record read = read_record_of(reading, &record, check);
		if (txn && !txn_add(txn, &read))
			partition->complaint = "an open transaction is too large for memory.limit";
		if (!txn)
			reading->records[reading->count++] = read;
		if (reading->count == RECORDS_AT_ONCE)
			flush(reading);
	}
}

/* A marker's key is its version and its type. */
static void take_marker(struct reading *reading, struct batch_reader *reader)
{
	struct followed_partition *partition = reading->partition;
	struct open_txn *txn = txn_find(partition, reader->batch.seq.producer_id);
	struct record marker;

	if (!txn || !batch_reader_next(reader, &marker))
		return;

	struct cursor key = cursor_over(marker.key);
	cursor_int16(&key);
	flush(reading);
	for (size_t i = 0; i < txn->count; i++)
		txn->records[i].marker = marker.offset;
	if (cursor_int16(&key) == MARKER_COMMIT)
		log_index_add(&partition->indexed, txn->records, txn->count, reading->now);
	/* NOLINTNEXTLINE(clang-analyzer-*): it cannot know that the head has no prev */
	HASH_DEL(partition->open_txns, txn);
	txn_free(txn);
}

static void take_batch(struct reading *reading, const struct batch *batch)
{
	struct followed_partition *partition = reading->partition;
	struct batch_reader reader = {0};

	if (!batch_crc_ok(batch) ||
	    batch_reader_open(&reader, batch, partition->inflate_limit) != INFLATED)
		cursor_fail(&reader.in, "it cannot be opened");
	else if (batch->attributes & BATCH_CONTROL)
		take_marker(reading, &reader);
	else
		take_records(reading, &reader);
	batch_reader_close(&reader);
	if (reader.in.error)
		partition->complaint = "a batch is damaged, or larger than batch.max.bytes";
}

static void pass(struct followed_partition *partition, int64_t end, uint32_t batch)
{
	partition->position = MAX(partition->position, end);
	if (end >= partition->last.end) {
		partition->last.end = end;
		partition->last.batch = batch;
	}
}

static void take_entries(struct followed_partition *partition, struct span records, msec now,
                         msec wall)
{
	struct cursor in = cursor_over(records);
	struct reading reading;
	struct batch batch;

	reading.partition = partition;
	reading.now = now;
	reading.wall = wall;
	reading.count = 0;
	for (struct span entry; (entry = records_next(&in)).data;) {
		struct cursor one = cursor_over(entry);

		if (batch_read(&one, &batch)) {
			take_batch(&reading, &batch);
			pass(partition, batch_end_offset(&batch), batch_check(&batch));
		} else {
			partition->complaint = "it has messages of a format before 2";
			pass(partition, wrapping_add(batch.base_offset, 1), 0);
		}
	}
	flush(&reading);
}

/* --- Steps --- */

bool followed_partition_fetches(const struct followed_partition *partition)
{
	return partition->step == FOLLOW_CHECK || partition->step == FOLLOW_READ;
}

int64_t followed_partition_next(struct followed_partition *partition, msec now, msec wall)
{
	if (now - partition->answered_at > PAUSE_MAX)
		partition->step = FOLLOW_END;
	if (partition->step == FOLLOW_END)
		return LATEST_OFFSET;
	if (partition->step == FOLLOW_SEEK)
		return MAX(wall - partition->indexed.rules->id_window, 0);
	return partition->step == FOLLOW_CHECK ? partition->last.end - 1 : partition->position;
}

void followed_partition_failed(struct followed_partition *partition)
{
	partition->step = FOLLOW_END;
	partition->target = NO_TARGET;
}

static enum follow_result fail_step(struct followed_partition *partition)
{
	followed_partition_failed(partition);
	return FOLLOW_FAILED;
}

static void begin_reading(struct followed_partition *partition)
{
	partition->checked_epoch = partition->leader_epoch;
	partition->step = partition->must_seek ? FOLLOW_SEEK : FOLLOW_READ;
}

/* The markers of open transactions may lie among the records that are skipped. */
static void seek(struct followed_partition *partition, int64_t offset)
{
	if (offset > partition->position) {
		followed_partition_free(partition);
		pass(partition, offset, 0);
	}
	partition->must_seek = false;
	partition->step = FOLLOW_READ;
}

enum follow_result followed_partition_listed(struct followed_partition *partition,
                                             const struct listed_offset *listed, msec now)
{
	if (listed->error || (partition->step == FOLLOW_END && listed->offset < 0))
		return fail_step(partition);
	partition->answered_at = now;
	if (partition->step == FOLLOW_SEEK) {
		seek(partition, listed->offset < 0 ? partition->listed_end : listed->offset);
		return FOLLOW_GOES_ON;
	}
	partition->listed_end = listed->offset;
	if (listed->leader_epoch != partition->leader_epoch)
		partition->elected_at = now;
	partition->leader_epoch = listed->leader_epoch;
	if (listed->offset < partition->last.end)
		return FOLLOW_TRUNCATED;
	if (partition->last.batch)
		partition->step = FOLLOW_CHECK;
	else
		begin_reading(partition);
	return FOLLOW_GOES_ON;
}

/*
 * The log is known to be long enough, so a batch that is out of range has gone by retention. Or
 * another in its place has, if there was an election.
 */
static enum follow_result check(struct followed_partition *partition,
                                const struct fetched_partition *fetched)
{
	struct cursor in = cursor_over(fetched->records);
	struct batch batch;

	if (fetched->error && fetched->error != ERR_OFFSET_OUT_OF_RANGE)
		return fail_step(partition);
	if (fetched->error && partition->checked_epoch != partition->leader_epoch)
		return FOLLOW_TRUNCATED;
	if (!fetched->error && !batch_read(&in, &batch))
		return FOLLOW_GOES_ON; /* the answer had no room for it */
	if (!fetched->error && (batch_check(&batch) != partition->last.batch ||
	                        batch_end_offset(&batch) != partition->last.end))
		return FOLLOW_TRUNCATED;
	begin_reading(partition);
	return FOLLOW_GOES_ON;
}

static void note_watermark(struct followed_partition *partition, int64_t watermark,
                           struct follow_attempt attempt)
{
	partition->has_more = partition->position < watermark;
	if (partition->target == NO_TARGET || !partition->has_more) {
		partition->target = watermark;
		partition->target_of = attempt;
	}
	if (partition->position < partition->target)
		return;
	partition->reached = partition->target_of.ticket;
	partition->last.current_at = partition->target_of.sent_at;
	partition->target = partition->has_more ? watermark : NO_TARGET;
	partition->target_of = attempt;
}

/* After a kill, the batch that is checked must not lie before any whose IDs are in the index. */
static void save_ahead(const struct followed_partition *partition, struct span records, msec now)
{
	struct read_position ahead = partition->last;
	struct cursor in = cursor_over(records);
	struct batch batch;

	for (struct span entry; (entry = records_next(&in)).data;) {
		struct cursor one = cursor_over(entry);

		if (batch_read(&one, &batch) && batch_end_offset(&batch) >= ahead.end) {
			ahead.end = batch_end_offset(&batch);
			ahead.batch = batch_check(&batch);
		}
	}
	ahead.stable = ahead.current_at ? followed_partition_stable(partition) : NOT_BUILT;
	ahead.current_at = ahead.current_at ? ahead.current_at : now;
	log_index_save(&partition->indexed, &ahead, now);
}

/* A position is saved only once the window has been read whole. */
static void save(struct followed_partition *partition, bool has_moved, msec now)
{
	if (!partition->last.current_at ||
	    (!has_moved && now - partition->saved_at < SAVE_INTERVAL))
		return;
	partition->last.stable = followed_partition_stable(partition);
	partition->saved_at = now;
	log_index_save(&partition->indexed, &partition->last, now);
}

enum follow_result followed_partition_fetched(struct followed_partition *partition,
                                              const struct fetched_partition *fetched,
                                              struct follow_attempt attempt, msec now, msec wall)
{
	partition->answered_at = now;
	if (partition->step == FOLLOW_CHECK)
		return check(partition, fetched);
	partition->must_seek = fetched->error == ERR_OFFSET_OUT_OF_RANGE;
	if (fetched->error)
		return fail_step(partition);
	partition->complaint = NULL;
	if (fetched->records.len > 0) {
		save_ahead(partition, fetched->records, now);
		take_entries(partition, fetched->records, now, wall);
	}
	note_watermark(partition, fetched->high_watermark, attempt);
	save(partition, fetched->records.len > 0, now);
	return partition->complaint ? FOLLOW_LEFT_OUT : FOLLOW_GOES_ON;
}
