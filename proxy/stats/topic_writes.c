#include "proxy/stats/topic_writes.h"

/* The longest that a client's timeout and its backoff take. */
#define RETRY_SECONDS 120
#define RETRIES_PER_RECORD_MAX 3
#define FREQUENT 12
#define YOUNG_CONN (30 * SECOND)
/* More "retries" than one in this many records are two writers of the same events. */
#define RETRY_SHARE_DIVISOR 3
/* A record this large counts as two against the budget for samples. */
#define BYTES_PER_WEIGHT KIB
/* A clock that has milliseconds is sure to have shown one within this many records. */
#define WHOLE_SECONDS_MIN 10
#define WEAKEST_LASTS (10 * MINUTE)

enum sighting {
	SIGHTING_NEW,
	SIGHTING_RETRY,
	SIGHTING_REPLAY,
	SIGHTING_REPEAT,
};

/* One write, as its records are compared. */
struct comparison {
	struct topic_writes *writes;
	const struct fingerprint_set *set;
	struct sample_table *samples;
	uint32_t conn, second;
	bool awaits_retry;
	msec reconnected; /* a retry on this connection is of something older */
};

size_t topic_writes_size(struct span name)
{
	return sizeof(struct topic_writes) + name.len + 1;
}

struct topic_writes *topic_writes_copy(const struct topic_writes *writes)
{
	struct topic_writes *copy = xcalloc(1, topic_writes_size(writes->name));

	*copy = *writes;
	copy->name.data = memcpy(copy + 1, writes->name.data, writes->name.len);
	copy->next = NULL;
	return copy;
}

struct topic_writes *topic_writes_new(struct span name, uint64_t client)
{
	return topic_writes_copy(&(struct topic_writes){
	    .name = name, .seed = XXH3_64bits_withSeed(name.data, name.len, client)});
}

/* --- Repeats --- */

/*
 * A retry repeats the end of a connection that has been replaced. A job that runs again repeats its
 * start, and a process beside the first repeats what it sent while both were connected.
 */
static enum sighting judge_known(const struct comparison *in, const struct sample *sample)
{
	if (sample->count > RETRIES_PER_RECORD_MAX)
		return SIGHTING_REPEAT;
	if (sample->conn == in->conn)
		return sample->awaits_retry ? SIGHTING_RETRY : SIGHTING_REPEAT;
	if (sample->is_first || in->writes->replay_conn == in->conn ||
	    in->second - sample->second > RETRY_SECONDS)
		return SIGHTING_REPLAY;
	return sample->awaits_retry || in->reconnected / SECOND >= sample->second ? SIGHTING_RETRY
	                                                                          : SIGHTING_REPEAT;
}

/* The history has matched a record whose original the table lacks. */
static enum sighting judge_unknown(const struct comparison *in)
{
	const struct history_conn *conn = in->set->conn;

	if (in->writes->replay_conn == in->conn)
		return SIGHTING_REPLAY;
	return conn->has_retried && in->set->arrived - conn->opened < YOUNG_CONN ? SIGHTING_RETRY
	                                                                         : SIGHTING_REPEAT;
}

/* Only `content` matches a record that is no retry. */
static enum sighting judge(const struct comparison *in, const struct fingerprint *entry,
                           const struct sample *sample)
{
	bool is_matched = entry->flags & ENTRY_MOVED;

	if (is_matched && in->set->rules.match != MATCH_CONTENT && sample->count < FREQUENT)
		return SIGHTING_RETRY;
	if (sample->count > 0)
		return judge_known(in, sample);
	return is_matched ? judge_unknown(in) : SIGHTING_NEW;
}

static void count_retry(const struct comparison *in, const struct fingerprint *entry,
                        const struct sample *sample, int64_t stands_for)
{
	struct topic_writes *writes = in->writes;

	writes->retries++;
	writes->retry_conn = in->conn;
	if (!(entry->flags & ENTRY_ABSORBED))
		writes->likely_duplicates += stands_for;
	if (sample->count > 0 && sample->value == (uint32_t)entry->timestamp)
		writes->kept++;
	else if (sample->count > 0)
		writes->renewed++;
}

