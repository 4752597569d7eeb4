/* The partitions that a link's members read, with their owners, committed offsets and positions. */
#ifndef PROXY_CORE_GROUP_ASSIGNMENT_H
#define PROXY_CORE_GROUP_ASSIGNMENT_H

#include "protocol/messages/offsets.h"
#include "proxy/base/table.h"
#include "proxy/core/group/members.h"
#include "proxy/core/group/offset_gaps.h"
#include "proxy/core/record/record_set.h"

#define INPUTS_MAX 65536
#define OFFSET_NONE (-1)
#define NO_HIGHEST (-2)
/* The next Fetch answer sets `began` to the log's start, which skips nothing wherever the app
 * began. */
#define BEGAN_UNSEEN (-2)

/* What an input's owner has asked for since its SyncGroup. See seeks.h. */
struct input_requests {
	bool knows_committed; /* an OffsetFetch was answered */
	int64_t listed[2];    /* the last results of ListOffsets after that, or OFFSET_NONE */
	bool has_seek;        /* its last commit was answered, and is not for the coordinator */
	int64_t seek;         /* that commit's offset, which may be negative */
};

/* Fetches from beyond the committed offset, since the input was last rewound. See seeks.h. */
struct input_ahead {
	int fetches;        /* since the gate last closed */
	int64_t position;   /* when they last made it close */
	int32_t generation; /* likewise; 0 if they never did */
	bool has_new_owner; /* since then */
	int seeks;          /* rejoins after which the position cannot have been a kept one */
};

struct input {
	const struct member *owner; /* may be NULL */
	bool known, wanted;         /* whether `committed` is known, and is to be fetched */
	int64_t committed;
	int64_t highest;   /* committed or proposed by this owner, or NO_HIGHEST */
	int64_t position;  /* of the last Fetch */
	int64_t delivered; /* the end of the last records that the app was given */
	int64_t proposed;  /* by a commit that is under way */
	int64_t sought;    /* by the app's commit, and to be committed as a first position */
	int64_t began;     /* where an app that assigns it by hand began to read; or OFFSET_NONE */
	int32_t assigned_in; /* the epoch in which its owner got it */
	bool is_revoked;     /* its owner has been told to give it up, and has not confirmed yet */
	bool rewound;        /* it has been fetched from its committed offset, or from before it */
	bool is_replayed;    /* the app was given records from before that offset */
	bool is_initial;     /* that offset is the proxy's own commit of a first position */
	msec rewound_after;  /* it was rewound after the outputs lost at that time */
	struct {
		int64_t offset;
		int32_t generation;
		msec since;
		int count; /* of generations; a Fetch through this proxy zeroes it */
	} refused;
	struct input_requests requests;
	struct input_ahead ahead;
	struct offset_gaps gaps;
	bool kept; /* scratch space for assignment_assign() */
	UT_hash_handle hh;
	struct topic_partition tp;
};

/* Empty when zeroed. */
struct assignment {
	struct input *table;
};

#define EACH_INPUT(input, assignment)                                                              \
	for (struct input * (input) = (assignment)->table; (input); (input) = (input)->hh.next)

struct input *assignment_find(const struct assignment *assignment, struct span topic,
                              int32_t partition);
/* Adds it if need be. NULL if the name is too long, or the table is full. */
struct input *assignment_get(struct assignment *assignment, struct span topic, int32_t partition);
void assignment_free(struct assignment *assignment);

/*
 * Forgets all offsets and positions, and drops the inputs that have no owner, unless they have made
 * the app rejoin.
 */
void assignment_reset(struct assignment *assignment);

/*
 * Takes a consumer's encoded assignment, or null for none, and returns whether it gains a
 * partition. Inputs that change owner are reset.
 */
bool assignment_assign(struct assignment *assignment, const struct member *owner,
                       struct span encoded);
/* The same for one input. `owner` may be NULL. */
void input_hand_over(struct input *input, const struct member *owner);

/* Copies the inputs of which the highest offset is known. */
void assignment_copy_highest(struct assignment *copy, const struct assignment *assignment);
/* Adds to `copy` the inputs of which the app may hold records that are not committed. */
void assignment_copy_uncommitted(struct assignment *copy, const struct assignment *assignment);
void assignment_want_all(struct assignment *assignment);
/* Whether the app is known to hold no record that is not committed. */
bool assignment_all_committed(const struct assignment *assignment);
bool assignment_is_replayed(const struct assignment *assignment);

/* Notes that a commit of that offset is under way. Returns how many records it moves past. */
int64_t input_propose(struct input *input, int64_t offset);
/* Notes that a commit of that offset was refused. */
void input_refused(struct input *input, int64_t offset, int32_t generation, msec now);
/* Whether a commit of that offset shows a rewind of which no Fetch has come through this proxy. */
bool input_is_read_elsewhere(const struct input *input, int64_t offset, int32_t generation,
                             msec now);

/* Whether the members of that generation have fetched all their partitions. */
bool assignment_all_fetched(const struct assignment *assignment, int32_t generation);
void input_fetched(struct input *input, int64_t offset);
void input_learn_committed(struct input *input, int64_t offset);
/* Whether an offset is committed that the app can rewind to. Until then it gets no records. */
bool input_has_rewind_offset(const struct input *input);

/*
 * These fill `topics` from `arena`, and return false if there is nothing to fetch or commit. The
 * second commits the first position of partitions that have no offset.
 */
bool assignment_offset_fetch(struct assignment *assignment, struct offset_fetch_request *request,
                             struct arena *arena);
bool assignment_initial_commit(struct assignment *assignment, struct offset_commit_request *request,
                               struct arena *arena);

/* Adds a partition to a commit of the proxy's own, which will have at most `most` partitions. */
void commit_add(struct offset_commit_request *request, const struct member *member,
                const struct topic_partition *tp, int64_t offset, struct span metadata, size_t most,
                struct arena *arena);
int16_t commit_error(const struct offset_commit_response *response);

/* These take the responses, or NULL for none, and return the last error. */
int16_t assignment_learn(struct assignment *assignment,
                         const struct offset_fetch_response *response);
int16_t assignment_initial_committed(struct assignment *assignment,
                                     const struct offset_commit_response *response);
/* The proposed offsets are committed. */
void assignment_committed(struct assignment *assignment);

#endif
