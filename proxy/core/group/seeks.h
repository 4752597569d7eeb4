/*
 * Follows an app that does not read on from where it was: it seeks, or resets an offset that is out
 * of range. Going back skips nothing. Going forward looks the same as keeping a position past
 * records that are unfinished or whose outputs were aborted, so it needs proof.
 *
 *   The app                               The gate
 *   resets an offset that is gone         commits the new position, as it does a first one
 *   reads its own commit back             answers with that, though it is held or negative
 *
 * And for transactions:
 *
 *   reads from before its offset          writes outputs plainly up to the next commit
 *   commits a lower one before it reads   commits that as a first position
 *   begins beyond its offset              withholds the records and makes it rejoin; if it
 *                                         keeps doing so, the link gives up transactions
 *
 * The gate_ functions of seeks.c are declared in gate.h. The rest is for the gate.
 */
#ifndef PROXY_CORE_GROUP_SEEKS_H
#define PROXY_CORE_GROUP_SEEKS_H

#include "proxy/core/group/gate.h"

enum seek_verdict {
	SEEK_MAY_SKIP,
	SEEK_AWAITS_FETCH, /* it succeeds, and is committed once the app fetches from there */
	SEEK_IS_COMMITTED, /* as a first position, which the app's commit must wait for */
};

/* For every commit, as it arrives. */
void seeks_note_commit(struct gate *gate, const struct offset_commit_request *commit);
/* For an offset that no transaction may commit, of an input whose committed offset is known. */
enum seek_verdict seeks_judge_commit(struct gate *gate, const struct offset_commit_request *commit,
                                     struct input *input, int64_t offset);
void seeks_note_delivery(struct gate *gate, struct input *input);
/* For a Fetch of an input that is not rewound, by a member that need not rejoin yet. */
void seeks_note_fetch_ahead(struct gate *gate, struct input *input, msec now);

#endif