static void count_replay(const struct comparison *in, const struct fingerprint *entry,
                         const struct sample *sample)
{
	struct topic_writes *writes = in->writes;

	writes->replays++;
	writes->replay_conn = in->conn;
	if ((entry->flags & ENTRY_DATED) && sample->value == (uint32_t)entry->timestamp &&
	    writes->twin_conn != in->conn) {
		writes->twin_conn = in->conn;
		writes->twin_conns++;
	}
}

static void remember(const struct comparison *in, const struct fingerprint *entry,
                     struct sample *sample)
{
	if (sample->count == 0)
		sample->is_first = in->set->is_first && in->writes->retry_conn != in->conn;
	if (sample->count < FREQUENT)
		sample->count++;
	else
		in->writes->has_frequent_repeat = true;
	sample->value = (uint32_t)entry->timestamp;
	sample->conn = in->conn;
	sample->second = in->second;
	sample->awaits_retry = in->awaits_retry;
}

static void compare(const struct comparison *in, const struct fingerprint *entry,
                    int64_t stands_for)
{
	struct sample *sample =
	    sample_table_take(in->samples, entry->content.high64 ^ in->writes->seed);

	switch (judge(in, entry, sample)) {
	case SIGHTING_NEW:
		break;
	case SIGHTING_RETRY:
		count_retry(in, entry, sample, stands_for);
		break;
	case SIGHTING_REPLAY:
		count_replay(in, entry, sample);
		break;
	case SIGHTING_REPEAT:
		in->writes->repeats++;
		break;
	}
	in->writes->compared++;
	remember(in, entry, sample);
}

/*
 * The sample goes by the content's hash, so a record is in it if its original is. Whatever the
 * history has matched is compared too, which makes a trial of `content` exact at any rate.
 */
static void compare_sample(const struct comparison *in, unsigned shift)
{
	const struct fingerprint_set *set = in->set;
	uint64_t mask = (UINT64_C(1) << shift) - 1;

	for (const struct fingerprint *entry = set->entries; entry < set->entries + set->count;
	     entry++) {
		if (entry->flags & ENTRY_MOVED)
			compare(in, entry, 1);
		else if (!(entry->content.low64 & mask))
			compare(in, entry, (int64_t)mask + 1);
	}
}

/* --- Writes --- */

uint32_t id_source_hash(const struct id_source *source)
{
	return source->name ? XXH32(source->name, strlen(source->name), source->kind)
	                    : source->kind;
}

/* Several processes can share a row, whose verdict has to be that of the weakest. */
static void note_rules(struct topic_writes *writes, struct write_rules rules, msec now)
{
	const struct write_rules *old = &writes->rules;

	if (!rules.has_own_id)
		writes->plain_until = now + WEAKEST_LASTS;
	if (rules.has_no_acks)
		writes->no_acks_until = now + WEAKEST_LASTS;
	if (rules.has_own_id && now < writes->plain_until)
		return;
	rules.has_no_acks = now < writes->no_acks_until;
	if (rules.match != old->match || rules.observes != old->observes || rules.id != old->id)
		writes->records_under_rules = writes->observed_under_rules = writes->differing_ids =
		    writes->missing_ids = 0;
	writes->rules = rules;
}

static struct write_rules rules_of(const struct partition_write *write)
{
	return (struct write_rules){
	    .match = (uint8_t)write->fingerprints->rules.match,
	    .observes = write->observes_ids,
	    .has_ids = write->fingerprints->has_ids,
	    .id = write->fingerprints->has_ids ? id_source_hash(&write->rules->id) : 0,
	    .has_own_id = write->adopted.state,
	    .has_no_acks = !write->record_set.has_answer,
	    .waits_for_leader_only = write->record_set.durability == DURABILITY_LEADER,
	};
}

