#include "proxy/core/fleet/recovered_batch.h"

#include "proxy/core/retry/key_history.h"

/* The proxy adds its header last. `room` gets the record's content without it. */
static struct span content_without(const struct record *record, const char *header,
                                   struct sink *room)
{
	struct cursor in = cursor_over(record->headers);
	int64_t count = cursor_varint(&in);
	const uint8_t *first = in.at, *last = in.at;
	struct span name = {0};

	for (int64_t i = 0; i < count; i++) {
		last = in.at;
		name = cursor_nullable(&in, cursor_varint(&in));
		cursor_nullable(&in, cursor_varint(&in));
	}
	if (count == 0 || !span_equal(name, span_of(header)))
		return record->content;
	room->len = 0;
	sink_put(room, record->content.data, record->content.len - record->headers.len);
	sink_varint(room, count - 1);
	sink_put(room, first, (size_t)(last - first));
	return room->failed ? record->content : sink_span(room);
}

static bool read_records(const struct recovery_rules *rules, struct batch_reader *reader,
                         struct fingerprint_set *set)
{
	struct sink room = {0};
	struct record record;

	for (int32_t i = 0; batch_reader_next(reader, &record); i++) {
		if (rules->id_header)
			record.content = content_without(&record, rules->id_header, &room);
		fingerprints_record(set, i, &record, rules->salt);
		set->entries[i].offset = record.offset;
	}
	sink_free(&room);
	return !reader->in.error;
}

/* A settled record gets no ENTRY_DATED, so that the timestamp rule lets a rerun through. */
static void mark_dated(const struct recovery_rules *rules, struct fingerprint_set *set, msec wall)
{
	int64_t too_old = MAX(rules->settled_until, wall - CLOCK_TOLERANCE);
	bool is_fine = rules->has_fine_timestamps;

	for (int32_t i = 0; i < set->count; i++)
		is_fine |= set->entries[i].timestamp % SECOND != 0;
	for (struct fingerprint *entry = set->entries; entry < set->entries + set->count; entry++) {
		if (!is_fine || entry->timestamp <= too_old ||
		    entry->timestamp >= wall + CLOCK_TOLERANCE)
			continue;
		entry->flags |= ENTRY_DATED;
		set->newest_timestamp = MAX(set->newest_timestamp, entry->timestamp);
	}
}

static void publish(struct fingerprint_set *set, msec now)
{
	struct history *history = set->history;

	set->answer = ANSWER_SUCCESS;
	fingerprints_publish(set);
	fingerprints_stored(set, OFFSET_UNKNOWN);
	history->reconnect_timestamp = MAX(history->reconnect_timestamp, set->newest_timestamp);
	key_history_forget(set->partition);
	fingerprints_retire(set, now);
}

int32_t recovered_batch_add(const struct recovery_rules *rules, struct batch batch, msec now,
                            msec wall)
{
	struct fingerprint_set *set = NULL;
	struct batch_reader reader;

	/* On a LogAppendTime topic, the records still have the client's timestamps in them. */
	batch.attributes &= ~BATCH_LOG_APPEND_TIME;
	if (batch_reader_open(&reader, &batch, rules->inflate_limit) == INFLATED &&
	    batch.count > 0 && (size_t)batch.count <= cursor_left(&reader.in))
		set = fingerprints_new(rules->history, NULL, &rules->tp, batch.count, now);

	bool ok = set && read_records(rules, &reader, set);
	batch_reader_close(&reader);
	if (ok) {
		mark_dated(rules, set, wall);
		publish(set, now);
	} else if (set) {
		fingerprints_discard(set);
	}
	return ok ? batch.count : 0;
}
