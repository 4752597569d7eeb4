#include "proxy/core/fleet/takeover.h"

#include "protocol/errors.h"
#include "proxy/core/produce/partition_queue.h"

#define NONE (-1)
#define RETRY_DELAY ((msec)50)
/* A judgement that comes later than this after a check needs another. */
#define CHECK_LASTS ((msec)500)
/* A client's timestamps go back by less than this from one batch to the next. */
#define DISORDER_MAX (5 * SECOND)
/* This much more is read, since content that repeats anyway must not pass for a retry. */
#define LOOK_BACK SECOND
/* Under `content`, each step back is this many times as long, until enough has been read. */
#define CONTENT_GROWTH 8
#define CONTENT_BYTES (8 * MIB)
#define CONTENT_BYTES_MIN MIB
#define CONTENT_TIME ((msec)500)
/* How long to wait for a last batch that retention may have removed. */
#define DELETED_WAIT (2 * SECOND)

void takeover_init(struct takeover *takeover, const struct takeover_setup *setup,
                   const struct recovery_rules *rules)
{
	*takeover = (struct takeover){.setup = setup,
	                              .rules = *rules,
	                              .described_end = NONE,
	                              .fence = NONE,
	                              .from = NONE,
	                              .to = NONE,
	                              .covered_since = INT64_MAX};
	for (int i = 0; i < FORMER_IDS_MAX; i++)
		takeover->last[i] = (struct last_batch){.place = NONE, .seen_place = NONE};
}

/* A settled record needs a check too, since its batch would hide the earlier homes' last one. */
bool takeover_is_needed(const struct takeover_setup *setup, const struct fingerprint_set *set)
{
	const struct predecessor *predecessor = &setup->predecessor;

	if (predecessor->id_count == 0 || set->rules.match == MATCH_UNACKNOWLEDGED)
		return false;
	return set->rules.match == MATCH_CONTENT ||
	       (!predecessor->expects_no_retry && set->newest_timestamp > 0);
}

/* --- What to read --- */

static int64_t place_of(int32_t epoch, int32_t sequence)
{
	return (int64_t)MAX(epoch, 0) << 32 | MAX(sequence, 0);
}

/* NULL if the batch is not one of an earlier home. */
static struct last_batch *last_batch_of(struct takeover *takeover, int64_t id, int32_t epoch)
{
	const struct takeover_setup *setup = takeover->setup;

	if (id == setup->own.producer_id && epoch >= setup->own.epoch)
		return NULL;
	for (int i = 0; i < setup->predecessor.id_count; i++) {
		if (setup->predecessor.producer_ids[i] == id)
			return &takeover->last[i];
	}
	return NULL;
}

static int64_t newest_timestamp(const struct takeover *takeover)
{
	int64_t newest = NONE;

	for (int i = 0; i < FORMER_IDS_MAX; i++) {
		if (takeover->last[i].place != NONE)
			newest = MAX(newest, takeover->last[i].timestamp);
	}
	return newest;
}

bool takeover_has_unsettled(const struct takeover *takeover)
{
	const struct predecessor *predecessor = &takeover->setup->predecessor;

	return !predecessor->expects_no_retry &&
	       newest_timestamp(takeover) > predecessor->settled_until;
}

/* Time that goes on waiting for a leader or its followers must not cut a short reading shorter. */
static bool has_read_enough(const struct takeover *takeover, msec now)
{
	return takeover->bytes_read >=
	       (now - takeover->described_at < CONTENT_TIME ? CONTENT_BYTES : CONTENT_BYTES_MIN);
}

static int64_t since_for_content(const struct takeover *takeover, int64_t newest, msec now)
{
	if (takeover->covered_since > newest)
		return newest - LOOK_BACK;
	if (has_read_enough(takeover, now) || takeover->from == 0)
		return takeover->covered_since;
	return newest - MIN(MIN(newest - takeover->covered_since, HOUR) * CONTENT_GROWTH,
	                    takeover->setup->retry_window);
}

/* The timestamp from which the log has to be known, or INT64_MAX. */
static int64_t wanted_since(const struct takeover *takeover, msec now)
{
	int64_t newest = newest_timestamp(takeover);
	int64_t settled_until = takeover->setup->predecessor.settled_until;

	if (newest == NONE)
		return INT64_MAX;
	if (takeover->by_content)
		return MAX(since_for_content(takeover, newest, now), 0);
	/* Even a last batch that is settled can be a late retry, behind newer records. */
	if (newest < takeover->oldest_timestamp - DISORDER_MAX)
		return INT64_MAX;

	int64_t oldest = MIN(MAX(takeover->oldest_timestamp, settled_until), newest);
	return oldest - LOOK_BACK / 2 >= takeover->covered_since ? takeover->covered_since
	                                                         : MAX(oldest - LOOK_BACK, 0);
}

