#include "proxy/core/produce/shedder.h"

#include <stdatomic.h>
#include <utlist.h>

#include "protocol/errors.h"
#include "proxy/core/produce/journal_codec.h"
#include "proxy/core/produce/partition_write.h"

#define STEP_INTERVAL ((msec)250)
#define STEP_IS_LATE (SECOND + 2 * STEP_INTERVAL)
#define REFUSING_LASTS (30 * SECOND)
#define MARKS_LAST MINUTE
/* The delays give the other threads time to shed what costs less. */
#define SHORTAGE_BEFORE_SENT ((msec)500)
#define SHORTAGE_BEFORE_ACKS_0 (5 * SECOND)
#define JOURNAL_WAIT_LASTS (SECOND + STEP_INTERVAL)
/*
 * What one thread reads only to refuse it, which takes a few percent of its time. A byte of an op
 * costs far more than a byte of records, since each partition has its own entry and answer.
 */
#define REFUSED_BYTES_PER_MS ((int64_t)(64 * KIB))
#define REFUSED_BYTES_MIN (32 * KIB)
#define OP_BYTE_COST 16
#define REST_MAX (10 * SECOND)

/* What it costs to fail a write, least first. */
enum cost {
	COST_UNAWAITED,
	COST_AWAITED,
	COST_SENT,
	COST_ACKS_0,
};

/* Of all threads. */
static _Atomic size_t stuck_producers, stuck_bytes, stuck_journal_blocks;
static _Atomic msec journal_awaited_at;

struct survey {
	struct shedder *shedder;
	struct producer *producer;
	struct stuck_counts counts;
	msec now;
};

static size_t eighths_of_pool(size_t eighths)
{
	return memory_size(POOL_REQUESTS) / 8 * eighths;
}

static size_t bound_for(enum cost cost)
{
	return eighths_of_pool(cost < COST_SENT ? 3 : 4);
}

static size_t share_of(size_t bound)
{
	size_t producers = stuck_producers;

	return bound / MAX(producers, 1);
}

static size_t held_by(const struct producer *producer)
{
	return producer->backlog + sender_size(&producer->sender);
}

/* The differences wrap around if they are negative. */
static void set_counts(struct shedder *shedder, struct stuck_counts counts)
{
	stuck_producers += counts.producers - shedder->stuck.producers;
	stuck_bytes += counts.bytes - shedder->stuck.bytes;
	stuck_journal_blocks += counts.journal_blocks - shedder->stuck.journal_blocks;
	shedder->stuck = counts;
}

void shedder_add(struct shedder *shedder, struct producer *producer)
{
	DL_APPEND(shedder->producers, producer);
}

void shedder_remove(struct shedder *shedder, struct producer *producer)
{
	DL_DELETE(shedder->producers, producer);
}

void shedder_free(struct shedder *shedder)
{
	set_counts(shedder, (struct stuck_counts){0});
	partition_marks_remove_before(&shedder->stuck_partitions, NEVER);
}

/* --- New writes --- */

/* A partition that has just stored a batch of this producer is not stuck for it. */
static bool is_stuck_for(const struct shedder *shedder, const struct partition_queue *queue,
                         const struct topic_partition *tp, msec now)
{
	if (queue && sender_queue_is_stuck(queue, now))
		return true;
	return shedder->stepped_at - partition_marks_get(&shedder->stuck_partitions, tp) <
	           QUEUE_STUCK_AFTER &&
	       !(queue && now - queue->stored_at < QUEUE_STUCK_AFTER);
}

bool shedder_admits(struct producer *producer, const struct topic_partition *tp, msec now)
{
	struct shedder *shedder = producer->setup.shedder;

	if (!shedder || now >= shedder->refuses_until || stuck_bytes <= eighths_of_pool(2) ||
	    !is_stuck_for(shedder, sender_find_queue(&producer->sender, tp), tp, now))
		return true;
	shedder->refuses_until = now + REFUSING_LASTS;
	return false;
}

/*
 * A write to a partition that is known to be stuck counts at once, or thousands of producers could
 * each fill the pool before their own queues showed it. A mark that no queue has renewed lets one
 * write through, to find out.
 */
void shedder_note_queued(const struct partition_write *write, msec now)
{
	struct shedder *shedder = write->op->source->producer->setup.shedder;
	struct partition_queue *queue = write->queue;

	if (!shedder || !partition_marks_get(&shedder->stuck_partitions, &queue->tp))
		return;
	if (is_stuck_for(shedder, queue, &queue->tp, now)) {
		write->op->is_stuck = true;
		if (!queue->progress_at)
			queue->progress_at = now - QUEUE_STUCK_AFTER;
	} else {
		partition_marks_set(&shedder->stuck_partitions, &queue->tp, now);
	}
}

