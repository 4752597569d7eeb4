/*
 * One link: an app's consumer and producer, and the transaction that joins them. It does no I/O and
 * reads no clock. The owner feeds it events and then calls gate_step(), which acts through
 * gate_ops.
 *
 * A gate is in one of two modes. held_commits.h describes held_mode. The rest is about txn_mode.
 *
 * An abort takes back outputs that the app was told were written. The gate makes sure that no later
 * commit skips their inputs:
 *
 *            rebalance, lost member, failed transaction, refused commit
 *     open -------------------------------------------------------------> closed
 *       ^   outputs and commits        outputs are aborted, Fetch responses |
 *       |   make transactions          emptied, and moving commits refused  |
 *       +-------------------------------------------------------------------+
 *            a member has rejoined, all is quiet, and a record is due
 *
 * Every instance has the same transactional ID for the link, and takes it before its gate opens. So
 * an instance can commit only while no other has a transaction open for the same app.
 * abort_check.h says when a closed gate commits its outputs after all, fallback.h when a link gives
 * up transactions, and seeks.h what happens when the app does not read on from where it was.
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
 * How long outputs wait for a consumer that has not appeared. Another instance that has the
 * consumer sees no outputs meanwhile, so this must be well below the default of rewind.quiet.
 */
#define CONSUMER_WAIT (10 * SECOND)

/* In a commit's task, this replaces the offset of a partition that the coordinator rejects. */
#define OFFSET_OF_UNKNOWN_PARTITION INT64_MIN

enum operation {
	OPERATION_NONE,
	OPERATION_TAKE_ID, /* fences whoever had it, and aborts what they had open */
	OPERATION_PRODUCE,
	OPERATION_PRODUCE_PLAINLY, /* for outputs that cannot join a transaction after all */
	OPERATION_COMMIT, /* with the task's offsets or, without a task, the outputs alone */
	OPERATION_ABORT,
	OPERATION_LIST_OFFSETS, /* fills in the abort check's `log_starts` */
};

enum fallback {
	FALLBACK_NONE,
	FALLBACK_TIMER,
	FALLBACK_CONTESTED,
	FALLBACK_SPLIT,
	FALLBACK_SEEK,
};

enum departure {
	DEPARTURE_REJOIN,
	DEPARTURE_LEAVE,
	DEPARTURE_REVOKE, /* the member stays, and gives up only its revoked partitions */
};

/*
 * Outputs, a commit, or a member's departure (see held_commits.h). The caller keeps the task until
 * it is done or cancelled.
 */
struct task {
	struct offset_commit_request *commit; /* offsets that are left out become -1 */
	void (*done)(struct task *task, int16_t error);
	msec arrived;
	int64_t records;    /* how many outputs it has */
	int64_t connection; /* that the commit came on */
	struct span member; /* who commits or departs */
	enum departure departure;
	bool is_output;
	bool is_late;        /* the outputs came when all that was delivered was committed */
	bool overlaps;       /* the commit came while outputs were unanswered */
	bool awaits_outputs; /* or while some had arrived that may yet be absorbed */
	struct task *prev, *next;
};

/* The writes of the app's producer that are not stored yet. */
struct open_writes {
	msec oldest;       /* when the oldest arrived; NEVER if there is none */
	msec abandoned_at; /* when a write was last given up; 0 if none ever was */
};

/* What a gate needs of its owner. None of these may call back into the gate. */
struct gate_ops {
	/* gate_operated() follows. After a failure, the transaction has committed or never will. */
	void (*operate)(void *self, enum operation operation, struct task *task);
	/* Sends a request to the group's coordinator. gate_take_response() follows. */
	void (*send_request)(void *self, int16_t key, const void *request);
	void (*wake)(void *self); /* gate_step() is due */
	void (*report)(void *self, enum log_level level, const char *what, const char *why);
	struct open_writes (*open_writes)(void *self);
};

