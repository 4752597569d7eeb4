/*
 * One client's recent records, by which its retries are recognised. A history does no I/O and
 * reads no clock. This is the bookkeeping; the rules are in match.c. A set's life is:
 *
 *   new --> record --> open --> history_judge() --> stored or failed --+--> retire
 *                       |                                              |
 *                       +-----------> answered, at any time -----------+
 *
 * Until it is retired, a set belongs to its caller. Then it belongs to the history, which forgets
 * it after retry.window, or sooner for lack of room. Forgetting can cost a duplicate, never a
 * record.
 *
 * Records are indexed only once something has to be looked up, which without a fault is never.
 */
#ifndef PROXY_CORE_RETRY_HISTORY_H
#define PROXY_CORE_RETRY_HISTORY_H

#include "protocol/schema.h"
#include "proxy/core/retry/fingerprint_index.h"
#include "proxy/core/retry/history_conn.h"

/* librdkafka's queue holds 100,000 records by default, and all of them can be in doubt. */
#define ANSWERED_PER_CONN 131072
/* A timestamp that is further from the proxy's clock is one that the app has made up. */
#define CLOCK_TOLERANCE (10 * MINUTE)

struct key_check;

/* What all histories on one thread share. */
struct history_table {
	struct history *first;
	struct fingerprint_set *answered, *unanswered; /* retired sets, oldest first */
	size_t size;                                   /* what it has of POOL_TABLES */
	size_t fair_size;                              /* what it may keep when the pool is full */
	msec window;
	uint64_t seed;
	/* Records forgotten for lack of memory. */
	uint64_t evicted_answered, evicted_unacked;

	/* The owner sets this, unless no topic has a second writer. key_check_finish() follows. */
	void (*check_keys)(struct history *history, struct key_check *check);
	uint64_t checks;                    /* how many have begun */
	struct open_key_check *open_checks; /* by serial */
};

/* A partition, as long as one of its fingerprint sets lasts. */
struct history_partition {
	struct history_table *histories;
	uint64_t seed;        /* for contents; the same for all partitions of a topic */
	uint64_t salt;        /* for unacked records; this partition's own */
	struct uuid topic_id; /* under which its records were stored; zero if unknown */
	unsigned sets;
	bool is_kept;                        /* see history_table_keep() */
	struct fingerprint_set *judged;      /* in that order */
	struct fingerprint_set *judging;     /* it has begun to be, and waits */
	struct fingerprint_set *last_queued; /* while it is not judged */
	size_t unacked_count;                /* entries that await a retry, SPENT ones included */
	int64_t last_spent; /* the offset of the record judged last, if that was absorbed */
	/* The newest DATED timestamp, its connection's ID, and the newest of any other. */
	int64_t newest_timestamp, newest_conn, other_conn_timestamp;
	int64_t forgotten_offset; /* no acknowledged record with a key was forgotten above this */
	int64_t forgotten_timestamp; /* nor any newer than this, and none has failed */
	struct key_history *keys;    /* see key_history.h */
	bool keys_known;
	bool has_repeats;    /* some entry has had ENTRY_REPEAT */
	uint64_t open_check; /* its serial, or 0 */
	UT_hash_handle hh;
	struct topic_partition tp;
};

struct history {
	struct history_table *histories;
	struct history_partition *partitions;
	struct fingerprint_set *sets; /* the judged ones, in that order */
	size_t entries;               /* in those */

	struct fingerprint_index contents, unacked;
	struct fingerprint_set *first_unindexed;
	msec last_lookup;

	/*
	 * Only records from around a reconnect can be retries by timestamp, so those that are newer
	 * than reconnect_timestamp need no lookup.
	 */
	msec last_connect, last_close;
	int64_t newest_conn;
	int64_t newest_timestamp, reconnect_timestamp;
	/* The newest of the originals whose place a record with another timestamp has taken. */
	int64_t replaced_timestamp;

	/*
	 * False, and the copy waits, until metadata from `since` or later shows the same topic ID.
	 */
	bool (*topic_is_current)(struct history *history, const struct topic_partition *tp,
	                         msec since);

	struct history_conn *before_restart;
	struct closes closes[CLOSE_BROKEN]; /* by kind */
	int hidden_closes;                  /* connections with close_may_hide */
	msec hidden_opened;                 /* none of those was opened earlier */
	struct history *prev, *next;        /* on its history table */
};

