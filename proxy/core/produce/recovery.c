#include "proxy/core/produce/recovery.h"

#include <utlist.h>

#include "proxy/core/produce/identify.h"
#include "proxy/core/produce/logbook.h"

#define SERIALS_PER_MS_BITS 20

/* Kafka reserves this ID, so it differs from that of every topic. */
static const struct uuid deleted_topic = {.bytes[15] = 1};

/* A run from a note. It is retired only at the end, since later notes may refer to it. */
struct noted {
	uint64_t serial;

	struct run *run;
	UT_hash_handle hh;
};

struct recovery {
	struct journal *journal;
	const struct journal_contents *contents;
	recovery_client *client_named;
	void *owner;
	bool sound;
	msec now;
	struct noted *noted;
	struct recovered recovered;
};

static struct run *find_noted(const struct recovery *recovery, uint64_t serial)
{
	struct noted *noted;

	HASH_FIND(hh, recovery->noted, &serial, sizeof(serial), noted);
	return noted ? noted->run : NULL;
}

/* Without the run that an entry came from, what happened to its key in between is unknown. */
static void replay_move(struct recovery *recovery, struct entry *entry, struct source source)
{
	struct run *from = find_noted(recovery, source.serial);

	if (!from || source.index < 0 || source.index >= from->count) {
		entry->flags |= ENTRY_SUPERSEDED;
		return;
	}
	/* If it is GONE, a later run has taken it from this one while this one was in flight. */
	entry->flags |= from->entries[source.index].flags & (ENTRY_SUPERSEDED | ENTRY_GONE);
	run_drop_entry(from, source.index);
}

static struct run *read_run(struct recovery *recovery, struct client *client,
                            struct logged_item *item, const struct logged_run *logged, msec time)
{
	struct run *run =
	    run_new(&client->ledger, NULL, &item->tp, logged->count, MIN(time, recovery->now));

	run->serial = logged->serial;
	run->answer = logged->acknowledged ? ANSWER_SUCCESS : ANSWER_NEVER;
	recovery->journal->last_serial = MAX(recovery->journal->last_serial, run->serial);
	for (int32_t i = 0; i < run->count; i++) {
		struct entry *entry = &run->entries[i];
		struct source source;

		logbook_read_entry(item, entry, &source);
		if (entry->flags & ENTRY_MOVED) {
			if (!run->sources)
				run->sources = xcalloc((size_t)run->count, sizeof(*run->sources));
			run->sources[i] = source;
			replay_move(recovery, entry, source);
		}
		if (entry->flags & ENTRY_GONE)
			run->live--;
		if (entry->flags & ENTRY_DATED)
			run->newest_timestamp = MAX(run->newest_timestamp, entry->timestamp);
	}
	return run;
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

/* The lane compares this ID with the cluster's before the note's records can absorb any. */
static void restore_topic_id(struct client *client, const struct topic_partition *tp,
                             struct uuid id)
{
	struct lane *lane = uuid_is_zero(id) ? NULL : writer_lane(&client->writer, tp);

