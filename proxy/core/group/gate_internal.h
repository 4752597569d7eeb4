/* What the files that make up a gate need of each other. */
#ifndef PROXY_CORE_GROUP_GATE_INTERNAL_H
#define PROXY_CORE_GROUP_GATE_INTERNAL_H

#include "proxy/core/group/gate.h"

msec transaction_step(struct gate *gate, msec now);
/* After a fallback, writes the outputs that had been admitted to a transaction before it. */
void transaction_write_leftovers(struct gate *gate, msec now);
void transaction_end_reservations(struct gate *gate, bool committed, msec now);

/* Takes note of a member and its generation. NULL if it has to rejoin. */
struct member *gate_hear(struct gate *gate, const struct member_ref *ref, msec now);
/* Dooms the open transaction, and has every member rejoin. */
void gate_close(struct gate *gate, const char *why);
/* Whether a commit that was accepted may cover inputs whose outputs came only after it. */
bool gate_may_commit_ahead(const struct gate *gate);
/* Whether the coordinator is known to have been within reach from `since` until now. */
bool gate_reached_coordinator(const struct gate *gate, msec since, msec now);
bool gate_wants_abort(const struct gate *gate);
void gate_change_salt(struct gate *gate, msec now);
void gate_finish(struct gate *gate, struct task *task, int16_t error);
/* Puts the next request to the coordinator, if one may go. Returns when to try again. */
msec gate_send_request(struct gate *gate, bool may_release, msec now);

#endif
