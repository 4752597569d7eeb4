#include "proxy/core/produce/journal_recovery.h"

#include <utlist.h>

#include "proxy/core/produce/journal_codec.h"
#include "proxy/core/produce/message_id.h"

#define SERIALS_PER_MS_BITS 20

/* Kafka reserves this ID, so it differs from that of every topic. */
static const struct uuid deleted_topic = {.bytes[15] = 1};

/*
 * A fingerprint set from the ring. It is retired only at the end, as later items may refer to it.
 */
struct restored {
	uint64_t serial;

	struct fingerprint_set *fingerprints;
	UT_hash_handle hh;
};

struct numbered_batch {
	int32_t sequence;
	const struct journal_item *item;
};

struct recovery {
	struct journal *journal;
	const struct journal_contents *contents;
	recovery_producer *get_producer;
	void *owner;
	bool sound;
	msec now;
	struct restored *restored;
	struct recovered recovered;
};

static struct fingerprint_set *find_restored(const struct recovery *recovery, uint64_t serial)
{
	struct restored *restored;

	HASH_FIND(hh, recovery->restored, &serial, sizeof(serial), restored);
	return restored ? restored->fingerprints : NULL;
}

/*
 * Repeats an entry's move from an earlier fingerprint set. If that set is gone, the key may have
 * had a newer value since, so the entry counts as superseded.
 */
static void replay_move(struct recovery *recovery, struct fingerprint *entry,
                        struct moved_from moved)
{
	struct fingerprint_set *from = find_restored(recovery, moved.serial);

	if (!from || moved.index < 0 || moved.index >= from->count) {
		entry->flags |= ENTRY_SUPERSEDED;
		return;
	}
	/* ENTRY_GONE means that a later set took the entry while this one was in flight. */
	entry->flags |= from->entries[moved.index].flags & (ENTRY_SUPERSEDED | ENTRY_GONE);
	fingerprints_drop_entry(from, moved.index);
}

static struct fingerprint_set *
read_fingerprints(struct recovery *recovery, struct producer *producer, struct logged_item *item,
                  const struct logged_fingerprints *logged, msec time)
{
	struct fingerprint_set *fingerprints = fingerprints_new(
	    &producer->history, NULL, &item->tp, logged->count, MIN(time, recovery->now));

	fingerprints->serial = logged->serial;
	fingerprints->answer = logged->acknowledged ? ANSWER_SUCCESS : ANSWER_NEVER;
	recovery->journal->last_serial = MAX(recovery->journal->last_serial, fingerprints->serial);
	for (int32_t i = 0; i < fingerprints->count; i++) {
		struct fingerprint *entry = &fingerprints->entries[i];
		struct moved_from moved;

		journal_codec_read_entry(item, entry, &moved);
		if (entry->flags & ENTRY_MOVED) {
			if (!fingerprints->moved_from)
				fingerprints->moved_from = xcalloc(
				    (size_t)fingerprints->count, sizeof(*fingerprints->moved_from));
			fingerprints->moved_from[i] = moved;
			replay_move(recovery, entry, moved);
		}
		if (entry->flags & ENTRY_GONE)
			fingerprints->live--;
		if (entry->flags & ENTRY_DATED)
			fingerprints->newest_timestamp =
			    MAX(fingerprints->newest_timestamp, entry->timestamp);
	}
	return fingerprints;
}

/* The ID that the topic had at the time of an item; zero if unknown. */
static struct uuid topic_id_at(const struct recovery *recovery, const struct topic_partition *tp,
                               msec time)
{
	const struct journal_contents *contents = recovery->contents;
	msec since;

	if (!contents->topic_id)
		return (struct uuid){0};

	struct uuid id = contents->topic_id(contents->topic_ids, tp->topic, &since);
	return time < since ? deleted_topic : id;
}

