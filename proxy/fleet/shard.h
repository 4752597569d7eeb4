/*
 * One shard, as this instance sees it: its role here, its log of claims, and its lease.
 *
 * The lease lets the shard's producers send. It runs for session.timeout from a heartbeat. Without
 * heartbeats, it is extended by reading the shard, where a new home's claims would show.
 */
#ifndef PROXY_FLEET_SHARD_H
#define PROXY_FLEET_SHARD_H

#include <stdatomic.h>

#include "proxy/fleet/shard_log.h"

struct shard {
	struct fleet *fleet;
	int index;
	enum shard_role role;
	unsigned tenure, released; /* as in a view */
	bool is_listed;            /* in the last JoinGroup request */
	struct shard_log log;      /* is open unless the shard is elsewhere */

	/* While it is draining or releasing. */
	uint64_t role_view; /* the first view with that role */
	int busy_workers;

	msec doubted_at;          /* a reading of the log counts only if it began then or later */
	msec proven_until;        /* the lease, but for what is granted in an outage of the fleet */
	struct address last_home; /* of another instance; its port is 0 if there was none */
	bool last_home_agreed;    /* it had been told to hand the shard over */

	/* The workers use these too. */
	_Atomic msec lease_until;
	atomic_uint_fast64_t writes;
	atomic_int relayed_sessions;
};

/* Call it for each new map, which must be the fleet's by then. */
void shard_follow_map(struct shard *shard, bool was_out, msec now);
/* Returns when to call it again if nothing else happens. */
msec shard_step(struct shard *shard, msec now);
/* Takes over the request. */
void shard_claim(struct shard *shard, struct claim_request *request);
void shard_note_done(struct shard *shard, uint64_t view_serial);

#endif