/* Clients that retry at once would otherwise keep the thread busy with refusing them. */
static msec pace_refusal(struct shedder *shedder, size_t size, msec now)
{
	int64_t from = MAX(shedder->refused_until, now * REFUSED_BYTES_PER_MS);

	shedder->refused_until = MIN(from + (int64_t)MAX(size, REFUSED_BYTES_MIN),
	                             (now + REST_MAX) * REFUSED_BYTES_PER_MS);
	return shedder->refused_until / REFUSED_BYTES_PER_MS;
}

void shedder_note_opened(const struct produce_op *op, msec now)
{
	struct shedder *shedder = op->source->producer->setup.shedder;
	size_t size = op->weight + op->payload_weight;

	if (shedder && op->has_refusal)
		op->source->rests_until =
		    pace_refusal(shedder, op->payload_weight + op->size * OP_BYTE_COST, now);
	if (shedder && op->is_stuck) {
		shedder->stuck.bytes += size;
		stuck_bytes += size;
	}
}

void shedder_note_stored(struct producer *producer, const struct topic_partition *tp)
{
	if (producer->setup.shedder)
		partition_marks_remove(&producer->setup.shedder->stuck_partitions, tp);
}

void shedder_note_journal_wait(const struct partition_queue *queue, msec now)
{
	if (!sender_queue_is_stuck(queue, now))
		journal_awaited_at = now;
}

bool shedder_is_over_share(const struct producer *producer)
{
	size_t bound = bound_for(COST_AWAITED);

	return producer->is_stuck && stuck_bytes > bound && held_by(producer) > share_of(bound);
}

/* --- Counting --- */

static size_t journal_blocks_of(const struct partition_queue *queue)
{
	size_t blocks = 0;

	EACH_BATCH(batch, queue)
		blocks += batch->slot.count;
	return blocks;
}

static void count_queue(void *context, struct partition_queue *queue)
{
	struct survey *survey = context;

	survey->producer->is_stuck = true;
	survey->counts.journal_blocks += journal_blocks_of(queue);
	if (sender_queue_waits_for_cluster(queue, survey->now))
		partition_marks_set(&survey->shedder->stuck_partitions, &queue->tp, survey->now);
}

static void count_stuck(struct shedder *shedder, msec now)
{
	struct survey survey = {.shedder = shedder, .now = now};

	DL_FOREACH(shedder->producers, survey.producer) {
		survey.producer->is_stuck = false;
		sender_visit_stuck(&survey.producer->sender, now, count_queue, &survey);
		if (survey.producer->is_stuck) {
			survey.counts.producers++;
			survey.counts.bytes += held_by(survey.producer);
		}
	}
	set_counts(shedder, survey.counts);
}

static bool pool_is_full(void)
{
	return !memory_has_room(POOL_REQUESTS, eighths_of_pool(1));
}

static void note_shortage(struct shedder *shedder, msec now)
{
	if (stuck_bytes <= bound_for(COST_AWAITED) ||
	    !(pool_is_full() || memory_contended(POOL_REQUESTS, now))) {
		shedder->short_since = 0;
		return;
	}
	if (!shedder->short_since)
		shedder->short_since = now;
	shedder->refuses_until = now + REFUSING_LASTS;
}

/* --- Memory --- */

static enum cost cost_of(const struct partition_write *write)
{
	if (!write->record_set.has_answer)
		return COST_ACKS_0;
	if (write->record_set.in_batch)
		return sender_queue_may_be_stored(write->queue) ? COST_SENT : COST_AWAITED;
	return write->op->concluded ? COST_UNAWAITED : COST_AWAITED;
}

/* A write that stays is answered all the same, or its connection's later answers would pile up. */
static void shed_write(struct partition_write *write, enum cost cost, msec now)
{
	struct outcome outcome = outcome_of(ERR_NOT_LEADER_OR_FOLLOWER);

	outcome.message = span_of(NO_ROOM_FOR_WRITE);
	outcome.abandoned = write->record_set.in_batch && sender_queue_may_be_stored(write->queue);
	if (cost_of(write) <= cost)
		sender_withdraw(&write->op->source->producer->sender, write->queue,
		                &write->record_set, &outcome, now);
	if (!write->settled && cost >= COST_AWAITED)
		produce_op_answer_early(write, outcome.error);
}

