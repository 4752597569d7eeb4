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
 *
 * Every instance has the same transactional ID for the link, and takes it before its gate opens. So
 * an instance can commit only while no other has a transaction open for the same app.
 * abort_check.h says when a closed gate commits its outputs after all, and fallback.h when a link
 * gives up transactions.
 */
#ifndef PROXY_CORE_GROUP_GATE_H
#define PROXY_CORE_GROUP_GATE_H

#include "proxy/base/log.h"
#include "proxy/config/config.h"
#include "proxy/core/group/abort_check.h"
#include "proxy/core/group/assignment.h"
#include "proxy/core/group/cadence.h"
#include "proxy/core/group/output_ratio.h"
#include "proxy/core/ids/id_index.h"

/*
 * How long outputs wait for a consumer that has not shown itself. An instance that has the consumer
 * takes this wait for quiet, so it is well below the default of rewind.quiet.
 */
#define CONSUMER_WAIT (10 * SECOND)

/* In a commit's task, this replaces the offset of a partition that the coordinator does not know.
 */
#define OFFSET_OF_UNKNOWN_PARTITION INT64_MIN

enum operation {
	OPERATION_NONE,
	OPERATION_TAKE_ID, /* fences whoever had it, and aborts what they had open */
	OPERATION_PRODUCE,
	OPERATION_PRODUCE_PLAINLY, /* for outputs that were admitted to a transaction in vain */
	OPERATION_COMMIT, /* with the task's offsets or, without a task, the outputs alone */
	OPERATION_ABORT,
	OPERATION_LIST_OFFSETS, /* fills in the abort check's `log_starts` */
};

enum fallback {
	FALLBACK_NONE,
	FALLBACK_TIMER,
	FALLBACK_CONTESTED,
	FALLBACK_SPLIT,
};

/* Outputs, a commit, or a departure (see held_commits.h). The caller keeps it until it is done or
 * cancelled. */
struct task {
	/* Offsets that are left out become -1. */
	struct offset_commit_request *commit;
	void (*done)(struct task *task, int16_t error);
	msec arrived;
	int64_t records;    /* how many outputs it has */
	struct span member; /* who departs */
	bool leaving, is_output;
	bool is_late;  /* the outputs came when all that was delivered was committed */
	bool overlaps; /* the commit came while outputs were unanswered */
	struct task *prev, *next;
};

/* Of the app's producer. */
struct open_writes {
	msec oldest;       /* when it arrived; NEVER if there is none */
	msec abandoned_at; /* 0 if none ever was */
};

/* None of these may call back into the gate. */
struct gate_ops {
	/* gate_operated() follows. After a failure, the transaction never commits, or has already.
	 */
	void (*operate)(void *self, enum operation operation, struct task *task);
	/* A request for the group's coordinator. gate_answered() follows. */
	void (*ask)(void *self, int16_t key, const void *request);
	void (*wake)(void *self); /* gate_step() is due */
	void (*report)(void *self, enum log_level level, const char *what, const char *why);
	struct open_writes (*open_writes)(void *self);
};

struct gate {
	const struct group_config *config;
	msec answer_timeout;
	const struct gate_ops *io;
	void *self;

	struct held_commits
	    *held_commits; /* if it holds commits back, in place of making transactions */
	struct members members;
	enum fallback fallback;
	int32_t generation; /* of the last SyncGroup */
	msec session_timeout, heard_at, synced_at;
	int joining;          /* JoinGroup and SyncGroup requests that are unanswered */
	bool broken, crowded; /* it has been reported that no consumer came, and that several did */
	bool vacated;         /* its last member has left, and none has been heard since */

	bool has_id;
	bool fenced; /* someone else has taken the ID, and no member has joined here since */
	int fencings;
	msec fenced_at, next_take;

	bool open;
	bool wrote_unasked; /* an output has come since the last SyncGroup, while it was closed */
	unsigned withheld_reported; /* a bit for each reason, since it last closed */
	uint64_t closings;
	msec stirred_at; /* the last SyncGroup, output, or commit that was no empty one */
	uint64_t salt;
	struct assignment assignment;

	bool caught_up;  /* all that was delivered is committed */
	bool wrote_late; /* an output has come in spite of that, since a member was last heard */
	msec output_arrived_at, produced_at; /* of the last output for a transaction */
	struct cadence cadence;
	struct output_ratio ratio;
	struct abort_check abort_check;

