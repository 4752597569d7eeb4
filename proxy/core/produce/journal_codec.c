#include "proxy/core/produce/journal_codec.h"

#include "proxy/core/produce/partition_write.h"
#include "proxy/core/record/client_key.h"

#define ENTRY_SIZE (5 * sizeof(int64_t))
#define SOURCE_SIZE (sizeof(int64_t) + sizeof(int32_t))
#define FLAG_BITS 8

static void write_heading(const struct producer *producer, const struct topic_partition *tp,
                          int32_t sets, struct sink *out)
{
	struct span topic = span_of(tp->topic);

	sink_room(out, 512);
	sink_int16(out, (int16_t)producer->setup.name.len);
	sink_put(out, producer->setup.name.data, producer->setup.name.len);
	sink_int16(out, (int16_t)topic.len);
	sink_put(out, topic.data, topic.len);
	sink_int32(out, tp->partition);
	sink_int32(out, sets);
}

static void write_entries(const struct fingerprint_set *fingerprints, struct sink *out)
{
	const struct moved_from *moved_from = fingerprints->moved_from;
	int32_t count = fingerprints->count;
	uint8_t *at = sink_room(out, (size_t)count * (ENTRY_SIZE + (moved_from ? SOURCE_SIZE : 0)));

	if (!at)
		return;
	for (int32_t i = 0; i < count; i++) {
		const struct fingerprint *entry = &fingerprints->entries[i];

		store_int64(at, (int64_t)entry->content.high64);
		store_int64(at + 8, (int64_t)entry->content.low64);
		store_int64(at + 16, entry->timestamp);
		store_int64(at + 24, entry->offset);
		store_int64(at + 32, (int64_t)((uint64_t)entry->key << FLAG_BITS | entry->flags));
		at += ENTRY_SIZE;
		if (moved_from && (entry->flags & ENTRY_MOVED)) {
			store_int64(at, (int64_t)moved_from[i].serial);
			store_int32(at + 8, moved_from[i].index);
			at += SOURCE_SIZE;
		}
	}
	out->len = (size_t)(at - out->data);
}

/* `fingerprints` is NULL for a record set whose fingerprints are in the ring already. */
static void write_fingerprints(struct journal *journal, struct fingerprint_set *fingerprints,
                               int32_t written, struct sink *out)
{
	if (fingerprints && fingerprints->serial == 0)
		fingerprints->serial = ++journal->last_serial;
	sink_int64(out, fingerprints ? (int64_t)fingerprints->serial : 0);
	sink_int32(out, written);
	sink_int8(out, fingerprints && fingerprints->answer == ANSWER_SUCCESS ? 1 : 0);
	sink_int32(out, fingerprints ? fingerprints->count : 0);
	if (fingerprints)
		write_entries(fingerprints, out);
}

enum put_result journal_codec_put_batch(struct producer *producer,
                                        const struct partition_queue *queue,
                                        struct inflight_batch *inflight)
{
	struct journal *journal = producer->setup.journal;
	enum put_result result = PUT_LATER;
	struct sink out = {0};

	/* Without a producer ID, a resend would cause the duplicate that it should prevent. */
	if (!journal || queue->non_idempotent)
		return PUT_DONE;
	write_heading(producer, &queue->tp, inflight->set_count, &out);
	for (struct record_set *record_set = inflight->record_sets; record_set;
	     record_set = record_set->next)
		write_fingerprints(
		    journal,
		    CONTAINER_OF(record_set, struct partition_write, record_set)->fingerprints,
		    record_set->count, &out);

	struct batch batch = payload_batch(&inflight->payload);
	struct checksummed rest = batch_checksummed(&batch);

	sink_put(&out, batch.bytes.data, batch.bytes.len - rest.bytes.len);
	if (!journal_can_fit(journal, out.len + rest.bytes.len)) {
		result = PUT_TOO_LARGE;
	} else if (!out.failed &&
	           journal_put_batch(journal, inflight->newest_arrival, sink_span(&out), rest,
	                             producer->journal_blocks, &inflight->slot)) {
		producer->journal_blocks += inflight->slot.count;
		result = PUT_DONE;
	}
	sink_free(&out);
	return result;
}

void journal_codec_release_batch(struct producer *producer, struct inflight_batch *inflight)
{
	struct journal_slot slot = inflight->slot;

	if (producer->setup.journal && slot.count > 0)
		journal_free_slot(producer->setup.journal, slot);
	producer->journal_blocks -= slot.count;
	inflight->slot = (struct journal_slot){0};
}

void journal_codec_append_fingerprints(struct producer *producer,
                                       struct fingerprint_set *fingerprints, msec now)
{
	struct journal *journal = producer->setup.journal;
	struct sink out = {0};

