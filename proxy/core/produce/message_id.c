#include "proxy/core/produce/message_id.h"

#include "proxy/core/group/held_commits.h"
#include "proxy/core/ids/log_index.h"
#include "proxy/core/record/client_key.h"

#define UUID_TEXT_SIZE 36

/* A stored record shows in the log within this time, and so does its transaction's marker. */
#define VISIBLE_WITHIN (2 * SECOND)
/* The old leader's answers may still come for this long after an election. */
#define ELECTION_LASTS (5 * SECOND)

static bool follows_log(const struct partition_write *write)
{
	return write->rules && write->rules->id_scope == SCOPE_CLUSTER;
}

/* An ID counts within one topic and one setting of message.id. The log knows no principals. */
static uint64_t seed_for(const struct producer *producer, const struct partition_write *write,
                         struct uuid topic_id, msec now)
{
	struct id_index *id_index = producer->setup.id_index;
	struct span principal = client_key_principal(producer->setup.name);

	if (follows_log(write))
		return log_index_seed(id_index, write->rules, write->topic, topic_id, false, now);

	uint64_t seed = id_index_source_seed(id_index, &write->rules->id);
	seed = XXH3_64bits_withSeed(principal.data, principal.len, seed);
	seed = XXH3_64bits_withSeed(write->topic.data, write->topic.len, seed);
	return id_index_topic_seed(id_index, seed, topic_id, write->rules->id_window, now);
}

static void add_reservation(struct reservations *reservations, const struct id_source *source,
                            const struct record *record, int32_t index)
{
	struct reservation reservation =
	    reservation_of(record, source, reservations->topic, &reservations->counts);

	reservation.index = index;
	if (reservation.key || !reservation.lacks_id)
		reservations->items[reservations->count++] = reservation;
}

/* `fingerprints` is NULL for a batch from the journal. */
static void describe_record_set(struct reservations *reservations,
                                const struct partition_write *write,
                                const struct fingerprint_set *fingerprints)
{
	reservations->id_is_key = write->rules->id.kind == ID_KEY;
	reservations->transaction = write->record_set.txn_group ? write->gate : NULL;
	reservations->follows_log = follows_log(write);
	reservations->is_resent = !fingerprints;
	if (fingerprints) {
		reservations->queue = fingerprints->partition;
		reservations->connection = fingerprints->conn->id;
		reservations->connected_at = fingerprints->conn->opened;
	}
}

/* Without `fingerprints`, no record counts as absorbed. Returns NULL if memory has run out. */
static struct reservations *read_reservations(const struct producer *producer,
                                              const struct partition_write *write,
                                              const struct payload *batch,
                                              const struct fingerprint_set *fingerprints,
                                              uint64_t seed)
{
	struct batch_reader reader;
	struct record record;

	if (!payload_open(batch, &reader))
		return NULL;

	int32_t most = (int32_t)MIN((size_t)reader.left, cursor_left(&reader.in));
	struct reservations *reservations =
	    reservations_new(producer->setup.id_index, most, write->rules->id_window);
	reservations->topic = seed;
	for (int32_t i = 0; batch_reader_next(&reader, &record); i++) {
		if (!(fingerprints && (fingerprints->entries[i].flags & ENTRY_ABSORBED)))
			add_reservation(reservations, &write->rules->id, &record, i);
	}
	batch_reader_close(&reader);
	describe_record_set(reservations, write, fingerprints);
	return reservations;
}

static bool has_ids(const struct partition_write *write)
{
	return write->rules && write->rules->id.kind;
}

/*
 * Collects the trace IDs of the outputs. A retry is left out, because its original has been
 * counted, unless the original came before the group's last rebalance.
 */
