/*
 * Holds commits back, for commit = delay and commit = trace. Such a gate never opens or aborts.
 * The app's commit is answered at once, and reaches the coordinator later:
 *
 *   held --a Heartbeat, commit.delay later--> due --the writes sent by then are stored--> released
 *     +------------------- with trace: as far as the inputs have their outputs ------------->+
 *
 * What is held dies with the member's generation, so that its records come again. epochs.h and
 * manual.h describe the members that have no generations.
 */
#ifndef PROXY_CORE_GROUP_HELD_COMMITS_H
#define PROXY_CORE_GROUP_HELD_COMMITS_H

#include "protocol/messages/fetch.h"
#include "proxy/core/group/gate.h"

/* Kafka's own default. */
#define COMMIT_METADATA_MAX 4096

/*
 * The member is about to give up partitions, after which it cannot commit for them. `task` is done
 * once every commit that may be released has been.
 */
void held_commits_depart(struct gate *gate, struct task *task, struct span member,
                         enum departure departure, msec now);
/*
 * These two feed the trace. A Fetch response without records counts too: it shows the app's
 * position.
 */
void held_commits_delivered(struct gate *gate, struct span topic,
                            const struct fetched_partition *fetched, int64_t offset,
                            size_t inflate_limit, msec now);
void held_commits_outputs_arrived(struct gate *gate, int64_t connection, msec now);
void held_commits_outputs_stored(struct gate *gate, struct span topic, const uint64_t *ids,
                                 int32_t count, msec arrived);
/* When its oldest commit came; NEVER if it holds none. */
msec held_commits_held_since(const struct held_commits *held_commits);

/* Whether it has nothing to release, now or later. */
bool held_commits_are_settled(const struct held_commits *held_commits);
/* A reload has changed commit.delay. */
void held_commits_set_delay(struct held_commits *held_commits, msec delay);

/* The rest is for the gate. */
bool held_commits_awaits_rewind(struct gate *gate);
struct held_commits *held_commits_new(const struct group_config *config);
void held_commits_free(struct held_commits *held_commits);
/* From now on a commit moves only partitions that have been read from their committed offsets. */
void held_commits_require_rewind(struct held_commits *held_commits, msec now);
/* Acts on an abandoned write now, and not at the next release. Returns whether there has been one.
 */
bool held_commits_check_abandoned(struct gate *gate, msec now);
void held_commits_heartbeat(struct gate *gate, const struct member *member, msec now);
/* The same sign of life, for one input. */
void held_commits_make_due(struct gate *gate, const struct input *input, msec now);
/* Warns if the member has commits held, and none has ever been released. */
void held_commits_warn_of_standstill(struct gate *gate, const struct member *member);
/*
 * Drops the member's held commits. `lives_on` says that the app may still be working on its
 * records.
 */
void held_commits_forget(struct gate *gate, const struct member *member, bool lives_on, msec now);
/* Fills in the last commit of the partition `last->index`. Returns who made it, or NULL. */
const struct member *held_commits_last(const struct held_commits *held_commits, struct span topic,
                                       struct committed_partition *last);
/* Drops the input's held commits, for records that are gone or that the app reads again. */
void held_commits_forget_input(struct held_commits *held_commits, const struct input *input,
                               msec now);
/* For when a member may hold records that the proxy has not seen. */
void held_commits_distrust_trace(struct held_commits *held_commits, msec now);
/* Fills in a commit for the coordinator. False if there is none. */
bool held_commits_release(struct gate *gate, struct offset_commit_request *request,
                          struct arena *arena);
/* Takes the response, or NULL for none, and returns the last error. */
int16_t held_commits_released(struct gate *gate, const struct offset_commit_response *response,
                              msec now);
msec held_commits_step(struct gate *gate, msec now);

#endif