	if (!journal || (fingerprints->live == 0 && !fingerprints->moved_from))
		return;
	write_heading(producer, &fingerprints->partition->tp, 1, &out);
	write_fingerprints(journal, fingerprints, 0, &out);
	must(out.failed ? NULL : out.data);
	fingerprints->position =
	    journal_append(journal, now, sink_span(&out), fingerprints->answer == ANSWER_SUCCESS);
	sink_free(&out);
}

void journal_codec_set_acked(struct producer *producer, const struct fingerprint_set *fingerprints)
{
	if (producer->setup.journal)
		journal_set_acked(producer->setup.journal, fingerprints->position);
}

/* A ring item cannot be changed, so this appends one that takes over its entries. */
static void append_as_first(struct producer *producer, struct fingerprint_set *fingerprints,
                            msec now)
{
	fingerprints->moved_from =
	    xcalloc((size_t)fingerprints->count, sizeof(*fingerprints->moved_from));
	for (int32_t i = 0; i < fingerprints->count; i++) {
		fingerprints->moved_from[i] = (struct moved_from){fingerprints->serial, i};
		fingerprints->entries[i].flags |= ENTRY_MOVED | ENTRY_FIRST;
	}
	fingerprints->serial = 0;
	journal_codec_append_fingerprints(producer, fingerprints, now);
	free(fingerprints->moved_from);
	fingerprints->moved_from = NULL;
}

void journal_codec_append_orderly_close(struct producer *producer, const struct history_conn *conn,
                                        msec now)
{
	for (struct fingerprint_set *fingerprints = conn->answered;
	     fingerprints && history_conn_is_starting(conn, fingerprints->arrived);
	     fingerprints = fingerprints->conn_next) {
		if (fingerprints->is_first && fingerprints->position &&
		    fingerprints->newest_timestamp)
			append_as_first(producer, fingerprints, now);
	}
}

void journal_codec_read_item(struct span body, struct logged_item *item)
{
	struct cursor *in = &item->in;

	*item = (struct logged_item){.in = cursor_over(body)};
	item->producer = cursor_take(in, (uint16_t)cursor_int16(in));

	struct span topic = cursor_take(in, (uint16_t)cursor_int16(in));
	item->tp.partition = cursor_int32(in);
	item->set_count = cursor_int32(in);
	if (!client_key_is_valid(item->producer) || topic.len == 0 || topic.len > TOPIC_MAX_LEN ||
	    memchr(topic.data, '\0', topic.len) || item->tp.partition < 0 || item->set_count < 1)
		cursor_fail(in, "its heading is malformed");
	else
		memcpy(item->tp.topic, topic.data, topic.len);
}

void journal_codec_read_fingerprints(struct logged_item *item,
                                     struct logged_fingerprints *fingerprints)
{
	struct cursor *in = &item->in;

	fingerprints->serial = (uint64_t)cursor_int64(in);
	fingerprints->written = cursor_int32(in);
	fingerprints->acknowledged = cursor_int8(in) != 0;
	fingerprints->count = cursor_int32(in);
	if (fingerprints->written < 0 || fingerprints->count < 0 ||
	    (size_t)fingerprints->count > cursor_left(in) / ENTRY_SIZE)
		cursor_fail(in, "a count of records is wrong");
}

void journal_codec_read_entry(struct logged_item *item, struct fingerprint *entry,
                              struct moved_from *moved)
{
	struct cursor *in = &item->in;

	entry->content.high64 = (uint64_t)cursor_int64(in);
	entry->content.low64 = (uint64_t)cursor_int64(in);
	entry->timestamp = cursor_int64(in);
	entry->offset = cursor_int64(in);

	uint64_t word = (uint64_t)cursor_int64(in);
	uint64_t key = word >> FLAG_BITS;
	entry->key = key & ENTRY_KEY_MASK;
	entry->flags = (uint8_t)word;
	*moved = (struct moved_from){0};
	if (entry->flags & ENTRY_MOVED) {
		moved->serial = (uint64_t)cursor_int64(in);
		moved->index = cursor_int32(in);
	}
}

struct logged_fingerprints journal_codec_skip_set(struct logged_item *item)
{
	struct logged_fingerprints fingerprints;
	struct moved_from moved;
	struct fingerprint entry;

	journal_codec_read_fingerprints(item, &fingerprints);
	for (int32_t i = 0; i < fingerprints.count && !item->in.error; i++)
		journal_codec_read_entry(item, &entry, &moved);
	return fingerprints;
}

void journal_codec_skip_sets(struct logged_item *item)
{
	for (int32_t r = 0; r < item->set_count && !item->in.error; r++)
		journal_codec_skip_set(item);
}