/* membership.c */
struct gate_membership {
	int32_t generation; /* of the last SyncGroup */
	msec session_timeout, heard_at, synced_at;
	int joining;           /* JoinGroup and SyncGroup requests without a response */
	bool consumer_missing; /* the log has said that the link is broken */
	bool reported_shared;  /* the log has said that several members share the link */
	bool has_epochs;       /* a member has had group.protocol=consumer */
	bool has_fetched;      /* a Fetch has come since a member last missed its SyncGroup */
	bool all_left;         /* the last member has left, and none has been heard since */
	bool told_to_rejoin;   /* by a heartbeat's answer, and no JoinGroup has come since */
};

/* outputs.c */
struct gate_outputs {
	int pending; /* writes that have arrived and not settled */
	uint64_t salt;
	bool caught_up;               /* all that was delivered is committed */
	bool came_late;               /* one came in spite of that, since a member was last heard */
	bool came_while_closed;       /* since the last SyncGroup */
	bool are_replays;             /* the app holds records that no rewind would give it again */
	bool have_come;               /* some write has matched the [group] section */
	msec expected_since;          /* when the app first committed records; or 0 */
	msec arrived_at, produced_at; /* of the last output for a transaction */
};

/* transaction.c and txn_commit.c */
struct gate_txn {
	bool has_id;
	bool fenced;     /* someone else has taken the ID, and no member has joined here since */
	msec take_id_at; /* the earliest time for the next try */
	enum operation operation; /* that is under way */
	bool moves_offsets;       /* the commit that is under way does so */
	bool in_progress;         /* a transaction is open */
	bool must_end;            /* it takes no offsets any more, and is aborted if that is safe */
	msec began_at;
	bool output_refused; /* by a broker, so outputs are plain up to the next commit */
	struct reservations *reservations; /* of the message IDs in the transaction */
	bool lacks_lease; /* the fleet may have given the app another home; for the owner to set */
	bool is_replaced; /* it has, without a drain */
};

/* fallback.c */
struct gate_fallback {
	enum fallback reason;
	int fencings; /* in a row, with little time between them */
	msec fenced_at;
};

/* offset_requests.c */
struct gate_coordinator {
	int16_t key;       /* of the request that is under way, or 0 */
	bool releasing;    /* that request is a held commit */
	bool checking;     /* that request is the abort check's */
	uint64_t closings; /* the gate's, when that request was sent */
	msec sent_at, retry_at;
	msec reached_at;         /* when the last request was sent that got a prompt response */
	msec missed_at;          /* when a response last came late, or a request was given up */
	bool wants_confirmation; /* that the member is still in its generation */
	msec confirming_since, confirmed_at;
};

struct gate {
	const struct group_config *config;
	msec answer_timeout;
	const struct gate_ops *ops;
	void *self;
	const struct gate_mode *mode;

	bool open;
	uint64_t closings;
	unsigned withheld_reported; /* a bit for each reason that was logged since it last closed */
	msec active_at;      /* of the last SyncGroup, output, or commit that was not empty */
	msec drain_deadline; /* NEVER until the proxy drains */
	struct task *tasks, *current;

	struct members members;
	struct gate_membership membership;
	struct assignment assignment;
	struct gate_outputs outputs;
	struct gate_coordinator coordinator;

	/* For txn_mode. */
	struct gate_txn txn;
	struct cadence cadence;
	struct output_ratio ratio;
	struct abort_check abort_check;
	struct gate_fallback fallback;

	/* For held_mode, and otherwise NULL. */
	struct held_commits *held_commits;
};

void gate_init(struct gate *gate, const struct group_config *config, msec answer_timeout,
               const struct gate_ops *ops, void *self);
/* Tasks are dropped without a call. */
void gate_free(struct gate *gate);
/* Whether the gate holds commits back, in place of making transactions. */
bool gate_holds_commits(const struct gate *gate);
/* The fleet has given the app another home while this instance was out of touch. */
void gate_note_replaced(struct gate *gate);
/* Does all that can be done now. Returns when to call it again if nothing else happens. */
msec gate_step(struct gate *gate, msec now);

