#include "proxy/core/produce/window.h"

#include "protocol/errors.h"
#include "proxy/core/produce/producer_id_collision.h"

#define WINDOW_IDLE (2 * SECOND)

bool window_pays(size_t bytes)
{
	return bytes >= LARGE_SET;
}

/* The next slice of a split is made only when the last has been stored, so nothing may follow. */
bool window_admits(const struct record_set *record_set, msec now)
{
	return record_set->is_recent && now - record_set->arrived < RECENT_RECORD &&
	       record_set->durability == DURABILITY_ALL && record_set->has_answer &&
	       !record_set->txn_group && !record_set->alone;
}

/* A probe needs both a topic ID and CreateTime, to tell that the broker has this very batch. */
void window_note_success(struct partition_queue *queue, msec now)
{
	const struct inflight_batch *inflight = &queue->inflight;
	bool opens = inflight->has_seq && !queue->non_idempotent && !inflight->leader_only &&
	             queue->create_time && !uuid_is_zero(queue->topic_id) &&
	             window_admits(inflight->record_sets, now);

	queue->window.open_until = opens ? now + WINDOW_IDLE : 0;
	queue->window.seq = queue->seq;
}

void window_note_leader(struct partition_queue *queue, int32_t broker)
{
	if (broker == queue->window.leader)
		return;
	window_close(queue);
	queue->window.leader = broker;
}

void window_close(struct partition_queue *queue)
{
	for (struct inflight_batch *batch = queue->inflight.next; batch; batch = batch->next)
		batch->unknown = batch->has_seq;
	queue->window.open_until = 0;
	queue->window.probe = NULL;
}

/* Recovery sorts a window's batches by their sequences, which therefore must not wrap in it. */
bool window_has_room(const struct partition_queue *queue, msec now)
{
	const struct window *window = &queue->window;
	int64_t end = queue->seq.sequence;
	int count = 0;

	EACH_BATCH(batch, queue) {
		if (batch->unknown || !window_admits(batch->record_sets, now))
			return false;
		end += batch->count;
		count++;
	}
	return now < window->open_until && count == window->awaited && count < WINDOW_MAX &&
	       end <= INT32_MAX && queue->seq.producer_id == window->seq.producer_id &&
	       queue->seq.epoch == window->seq.epoch &&
	       queue->seq.producer_id == queue->context->assigned_id.producer_id;
}

int64_t window_earliest_probe_offset(const struct partition_queue *queue)
{
	int64_t offset = queue->next_offset;

	for (const struct inflight_batch *batch = &queue->inflight; batch != queue->window.probe;
	     batch = batch->next)
		offset += batch->count;
	return offset;
}

/* A probe that is appended proves nothing: the broker may have lost its state just before. */
bool window_probe_is_proof(const struct partition_queue *queue, const struct outcome *answer)
{
	return answer->error == ERR_NONE &&
	       answer->base_offset >= window_earliest_probe_offset(queue) &&
	       answer->log_append_time != NO_TIMESTAMP &&
	       is_newest_timestamp(&queue->window.probe->payload, answer->log_append_time);
}
