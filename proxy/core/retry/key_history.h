/*
 * What a client has itself written to a key since an unacknowledged record. If it sends on, off,
 * on, and gets no answer to the first, the third is a new change: absorbing it would leave the key
 * at off.
 *
 * Each partition has a summary of the keys with unacknowledged records or repeats. The summary is
 * built when it is first needed, and dropped whenever such records come or are stored.
 */
#ifndef PROXY_CORE_RETRY_KEY_HISTORY_H
#define PROXY_CORE_RETRY_KEY_HISTORY_H

#include "proxy/core/retry/history.h"

enum newer_value {
	NEWER_NONE,
	NEWER_UNACKNOWLEDGED, /* another value follows, but its own retry may be on the way */
	NEWER_ACKNOWLEDGED,   /* another value follows that has had a success, or may get one */
};

/* Among some records with one key: the last, and the last that has another content than it. */
struct last_values {
	uint64_t content;
	int64_t position, other_position;
};

void last_values_add(struct last_values *values, const struct fingerprint *entry);
/* Whether one of them has another content than the unacked record, and stands after it. */
bool last_values_follow(const struct last_values *values, const struct fingerprint *unacked);

/* `judging` is the fingerprint set that is being judged, whose decided entries count too. */
enum newer_value key_history_newer(const struct fingerprint_set *judging,
                                   const struct fingerprint *unacked);
/*
 * Whether the key of the original's entry now ends with an older value, because the retry of that
 * went unrecognised. The entry's own retry then has to be written too.
 */
bool key_history_is_older(const struct fingerprint_set *judging,
                          const struct fingerprint_set *original, const struct fingerprint *entry);
/* Adds an entry of the set that is being judged to the summary. */
void key_history_note(const struct fingerprint_set *set, const struct fingerprint *entry);
void key_history_forget(struct history_partition *partition);

/* An entry's place in the order of the log; last of all if that is not known. */
static inline int64_t key_history_position(const struct fingerprint *entry)
{
	return entry->offset == OFFSET_UNKNOWN ? OFFSET_PENDING : entry->offset;
}

#endif
