/* What the filter may hide from a consumer, and what it must. */
#include <stdlib.h>

#include "tests/sim/ids/sim.h"

/* Until its next poll, an instance takes the log that it has read for the current one. */
#define CUT_NOTICED_WITHIN (6 * SECOND)

static bool covers(const struct view *view, int64_t offset)
{
	return offset >= view->from && offset < view->to;
}

static bool can_repeat(const struct log_entry *entry)
{
	return entry->record && entry->record->message->id != NO_ID &&
	       !entry->record->message->is_tombstone;
}

/* --- Records that are withheld --- */

static bool has_original(const struct view *view, const struct log_entry *entry)
{
	for (int64_t i = view->start; can_repeat(entry) && i < entry->offset; i++) {
		const struct log_entry *copy = view->log->entries[i];

		if (entry_is_of(copy, entry->record->message) && copy->committed_at &&
		    llabs(entry->timestamp - copy->timestamp) <= world.window + WINDOW_SLACK)
			return true;
	}
	return false;
}

/* A broker, or the consumer's own library, would leave it out too. */
static bool is_for_nobody(const struct consumer *consumer, const struct view *view,
                          const struct log_entry *entry)
{
	return !entry->record ||
	       (consumer->gets_only_committed && log_marker_of(view->log, entry, view->watermark) &&
	        !log_has_committed(view->log, entry, view->watermark));
}

static bool may_skip(const struct consumer *consumer, const struct view *view, int64_t offset)
{
	if (offset >= view->watermark)
		return false;
	if (is_for_nobody(consumer, view, view->log->entries[offset]))
		return true;
	if (!has_original(view, view->log->entries[offset]))
		return false;
	event_counts[consumer->version < 5 ? EVENT_HIDDEN_FROM_OLD : EVENT_HIDDEN]++;
	return true;
}

/*
 * The proxy may fetch several times for one answer, and keeps an old consumer's place for it. As on
 * a direct connection, that place stays when the log is cut back under it.
 */
static bool may_skip_by_some_answer(const struct reading *reading, int64_t offset)
{
	for (const struct view *view = reading->views; view && view->at >= reading->asked_since;
	     view = view->earlier) {
		if ((view->at >= reading->moved_at || view->log != reading->views->log) &&
		    covers(view, offset) && may_skip(reading->consumer, view, offset))
			return true;
	}
	return reading->views && may_skip(reading->consumer, reading->views, offset);
}

void promises_check_skipped(const struct reading *reading, int64_t end)
{
	for (int64_t offset = reading->position; offset < end; offset++) {
		if (!may_skip_by_some_answer(reading, offset))
			broken("hidden: %s does not get %d@%d, which repeats nothing in the log",
			       reading->consumer->clients->id, reading->partition, (int)offset);
	}
}

/* --- Records that are delivered --- */

/* Once a key has got an old value or lost its value, it needs its repeats. */
static bool key_may_need_repeats(const struct view *view, uint8_t key)
{
	for (int64_t i = 0; key != NO_KEY && i < view->log->length; i++) {
		const struct log_entry *entry = view->log->entries[i];

		if (entry->record && entry->record->message->key == key &&
		    (!can_repeat(entry) || i < view->start ||
		     engine.now - entry->timestamp > world.window - WINDOW_SLACK))
			return true;
	}
	return false;
}

/* The nearest committed copy at a lower offset, or NULL. */
static const struct log_entry *earlier_copy(const struct view *view, const struct log_entry *entry)
{
	for (int64_t i = entry->offset - 1; i >= 0; i--) {
		const struct log_entry *copy = view->log->entries[i];

		if (entry_is_of(copy, entry->record->message) &&
		    log_has_committed(view->log, copy, view->watermark))
			return copy;
	}
	return NULL;
}

static bool must_hide(const struct consumer *consumer, const struct view *view,
                      const struct log_entry *entry)
{
	const struct log_entry *copy = can_repeat(entry) ? earlier_copy(view, entry) : NULL;
	const struct message_plan *message = entry->record->message;

	if (!copy)
		return false;
	event_counts[EVENT_HELD_TO_DELIVER] += copy->offset < view->start;
	probes_look_at(consumer->instance);
	return !copy->expired_at &&
	       engine.now - MIN(copy->timestamp, entry->timestamp) < world.window - WINDOW_SLACK &&
	       log_has_committed(view->log, entry, view->watermark) &&
	       consumer->instance->degraded_at < view->at &&
	       view->at - world.cut_at > CUT_NOTICED_WITHIN &&
	       !key_may_need_repeats(view, message->key);
}

