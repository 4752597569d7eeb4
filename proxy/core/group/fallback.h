/*
 * Finds out that transactions cannot serve a link. Such a link commits what is open, and from then
 * on works as with commit = delay: its outputs are written plainly, and its commits are held.
 */
#ifndef PROXY_CORE_GROUP_FALLBACK_H
#define PROXY_CORE_GROUP_FALLBACK_H

#include "proxy/core/group/gate.h"

/* These three look for the signs of a timer. The first is for a commit that moves an offset. */
void fallback_check_commit(struct gate *gate, const struct task *task);
void fallback_check_output(struct gate *gate);
void fallback_check_member(struct gate *gate);

/* The app chooses its own position whenever it joins, so no rewind works. */
void fallback_note_seeks(struct gate *gate);

void fallback_note_fenced(struct gate *gate, msec now);
/* The gate has just opened, so the app has rewound past whatever was aborted. */
void fallback_check_opening(struct gate *gate, msec now);

/* Whether the commit shows that the app has rewound, with fetches that take another route. */
bool fallback_shows_rewind(const struct gate *gate, const struct offset_commit_request *commit,
                           msec now);
void fallback_note_refusal(struct gate *gate, const struct offset_commit_request *commit, msec now);

/* Switches between transactions and held commits, once nothing is under way. */
void fallback_step(struct gate *gate, msec now);

#endif
