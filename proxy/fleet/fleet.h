/*
 * This instance's part in a fleet, on the main thread.
 *
 *    fleet_topic.c  finds or creates the fleet's topic, whose partitions are the shards
 *    membership.c   keeps the instance in the fleet's group, and gets the map of shards
 *    inquiry.c      finds out from the other members when only this one has lost Kafka
 *    shard.c        takes up and hands over shards as the map says, and keeps their leases
 *    shard_log.c    reads and appends a shard's claims
 *    view.c         is what the workers call
 */
#ifndef PROXY_FLEET_FLEET_H
#define PROXY_FLEET_FLEET_H

#include "proxy/auth/fleet_key.h"
#include "proxy/core/retry/history_conn.h"
#include "proxy/fleet/fleet_topic.h"
#include "proxy/fleet/inquiry.h"
#include "proxy/fleet/membership.h"
#include "proxy/fleet/shard.h"

#define TAKEOVERS_KEPT 16

struct fleet_setup {
	const struct config *config;
	struct upstream upstream;    /* without a metadata cache */
	void (*joined)(void *owner); /* the first map has come */
	void *owner;
};

struct past_takeover {
	int shard;
	struct address from;
	bool planned;
	msec at;
};

struct unreachable_member {
	int64_t instance;
	msec since, until; /* the first and the last failure */
};

struct fleet {
	struct fleet_setup setup;
	struct fleet_key key;
	int64_t instance, digest;
	ARRAY_OF(struct fleet_worker *) workers;
	struct fleet_topic topic;
	struct membership membership;
	struct inquiry inquiry;
	struct timer timer;
	bool started, draining, stopped;

	struct shard_map map; /* the last one */
	int32_t generation;
	int own_index;      /* in the map */
	const char *misfit; /* why the last map was of no use to this instance; or NULL */
	uint64_t view_serial;
	bool view_is_stale;
	bool has_released;             /* a shard, since it last asked to join */
	bool lacks_proof;              /* some shard has no lease */
	ARRAY_OF(struct shard) shards; /* made at the first map, before any worker hears of them */

	/* Metadata has been answered without a break from the first time to the second. */
	msec reached_since, reached_at;
	msec halved_at; /* the shards' counts of writes */

	/* The workers read these too. */
	_Atomic msec step_due, stalled_at; /* the second is when a step last came far too late */
	_Atomic msec cut_off_until;

	/* For status. */
	struct past_takeover takeovers[TAKEOVERS_KEPT];
	int64_t takeover_count, planned_count, claims, malformed_records;
	msec unproven_at; /* when a shard last lacked its lease or its claims; or 0 */

	pthread_mutex_t lock; /* for the next */
	ARRAY_OF(struct unreachable_member) unreachable;
};

static inline const struct fleet_config *fleet_settings(const struct fleet *fleet)
{
	return &fleet->setup.config->fleet;
}

static inline bool fleet_is_late(const struct fleet *fleet, msec now)
{
	return fleet->step_due && now - fleet->step_due >= SILENCE;
}

/* NULL if the secret cannot be read. */
struct fleet *fleet_new(const struct fleet_setup *setup, struct reason *why);
/* Before fleet_start(). The worker must outlast the fleet. */
void fleet_add_worker(struct fleet *fleet, struct fleet_worker *worker);
/* Call it once the cluster is reached and the workers run. */
void fleet_start(struct fleet *fleet);
/* Picks up new credentials and settings after a reload. */
void fleet_renew(struct fleet *fleet);

/* Has the shards moved to other members. */
void fleet_drain(struct fleet *fleet);
/* False once they have moved, or if they cannot. */
bool fleet_is_moving_out(const struct fleet *fleet, msec now);
/* Leaves the group. False until that is done. */
bool fleet_leave(struct fleet *fleet);
/* Only once the workers have stopped. Accepts NULL. */
void fleet_free(struct fleet *fleet);

/* Why clients should not be sent here, or NULL. */
const char *fleet_unready(const struct fleet *fleet);
/* What keeps the instance from being a working member, or NULL. */
const char *fleet_trouble(const struct fleet *fleet, msec now);
int fleet_own_shards(const struct fleet *fleet);
bool fleet_settings_differ(const struct fleet *fleet, const struct member_info *member);
bool fleet_reaches(struct fleet *fleet, const struct member_info *member, msec now);
/* The shard that has nearly all the writes that came in through this instance, or -1. */
int fleet_hot_shard(const struct fleet *fleet);

/* For the fleet's own parts. */
void fleet_wake(struct fleet *fleet);
/* Another member has a later map without this instance, which does not hear from Kafka. */
void fleet_note_cut_off(struct fleet *fleet, msec now);
/* Forgets the failures to reach instances that are not in the map. */
void fleet_forget_attempts(struct fleet *fleet);
/* `shards` has room for SHARDS_MAX. */
struct member_info fleet_own_info(const struct fleet *fleet, int32_t *shards);
/* Takes over the map. `was_out` says that others may have had maps without this instance. */
void fleet_take_map(struct fleet *fleet, struct shard_map *map, int32_t generation, bool was_out);

#endif
