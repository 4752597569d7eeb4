/*
 * Decides which records repeat an ID. All threads share it, and it does no I/O.
 *
 * An ID goes into the table only once its record is stored. Until then it is reserved, in memory,
 * and a copy has to wait: it is a repeat if the record gets stored, and is written if it does not.
 * key_markers.h says which repeats are written for the sake of their keys.
 */
#ifndef PROXY_CORE_IDS_ID_INDEX_H
#define PROXY_CORE_IDS_ID_INDEX_H

#include <pthread.h>

#include "protocol/schema.h"
#include "proxy/core/ids/id_extract.h"
#include "proxy/core/ids/id_table.h"
#include "proxy/core/ids/key_markers.h"
#include "proxy/core/ids/log_progress.h"

/* These only grow. */
struct id_counts {
	uint64_t stored, repeats;
	uint64_t differing; /* repeats whose value is not the first one's */
	uint64_t missing, bad_json;
	uint64_t evicted;
	uint64_t read,
	    hidden; /* records that the follower has indexed, and that the filter took out */
	uint64_t unchecked; /* records that were judged before the log was read whole */
	uint64_t rewritten; /* known IDs that their keys needed again; these are not in `repeats` */
};

struct id_index {
	pthread_mutex_t lock;
	struct id_table table;
	uint64_t seed; /* for this cluster */
	uint64_t boot; /* differs after a reboot, which the table may have survived only in part */
	struct reservation **chains;
	struct key_markers keys;
	struct id_counts counts;
	struct log_progress progress; /* it has a lock of its own */
};

/* A record that has an ID, a key, or both. */
struct reservation {
	/* reservation_of() sets these. */
	struct id_entry entry;
	uint64_t key;  /* a hash; 0 for the null key */
	int32_t index; /* of the record, for the caller */
	bool lacks_id, is_tombstone;

	bool is_repeat;    /* and so it is not to be written */
	bool is_new;       /* as far as the table knows, it is not part of a replay */
	bool is_chained;   /* it is in the ID index's chains, and so blocks copies */
	bool is_latest;    /* it is in the chains of key_markers.h */
	bool is_unordered; /* the log may have it before or after another write of its key */
	struct reservations *reservations; /* set by reservations_take() */
	struct reservation *next, *next_for_key;
};

/* The reservations of one record set. */
struct reservations {
	struct id_index *id_index;
	msec window;

	/* The caller sets these. */
	uint64_t topic; /* a hash, like that of a key */
	bool id_is_key;
	bool follows_log;
	msec read_until; /* an ID from before then that was never read is no longer in the log */
	bool is_resent;  /* the records are from the journal, and all will be sent */
	/* The record sets of one queue reach the log in the order of their reservations. */
	const void *queue;
	int64_t connection;
	msec connected_at;
	const void *transaction; /* that the records go into, or NULL */

	bool produced; /* the records are in that transaction by now */
	msec reserved_at;
	msec markers_until;        /* the topic has no marker that lasts longer */
	struct id_counts counts;   /* of this record set alone */
	struct reservations *next; /* for the owner */
	int32_t count, capacity;
	struct reservation items[];
};

/* Keeps a tombstone's ID apart, so that it never absorbs a value. It is its own inverse. */
static inline XXH128_hash_t tombstone_id(XXH128_hash_t id)
{
	return (XXH128_hash_t){.low64 = id.low64, .high64 = ~id.high64};
}

/* Whether the later records can only be stored if the earlier ones are. */
static inline bool reservations_end_together(const struct reservations *earlier,
                                             const struct reservations *later)
{
	return earlier == later ||
	       (earlier->produced && earlier->transaction == later->transaction);
}

void id_index_init(struct id_index *id_index, struct id_table table);
void id_index_free(struct id_index *id_index);
struct id_counts id_index_counts(struct id_index *id_index);
void id_index_count_hidden(struct id_index *id_index, int64_t records);

/*
 * Turns the seed for a topic's name into one for that topic ID, so that IDs die with their topic.
 * It stays as it is for a topic without an ID, and for the first ID that the index sees under the
 * name.
 */
uint64_t id_index_topic_seed(struct id_index *id_index, uint64_t seed, struct uuid topic_id,
                             msec window, msec now);

/* For a topic's name: the seed for an ID that counts within one setting of message.id. */
uint64_t id_index_source_seed(const struct id_index *id_index, const struct id_source *source);
/* Hashes a record's ID, value and key. An ID that is missing or bad is added to `counts`. */
struct reservation reservation_of(const struct record *record, const struct id_source *source,
                                  uint64_t seed, struct id_counts *counts);

/* Charged to POOL_REQUESTS. The caller fills in `count` items, and what is missing or bad. */
struct reservations *reservations_new(struct id_index *id_index, int32_t capacity, msec window);
/*
 * Sets `is_repeat` on the repeats, and reserves the other IDs. Returns false, with nothing done, if
 * another record set has reserved one of the IDs. Such a record counts as a repeat instead without
 * `may_wait`, or if both are in one transaction, where they are stored or aborted together.
 */
MUST_CHECK bool reservations_take(struct reservations *reservations, bool may_wait, msec now);
void reservations_produced(struct reservations *reservations);
/* Puts the IDs in the table if their records were stored, and frees `reservations`, or NULL. */
void reservations_settle(struct reservations *reservations, bool stored, msec now);

#endif
