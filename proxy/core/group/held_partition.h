/* The commits that are held for one partition. */
#ifndef PROXY_CORE_GROUP_HELD_PARTITION_H
#define PROXY_CORE_GROUP_HELD_PARTITION_H

#include "proxy/core/group/assignment.h"
#include "proxy/core/group/trace.h"

/* Commits that come closer together than commit.delay divided by this are held as one. */
#define OFFSETS_PER_DELAY 16
#define OFFSETS_MAX (2 * OFFSETS_PER_DELAY)

struct held_partition {
	const struct member *member;
	struct held_offset *offsets; /* oldest first */
	int offset_count;
	int64_t requested; /* the app's last commit */

	struct held_offset *due;
	msec writes_until; /* `due` waits for the writes that had come by then */

	/*
	 * The offsets that may be released, that are being sent, and that the coordinator has. Each
	 * is OFFSET_NONE at first.
	 */
	int64_t ready, sent, released;
	char *ready_metadata; /* may be NULL */

	struct trace_partition traced;
	UT_hash_handle hh;
	struct topic_partition tp;
};

struct held_partition *held_partition_new(const struct member *member,
                                          const struct topic_partition *tp);
/* trace_partition_clear() must have been called on `traced`. */
void held_partition_free(struct held_partition *held);

void held_partition_hold(struct held_partition *held, int64_t offset, struct span metadata,
                         msec delay, msec now);
/* Makes the newest commit from before `made_by` due, unless an earlier one still is. */
void held_partition_make_due(struct held_partition *held, msec made_by, msec now);
void held_partition_make_all_due(struct held_partition *held, msec now);
/* Makes the due commit ready, and returns its offset. */
int64_t held_partition_free_due(struct held_partition *held);
/* Makes all below `frontier` ready, as far as the app has committed it. */
void held_partition_advance(struct held_partition *held, int64_t frontier);
/* Makes a first commit ready at once if it goes back from the coordinator's `committed`. */
void held_partition_go_back(struct held_partition *held, int64_t committed);
/* Of the app's last commit. */
const char *held_partition_metadata(const struct held_partition *held);
/* When its oldest commit came; NEVER if it holds none. */
msec held_partition_held_since(const struct held_partition *held);
bool held_partition_can_release(const struct held_partition *held);

#endif