static bool restore_ring_item(struct recovery *recovery, const struct journal_item *ring_item)
{
	struct logged_item item, checked;
	struct logged_fingerprints logged;

	journal_codec_read_item(ring_item->body, &item);
	checked = item;
	journal_codec_skip_sets(&checked);
	journal_codec_read_fingerprints(&item, &logged);
	if (checked.in.error || logged.count == 0 || find_restored(recovery, logged.serial))
		return false;
	logged.acknowledged = ring_item->acked || !recovery->sound;

	struct uuid topic_id = topic_id_at(recovery, &item.tp, ring_item->time);
	if (uuid_equal(topic_id, deleted_topic))
		return true;

	struct producer *producer = recovery->get_producer(recovery->owner, item.producer);
	struct restored *restored = xcalloc(1, sizeof(*restored));
	restored->serial = logged.serial;
	restored->fingerprints =
	    read_fingerprints(recovery, producer, &item, &logged, ring_item->time);
	/* A queue compares this ID with the cluster's before the restored records can absorb a
	 * retry. */
	restored->fingerprints->partition->topic_id = topic_id;
	/* This only publishes the set: the entries that were stored have their offsets. */
	fingerprints_failed(restored->fingerprints);
	HASH_ADD(hh, recovery->restored, serial, sizeof(restored->serial), restored);
	return true;
}

static struct partition_write *write_of(struct record_set *record_set)
{
	return CONTAINER_OF(record_set, struct partition_write, record_set);
}

static void restore_write(struct recovery *recovery, struct producer *producer,
                          struct logged_item *item, const struct partition_queue *queue,
                          struct partition_write *write)
{
	struct logged_item entries = *item;
	struct logged_fingerprints logged;

	write->topic = span_of(queue->tp.topic);
	write->partition = queue->tp.partition;
	write->rules = config_topic(producer->setup.config, queue->tp.topic);
	write->deduped = true;
	journal_codec_skip_set(item);
	journal_codec_read_fingerprints(&entries, &logged);
	/* The process may have died after appending the set, but before freeing the slot. */
	if (logged.count == 0 || find_restored(recovery, logged.serial))
		return;
	write->fingerprints =
	    read_fingerprints(recovery, producer, &entries, &logged, write->record_set.arrived);
	fingerprints_publish(write->fingerprints);
}

/* False if the batch has not that many records left, or `count` is 0. */
static bool add_record_set(struct inflight_batch *inflight, struct batch_reader *reader,
                           int32_t count)
{
	struct batch_builder builder = {0};
	struct record record;

	while (builder.count < count && batch_reader_next(reader, &record))
		batch_builder_add(&builder, record.timestamp, record.content);
	if (count == 0 || builder.count < count) {
		sink_free(&builder.out);
		return false;
	}

	struct partition_write *write = xcalloc(1, sizeof(*write));
	struct record_set *set = &write->record_set;
	*set = (struct record_set){
	    .in_batch = true, .patient = true, .arrived = inflight->newest_arrival};
	must(record_set_adopt(set, &builder, batch_codec(&reader->batch)) ? set : NULL);
	DL_APPEND(inflight->record_sets, set);
	inflight->set_count++;
	return true;
}

/*
 * Gives each record set its own records again. If a broker refuses the merge, it can then be halved
 * like any other, and only a set that is at fault fails. False if the two do not fit together.
 */
static bool unmerge(struct inflight_batch *inflight, const struct batch *batch,
                    struct logged_item item)
{
	struct batch_reader reader;
	struct record record;
	bool fits = batch_reader_open(&reader, batch, INT32_MAX) == INFLATED;

	while (fits && inflight->set_count < item.set_count)
		fits = add_record_set(inflight, &reader, journal_codec_skip_set(&item).written);
	fits = fits && !batch_reader_next(&reader, &record) && !reader.in.error;
	batch_reader_close(&reader);
	return fits;
}

static bool read_batch(struct inflight_batch *inflight, const struct logged_item *item,
                       struct batch *batch)
{
	struct logged_item rest = *item;
	struct sink bytes = {0};

	journal_codec_skip_sets(&rest);
	if (!batch_read(&rest.in, batch) || !batch_crc_ok(batch) ||
	    !unmerge(inflight, batch, *item))
		return false;
	sink_put(&bytes, batch->bytes.data, batch->bytes.len);
	return payload_adopt(&inflight->payload, &bytes);
}

/* Returns false, for its callers to pass on. */
static bool discard_batch(struct inflight_batch *inflight)
{
	struct record_set *set, *next;

	DL_FOREACH_SAFE(inflight->record_sets, set, next) {
		payload_unref(&set->payload);
		free(write_of(set));
	}
	payload_unref(&inflight->payload);
	return false;
}

