/*
 * Decides when a repeat must be written after all, so that its key ends with the app's last record.
 *
 * A replay that is absorbed whole leaves every key as it was. Once one of its records is written,
 * the key has an old value, and needs the rest of the replay too. So a write that may be part of a
 * replay leaves a marker for its key in the table, and only a new ID removes it.
 *
 * The first record of a replay can also look new, if the table has never seen its ID. The sign of a
 * replay is then that the same connection goes on to repeat an ID that it did not send itself.
 *
 * These functions need the lock of the ID index.
 */
#ifndef PROXY_CORE_IDS_KEY_MARKERS_H
#define PROXY_CORE_IDS_KEY_MARKERS_H

#include "proxy/base/clock.h"
#include "proxy/core/ids/recent_cache.h"

struct reservation;
struct reservations;

struct key_markers {
	/* For each key with a marker, its latest write that has not settled. */
	struct reservation **chains;
	struct recent_cache writers;  /* by key, the connection that wrote it last */
	struct recent_cache sent_ids; /* pairs of an ID and a connection that has sent it */
};

void key_markers_init(struct key_markers *keys);
void key_markers_free(struct key_markers *keys);

/* Call this before the IDs are reserved. It finds out whether their topic has markers. */
void key_markers_begin(struct reservations *reservations);
void key_markers_prefetch(const struct reservations *reservations,
                          const struct reservation *reservation, msec now);
/* `stored_at` is when the repeat's original was stored, or up to a second later. */
bool key_markers_need_repeat(const struct reservation *reservation, msec stored_at, msec now);
void key_markers_absorbed(const struct reservation *reservation, msec stored_at);
/* The record is about to be sent. */
void key_markers_writing(struct reservation *reservation, msec now);
void key_markers_settled(struct reservation *reservation, bool stored, msec now);
/* The record was read from the log, and may be another instance's. */
void key_markers_read(const struct reservation *reservation, msec now);

#endif