	struct task *tasks, *current;
	enum operation operation;          /* that is under way */
	int outputs;                       /* that have arrived and not settled */
	struct reservations *reservations; /* to the message IDs in the transaction */
	bool in_transaction, doomed;
	bool poisoned; /* a broker refuses an output, so they are written plainly up to the next
	                  commit */
	bool moving;   /* the commit that is under way moves an offset */
	msec began_at;
	msec drain_deadline;

	int16_t asking;          /* the API key, or 0 */
	bool releasing;          /* it is a held commit */
	bool checking;           /* it is the abort check's */
	bool wants_confirmation; /* that the member is still in its generation */
	uint64_t asked_in;       /* `closings` at that time */
	msec next_ask;
	msec sent_at;    /* of the last request */
	msec reached_at; /* when the last request was sent that got a prompt response */
	msec missed_at;  /* when a response last came late, or a request was given up */
	msec confirming_since, confirmed_at;
};

void gate_init(struct gate *gate, const struct group_config *config, msec answer_timeout,
               const struct gate_ops *io, void *self);
/* Tasks are dropped without a call. */
void gate_free(struct gate *gate);
/* Does all that can be done now. Returns when to call it again if nothing else happens. */
msec gate_step(struct gate *gate, msec now);

/* --- The group protocol. Each gate_join_begins() is followed by one gate_join_ends(). --- */

/* A JoinGroup or, with no `session_timeout`, a SyncGroup is forwarded. */
void gate_join_begins(struct gate *gate, struct span member, msec session_timeout);
void gate_join_ends(struct gate *gate, msec now);
/* These are for answers without an error. */
void gate_joined(struct gate *gate, const struct member_ref *ref, msec now);
void gate_synced(struct gate *gate, const struct member_ref *ref, struct span assignment, msec now);
/* False if the member has to rejoin, and so must get error 22. */
MUST_CHECK bool gate_heartbeat(struct gate *gate, const struct member_ref *ref, msec now);
void gate_left(struct gate *gate, struct span member, msec now);
void gate_commit(struct gate *gate, struct task *task, struct span client_id, msec now);
void gate_cancel(struct gate *gate, struct task *task);

/* --- Fetch --- */

void gate_fetching(struct gate *gate, struct span topic, int32_t partition, int64_t offset,
                   msec now);
/* Whether records or an out-of-range error may leave. `closings` is from when the Fetch came. */
MUST_CHECK bool gate_delivers(struct gate *gate, struct span topic, int32_t partition,
                              uint64_t closings, msec now);
/* Records below `end` have left for the app. */
void gate_delivered(struct gate *gate, struct span topic, int32_t partition, int64_t end);

/* Notes the offsets in a Fetch response that hold no record for the app. */
void gate_note_gaps(struct gate *gate, struct span topic, const struct fetched_partition *fetched);

/* --- Outputs --- */

enum output_route {
	ROUTE_LATER,
	ROUTE_PLAINLY,
	ROUTE_TO_TRANSACTION,
};

/* Returns a salt for its fingerprints, so that no replay is taken for a retry of what was aborted.
 */
uint64_t gate_output_arrived(struct gate *gate);
enum output_route gate_route_output(struct gate *gate, msec arrived, msec now);
void gate_produce(struct gate *gate, struct task *task);
/* Takes over those of outputs that are in the transaction. */
void gate_adopt_reservations(struct gate *gate, struct reservations *reservations, msec now);
void gate_output_settled(struct gate *gate, msec now);

/* --- What gate_io has brought about --- */

enum operated {
	OPERATED,
	OPERATION_FAILED,
	OPERATION_FENCED,  /* someone else has taken the transactional ID */
	OPERATION_REFUSED, /* a broker will never take one of the outputs */
};

/*
 * The coordinator does not know a partition of the commit that is under way. Returns whether the
 * transaction is to go on without that offset.
 */
MUST_CHECK bool gate_partition_unknown(struct gate *gate, struct span topic, int32_t partition);
void gate_operated(struct gate *gate, enum operated result, msec now);
/* `response` is NULL if none came. */
void gate_answered(struct gate *gate, const void *response, msec now);

/* --- The end --- */

void gate_drain(struct gate *gate, msec deadline);
/* Whether a transaction, or an output that may begin one, is open. */
bool gate_is_busy(const struct gate *gate);
bool gate_is_unused(const struct gate *gate);
/* Whether several members are at work behind it. */
bool gate_is_shared(const struct gate *gate);
/* Whether a drain must keep the app's connections, since outputs or a commit are still to come. */
bool gate_awaits_app(const struct gate *gate, msec now);

#endif
