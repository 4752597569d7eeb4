/*
 * Decides whether a closed gate may abort its transaction. An abort is safe only if the inputs will
 * be read again, and nobody can commit past them first. In doubt the outputs are committed.
 *
 * An instance that takes the link's transactional ID is no concern here, since Kafka then refuses
 * this one's transaction. These checks are for commits that pass no such instance, for an app that
 * commits ahead of its outputs, and for inputs that have been deleted.
 */
#ifndef PROXY_CORE_GROUP_ABORT_CHECK_H
#define PROXY_CORE_GROUP_ABORT_CHECK_H

#include "proxy/core/group/assignment.h"

struct gate;

/* Where a partition's log begins. */
struct log_start {
	const struct topic_partition *tp;
	int64_t offset;
};

typedef ARRAY_OF(struct log_start) log_start_list;

/* Empty when zeroed. It covers the time since the gate last opened. */
struct abort_check {
	const char *doubt;         /* why nothing may be aborted, or NULL */
	const char *expected_loss; /* the same, if there is evidence */
	struct assignment offsets; /* the highest that the gate knew, to compare */
	struct assignment replay; /* the partitions that the app has to read again after an abort */
	log_start_list log_starts; /* of those, while OPERATION_LIST_OFFSETS is under way */
	bool replay_checked; /* for the open transaction, their records are known to be there */
	struct span silent;  /* the ID of a member that has yet to be taken out of the group */
	bool wrote;          /* an output has come, and no member has been heard since */
	bool draining; /* a drain has closed the gate, and no member was told to rejoin since */
	int32_t generation; /* the last that a member is known to have been in */
};

void abort_check_reset(struct abort_check *check);

/* These are called before the gate closes. The first three are for an app that may be alive. */
void abort_check_app_goes_on(struct gate *gate);
void abort_check_rebalance(struct gate *gate, msec now);
void abort_check_forced_rewind(struct gate *gate);
void abort_check_silence(struct gate *gate, const struct member *member, msec now);
void abort_check_closing(struct gate *gate);
/* For a transaction that begins behind the closed gate. */
void abort_check_note_offsets(struct gate *gate);
/* An input's log now ends before what the app has read. */
void abort_check_note_truncation(struct gate *gate);
/* The input's committed offset is about to be replaced, which would hide that records are gone. */
void abort_check_note_reset(struct gate *gate, const struct input *input);
/* For each heartbeat and commit. A higher generation shows a join through another route. */
void abort_check_note_generation(struct gate *gate, int32_t generation);

/* Whether a member or the coordinator has yet to be heard. */
bool abort_check_is_pending(const struct gate *gate);
/* Sends the next request. Returns false if there is none. */
bool abort_check_send_request(struct gate *gate);
/* Takes the response, or NULL for none, and returns its error. */
int16_t abort_check_take_response(struct gate *gate, const void *response);

/* For the last step. Lists the partitions in `log_starts`, or returns false if that is not due. */
bool abort_check_list_log_starts(struct gate *gate);
void abort_check_take_log_starts(struct gate *gate, bool found);

/* Why the open transaction has to be committed, or NULL if it may be aborted. */
const char *abort_check_doubt(const struct gate *gate);
void abort_check_transaction_ended(struct abort_check *check);

#endif