static bool lacks_last_batch(const struct takeover *takeover)
{
	for (const struct last_batch *last = takeover->last; last < takeover->last + FORMER_IDS_MAX;
	     last++) {
		if (last->seen_place < last->place && last->timestamp >= takeover->covered_since)
			return true;
	}
	return false;
}

static void plan(struct takeover *takeover, msec now)
{
	bool is_fenced = takeover->fence != NONE;

	takeover->finding = wanted_since(takeover, now);
	if (lacks_last_batch(takeover) && (!is_fenced || takeover->to < takeover->fence)) {
		takeover->phase = TAKEOVER_READ;
	} else if (takeover->finding < takeover->covered_since) {
		takeover->phase = TAKEOVER_FIND;
	} else if (takeover->fence > 0 &&
	           MAX(takeover->to, takeover->described_end) < takeover->fence) {
		takeover->to = MAX(takeover->to, takeover->described_end);
		takeover->from = takeover->from == NONE ? takeover->to : takeover->from;
		takeover->phase = TAKEOVER_GAP;
	} else {
		takeover->phase = TAKEOVER_IDLE;
		takeover->checked_at = now;
	}
}

static void begin(struct takeover *takeover, msec now)
{
	takeover->began_at = now;
	takeover->deadline = now + takeover->setup->patience;
	if (takeover->fence == NONE)
		takeover->phase = TAKEOVER_END;
	else
		plan(takeover, now);
}

bool takeover_allows(struct takeover *takeover, const struct fingerprint_set *set, msec now)
{
	if (takeover->failure)
		return true;
	if (takeover->phase != TAKEOVER_IDLE)
		return false;
	takeover->by_content = set->rules.match == MATCH_CONTENT;
	takeover->oldest_timestamp = set->oldest_timestamp;
	takeover->rules.has_fine_timestamps |= set->conn->has_fine_timestamps;

	bool is_checked = takeover->fence != NONE || (takeover->began_at >= set->arrived &&
	                                              now - takeover->checked_at < CHECK_LASTS);
	if (!is_checked || wanted_since(takeover, now) < takeover->covered_since)
		begin(takeover, now);
	if (takeover->phase != TAKEOVER_IDLE)
		return false;
	for (int i = 0; !takeover->has_judged && i < FORMER_IDS_MAX; i++)
		takeover->last[i].judged_place = takeover->last[i].place;
	return takeover->has_judged = true;
}

void takeover_note_nothing_to_write(struct takeover *takeover)
{
	takeover->has_judged &= takeover->fence != NONE;
}

void takeover_note_stored(struct takeover *takeover, int64_t offset, msec now)
{
	if (takeover->fence != NONE || takeover->failure)
		return;
	takeover->fence = takeover->described_end == NONE ? 0 : MAX(offset, 0);
	if (takeover->phase == TAKEOVER_IDLE)
		begin(takeover, now);
}

/* --- Responses --- */

static void give_up(struct takeover *takeover, const char *why)
{
	takeover->failure = why;
	takeover->phase = TAKEOVER_IDLE;
}

void takeover_pause(struct takeover *takeover)
{
	if (takeover->phase != TAKEOVER_IDLE)
		takeover->began_at = 0;
	takeover->phase = TAKEOVER_IDLE;
}

void takeover_check_deadline(struct takeover *takeover, msec now)
{
	if (takeover->phase != TAKEOVER_IDLE && now >= takeover->deadline)
		give_up(takeover, lacks_last_batch(takeover)
		                      ? "the last home's last batch has not shown up in time"
		                      : "the partition's leader has not answered in time");
}

int64_t takeover_argument(const struct takeover *takeover)
{
	if (takeover->phase == TAKEOVER_FIND)
		return takeover->finding;
	if (takeover->phase == TAKEOVER_EXTEND)
		return takeover->position;
	return takeover->phase >= TAKEOVER_READ ? takeover->to : LATEST_OFFSET;
}

/* A new leader may lack the batch that the old one named, so it is asked again. */
static void retry(struct takeover *takeover, msec now)
{
	takeover->not_before = now + RETRY_DELAY;
	if (takeover->phase == TAKEOVER_READ)
		takeover->phase = TAKEOVER_DESCRIBE;
}

void takeover_take_error(struct takeover *takeover, int16_t error, msec now)
{
	if (error == ERR_TOPIC_AUTHORIZATION_FAILED)
		give_up(takeover, "its Kafka user lacks the ACL Read on that topic");
	else if (error_is_definite(error) || error == ERR_OFFSET_OUT_OF_RANGE)
		give_up(takeover, error_name(error));
	else
		retry(takeover, now);
}

