/*
 * What its own client has written to a credit's key since. One that sends on, off, on, and hears
 * nothing of the first, means the third as news: absorbing it would leave the key at off.
 *
 * This is a summary per track, of the keys that have credits or repeats. It is made when it is
 * first needed, and thrown away whenever stored records become credits, or credits are stored.
 */
#ifndef PROXY_CORE_RETRY_LATEST_H
#define PROXY_CORE_RETRY_LATEST_H

#include "proxy/core/retry/ledger.h"

enum news {
	NEWS_NONE,
	NEWS_UNACKNOWLEDGED, /* another value follows, but its own retry may be on the way */
	NEWS_ACKNOWLEDGED,   /* another value follows that has had a success, or may get one */
};

/* Of some records with one key: the last, and the last with another content. */
struct last_values {
	uint64_t content;
	int64_t position, other_position;
};

void last_values_add(struct last_values *values, const struct entry *entry);
/* Whether one of them has another content than the credit, and stands after it. */
bool last_values_follow(const struct last_values *values, const struct entry *credit);

/* `judging` is the run that is being judged, whose decided entries count too. */
enum news latest_news(const struct run *judging, const struct entry *credit);
/*
 * Whether the key of the original's entry now ends with an older value, because the retry of that
 * went unrecognised. The entry's own retry then has to be written too.
 */
bool latest_is_older(const struct run *judging, const struct run *original,
                     const struct entry *entry);
/* Takes in an entry of the run that is being judged. */
void latest_note(const struct run *run, const struct entry *entry);
void latest_forget(struct track *track);

/* An entry's place in the order of the log; last of all if that is not known. */
static inline int64_t latest_position(const struct entry *entry)
{
	return entry->offset == OFFSET_UNKNOWN ? OFFSET_PENDING : entry->offset;
}

#endif
