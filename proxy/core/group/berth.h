/* The commits that are held for one partition. */
#ifndef PROXY_CORE_GROUP_BERTH_H
#define PROXY_CORE_GROUP_BERTH_H

#include "proxy/core/group/inputs.h"
#include "proxy/core/group/trace.h"

/* Commits that come closer together than commit.delay divided by this are held as one. */
#define MARKS_PER_DELAY 16
#define MARKS_MAX (2 * MARKS_PER_DELAY)

struct berth {
	const struct member *member;
	struct mark *marks; /* oldest first */
	int mark_count;
	int64_t asked; /* the app's last commit */

	struct mark *due;
	msec writes_until; /* `due` waits for the writes that had come by then */

	/* Each is OFFSET_NONE at first. */
	int64_t ready, sent, released;
	char *ready_metadata; /* may be NULL */

	struct trail trail;
	UT_hash_handle hh;
	struct topic_partition tp;
};

struct berth *berth_new(const struct member *member, const struct topic_partition *tp);
/* Its trail must be clear. */
void berth_free(struct berth *berth);

void berth_hold(struct berth *berth, int64_t offset, struct span metadata, msec delay, msec now);
/* Makes the newest commit from before `made_by` due, unless an earlier one still is. */
void berth_ripen(struct berth *berth, msec made_by, msec now);
void berth_ripen_all(struct berth *berth, msec now);
/* Makes the due commit ready, and returns its offset. */
int64_t berth_free_due(struct berth *berth);
/* Makes all below `frontier` ready, as far as the app has committed it. */
void berth_advance(struct berth *berth, int64_t frontier);
/* When its oldest commit came; NEVER if it holds none. */
msec berth_held_since(const struct berth *berth);
bool berth_has_news(const struct berth *berth);

#endif
