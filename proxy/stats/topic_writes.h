/*
 * What the proxy has learned about one client's writes to one topic: how its timestamps behave,
 * whether its records repeat, and whether those repeats look like retries. It goes by the
 * fingerprints that every write has anyway, and of a fast client it takes a sample.
 */
#ifndef PROXY_STATS_TOPIC_WRITES_H
#define PROXY_STATS_TOPIC_WRITES_H

#include "proxy/core/produce/partition_write.h"
#include "proxy/stats/id_candidates.h"
#include "proxy/stats/library.h"

/* What protects a write. */
struct write_rules {
	uint8_t match; /* an enum match_level */
	bool observes, has_ids;
	uint32_t id;     /* the id_source_hash() of message.id, if it applies */
	bool has_own_id; /* whether it is adopted or not */
	bool has_no_acks, waits_for_leader_only;
};

struct topic_writes {
	struct span name;         /* its bytes follow the struct */
	struct write_rules rules; /* of the last write */
	msec plain_until, no_acks_until;
	int64_t records, records_under_rules;
	bool has_fine_timestamps, has_current_timestamps;
	struct sample_rate rate;
	uint64_t seed;
	int64_t compared;

	/* Each record whose content was seen before is one of these three. */
	int64_t retries;
	int64_t replays; /* a connection that has begun as an earlier one did */
	int64_t repeats;
	bool has_frequent_repeat; /* too often for any retry */

	int64_t likely_duplicates; /* retries that were written, scaled up from the sample */
	int64_t kept, renewed;     /* retries, by their timestamps */
	int64_t observed;          /* what dedup = observe has reported */
	int64_t observed_under_rules, differing_ids, missing_ids; /* under `rules` */
	int twin_conns; /* that have replayed a record down to its timestamp */
	uint32_t retry_conn, replay_conn, twin_conn; /* the last that did so */

	struct id_candidates ids;
	struct topic_writes *next;
};

uint32_t id_source_hash(const struct id_source *source);

/* Both take one allocation of topic_writes_size(), which the caller frees. */
struct topic_writes *topic_writes_new(struct span name, uint64_t client);
struct topic_writes *topic_writes_copy(const struct topic_writes *writes);
size_t topic_writes_size(struct span name);

/* For a write that has succeeded, before its fingerprint set is updated. */
void topic_writes_note_stored(struct topic_writes *writes, const struct partition_write *write,
                              const struct library *library, struct sample_table *samples,
                              msec now);
void topic_writes_note_ids(struct topic_writes *writes, const struct partition_write *write,
                           const struct id_counts *counts);
void topic_writes_note_observed(struct topic_writes *writes, const struct partition_write *write,
                                int64_t count);
/* For a batch that has its own producer ID, and is not adopted. */
void topic_writes_note_passed(struct topic_writes *writes, const struct batch *batch,
                              struct sample_table *samples, msec now);

enum timestamps topic_writes_timestamps(const struct topic_writes *writes,
                                        const struct library *library);
/* 0 if they cannot be told from the repeats that the client means. */
int64_t topic_writes_likely_duplicates(const struct topic_writes *writes);
/* Whether the client sends any content twice, other than by a retry. */
bool topic_writes_repeat(const struct topic_writes *writes);

#endif
