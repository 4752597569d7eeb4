#include "proxy/core/produce/identify.h"

#include "proxy/core/group/held_commits.h"
#include "proxy/core/ids/id_extract.h"
#include "proxy/core/record/client_key.h"

#define UUID_TEXT_SIZE 36

/* An ID counts within one topic, one principal and one setting of message.id. */
static uint64_t seed_for(const struct client *client, const struct share *share)
{
	const struct id_source *source = &share->rules->id;
	struct span principal = client_key_principal(client->setup.name);
	uint64_t seed = client->setup.id_index->seed;

	if (source->kind != ID_KEY)
		seed =
		    XXH3_64bits_withSeed(source->name, strlen(source->name), seed + source->kind);
	seed = XXH3_64bits_withSeed(principal.data, principal.len, seed);
	return XXH3_64bits_withSeed(share->topic.data, share->topic.len, seed);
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
static void describe_record_set(struct reservations *reservations, const struct share *share,
                                const struct fingerprint_set *fingerprints)
{
	reservations->id_is_key = share->rules->id.kind == ID_KEY;
	reservations->transaction = share->record_set.detour ? share->gate : NULL;
	reservations->is_resent = !fingerprints;
	if (fingerprints) {
		reservations->queue = fingerprints->partition;
		reservations->connection = fingerprints->conn->id;
		reservations->connected_at = fingerprints->conn->opened;
	}
}

/* `fingerprints` is NULL if all records are to be written. */
static struct reservations *read_reservations(const struct client *client,
                                              const struct share *share,
                                              const struct payload *batch,
                                              const struct fingerprint_set *fingerprints)
{
	uint64_t seed = seed_for(client, share);
	struct batch_reader reader;
	struct record record;

	if (!payload_open(batch, &reader))
		return NULL;

	int32_t most = (int32_t)MIN((size_t)reader.left, cursor_left(&reader.in));
	struct reservations *reservations =
	    reservations_new(client->setup.id_index, most, share->rules->id_window);
	for (int32_t i = 0; batch_reader_next(&reader, &record); i++) {
		if (!(fingerprints && (fingerprints->entries[i].flags & ENTRY_ABSORBED)))
			add_reservation(reservations, &share->rules->id, seed, &record, i);
	}
	batch_reader_close(&reader);
	reservations->topic = seed;
	describe_record_set(reservations, share, fingerprints);
	return reservations;
}

static bool has_ids(const struct share *share)
{
	return share->rules && share->rules->id.kind;
}

/* A client's retry has been counted once already, unless that was before the member's time. */
static bool read_traced(struct share *share)
{
	const struct fingerprint_set *fingerprints = share->fingerprints;
	bool retries_count = fingerprints->newest_original < share->gate->synced_at;
	struct batch_reader reader;
	struct record record;
	XXH128_hash_t id;

	if (!payload_open(&share->record_set.payload, &reader))
		return false;
	share->traced.items = xcalloc((size_t)fingerprints->count, sizeof(*share->traced.items));
	for (int32_t i = 0; batch_reader_next(&reader, &record); i++) {
		if ((retries_count ||
		     !(fingerprints->entries[i].flags & (ENTRY_MOVED | ENTRY_ABSORBED))) &&
		    id_extract(&share->gate->config->trace_id, &record, 0, &id) == ID_FOUND)
			share->traced.items[share->traced.count++] = id.low64;
	}
	batch_reader_close(&reader);
	return true;
}

bool identify_share(struct client *client, struct share *share, msec now)
{
	struct fingerprint_set *fingerprints = share->fingerprints;

	if (share->gate && share->gate->held_commits && !share->traced.items && !read_traced(share))
		return false;
	if (!has_ids(share) || share->identified)
		return true;
	if (!share->reservations)
		share->reservations =
		    read_reservations(client, share, &share->record_set.payload, fingerprints);
	if (!share->reservations ||
	    !reservations_take(share->reservations, !fingerprints->rules.observe, now))
		return false;
	for (int32_t i = 0; i < share->reservations->count && !fingerprints->rules.observe; i++) {
		if (share->reservations->items[i].is_repeat)
			fingerprints_skip_entry(fingerprints, share->reservations->items[i].index);
	}
	client->setup.reports->identified(client->setup.self, &fingerprints->partition->tp,
	                                  fingerprints->rules.observe,
	                                  &share->reservations->counts);
	return share->identified = true;
}

void identify_flight(struct client *client, struct share *share, const struct payload *batch,
                     msec now)
{
	share->reservations = has_ids(share) ? read_reservations(client, share, batch, NULL) : NULL;
	if (share->reservations)
		share->identified = reservations_take(share->reservations, false, now);
}

/* The IDs of records that failed while they were queued must be remembered as failed too. */
static void read_unscreened(struct share *share)
{
	if (has_ids(share) && share->ticket && share->fingerprints &&
	    share->record_set.payload.bytes)
		share->reservations =
		    read_reservations(share->ticket->origin->client, share,
		                      &share->record_set.payload, share->fingerprints);
}

void identify_settled(struct share *share, bool stored, msec now)
{
	if (!stored && !share->reservations)
		read_unscreened(share);
	if (stored && share->traced.count > 0)
		held_commits_outputs_stored(share->gate, share->topic, share->traced.items,
		                            share->traced.count, share->record_set.arrived);
	if (stored && share->reservations && share->record_set.detour)
		gate_adopt_reservations(share->gate, share->reservations, now);
	else
		reservations_settle(share->reservations, stored, now);
	free(share->traced.items);
	share->traced.items = NULL;
	share->reservations = NULL;
}

/* Version 7: the time in milliseconds, and then 74 random bits. */
static struct span make_uuid(msec time, uint64_t dice, int32_t index, char text[UUID_TEXT_SIZE + 1])
{
	XXH128_hash_t bits = XXH3_128bits_withSeed(&index, sizeof(index), dice);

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
	uint64_t dice = random_seed();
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
			                         make_uuid(arrived, dice, builder.count, uuid));
		any |= !has_one;
	}
	batch_reader_close(&reader);
	record_set->outgrown |= any;

	bool ok = !any || record_set_adopt(record_set, &builder, batch_codec(&reader.batch));
	sink_free(&builder.out);
	return ok;
}
