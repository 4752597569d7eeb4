/*
 * One link: an app's consumer and producer, and the transaction that joins them. It does no I/O and
 * reads no clock. The owner feeds it events and then calls gate_step(), which acts through gate_io.
 *
 * An abort takes back outputs that the app was told were written. The gate makes sure that no later
 * commit skips their inputs:
 *
 *            rebalance, lost member, failed transaction, refused commit
 *     open -------------------------------------------------------------> closed
 *       ^   outputs and commits        outputs are aborted, Fetch answers   |
 *       |   make transactions          emptied, and moving commits refused  |
 *       +-------------------------------------------------------------------+
 *            a member has rejoined, all is quiet, and a record is due
 */
#ifndef PROXY_GROUP_GATE_H
#define PROXY_GROUP_GATE_H

#include "proxy/base/log.h"
#include "proxy/config/config.h"
#include "proxy/group/inputs.h"
#include "proxy/ids/registry.h"

/* How long outputs wait for a consumer that has not shown itself. */
#define CONSUMER_WAIT (15 * SECOND)

enum operation {
	OPERATION_NONE,
	OPERATION_PRODUCE,
	OPERATION_COMMIT, /* with the task's offsets or, without a task, the outputs alone */
	OPERATION_ABORT,
};

/* Outputs, a commit, or a departure (see holder.h). The caller keeps it until it is done or
 * cancelled. */
struct task {
	/* Offsets that are left out become -1. */
	struct offset_commit_request *commit;
	void (*done)(struct task *task, int16_t error);
	msec arrived;
	struct span member; /* who departs */
	bool leaving;
	struct task *prev, *next;
};

/* Of the app's producer. */
struct open_writes {
	msec oldest;       /* when it arrived; NEVER if there is none */
	msec abandoned_at; /* 0 if none ever was */
};

/* None of these may call back into the gate. */
struct gate_io {
	/* gate_operated() follows. After a failure, the transaction never commits, or has already.
	 */
	void (*operate)(void *self, enum operation operation, struct task *task);
	/* An OffsetFetch or OffsetCommit for the coordinator. gate_answered() follows. */
	void (*ask)(void *self, int16_t key, const void *request);
	void (*wake)(void *self); /* gate_step() is due */
	void (*report)(void *self, enum log_level level, const char *what, const char *why);
	struct open_writes (*open_writes)(void *self);
};

struct gate {
	const struct group_config *config;
	msec answer_timeout;
	const struct gate_io *io;
	void *self;

	struct holder *holder; /* if it holds commits back, in place of making transactions */
	struct roster roster;
	int32_t generation; /* of the last SyncGroup */
	msec session_timeout, heard_at, synced_at;
	int joining;          /* JoinGroup and SyncGroup requests that are unanswered */
	bool broken, crowded; /* it has been reported that no consumer came, and that several did */

	bool open;
	bool wrote_unasked; /* an output has come since the last SyncGroup, while it was closed */
	unsigned holds_reported; /* a bit for each reason, since it last closed */
	uint64_t closings;
	msec stirred_at; /* the last SyncGroup, output, or commit that was no empty one */
	uint64_t salt;
	struct inputs inputs;

	struct task *tasks, *current;
	enum operation operation; /* that is under way */
	int outputs;              /* that have arrived and not settled */
	struct claims *claims;    /* to the message IDs in the transaction */
	bool in_transaction, doomed;
	bool poisoned; /* a broker refuses an output, so they are written plainly up to the next
	                  commit */
	bool moving;   /* the commit that is under way moves an offset */
	msec began_at;
	msec drain_deadline;

	int16_t asking;    /* the API key, or 0 */
	bool releasing;    /* it is a held commit */
	uint64_t asked_in; /* `closings` at that time */
	msec next_ask;
};

void gate_init(struct gate *gate, const struct group_config *config, msec answer_timeout,
               const struct gate_io *io, void *self);
/* Tasks are dropped without a call. */
void gate_free(struct gate *gate);
/* Does all that can be done now. Returns when to call it again if nothing else happens. */
msec gate_step(struct gate *gate, msec now);

/* --- The group protocol. Each gate_join_begins() is followed by one gate_join_ends(). --- */

/* A JoinGroup or, with no `session_timeout`, a SyncGroup is forwarded. */
void gate_join_begins(struct gate *gate, msec session_timeout);
void gate_join_ends(struct gate *gate, msec now);
/* These are for answers without an error. */
void gate_joined(struct gate *gate, const struct speaker *speaker, msec now);
void gate_synced(struct gate *gate, const struct speaker *speaker, struct span assignment,
                 msec now);
/* False if the member has to rejoin, and so must get error 22. */
MUST_CHECK bool gate_heartbeat(struct gate *gate, const struct speaker *speaker, msec now);
void gate_left(struct gate *gate, struct span member, msec now);
void gate_commit(struct gate *gate, struct task *task, struct span client_id, msec now);
void gate_cancel(struct gate *gate, struct task *task);

/* --- Fetch --- */

void gate_fetching(struct gate *gate, struct span topic, int32_t partition, int64_t offset,
                   msec now);
/* Whether records or an out-of-range error may leave. `closings` is from when the Fetch came. */
MUST_CHECK bool gate_delivers(struct gate *gate, struct span topic, int32_t partition,
                              uint64_t closings, msec now);

/* --- Outputs --- */

enum admission {
	ADMIT_LATER,
	ADMIT_PLAINLY,
	ADMIT_TO_TRANSACTION,
};

/* Returns a salt for its fingerprints, so that no replay is taken for a retry of what was aborted.
 */
uint64_t gate_output_arrived(struct gate *gate);
enum admission gate_admit(struct gate *gate, msec arrived, msec now);
void gate_produce(struct gate *gate, struct task *task);
/* Takes over those of outputs that are in the transaction. */
void gate_adopt_claims(struct gate *gate, struct claims *claims, msec now);
void gate_output_settled(struct gate *gate, msec now);

/* --- What gate_io has brought about --- */

enum operated {
	OPERATED,
	OPERATION_FAILED,
	OPERATION_REFUSED, /* a broker will never take one of the outputs */
};

void gate_operated(struct gate *gate, enum operated result, msec now);
/* `response` is NULL if none came. */
void gate_answered(struct gate *gate, const void *response, msec now);

/* --- The end --- */

void gate_drain(struct gate *gate, msec deadline);
/* Whether a transaction, or an output that may begin one, is open. */
bool gate_is_busy(const struct gate *gate);
bool gate_is_unused(const struct gate *gate);

#endif