/* --- The group protocol. Each gate_join_begins() is followed by one gate_join_ends(). --- */

/* A JoinGroup or, with no `session_timeout`, a SyncGroup is forwarded. */
void gate_join_begins(struct gate *gate, struct span member, msec session_timeout);
void gate_join_ends(struct gate *gate, msec now);
/* These two are for responses without an error. */
void gate_joined(struct gate *gate, const struct member_ref *ref, msec now);
void gate_synced(struct gate *gate, const struct member_ref *ref, struct span assignment, msec now);
/* False if the member has to rejoin, and so must get error 22. */
MUST_CHECK bool gate_heartbeat(struct gate *gate, const struct member_ref *ref, msec now);
void gate_left(struct gate *gate, struct span member, msec now);
void gate_commit(struct gate *gate, struct task *task, struct span client_id, msec now);
void gate_cancel(struct gate *gate, struct task *task);

/* --- The app's requests for offsets. These take results without an error. --- */

/*
 * For an OffsetFetch on that connection. It may put the member's own last commit into `committed`,
 * whose metadata is then valid until the next call into the gate.
 */
void gate_offset_fetched(struct gate *gate, int64_t connection, struct span topic,
                         struct committed_partition *committed);
void gate_offset_listed(struct gate *gate, struct span topic, int32_t partition, int64_t offset);

/* --- Fetch --- */

void gate_fetching(struct gate *gate, struct span topic, int32_t partition, int64_t offset,
                   msec now);
/* Takes the log's bounds from a Fetch response without an error, before gate_delivers(). */
void gate_note_log(struct gate *gate, struct span topic, const struct fetched_partition *fetched,
                   msec now);
/*
 * Whether the app may be given the partition's records, or an out-of-range error. `closings` is the
 * gate's count from when the Fetch came.
 */
MUST_CHECK bool gate_delivers(struct gate *gate, struct span topic, int32_t partition,
                              uint64_t closings, msec now);
/* The app has been given the records below `end`. */
void gate_delivered(struct gate *gate, struct span topic, int32_t partition, int64_t end);

/* Notes the offsets in a Fetch response that hold no record for the app. */
void gate_note_gaps(struct gate *gate, struct span topic, const struct fetched_partition *fetched);

/* --- Outputs --- */

enum output_route {
	ROUTE_LATER,
	ROUTE_PLAINLY,
	ROUTE_TO_TRANSACTION,
};

/*
 * Returns a salt for the output's fingerprints. The salt changes at each abort, so that a replay is
 * not taken for a retry of what was aborted.
 */
uint64_t gate_output_arrived(struct gate *gate);
enum output_route gate_route_output(struct gate *gate, msec arrived, msec now);
void gate_produce(struct gate *gate, struct task *task);
/* Takes over the message ID reservations of outputs that are in the transaction. */
void gate_adopt_reservations(struct gate *gate, struct reservations *reservations, msec now);
void gate_output_settled(struct gate *gate, msec now);
/* Whether the app commits records, and no write has ever been one of the link's outputs. */
bool gate_lacks_outputs(const struct gate *gate, msec now);

/* --- Results of gate_ops --- */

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
void gate_take_response(struct gate *gate, const void *response, msec now);

/* --- Draining, and the gate's state --- */

void gate_drain(struct gate *gate, msec deadline);
/* Whether a transaction, or an output that may begin one, is open. */
bool gate_is_busy(const struct gate *gate);
bool gate_is_unused(const struct gate *gate);
/*
 * Whether the app would lose nothing if it went on without this gate: no transaction is open, and
 * it has no rewind to make.
 */
bool gate_may_be_dropped(struct gate *gate);
/* For such a gate, which then has nothing more to do. What it holds is never released. */
void gate_drop_members(struct gate *gate, const char *why, msec now);
/* Whether several active members share the link. */
bool gate_is_shared(const struct gate *gate);
/* Whether a drain must keep the app's connections, since outputs or a commit are still to come. */
bool gate_awaits_app(const struct gate *gate, msec now);

#endif
