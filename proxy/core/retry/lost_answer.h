/* The `timestamp` rule: whether a record repeats one whose success was lost on its way. */
#ifndef PROXY_CORE_RETRY_LOST_ANSWER_H
#define PROXY_CORE_RETRY_LOST_ANSWER_H

#include "proxy/core/retry/twins.h"

/* False if no record of the run can be such a retry, which spares the lookups. */
bool lost_answer_is_possible(const struct run *run);
/* For the run's next entry. With VERDICT_RETRY, `original` says which entry it repeats. */
enum verdict lost_answer_judge(struct run *run, const struct entry *entry, msec now,
                               struct twins *original);
/* For each entry of `original` that the run repeats, by whatever rule. */
void lost_answer_note_retry(struct run *run, const struct run *original, const struct entry *entry);
/* For each run that has been judged in full, with or without lookups. */
void lost_answer_note_run(struct run *run);

#endif
