/*
 * Decides when a repeat must be written after all, so that its key ends with the app's last record.
 *
 * A replay that is absorbed whole leaves every key as it was. Once one of its records is written,
 * the key has an old value, and needs the rest of the replay too. So a write that may be record set
 * of a replay leaves a marker for its key in the table, and only a new ID takes that away.
 *
 * The first record of a replay can also look new, if the table has never seen its ID. Then the sign
 * is that the same connection goes on to repeat an ID which it did not bring itself.
 *
 * Only registry.c calls these functions, with the lock held.
 */
#ifndef PROXY_CORE_IDS_KEYS_H
#define PROXY_CORE_IDS_KEYS_H

#include "proxy/base/clock.h"
#include "proxy/core/ids/recent.h"

struct claim;
struct claims;

struct keys {
	struct claim **chains; /* for each marked key, its latest write that has not settled */
	struct recent writers; /* by key, the connection that wrote it last */
	struct recent carried; /* the pairs of an ID and a connection that has brought it */
};

void keys_init(struct keys *keys);
void keys_free(struct keys *keys);

/* Call this before the claims are staked. It finds out whether their topic has markers. */
void keys_begin(struct claims *claims);
void keys_prefetch(const struct claims *claims, const struct claim *claim, msec now);
/* `stored_at` is when the repeat's original was stored, or up to a second later. */
bool keys_need_repeat(const struct claim *claim, msec stored_at, msec now);
void keys_absorbed(const struct claim *claim, msec stored_at);
/* The record is about to be sent. */
void keys_writing(struct claim *claim, msec now);
void keys_settled(struct claim *claim, bool stored, msec now);

#endif
