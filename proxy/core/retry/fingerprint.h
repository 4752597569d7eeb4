/*
 * What the history remembers of records. A fingerprint set stands for the records that one request
 * brought for one partition, and outlives their payload.
 */
#ifndef PROXY_CORE_RETRY_FINGERPRINT_H
#define PROXY_CORE_RETRY_FINGERPRINT_H

#include <xxhash.h>

#include "proxy/config/config.h"
#include "proxy/core/record/record_set.h"

#define OFFSET_UNKNOWN (-1)
/* Still to be written, and so later than every record that is stored. */
#define OFFSET_PENDING INT64_MAX

#define ENTRY_KEY_MASK ((UINT64_C(1) << 56) - 1)

/* These are stored in the journal. */
enum {
	/* The entry stands for no record: its write failed, or a later copy has taken its place. */
	ENTRY_GONE = 0x01,
	/* It took the place of an earlier entry. */
	ENTRY_MOVED = 0x02,
	/* The record may have backed a success before its entry moved here. */
	ENTRY_SPENT = 0x04,
	/* The client's clock gave its timestamp, to the millisecond. */
	ENTRY_DATED = 0x08,
	/* Its key has had another value since, or may have. */
	ENTRY_SUPERSEDED = 0x10,
	/* This fingerprint set does not write it. */
	ENTRY_ABSORBED = 0x20,
	/* It came in the first request of a connection that has closed in good order. */
	ENTRY_FIRST = 0x40,
	/* It was written though the log may have had it: a retry that no rule could vouch for. */
	ENTRY_REPEAT = 0x80,
};

/* Each record in the log has at most one entry that is not GONE. */
struct fingerprint {
	XXH128_hash_t content; /* of topic, key, value and headers */
	int64_t timestamp;     /* the client's */
	int64_t offset;
	uint64_t key : 56; /* a hash; 0 for the null key */
	uint64_t flags : 8;
};

/* Where a MOVED entry came from, for the journal. */
struct moved_from {
	uint64_t serial;
	int32_t index;
};

enum answer_state {
	ANSWER_OPEN,
	ANSWER_SUCCESS, /* it has left, or the request had acks=0 */
	ANSWER_NEVER,   /* an error has left, or the connection has closed */
};

struct fingerprint_set {
	struct history *history;
	struct history_partition *partition;
	struct history_conn *conn;
	struct conn_partition *conn_partition; /* NULL for a set from the journal */
	struct retry_rules rules;
	enum answer_state answer;
	bool is_late;    /* it came just after its connection resumed */
	bool is_first;   /* for its partition, right at the start of its connection */
	bool has_copies; /* some record is a retry from another connection, or may be */
	bool has_twin;   /* another process has repeated a record while its connection was open */
	bool topic_is_current; /* as far as its arrival */
	bool has_ids;          /* its topic has message.id */
	bool keyless;          /* it is known that no record has a key */
	bool leader_only;      /* its records need not have reached any follower */
	bool judged, settled, retired;
	int32_t count;
	int32_t decided;  /* how many entries have been looked up */
	int32_t absorbed; /* with ENTRY_ABSORBED; not kept for a set from the journal */
	int32_t live;     /* entries that are not GONE */
	struct fingerprint_set *predecessor, *follower; /* in its partition, until it is judged */
	msec arrived;
	msec refused_at; /* when an error left for it; NEVER if none did */
	msec retired_at;
	msec newest_original; /* when the last came of those that it repeats */
	int64_t oldest_timestamp, newest_timestamp; /* of DATED entries */
	int64_t oldest_new_before; /* its connection's oldest_answered_new when it came */

	/* For key_check.c. A check's serial is above those of all that began earlier. */
	uint64_t salt;
	uint64_t checks_before, open_check, last_check;
	int64_t checked_until;

	/* For the journal. */
	uint64_t serial, position;
	struct moved_from *moved_from;

	struct index_node *content_nodes, *unacked_nodes;        /* while it is indexed */
	struct fingerprint_set *prev, *next;                     /* in its history, once judged */
	struct fingerprint_set *partition_prev, *partition_next; /* in its partition, likewise */
	struct fingerprint_set *conn_prev, *conn_next;           /* once retired with a success */
	struct fingerprint_set *lru_prev, *lru_next;             /* once retired */
	struct fingerprint entries[];
};

/* The fields are set in place, since a copy of the struct would stall on the stores that made it.
 */
static inline void fingerprint_make(struct fingerprint *entry, const struct record *record,
                                    uint64_t seed)
{
	uint64_t key = record->key.data
	                   ? XXH3_64bits_withSeed(record->key.data, record->key.len, seed) | 1
	                   : 0;

	entry->timestamp = record->timestamp;
	entry->offset = OFFSET_PENDING;
	entry->key = key & ENTRY_KEY_MASK;
	entry->flags = 0;
	entry->content = XXH3_128bits_withSeed(record->content.data, record->content.len, seed);
}

/* The entry's request has failed, so a retry is to be expected. */
static inline bool entry_awaits_retry(const struct fingerprint_set *set,
                                      const struct fingerprint *entry)
{
	return set->answer == ANSWER_NEVER && !(entry->flags & ENTRY_GONE);
}

/* A record that was written, or is about to be, and for which no success has left or can leave. */
static inline bool entry_is_unacked(const struct fingerprint_set *set,
                                    const struct fingerprint *entry)
{
	return entry_awaits_retry(set, entry) && !(entry->flags & ENTRY_SPENT);
}

#endif
