/*
 * The model Kafka's group coordinator, for the classic protocol. One broker has all groups. It
 * behaves as with group.initial.rebalance.delay.ms = 0, and its offsets never expire.
 *
 *    coordinator.c  FindCoordinator, JoinGroup, SyncGroup, Heartbeat and LeaveGroup
 *    offsets.c      OffsetCommit, TxnOffsetCommit and OffsetFetch
 */
#ifndef TESTS_SIM_KAFKA_COORDINATOR_H
#define TESTS_SIM_KAFKA_COORDINATOR_H

#include "protocol/messages/membership.h"
#include "protocol/messages/offsets.h"
#include "tests/sim/kafka/kafka.h"

/* Kafka's codes for which the proxy has no name. */
enum {
	KAFKA_INVALID_GROUP_ID = 24,
	KAFKA_INVALID_SESSION_TIMEOUT = 26,
	KAFKA_MEMBER_ID_REQUIRED = 79,
};

enum group_state {
	GROUP_EMPTY,
	GROUP_PREPARING_REBALANCE,
	GROUP_COMPLETING_REBALANCE,
	GROUP_STABLE,
};

struct kafka_member {
	struct span id, instance; /* the second is null unless it is a static member */
	msec session_timeout, rebalance_timeout, heard_at;
	ARRAY_OF(struct group_protocol) protocols;
	struct span assignment;
	struct kafka_request *join, *sync; /* that wait for their answers */
	bool owes_sync;
	struct kafka_member *next;
};

struct kafka_group {
	struct span name, protocol_type, protocol;
	enum group_state state;
	int32_t generation;
	struct kafka_member *members, *leader;
	struct kafka_member *pending; /* they have been given an ID, and have yet to join with it */
	msec rebalance_ends;          /* for the joins, and then for the syncs */
	msec check_at;
	struct kafka_offset *offsets;
	struct kafka_group *next;
};

struct kafka_coordinator {
	int broker;
	msec min_session_timeout, max_session_timeout;
	/* Called before an offset takes effect. `request` is NULL for a transaction's. May be NULL.
	 */
	void (*committing)(const struct kafka_request *request,
	                   const struct kafka_partition *partition, int64_t offset);

	msec unavailable_until;
	struct kafka_group *groups;
	struct kafka_transaction *transactions;
	int members_made;
	uint64_t offsets_written;
};

extern struct kafka_coordinator coordinator;

/* coordinator.c */
/* Adds the handlers. Call it after kafka_init(). */
void coordinator_install(void);
/* Nobody is the coordinator until then. Each member gets a new session afterwards. */
void coordinator_fail_until(msec end);
/* The error for any group request that this broker cannot serve now. */
int16_t coordinator_error(const struct kafka_request *request);
struct kafka_group *coordinator_find_group(struct span name);
struct kafka_group *coordinator_get_group(struct span name);
/* Returns the member if that is its ID and generation. Else sets `error`. `group` may be NULL. */
struct kafka_member *coordinator_check_member(const struct kafka_group *group, struct span id,
                                              struct span instance, int32_t generation,
                                              int16_t *error);
struct span coordinator_copy(struct span bytes);

/* offsets.c */
/* -1 if there is none. A topic that is deleted takes its offsets with it. */
int64_t coordinator_committed(const struct kafka_group *group,
                              const struct kafka_partition *partition);
void coordinator_commit(struct kafka_group *group, const struct kafka_partition *partition,
                        int64_t offset);
/* These stand for a transaction coordinator. TxnOffsetCommit is refused outside the two. */
void coordinator_begin_transaction(int64_t producer_id);
void coordinator_end_transaction(int64_t producer_id, bool commits);
void coordinator_handle_offset_commit(struct kafka_request *request);
void coordinator_handle_txn_offset_commit(struct kafka_request *request);
void coordinator_handle_offset_fetch(struct kafka_request *request);

#endif