/* No offset is found for a timestamp that only batches beyond the high watermark have. */
static void take_start(struct takeover *takeover, int64_t offset)
{
	offset = offset < 0 ? takeover->end : offset;
	if (takeover->from == NONE)
		takeover->from = takeover->to = offset;
	takeover->position = takeover->found = offset;
	takeover->phase = TAKEOVER_EXTEND;
}

static void end_extension(struct takeover *takeover, msec now)
{
	takeover->from = MIN(takeover->from, takeover->found);
	takeover->covered_since = takeover->finding;
	plan(takeover, now);
}

void takeover_take_offset(struct takeover *takeover, int64_t offset, msec now)
{
	if (takeover->phase == TAKEOVER_END) {
		takeover->end = MAX(offset, 0);
		takeover->phase = TAKEOVER_DESCRIBE;
		return;
	}
	take_start(takeover, offset);
	if (takeover->position >= takeover->from)
		end_extension(takeover, now);
}

static bool shows_own_batch(const struct takeover *takeover,
                            const struct active_producers *producers)
{
	const struct producer_seq *own = &takeover->setup->own;

	EACH(producer, producers->all) {
		if (producer->id == own->producer_id && producer->epoch >= own->epoch)
			return true;
	}
	return false;
}

/* Once this home's batch is there, it hides the one before it, and the earlier answer stands. */
void takeover_take_producers(struct takeover *takeover, const struct active_producers *producers,
                             msec now)
{
	if (!shows_own_batch(takeover, producers)) {
		takeover->described_end = takeover->end;
		for (int i = 0; i < FORMER_IDS_MAX; i++)
			takeover->last[i].place = NONE;
	}
	EACH(producer, producers->all) {
		struct last_batch *last = last_batch_of(takeover, producer->id, producer->epoch);

		if (last && producer->last_sequence >= 0) {
			last->place = place_of(producer->epoch, producer->last_sequence);
			last->timestamp = MAX(producer->last_timestamp, 0);
		}
	}
	if (takeover->from == NONE)
		takeover->described_at = now;
	plan(takeover, now);
}

static void take_batch(struct takeover *takeover, const struct batch *batch, msec now, msec wall)
{
	struct last_batch *last = last_batch_of(takeover, batch->seq.producer_id, batch->seq.epoch);

	if (!last || batch->seq.sequence < 0 || batch->last_offset_delta < 0)
		return;

	int64_t place = place_of(batch->seq.epoch,
	                         sequence_after(batch->seq.sequence, batch->last_offset_delta));
	takeover->late_batches += takeover->has_judged && takeover->phase != TAKEOVER_EXTEND &&
	                          place > last->judged_place;
	last->seen_place = MAX(last->seen_place, place);
	takeover->recovered_records += recovered_batch_add(&takeover->rules, *batch, now, wall);
}

/* Returns the offset after the last whole batch that begins below `end`. */
static int64_t take_batches(struct takeover *takeover, struct span records, int64_t end, msec now,
                            msec wall)
{
	int64_t position = takeover_argument(takeover);
	struct cursor in = cursor_over(records);
	struct batch batch;

	for (struct span bytes; position < end && (bytes = records_next(&in)).data;) {
		struct cursor one = cursor_over(bytes), head = one;

		/* A message of an older format begins with its last offset. */
		if (!batch_read(&one, &batch)) {
			position = MAX(position, wrapping_add(cursor_int64(&head), 1));
		} else if (batch_end_offset(&batch) > position) {
			position = batch_end_offset(&batch);
			if (position <= end)
				take_batch(takeover, &batch, now, wall);
		}
	}
	return position;
}

void takeover_take_records(struct takeover *takeover, const struct fetched_partition *fetched,
                           msec now, msec wall)
{
	bool extends = takeover->phase == TAKEOVER_EXTEND;
	int64_t *position = extends ? &takeover->position : &takeover->to, before = *position;

	*position = take_batches(takeover, fetched->records, extends ? takeover->from : INT64_MAX,
	                         now, wall);
	takeover->bytes_read += fetched->records.len;
	if (*position == before && fetched->log_start_offset >= MAX(takeover->from, 1))
		takeover->deadline = MIN(takeover->deadline, now + DELETED_WAIT);

	if (*position == before)
		retry(takeover, now);
	else if (extends && *position >= takeover->from)
		end_extension(takeover, now);
	else if (!extends)
		plan(takeover, now);
	if (takeover->phase != TAKEOVER_IDLE && takeover->bytes_read >= TAKEOVER_BYTES_MAX)
		give_up(takeover, "too much has been written to the partition meanwhile");
}
