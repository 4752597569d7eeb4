/* Keeps the instance in the fleet's group, by Kafka's classic group protocol. */
#ifndef PROXY_FLEET_MEMBERSHIP_H
#define PROXY_FLEET_MEMBERSHIP_H

#include "proxy/cluster/coordinator.h"
#include "proxy/core/fleet/shard_map.h"

#define FLEET_PROTOCOL_TYPE "oncegate"

struct fleet;

struct membership {
	struct fleet *fleet;
	struct coordinator_request *request;
	char *member_id; /* NULL while it has none */
	int32_t generation;
	bool is_synced; /* it has the generation's map */
	bool wants_join;
	bool was_out;     /* since its last map, the coordinator has not known it */
	bool was_unheard; /* its last heartbeat has ended a silence of session.timeout */
	bool is_leaving;
	msec sent_at, next_request;
	msec heard_at;    /* when the last request was sent that showed it to be a member */
	msec answered_at; /* when the coordinator last answered, even with an error */
	/* After it was out, a leader leaves absent members their shards for a while. */
	msec keeps_absent_until, rejoin_at;
	struct reason trouble; /* empty if there is none */
	msec complained_at;
};

/* Returns when to call it again if nothing else happens. */
msec membership_step(struct membership *membership, bool expects_change, msec now);
/* Joins again, to say what has changed. */
void membership_rejoin(struct membership *membership);
/* False until the coordinator has answered. */
bool membership_leave(struct membership *membership);
void membership_free(struct membership *membership);

#endif