static bool read_traced(struct partition_write *write)
{
	const struct fingerprint_set *fingerprints = write->fingerprints;
	bool retries_count = fingerprints->newest_original < write->gate->membership.synced_at;
	struct batch_reader reader;
	struct record record;
	XXH128_hash_t id;

	if (!payload_open(&write->record_set.payload, &reader))
		return false;
	held_commits_outputs_arrived(write->gate, fingerprints->conn->id, fingerprints->arrived);
	write->traced.items = xcalloc((size_t)fingerprints->count, sizeof(*write->traced.items));
	for (int32_t i = 0; batch_reader_next(&reader, &record); i++) {
		if ((retries_count ||
		     !(fingerprints->entries[i].flags & (ENTRY_MOVED | ENTRY_ABSORBED))) &&
		    id_extract(&write->gate->config->trace_id, &record, 0, &id) == ID_FOUND)
			write->traced.items[write->traced.count++] = id.low64;
	}
	batch_reader_close(&reader);
	return true;
}

void message_id_queued(struct producer *producer, struct partition_write *write, const char *topic)
{
	if (follows_log(write))
		write->ticket = log_progress_demand(&producer->setup.id_index->progress, topic);
}

/* The follower has its own deadlines. This one is for a seed on which the two never agree. */
static enum reach await_follower(struct producer *producer, struct partition_write *write,
                                 uint64_t seed, msec now)
{
	struct log_progress *progress = &producer->setup.id_index->progress;
	const char *topic = write->queue->tp.topic;
	enum reach reach = log_progress_of_ticket(progress, topic, write->ticket, seed);

	if (reach >= REACH_PARTLY)
		return reach;
	if (reach == REACH_BUILDING || !write->waits_since)
		write->waits_since = now;
	if (now - write->waits_since >= 2 * CATCH_UP_WAIT)
		return REACH_NONE;
	/* The follower may have got there just before it could know of this wait. */
	producer->setup.await_ids(producer->setup.self);
	reach = log_progress_of_ticket(progress, topic, write->ticket, seed);
	if (reach == REACH_PENDING && now - write->waits_since >= SECOND / 10)
		sender_topic_is_current(&producer->sender, &write->queue->tp, write->waits_since);
	return reach;
}

/* An election can take a record before the follower has read it, and so leave no sign. */
static msec read_until(struct producer *producer, const struct partition_write *write,
                       enum reach reach)
{
	msec elected_at =
	    log_progress_elected_at(&producer->setup.id_index->progress, write->queue->tp.topic);

	return MAX(reach == REACH_WHOLE ? write->record_set.arrived - VISIBLE_WITHIN : 0,
	           elected_at ? elected_at + ELECTION_LASTS : 0);
}

/* The records are written, and the follower indexes them once it can. */
static void ignore_ids(struct reservations *reservations)
{
	for (int32_t i = 0; i < reservations->count; i++)
		reservations->items[i].lacks_id = true;
}

static bool take_reservations(struct producer *producer, struct partition_write *write, msec now)
{
	struct reservations *reservations = write->reservations;

	if (follows_log(write)) {
		enum reach reach = await_follower(producer, write, reservations->topic, now);

		if (reach < REACH_PARTLY)
			return false;
		if (reach == REACH_NONE)
			ignore_ids(reservations);
		reservations->read_until = read_until(producer, write, reach);
		reservations->counts.unchecked =
		    reach == REACH_WHOLE ? 0 : (uint64_t)reservations->count;
	}
	return reservations_take(reservations, !write->observes_ids, now);
}

/* A topic can be made again with no error to show it, so a repeat waits for the cluster's word. */
static bool reserve_ids(struct producer *producer, struct partition_write *write, msec now)
{
	uint64_t seed = seed_for(producer, write, write->queue->topic_id, now);

	if (write->reservations && write->reservations->topic != seed) {
		reservations_settle(write->reservations, false, now);
		write->reservations = NULL;
	}
	if (!write->reservations)
		write->reservations = read_reservations(producer, write, &write->record_set.payload,
		                                        write->fingerprints, seed);
	if (!write->reservations ||
	    (!write->reservations->reserved_at && !take_reservations(producer, write, now)))
		return false;
	return write->reservations->counts.repeats == 0 || write->observes_ids ||
	       sender_topic_is_current(&producer->sender, &write->queue->tp,
	                               write->record_set.arrived);
}

