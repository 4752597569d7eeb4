/*
 * One client's recent records, by which its retries are recognised. It does no I/O and reads no
 * clock. This is the bookkeeping; the rules are in match.c.
 *
 *   run_new --> run_record --> run_open --> ledger_judge --> run_stored or run_failed --+
 *                                 +-------> run_answered, at any time ------------------+-->
 * retired
 *
 * Until it is retired, a run belongs to its caller. Then it is the ledger's, which forgets it after
 * retry.window, or sooner for lack of room. Forgetting can cost a duplicate, never a record.
 *
 * Records are indexed only once something has to be looked up, which on a good day is never.
 */
#ifndef PROXY_CORE_RETRY_LEDGER_H
#define PROXY_CORE_RETRY_LEDGER_H

#include "proxy/core/retry/contact.h"
#include "proxy/core/retry/index.h"

/* librdkafka's queue holds 100,000 records by default, and all of them can be in doubt. */
#define ANSWERED_PER_CONTACT 131072

struct key_check;

/* What all ledgers on one thread share. */
struct shelf {
	struct ledger *ledgers;
	struct run *answered, *unanswered; /* the retired runs, oldest first */
	size_t size;
	size_t fair_size; /* what it may keep when the pool is full */
	msec window;
	uint64_t seed;
	/* Records forgotten for lack of memory. */
	uint64_t evicted_answered, evicted_credits;

	/* The owner sets this, unless no topic has a second writer. key_check_finish() follows. */
	void (*check_keys)(struct ledger *ledger, struct key_check *check);
	uint64_t checks;       /* how many have begun */
	struct track *checked; /* those with an open one */
};

/* A partition, as long as one of its runs lasts. */
struct track {
	uint64_t seed; /* for contents; the same for all partitions of a topic */
	uint64_t salt; /* for credits; this partition's own */
	unsigned runs;
	struct run *judged;      /* in that order */
	struct run *judging;     /* it has begun to be, and waits */
	struct run *last_queued; /* while it is not judged */
	size_t credits;          /* entries that await a retry, SPENT ones included */
	int64_t last_spent;      /* the offset of the record judged last, if that was absorbed */
	/* The newest DATED timestamp, its contact's ID, and the newest from any other contact. */
	int64_t newest_timestamp, newest_contact, runner_up_timestamp;
	int64_t forgotten_offset; /* no acknowledged record with a key was forgotten above this */
	int64_t forgotten_timestamp; /* nor any that is newer than this */
	struct latest *latest;       /* see latest.h */
	bool latest_known;
	bool has_repeats;    /* some entry has had ENTRY_REPEAT */
	uint64_t open_check; /* its serial, or 0 */
	struct track *check_prev, *check_next;
	UT_hash_handle hh;
	struct topic_partition tp;
};

struct ledger {
	struct shelf *shelf;
	struct track *tracks;
	struct run *runs; /* the judged ones, in that order */
	size_t entries;   /* in those */

	struct index contents, credits;
	struct run *first_unindexed;
	msec last_lookup;

	/* Only records from around a reconnect can be retries by timestamp, so those that are newer
	 * than doubted_timestamp need no lookup. */
	msec last_connect;
	int64_t newest_contact;
	int64_t newest_timestamp, doubted_timestamp;

	/* Whether the topic has not been made again, as of `since` or later. If not, it waits. */
	bool (*topic_is_current)(struct ledger *ledger, const struct topic_partition *tp,
	                         msec since);

	struct contact *before_restart;
	struct closes closes[CLOSE_BROKEN]; /* by kind */
	int hidden_closes;                  /* contacts with close_may_hide */
	struct ledger *prev, *next;         /* on its shelf */
};

void shelf_init(struct shelf *shelf, const struct proxy_config *config, uint64_t seed);
/* Forgets what is too old or does not fit. */
void shelf_tidy(struct shelf *shelf, msec now);

void ledger_init(struct ledger *ledger, struct shelf *shelf);
/* All runs must be retired, and all contacts closed. */
void ledger_free(struct ledger *ledger);
/* NULL if it has no run for that partition. */
struct track *ledger_track(const struct ledger *ledger, const struct topic_partition *tp);
size_t ledger_credits(const struct ledger *ledger);
/* Gives back the memory of an index that is no longer used. */
void ledger_tidy(struct ledger *ledger, msec now);

/* `contact` is NULL for a run from the journal. The run is charged to POOL_REQUESTS at first. */
struct run *run_new(struct ledger *ledger, struct contact *contact,
                    const struct topic_partition *tp, int32_t count, msec now);
size_t run_size(int32_t count);
void run_record(struct run *run, int32_t index, const struct record *record, uint64_t salt);
/* Called when all records are in. A run with `acks` of 0 is answered by this. */
void run_open(struct run *run, struct retry_rules rules, int16_t acks, msec wall);
/* For a run that was never opened. */
void run_discard(struct run *run);

/* The partition's topic has been made again, so it no longer has what was stored. */
void ledger_forget_stored(struct ledger *ledger, const struct topic_partition *tp);

/* Makes a run's entries known to later lookups. ledger_judge() does this when it is through. */
void run_publish(struct run *run);
/*
 * For a judged run that is written in slices. The first makes a judged run of `count` pending
 * entries, from index `from` on. Once that is stored, the second drops them here, and returns the
 * next index.
 */
struct run *run_copy_pending(const struct run *run, int32_t from, int32_t count);
int32_t run_drop_pending(struct run *run, int32_t from, int32_t count);
/* For a pending entry of a judged run, whose record will not be written after all. */
void run_skip_entry(struct run *run, int32_t index);
/* Entries that were pending now start at `base_offset`, which may be OFFSET_UNKNOWN. */
void run_stored(struct run *run, int64_t base_offset);
void run_failed(struct run *run);
/* Of the first record, if all are contiguous in the log; else OFFSET_UNKNOWN. */
int64_t run_base_offset(const struct run *run);

/* `error_left` tells an error answer, after which a retry may use the same connection, from none.
 */
void run_answered(struct run *run, enum answer_state answer, bool error_left, msec now);
/* Hands over a run that is settled and answered. It may be freed at once, and so may others. */
void run_retire(struct run *run, msec now);

/* For match.c and for recovery. */
/* No record that is newer can repeat one that another contact has brought. */
int64_t run_doubted_timestamp(const struct run *run);
void ledger_index(struct ledger *ledger, msec now);
/* Marks an entry GONE. This frees a retired run that has no other. */
void run_drop_entry(struct run *run, int32_t index);

static inline uint64_t credit_hash(const struct track *track, const struct entry *entry)
{
	return entry->content.high64 ^ track->salt;
}

#endif