static bool restore_batch(struct recovery *recovery, const struct journal_item *journalled)
{
	struct inflight_batch inflight = {.newest_arrival = MIN(journalled->time, recovery->now),
	                                  .slot = journalled->slot};
	struct logged_item item;
	struct batch batch;

	journal_codec_read_item(journalled->body, &item);
	if (!read_batch(&inflight, &item, &batch))
		return discard_batch(&inflight);

	struct producer *producer = recovery->get_producer(recovery->owner, item.producer);
	struct partition_queue *queue = sender_queue(&producer->sender, &item.tp);
	if (!queue || !partition_queue_can_inherit(queue, batch.seq))
		return discard_batch(&inflight);
	for (struct record_set *set = inflight.record_sets; set; set = set->next)
		restore_write(recovery, producer, &item, queue, write_of(set));
	inflight.count = batch.count;
	producer->journal_blocks += journalled->slot.count;
	queue->topic_id = topic_id_at(recovery, &item.tp, journalled->time);
	partition_write_hooks.identified(producer, queue);
	partition_queue_inherit(queue, &inflight, batch.seq);
	for (struct record_set *set = inflight.record_sets; set; set = set->next)
		message_id_reserve_inherited(producer, write_of(set), queue->topic_id,
		                             recovery->now);
	recovery->recovered.batches++;
	return true;
}

/* A batch that cannot be read is refused later. */
static struct producer_seq seq_of(const struct journal_item *journalled)
{
	struct logged_item item;
	struct batch batch;

	journal_codec_read_item(journalled->body, &item);
	journal_codec_skip_sets(&item);
	return batch_read(&item.in, &batch) ? batch.seq : NO_PRODUCER_SEQ;
}

static int by_sequence(const void *a, const void *b)
{
	const struct numbered_batch *first = a, *second = b;

	if (first->sequence != second->sequence)
		return first->sequence < second->sequence ? -1 : 1;
	return first->item < second->item ? -1 : 1;
}

/* Slots are taken wherever there is room, so only the sequences give the order of a window. */
static void restore_batches(struct recovery *recovery)
{
	ARRAY_OF(struct numbered_batch) batches = {
	    xcalloc((size_t)recovery->contents->batches.count, sizeof(*batches.items))};

	EACH(item, recovery->contents->batches)
		batches.items[batches.count++] =
		    (struct numbered_batch){seq_of(item).sequence, item};
	qsort(batches.items, (size_t)batches.count, sizeof(*batches.items), by_sequence);
	EACH(batch, batches) {
		if (restore_batch(recovery, batch->item))
			continue;
		journal_free_slot(recovery->journal, batch->item->slot);
		recovery->recovered.malformed++;
	}
	free(batches.items);
}

static void retire_restored(struct recovery *recovery)
{
	struct restored *restored = recovery->restored, *next;

	HASH_CLEAR(hh, recovery->restored);
	for (; restored; restored = next) {
		struct fingerprint_set *fingerprints = restored->fingerprints;

		next = restored->hh.next;
		free(restored);
		if (fingerprints->answer == ANSWER_SUCCESS)
			recovery->recovered.answered += (size_t)fingerprints->live;
		else
			recovery->recovered.unacked_count += (size_t)fingerprints->live;
		fingerprints_retire(fingerprints, fingerprints->arrived);
	}
}

struct recovered recover(struct journal *journal, const struct journal_contents *contents,
                         recovery_producer *get_producer, void *owner, msec now)
{
	struct recovery recovery = {
	    .journal = journal,
	    .contents = contents,
	    .get_producer = get_producer,
	    .owner = owner,
	    .sound = contents->condition == JOURNAL_SOUND,
	    .now = now,
	};

	/* Ring items that were too old to be read have serials too, which must not be reused. */
	journal->last_serial = (uint64_t)now << SERIALS_PER_MS_BITS;
	EACH(ring_item, contents->ring_items)
		recovery.recovered.malformed += !restore_ring_item(&recovery, ring_item);
	if (recovery.sound)
		restore_batches(&recovery);
	retire_restored(&recovery);
	return recovery.recovered;
}