static unsigned count(struct topic_writes *writes, int32_t records, size_t bytes,
                      struct sample_table *samples, msec now)
{
	writes->records += records;
	writes->records_under_rules += records;
	return sample_table_shift(samples, &writes->rate,
	                          (size_t)records + bytes / BYTES_PER_WEIGHT, now);
}

void topic_writes_note_stored(struct topic_writes *writes, const struct partition_write *write,
                              const struct library *library, struct sample_table *samples, msec now)
{
	const struct fingerprint_set *set = write->fingerprints;
	struct comparison in = {
	    .writes = writes,
	    .set = set,
	    .samples = samples,
	    .conn = (uint32_t)set->conn->id,
	    .second = (uint32_t)(now / SECOND),
	    .reconnected =
	        library_pools_connections(library) ? set->history->last_close : set->conn->opened,
	    .awaits_retry = set->answer == ANSWER_NEVER ||
	                    (now - set->arrived >= SILENCE && library_keeps_connection(library))};

	note_rules(writes, rules_of(write), now);
	writes->has_fine_timestamps |= set->conn->has_fine_timestamps;
	writes->has_current_timestamps |= set->newest_timestamp > 0;

	unsigned shift = count(writes, set->count, write->record_set.plain_len, samples, now);
	if (!write->adopted.state)
		compare_sample(&in, shift);
	if (write->record_set.payload.bytes && id_candidates_want_batch(&writes->ids, shift)) {
		struct batch batch = payload_batch(&write->record_set.payload);

		id_candidates_read(&writes->ids, &batch,
		                   write->rules ? write->rules->id_header : NULL, samples,
		                   writes->seed);
	}
}

void topic_writes_note_ids(struct topic_writes *writes, const struct partition_write *write,
                           const struct id_counts *counts)
{
	note_rules(writes, rules_of(write), write->record_set.arrived);
	writes->differing_ids += (int64_t)counts->differing;
	writes->missing_ids += (int64_t)(counts->missing + counts->bad_json);
}

void topic_writes_note_observed(struct topic_writes *writes, const struct partition_write *write,
                                int64_t count)
{
	note_rules(writes, rules_of(write), write->record_set.arrived);
	writes->observed += count;
	writes->observed_under_rules += count;
}

void topic_writes_note_passed(struct topic_writes *writes, const struct batch *batch,
                              struct sample_table *samples, msec now)
{
	note_rules(writes, (struct write_rules){.has_own_id = true}, now);

	unsigned shift = count(writes, MAX(batch->count, 0), batch->bytes.len, samples, now);
	if (id_candidates_want_batch(&writes->ids, shift))
		id_candidates_read(&writes->ids, batch, NULL, samples, writes->seed);
}

/* --- Conclusions --- */

/* Among heartbeats, a new connection's first records look like retries. */
int64_t topic_writes_likely_duplicates(const struct topic_writes *writes)
{
	return writes->has_frequent_repeat ? 0 : writes->likely_duplicates;
}

bool topic_writes_repeat(const struct topic_writes *writes)
{
	return writes->repeats + writes->replays > 0 ||
	       writes->likely_duplicates > writes->records / RETRY_SHARE_DIVISOR;
}

/* Retries outrank the library, since an app can set timestamps, or send a record again itself. */
enum timestamps topic_writes_timestamps(const struct topic_writes *writes,
                                        const struct library *library)
{
	if (writes->rules.has_own_id || writes->rules.has_no_acks || writes->records == 0)
		return TIMESTAMPS_UNKNOWN;
	if (!writes->has_current_timestamps)
		return TIMESTAMPS_UNUSABLE;
	if (!writes->has_fine_timestamps)
		return writes->records < WHOLE_SECONDS_MIN ? TIMESTAMPS_UNKNOWN
		                                           : TIMESTAMPS_WHOLE_SECONDS;
	if (writes->kept + writes->renewed > 0 && writes->repeats == 0)
		return writes->renewed > writes->kept ? TIMESTAMPS_RENEWED : TIMESTAMPS_KEPT;
	return library_timestamps(library);
}
