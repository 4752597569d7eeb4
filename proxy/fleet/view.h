/*
 * What passes between the fleet, which runs on the main thread, and a worker. The worker gets a new
 * view whenever a shard changes, so its routing takes no lock. All here may be called on any
 * thread.
 */
#ifndef PROXY_FLEET_VIEW_H
#define PROXY_FLEET_VIEW_H

#include "proxy/base/address.h"
#include "proxy/core/fleet/claims.h"
#include "proxy/net/loop.h"

struct fleet;

/* A shard goes through these in order, but can be lost at any time. */
enum shard_role {
	SHARD_ELSEWHERE,
	SHARD_HOME,
	SHARD_DRAINING,  /* it is to move, and its links end their transactions */
	SHARD_RELEASING, /* its connections leave, and its producers settle */
};

struct shard_view {
	enum shard_role role;
	unsigned tenure;   /* counts the times that it has come here */
	unsigned released; /* the last tenure that ended with a planned move */
	int home;          /* an index of `members`, or NO_MEMBER while it has none or is here */
};

struct member_view {
	int64_t instance;
	struct address address;
};

struct fleet_view {
	struct fleet_worker *worker;
	uint64_t serial;
	int32_t generation;
	ARRAY_OF(struct shard_view) shards; /* none until the first map */
	ARRAY_OF(struct member_view) members;
};

/* The same struct comes back with the result. */
struct claim_request {
	struct fleet_worker *worker;
	int shard;
	unsigned tenure;
	struct proposal proposal;
	enum claim_result result;
	bool is_notice; /* nobody asked: another term has followed the one in the claim */
	struct claim_request *prev, *next;
};

/* A worker, as the fleet knows it. The callbacks run on its loop, and free their argument. */
struct fleet_worker {
	struct fleet *fleet;
	struct loop *loop;
	void (*take_view)(void *view);
	void (*take_result)(void *claim_request);
};

void fleet_view_free(struct fleet_view *view);
bool fleet_view_has_member(const struct fleet_view *view, int64_t instance);

/* The hash by which claims name a client. */
struct uuid fleet_client_hash(const struct fleet *fleet, struct span client_key);
/* A client's shard is this modulo the number of shards. It leaves out the client.id. */
uint32_t fleet_shard_hash(const struct fleet *fleet, struct span client_key);

/* Whether the instance has lately had proof that it is still the shard's home. */
bool fleet_has_lease(const struct fleet *fleet, int shard, msec now);
/* Whether the process has just been held up, for so long that clients may have gone elsewhere. */
bool fleet_has_stalled(const struct fleet *fleet, msec now);
/* Whether the others go on without this instance, whose clients should therefore try them. */
bool fleet_is_cut_off(const struct fleet *fleet, msec now);
/* Takes over the request. */
void fleet_claim(struct claim_request *request);
/* The worker has done its part for the shard's role in that view. */
void fleet_report_done(struct fleet_worker *worker, int shard, uint64_t view_serial);

/* Other members' relays to this one, on all workers and between them. Returns the new count. */
int fleet_count_relayed(struct fleet *fleet, int shard, int change);
void fleet_count_write(struct fleet *fleet, int shard);
/* Notes how an attempt to reach a member went. Returns since when it fails, or NEVER. */
msec fleet_note_attempt(struct fleet *fleet, int64_t instance, bool has_failed, msec now);

#endif