/* The newest answer that had the record, or NULL. */
static const struct view *view_of(const struct reading *reading, const struct record *record)
{
	const struct view *view = reading->views;

	while (view && !(record->offset < view->to &&
	                 script_matches(view->log->entries[record->offset], record)))
		view = view->earlier;
	return view;
}

/* A late answer on a connection that has closed may be newer than the one that was filtered. */
static bool must_hide_by_all_answers(const struct reading *reading, const struct view *newest,
                                     const struct log_entry *entry)
{
	for (const struct view *view = newest;
	     view && (view == newest || view->at >= reading->moved_at); view = view->earlier) {
		if (entry->offset < view->to && view->log->entries[entry->offset] == entry &&
		    !must_hide(reading->consumer, view, entry))
			return false;
	}
	return true;
}

const struct message_plan *promises_check_delivered(const struct reading *reading,
                                                    const struct record *record)
{
	const struct consumer *consumer = reading->consumer;
	const struct view *view = view_of(reading, record);
	const struct log_entry *entry = view ? view->log->entries[record->offset] : NULL;

	event_counts[EVENT_DELIVERED]++;
	if (!entry || (consumer->gets_only_committed && !entry->committed_at)) {
		broken("transparency: %s gets a record as %d@%d that is not there for it",
		       consumer->clients->id, reading->partition, (int)record->offset);
		return NULL;
	}
	if (must_hide_by_all_answers(reading, view, entry))
		broken("repeat: %s gets %d@%d, whose ID is at a lower offset",
		       consumer->clients->id, reading->partition, (int)record->offset);
	return entry->record->message;
}

/* --- Batches --- */

static bool has_repeat(const struct view *view, const struct stored_batch *batch)
{
	struct view whole = *view;

	whole.start = 0;
	for (int64_t i = batch->offset; i < batch->end; i++) {
		if (has_original(&whole, view->log->entries[i]))
			return true;
	}
	return false;
}

void promises_check_batch(const struct reading *reading, const struct batch *batch)
{
	int64_t last = batch_end_offset(batch) - 1;

	for (const struct view *view = reading->views; view; view = view->earlier) {
		const struct stored_batch *stored =
		    covers(view, last) ? view->log->entries[last]->batch : NULL;

		if (stored && span_equal(stored->bytes, batch->bytes)) {
			event_counts[EVENT_SAME_BYTES]++;
			return;
		}
		if (stored && has_repeat(view, stored) && stored->offset == batch->base_offset &&
		    batch_crc_ok(batch))
			return;
	}
	broken("transparency: %s gets the batch at %d@%d changed", reading->consumer->clients->id,
	       reading->partition, (int)batch->base_offset);
}

/* --- Keys --- */

/*
 * A replay looks new if no instance could read its first records, and then the filter takes the
 * rest of it for late copies.
 */
static bool first_copies_were_read(void)
{
	return !world.has_lost && world.window >= HOUR &&
	       !(world.has_retention && world.is_disturbed);
}

static const struct message_plan *last_in_log(int partition, uint8_t key)
{
	const struct log *log = world.logs[partition];

	for (int64_t i = log->length - 1; i >= topic_partition(partition)->start; i--) {
		const struct log_entry *entry = log->entries[i];

		if (entry->record && entry->record->message->key == key && entry->committed_at)
			return entry->record->message;
	}
	return NULL;
}

static const struct message_plan *last_in_script(uint8_t key)
{
	int i = world.script_length - 1;

	while (world.script[i].key != key)
		i--;
	return &world.script[i];
}

static bool same_value(const struct message_plan *a, const struct message_plan *b)
{
	return a == b || (a && b && a->is_tombstone && b->is_tombstone);
}

/* If the log ends with a late copy, the filter does better than no filter. */
void promises_check_keys(const struct reading *reading)
{
	if (!reading->consumer->gets_only_committed || !first_copies_were_read())
		return;
	for (uint8_t key = 1; key <= KEYS_MAX; key++) {
		const struct message_plan *got = reading->last_of_key[key],
		                          *unfiltered = last_in_log(reading->partition, key);

		if (!unfiltered)
			continue;
		event_counts[EVENT_KEYS_COMPARED]++;
		if (!same_value(got, unfiltered) && !same_value(got, last_in_script(key)))
			broken("key: %s ends key %d with message %d, and the log with %d",
			       reading->consumer->clients->id, key, got ? got->number : 0,
			       unfiltered->number);
	}
}
