/* What the files that make up a gate need of each other. */
#ifndef PROXY_CORE_GROUP_GATE_INTERNAL_H
#define PROXY_CORE_GROUP_GATE_INTERNAL_H

#include "proxy/core/group/gate.h"

/* Kafka's default. It applies to a member whose JoinGroup the gate has not seen. */
#define USUAL_SESSION_TIMEOUT (45 * SECOND)
#define MISSED_SYNC "a member is in a generation that this proxy did not see begin"

/*
 * What differs between transactions and held commits. Only fallback_step() changes a gate's mode.
 */
struct gate_mode {
	/* The member's SyncGroup has succeeded, and the gate knows its assignment. */
	void (*member_synced)(struct gate *gate, struct member *member, msec now);
	/*
	 * For a heartbeat or a commit. `missed_sync`: the gate saw no SyncGroup for its generation.
	 */
	void (*member_heard)(struct gate *gate, struct member *member, int32_t generation,
	                     bool missed_sync, msec now);
	/* `member` is NULL if it is about to be told to rejoin. */
	void (*heartbeat)(struct gate *gate, const struct member *member, msec now);
	/* An active member's session has timed out. member_gone() follows. */
	void (*member_silent)(struct gate *gate, const struct member *member, msec now);
	/* The member is about to be freed. */
	void (*member_gone)(struct gate *gate, struct member *member, const char *why, msec now);
	/* A member fetches one of its partitions, whose committed offset is known. */
	void (*fetching)(struct gate *gate, struct input *input, msec now);
	/* These do the work of the gate_ functions of the same names. `input` may be NULL. */
	bool (*delivers)(struct gate *gate, const struct input *input, msec now);
	enum output_route (*route_output)(struct gate *gate, msec arrived, msec now);
	msec (*step)(struct gate *gate, msec now);
};

extern const struct gate_mode txn_mode, held_mode;

/* --- gate.c --- */

/*
 * Closes the gate and marks the open transaction to be ended. The members keep their generations.
 */
void gate_close_keeping_members(struct gate *gate, const char *why);
/* The same, and every member has to rejoin. */
void gate_close_for_all(struct gate *gate, const char *why);
/* The same, for an app that is still alive. If it commits ahead, its outputs are kept. */
void gate_close(struct gate *gate, const char *why);
/* Whether a commit that was accepted may cover inputs whose outputs came only after it. */
bool gate_may_commit_ahead(const struct gate *gate);
void gate_enqueue(struct gate *gate, struct task *task);
void gate_finish(struct gate *gate, struct task *task, int16_t error);

/* --- membership.c --- */

/* Finds or adds the member, which is alive. */
struct member *gate_note_member(struct gate *gate, const struct member_ref *ref, msec now);
/* Takes note of a member and its generation. Returns NULL if the member has to rejoin. */
struct member *gate_hear(struct gate *gate, const struct member_ref *ref, msec now);
/* Whether the member is in the generation of the last SyncGroup. */
bool gate_member_is_active(const struct gate *gate, const struct member *member);
/* Returns when the next session would time out. */
msec gate_expire_members(struct gate *gate, msec now);

/* --- offset_requests.c --- */

/* Sends the next request to the coordinator, if one may go. Returns when to try again. */
msec gate_send_request(struct gate *gate, bool may_release, msec now);
/* Whether the coordinator is known to have been within reach from `since` until now. */
bool gate_reached_coordinator(const struct gate *gate, msec since, msec now);

/* --- outputs.c --- */

void gate_change_salt(struct gate *gate, msec now);
void gate_expect_outputs(struct gate *gate, const struct offset_commit_request *commit, msec now);
enum output_route txn_route_output(struct gate *gate, msec arrived, msec now);

/* --- transaction.c and txn_commit.c --- */

msec transaction_step(struct gate *gate, msec now);
void transaction_operate(struct gate *gate, enum operation operation, struct task *task, msec now);
/* After a fallback, writes the outputs that had been routed to a transaction before it. */
void transaction_write_leftovers(struct gate *gate, msec now);
void transaction_end_reservations(struct gate *gate, bool committed, msec now);
bool gate_wants_abort(const struct gate *gate);
/* For the commit at the head of the queue. Returns false if it has to wait. */
bool txn_commit_start(struct gate *gate, struct task *task, msec now);

/* --- held_mode.c --- */

void held_mode_begin(struct gate *gate);
void held_mode_end(struct gate *gate);

#endif
