/*
 * Finds out whether another writer has given the key of an unacknowledged record a new value. If
 * so, a copy with a new timestamp may be the app's next change, and absorbing it would leave the
 * key at the other value.
 *
 * A history knows only its own client's records. So it begins a check, which has their offsets and
 * the keys in question. The owner tells the check where the partition ends, and what is stored at
 * the other offsets. An offset that stays unknown counts as a new value of every key.
 *
 * A check does no I/O, and points into no history, so it can pass between threads. It is charged
 * to POOL_REQUESTS, like the copy that waits for it.
 */
#ifndef PROXY_CORE_RETRY_KEY_CHECK_H
#define PROXY_CORE_RETRY_KEY_CHECK_H

#include "proxy/core/retry/key_history.h"

struct offset_range {
	int64_t from, to;
};

struct key_check {
	struct history_table *histories; /* where it began */
	uint64_t serial;                 /* within that */
	uint64_t seed, salt;
	int64_t position; /* all offsets below it are known */
	int64_t end;      /* OFFSET_UNKNOWN until the owner sets it */
	struct checked_key *keys;
	struct offset_range *known; /* sorted; those before `next_known` are passed */
	size_t known_count, next_known, known_capacity;
	struct topic_partition tp;
};

/*
 * Whether a check that began after the copy came has covered the original. If not, this begins a
 * check as soon as it can, and the copy has to wait.
 */
MUST_CHECK bool key_check_is_done(const struct fingerprint_set *copy,
                                  const struct fingerprint_set *original);

/* Returns the lowest offset that is still unknown, or else the end. */
int64_t key_check_next(struct key_check *check);
/* Feed the log in order. key_check_pass() skips offsets that have no record any more. */
void key_check_record(struct key_check *check, const struct record *record);
void key_check_pass(struct key_check *check, int64_t offset);
/* For a log that cannot be read: adds what the clients of one thread are known to have written. */
void key_check_consult(struct key_check *check, const struct history_table *histories);

/*
 * Gives the history the result, and frees the check. Call it on the thread where the check began.
 */
void key_check_finish(struct key_check *check);
void key_check_free(struct key_check *check);
/* For a partition that is about to be freed. The result of its open check is then dropped. */
void key_check_detach(struct history_partition *partition);

#endif
