#include "proxy/core/produce/message_id.h"

#include "proxy/core/group/held_commits.h"
#include "proxy/core/ids/id_extract.h"
#include "proxy/core/record/client_key.h"

#define UUID_TEXT_SIZE 36

/* An ID counts within one topic, one principal and one setting of message.id. */
static uint64_t seed_for(const struct producer *producer, const struct partition_write *write,
                         struct uuid topic_id, msec now)
{
	const struct id_source *source = &write->rules->id;
	struct span principal = client_key_principal(producer->setup.name);
	uint64_t seed = producer->setup.id_index->seed;

	if (source->kind != ID_KEY)
		seed =
		    XXH3_64bits_withSeed(source->name, strlen(source->name), seed + source->kind);
	seed = XXH3_64bits_withSeed(principal.data, principal.len, seed);
	seed = XXH3_64bits_withSeed(write->topic.data, write->topic.len, seed);
	return id_index_topic_seed(producer->setup.id_index, seed, topic_id,
	                           write->rules->id_window, now);
}

static bool read_id(struct reservations *reservations, const struct id_source *source,
                    uint64_t seed, const struct record *record, XXH128_hash_t *id)
{
	enum id_extracted extracted = id_extract(source, record, seed, id);

	if (!record->value.data) {
		*id = tombstone_id(*id);
		return extracted == ID_FOUND && source->kind == ID_HEADER;
	}
	reservations->counts.missing += extracted == ID_MISSING;
	reservations->counts.bad_json += extracted == ID_BAD_JSON;
	return extracted == ID_FOUND;
}

static void add_reservation(struct reservations *reservations, const struct id_source *source,
                            uint64_t seed, const struct record *record, int32_t index)
{
	struct reservation reservation = {.index = index, .is_tombstone = !record->value.data};

	reservation.lacks_id = !read_id(reservations, source, seed, record, &reservation.entry.id);
	reservation.entry.value = (uint32_t)XXH3_64bits(record->value.data, record->value.len);
	if (record->key.data)
		reservation.key = XXH3_64bits_withSeed(record->key.data, record->key.len, ~seed);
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
                                              struct uuid topic_id, msec now)
{
	uint64_t seed = seed_for(producer, write, topic_id, now);
	struct batch_reader reader;
	struct record record;

	if (!payload_open(batch, &reader))
		return NULL;

	int32_t most = (int32_t)MIN((size_t)reader.left, cursor_left(&reader.in));
	struct reservations *reservations =
	    reservations_new(producer->setup.id_index, most, write->rules->id_window);
	for (int32_t i = 0; batch_reader_next(&reader, &record); i++) {
		if (!(fingerprints && (fingerprints->entries[i].flags & ENTRY_ABSORBED)))
			add_reservation(reservations, &write->rules->id, seed, &record, i);
	}
	batch_reader_close(&reader);
	reservations->topic = seed;
	reservations->topic_id = topic_id;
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

/* A topic can be made again with no error to show it, so a repeat waits for the cluster's word. */
static bool take_reservations(struct producer *producer, struct partition_write *write, msec now)
{
	const struct fingerprint_set *fingerprints = write->fingerprints;
	struct uuid topic_id = write->queue->topic_id;

	if (write->reservations && !uuid_equal(write->reservations->topic_id, topic_id)) {
		reservations_settle(write->reservations, false, now);
		write->reservations = NULL;
	}
	if (!write->reservations)
		write->reservations = read_reservations(producer, write, &write->record_set.payload,
		                                        fingerprints, topic_id, now);

	struct reservations *reservations = write->reservations;
	if (!reservations || (!reservations->reserved_at &&
	                      !reservations_take(reservations, !fingerprints->rules.observe, now)))
		return false;
	return reservations->counts.repeats == 0 || fingerprints->rules.observe ||
	       sender_topic_is_current(&producer->sender, &write->queue->tp, fingerprints->arrived);
}

bool message_id_apply(struct producer *producer, struct partition_write *write, msec now)
{
	struct fingerprint_set *fingerprints = write->fingerprints;

	if (write->gate && gate_holds_commits(write->gate) && !write->traced.items &&
	    !read_traced(write))
		return false;
	if (!has_ids(write) || write->identified)
		return true;
	if (!take_reservations(producer, write, now))
		return false;
	for (int32_t i = 0; i < write->reservations->count && !fingerprints->rules.observe; i++) {
		if (write->reservations->items[i].is_repeat)
			fingerprints_skip_entry(fingerprints, write->reservations->items[i].index);
	}
	producer->setup.reports->identified(producer->setup.self, &fingerprints->partition->tp,
	                                    fingerprints->rules.observe,
	                                    &write->reservations->counts);
	return write->identified = true;
}

void message_id_reserve_inherited(struct producer *producer, struct partition_queue *queue,
                                  msec now)
{
	struct partition_write *write =
	    CONTAINER_OF(queue->inflight.record_sets, struct partition_write, record_set);

	if (has_ids(write))
		write->reservations = read_reservations(producer, write, &queue->inflight.payload,
		                                        NULL, queue->topic_id, now);
	if (write->reservations)
		write->identified = reservations_take(write->reservations, false, now);
}

/* The IDs of records that failed while they were queued must be remembered as failed too. */
static void read_ids_of_queued(struct partition_write *write, msec now)
{
	if (has_ids(write) && write->op && write->fingerprints && write->record_set.payload.bytes)
		write->reservations = read_reservations(
		    write->op->source->producer, write, &write->record_set.payload,
		    write->fingerprints, write->fingerprints->partition->topic_id, now);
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