bool message_id_apply(struct producer *producer, struct partition_write *write, msec now)
{
	struct fingerprint_set *fingerprints = write->fingerprints;

	if (write->gate && gate_holds_commits(write->gate) && !write->traced.items &&
	    !read_traced(write))
		return false;
	if (!has_ids(write) || write->identified)
		return true;
	if (!reserve_ids(producer, write, now))
		return false;
	for (int32_t i = 0; i < write->reservations->count && !write->observes_ids; i++) {
		if (write->reservations->items[i].is_repeat)
			fingerprints_skip_entry(fingerprints, write->reservations->items[i].index);
	}
	producer->setup.reports->identified(producer->setup.self, write,
	                                    &write->reservations->counts);
	return write->identified = true;
}

void message_id_reserve_inherited(struct producer *producer, struct partition_write *write,
                                  struct uuid topic_id, msec now)
{
	if (has_ids(write))
		write->reservations =
		    read_reservations(producer, write, &write->record_set.payload, NULL,
		                      seed_for(producer, write, topic_id, now));
	if (write->reservations)
		write->identified = reservations_take(write->reservations, false, now);
}

/* The IDs of records that failed while they were queued must be remembered as failed too. */
static void read_ids_of_queued(struct partition_write *write, msec now)
{
	if (!has_ids(write) || !write->op || !write->fingerprints ||
	    !write->record_set.payload.bytes)
		return;

	const struct producer *producer = write->op->source->producer;
	write->reservations = read_reservations(
	    producer, write, &write->record_set.payload, write->fingerprints,
	    seed_for(producer, write, write->fingerprints->partition->topic_id, now));
}

void message_id_settled(struct partition_write *write, bool stored, msec now)
{
	if (!stored && !write->reservations)
		read_ids_of_queued(write, now);
	if (stored && write->traced.count > 0)
		held_commits_outputs_stored(write->gate, write->topic, write->traced.items,
		                            write->traced.count, write->record_set.arrived);
	if (stored && write->reservations && write->record_set.txn_group)
		gate_adopt_reservations(write->gate, write->reservations, now);
	else
		reservations_settle(write->reservations, stored, now);
	free(write->traced.items);
	write->traced.items = NULL;
	write->reservations = NULL;
}

/* Version 7: the time in milliseconds, and then 74 random bits. */
static struct span make_uuid(msec time, uint64_t seed, int32_t index, char text[UUID_TEXT_SIZE + 1])
{
	XXH128_hash_t bits = XXH3_128bits_withSeed(&index, sizeof(index), seed);

	snprintf(text, UUID_TEXT_SIZE + 1, "%08x-%04x-7%03x-%04x-%012llx", (uint32_t)(time >> 16),
	         (uint16_t)time, (unsigned)(bits.high64 & 0xfff),
	         (unsigned)(0x8000 | (bits.high64 >> 12 & 0x3fff)),
	         (unsigned long long)(bits.low64 >> 16));
	return (struct span){(const uint8_t *)text, UUID_TEXT_SIZE};
}

bool add_id_header(struct record_set *record_set, const char *header, msec wall_offset)
{
	struct batch_builder builder = {0};
	struct batch_reader reader;
	struct record record;
	struct span name = span_of(header), value;
	char uuid[UUID_TEXT_SIZE + 1];
	uint64_t seed = random_seed();
	msec arrived = record_set->arrived + wall_offset;
	bool any = false;

	if (!payload_open(&record_set->payload, &reader))
		return false;
	while (batch_reader_next(&reader, &record)) {
		bool has_one = record_header(&record, name, &value) && value.len > 0;

		if (has_one)
			batch_builder_add(&builder, record.timestamp, record.content);
		else
			batch_builder_add_headed(&builder, &record, name,
			                         make_uuid(arrived, seed, builder.count, uuid));
		any |= !has_one;
	}
	batch_reader_close(&reader);
	record_set->outgrown |= any;

	bool ok = !any || record_set_adopt(record_set, &builder, batch_codec(&reader.batch));
	sink_free(&builder.out);
	return ok;
}