void history_table_init(struct history_table *histories, const struct proxy_config *config,
                        uint64_t seed);
/* Forgets what is too old or does not fit. */
void history_table_tidy(struct history_table *histories, msec now);

/* Accounts for a part of a history whose memory has changed from `before` to `after` bytes. */
void history_table_resize(struct history_table *histories, size_t before, size_t after);
/*
 * Moves memory from POOL_REQUESTS to the history table. What a fingerprint set needs counts as part
 * of its request until it is retired, because only then can eviction free it.
 */
void history_table_keep(struct history_table *histories, size_t size);

void history_init(struct history *history, struct history_table *histories);
/* All fingerprint sets must be retired, and all connections closed. */
void history_free(struct history *history);
/* NULL if it has no fingerprint set for that partition. */
struct history_partition *history_partition(const struct history *history,
                                            const struct topic_partition *tp);
size_t history_unacked(const struct history *history);
/* Gives back the memory of an index that is no longer used. */
void history_tidy(struct history *history, msec now);

/* `conn` is NULL for a set from the journal. The set is charged to POOL_REQUESTS at first. */
struct fingerprint_set *fingerprints_new(struct history *history, struct history_conn *conn,
                                         const struct topic_partition *tp, int32_t count, msec now);
size_t fingerprints_size(int32_t count);
/* What a set that has just been opened has added to POOL_REQUESTS. */
size_t fingerprints_request_size(const struct fingerprint_set *set);
void fingerprints_record(struct fingerprint_set *set, int32_t index, const struct record *record,
                         uint64_t salt);
/*
 * For a batch with its own producer ID, once its records are in. They then match only those of the
 * same batch, and have the producer ID in place of their timestamps.
 */
void fingerprints_add_sequence(struct fingerprint_set *set, struct producer_seq seq);
/* Whether the journal has had records of that producer ID. */
bool history_had_producer_id(const struct history *history, const struct topic_partition *tp,
                             int64_t producer_id);
/* Called when all records are in. A fingerprint set with `acks` of 0 is answered by this. */
void fingerprints_open(struct fingerprint_set *set, struct retry_rules rules, int16_t acks,
                       msec wall);
/* For a fingerprint set that was never opened. */
void fingerprints_discard(struct fingerprint_set *set);

/* The partition may lack what was stored: its topic was made again, or its log cut short. */
void history_forget_stored(struct history *history, const struct topic_partition *tp);

/* Makes a set's entries known to later lookups. history_judge() does this when it is done. */
void fingerprints_publish(struct fingerprint_set *set);
/*
 * These two are for a judged set that is split into several batches. The first makes a judged set
 * of `count` pending entries, from index `from` on. Once that is stored, the second drops those
 * entries from the whole set, and returns the next index.
 */
struct fingerprint_set *fingerprints_copy_pending(const struct fingerprint_set *set, int32_t from,
                                                  int32_t count);
int32_t fingerprints_drop_pending(struct fingerprint_set *set, int32_t from, int32_t count);
/* For a pending entry of a judged fingerprint set, whose record will not be written after all. */
void fingerprints_skip_entry(struct fingerprint_set *set, int32_t index);
/* Entries that were pending now start at `base_offset`, which may be OFFSET_UNKNOWN. */
void fingerprints_stored(struct fingerprint_set *set, int64_t base_offset);
void fingerprints_failed(struct fingerprint_set *set);
/* Of the first record, if all are contiguous in the log; else OFFSET_UNKNOWN. */
int64_t fingerprints_base_offset(const struct fingerprint_set *set);

/* `error_left` says that an error was sent, after which a retry may use the same connection. */
void fingerprints_answered(struct fingerprint_set *set, enum answer_state answer, bool error_left,
                           msec now);
/* Hands over a set that is settled and answered. This may free it at once, and others too. */
void fingerprints_retire(struct fingerprint_set *set, msec now);

/* --- For the rules and for recovery --- */

/* A record with a later timestamp than this cannot repeat one of another connection. */
int64_t fingerprints_repeat_limit(const struct fingerprint_set *set);
void history_index(struct history *history, msec now);
/* Marks an entry GONE. This frees a retired fingerprint set that has no other. */
void fingerprints_drop_entry(struct fingerprint_set *set, int32_t index);

static inline uint64_t unacked_hash(const struct history_partition *partition,
                                    const struct fingerprint *entry)
{
	return entry->content.high64 ^ partition->salt;
}

#endif