	if (lane)
		lane->topic_id = id;
}

static bool restore_note(struct recovery *recovery, const struct journal_item *note)
{
	struct logged_item item, checked;
	struct logged_run logged;

	logbook_read_item(note->body, &item);
	checked = item;
	logbook_skip_runs(&checked);
	logbook_read_run(&item, &logged);
	if (checked.in.error || logged.count == 0 || find_noted(recovery, logged.serial))
		return false;
	logged.acknowledged = note->acked || !recovery->sound;

	struct uuid topic_id = topic_id_at(recovery, &item.tp, note->time);
	if (uuid_equal(topic_id, deleted_topic))
		return true;

	struct client *client = recovery->client_named(recovery->owner, item.client);
	struct noted *noted = xcalloc(1, sizeof(*noted));
	restore_topic_id(client, &item.tp, topic_id);
	noted->serial = logged.serial;
	noted->run = read_run(recovery, client, &item, &logged, note->time);
	run_failed(noted->run); /* publishes it; whatever was stored has its offset already */
	HASH_ADD(hh, recovery->noted, serial, sizeof(noted->serial), noted);
	return true;
}

static struct record_set *restore_record_set(struct recovery *recovery, struct client *client,
                                             struct logged_item *item, const struct lane *lane,
                                             msec time)
{
	struct share *share = xcalloc(1, sizeof(*share));
	struct logged_run logged;
	struct source source;
	struct entry entry;

	logbook_read_run(item, &logged);
	*share = (struct share){.record_set = {.count = logged.written, .arrived = time},
	                        .topic = span_of(lane->tp.topic),
	                        .partition = lane->tp.partition,
	                        .rules = config_topic(client->setup.config, lane->tp.topic),
	                        .screened = true};
	/* The process may have died between noting a flight's runs and releasing it. */
	if (logged.count > 0 && !find_noted(recovery, logged.serial)) {
		share->run = read_run(recovery, client, item, &logged, time);
		run_publish(share->run);
		return &share->record_set;
	}
	for (int32_t i = 0; i < logged.count; i++)
		logbook_read_entry(item, &entry, &source);
	return &share->record_set;
}

static bool restore_flight(struct recovery *recovery, const struct journal_item *journalled)
{
	struct flight flight = {.newest_arrival = MIN(journalled->time, recovery->now),
	                        .slot = journalled->slot};
	struct logged_item item, checked;
	struct sink bytes = {0};
	struct batch batch;

	logbook_read_item(journalled->body, &item);
	checked = item;
	int64_t written = logbook_skip_runs(&checked);
	if (!batch_read(&checked.in, &batch) || !batch_crc_ok(&batch) || batch.count != written)
		return false;

	struct client *client = recovery->client_named(recovery->owner, item.client);
	struct lane *lane = writer_lane(&client->writer, &item.tp);
	if (!lane || lane_has_work(lane))
		return false;
	sink_put(&bytes, batch.bytes.data, batch.bytes.len);
	if (!payload_adopt(&flight.payload, &bytes))
		return false;
	for (; flight.set_count < item.run_count; flight.set_count++) {
		struct record_set *record_set =
		    restore_record_set(recovery, client, &item, lane, flight.newest_arrival);

		DL_APPEND(flight.record_sets, record_set);
	}
	identify_flight(client, CONTAINER_OF(flight.record_sets, struct share, record_set),
	                &flight.payload, recovery->now);
	flight.count = batch.count;
	client->journal_blocks += journalled->slot.count;
	lane->topic_id = topic_id_at(recovery, &item.tp, journalled->time);
	lane_inherit(lane, &flight, batch.seq);
	recovery->recovered.flights++;
	return true;
}

static void retire_noted(struct recovery *recovery)
{
	struct noted *noted = recovery->noted, *next;

	HASH_CLEAR(hh, recovery->noted);
	for (; noted; noted = next) {
		struct run *run = noted->run;

		next = noted->hh.next;
		free(noted);
		*(run->answer == ANSWER_SUCCESS ? &recovery->recovered.answered
		                                : &recovery->recovered.credits) +=
		    (size_t)run->live;
		run_retire(run, run->arrived);
	}
}

struct recovered recover(struct journal *journal, const struct journal_contents *contents,
                         recovery_client *client_named, void *owner, msec now)
{
	struct recovery recovery = {
	    journal, contents, client_named, owner, contents->condition == JOURNAL_SOUND, now};

	/* Notes too old to be read still have serials, which a new run must not take. */
	journal->last_serial = (uint64_t)now << SERIALS_PER_MS_BITS;
	EACH(note, contents->notes)
		recovery.recovered.malformed += !restore_note(&recovery, note);
	EACH(flight, contents->flights) {
		if (recovery.sound && !restore_flight(&recovery, flight)) {
			journal_free_slot(journal, flight->slot);
			recovery.recovered.malformed++;
		}
	}
	retire_noted(&recovery);
	return recovery.recovered;
}