static void shed_op(struct produce_op *op, enum cost cost, msec now)
{
	struct partition_write *write;

	DL_FOREACH(op->writes, write) {
		if (!write->settled && !write->split && sender_queue_is_stuck(write->queue, now))
			shed_write(write, cost, now);
	}
}

/* Returns how many bytes are free, or will be once the answers have left. */
static size_t shed_producer(struct producer *producer, enum cost cost, size_t wanted, msec now)
{
	struct produce_op *op = producer->ops ? producer->ops->prev : NULL, *older;
	size_t before = held_by(producer), answered = 0;

	for (; op && before - MIN(before, held_by(producer)) + answered < wanted; op = older) {
		bool was_open = op->unsettled > 0;

		produce_op_pin(op);
		if (was_open)
			shed_op(op, cost, now);
		if (was_open && op->unsettled == 1 && !op->released)
			answered += op->weight;
		older = op == producer->ops ? NULL : op->prev;
		produce_op_unpin(op);
	}
	return before - MIN(before, held_by(producer)) + answered;
}

static void shed(struct shedder *shedder, enum cost cost, msec now)
{
	size_t bound = bound_for(cost), share = share_of(bound), total;

	for (struct producer *producer = shedder->producers;
	     producer && (total = stuck_bytes) > bound; producer = producer->next) {
		struct stuck_counts counts = shedder->stuck;
		size_t held = held_by(producer);

		if (!producer->is_stuck || held <= share)
			continue;

		size_t freed = shed_producer(producer, cost, MIN(held - share, total - bound), now);
		counts.bytes -= MIN(freed, counts.bytes);
		set_counts(shedder, counts);
		shedder->wake(producer);
	}
}

static void relieve_memory(struct shedder *shedder, msec now)
{
	msec shortage = shedder->short_since ? now - shedder->short_since : 0;

	shed(shedder, COST_UNAWAITED, now);
	if (now < shedder->refuses_until)
		shed(shedder, COST_AWAITED, now);
	if (shortage >= SHORTAGE_BEFORE_SENT)
		shed(shedder, COST_SENT, now);
	if (shortage >= SHORTAGE_BEFORE_ACKS_0 && pool_is_full())
		shed(shedder, COST_ACKS_0, now);
}

/* --- The journal --- */

static bool journal_is_awaited(msec now)
{
	return now - journal_awaited_at < JOURNAL_WAIT_LASTS;
}

static void free_slot(void *context, struct partition_queue *queue)
{
	struct survey *survey = context;
	const struct producer_setup *setup = &survey->producer->setup;
	struct stuck_counts counts = survey->shedder->stuck;
	size_t blocks = journal_blocks_of(queue);

	if (blocks == 0 || stuck_journal_blocks <= setup->journal->block_count / 8 * 3)
		return;
	EACH_BATCH(batch, queue)
		journal_codec_release_batch(survey->producer, batch);
	counts.journal_blocks -= MIN(blocks, counts.journal_blocks);
	set_counts(survey->shedder, counts);
	setup->reports->degraded(setup->self, &queue->tp,
	                         "a stuck batch leaves the journal to make room, so a crash can "
	                         "repeat it; raise journal.size");
}

/* Stuck batches beyond three eighths of the journal's room go on without their slots. */
static void relieve_journal(struct shedder *shedder, msec now)
{
	struct survey survey = {.shedder = shedder, .now = now};

	DL_FOREACH(shedder->producers, survey.producer) {
		if (survey.producer->is_stuck)
			sender_visit_stuck(&survey.producer->sender, now, free_slot, &survey);
	}
}

static bool is_needed(const struct shedder *shedder, msec now)
{
	return memory_used(POOL_REQUESTS) > eighths_of_pool(2) || journal_is_awaited(now) ||
	       now < shedder->refuses_until;
}

/* After the thread has been held up, every queue looks stuck until its answer has been read. */
msec shedder_step(struct shedder *shedder, msec now)
{
	bool is_late = now - shedder->called_at >= STEP_IS_LATE;

	shedder->called_at = now;
	if (is_late)
		return now + STEP_INTERVAL;
	shedder->stepped_at = now;
	partition_marks_remove_before(&shedder->stuck_partitions, now - MARKS_LAST);
	if (!is_needed(shedder, now) && shedder->stuck.producers + shedder->stuck.bytes == 0)
		return NEVER;
	count_stuck(shedder, now);
	note_shortage(shedder, now);
	if (journal_is_awaited(now))
		relieve_journal(shedder, now);
	relieve_memory(shedder, now);
	return is_needed(shedder, now) ? now + STEP_INTERVAL : NEVER;
}
