/*
 * The half of a gate that holds commits back, for commit = delay and commit = trace. Such a gate
 * never opens or aborts. The app's commit is answered at once, and reaches the coordinator so:
 *
 *   held --a Heartbeat, commit.delay later--> due --the writes sent by then are stored--> released
 *     +------------------- with trace: as far as the inputs have their outputs ------------->+
 *
 * What is held dies with the member's generation, so that its records come again.
 */
#ifndef PROXY_CORE_GROUP_HOLDER_H
#define PROXY_CORE_GROUP_HOLDER_H

#include "protocol/messages/fetch.h"
#include "proxy/core/group/gate.h"

/* Kafka's own default. */
#define COMMIT_METADATA_MAX 4096

/*
 * The member is about to leave or rejoin, which ends its right to commit. `task` is done once all
 * that may be released has been.
 */
void holder_depart(struct gate *gate, struct task *task, struct span member, bool leaving,
                   msec now);
/* These two feed the trace. An answer without records counts too: it shows the app's position. */
void holder_delivered(struct gate *gate, struct span topic, const struct fetched_partition *fetched,
                      int64_t offset, size_t inflate_limit, msec now);
void holder_outputs_stored(struct gate *gate, struct span topic, const uint64_t *ids, int32_t count,
                           msec arrived);
/* When its oldest commit came; NEVER if it holds none. */
msec holder_held_since(const struct holder *holder);

/* The rest is for the gate. */
struct holder *holder_new(const struct group_config *config);
void holder_free(struct holder *holder);
/* From now on a commit moves only partitions that have been read from their committed offsets. */
void holder_require_rewind(struct holder *holder, msec now);
void holder_heartbeat(struct gate *gate, const struct member *member, msec now);
/* `lives_on` says that the app may still be at work on its records. */
void holder_forget(struct gate *gate, const struct member *member, bool lives_on, msec now);
/* The member has had records that the proxy has not seen. */
void holder_meet_stranger(struct gate *gate, const struct member *member, msec now);
/* Fills in a commit for the coordinator. False if there is none. */
bool holder_release(struct gate *gate, struct offset_commit_request *request, struct arena *arena);
/* Takes the answer, or NULL for none, and returns the last error. */
int16_t holder_released(struct gate *gate, const struct offset_commit_response *response, msec now);
msec holder_step(struct gate *gate, msec now);

#endif
