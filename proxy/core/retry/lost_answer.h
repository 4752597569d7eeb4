/* The `timestamp` rule: whether a record repeats one whose success was lost on its way. */
#ifndef PROXY_CORE_RETRY_LOST_ANSWER_H
#define PROXY_CORE_RETRY_LOST_ANSWER_H

#include "proxy/core/retry/same_content.h"

/* False if no record of the fingerprint set can be such a retry, which spares the lookups. */
bool lost_answer_is_possible(const struct fingerprint_set *set);
/* Judges the set's next entry. With VERDICT_RETRY, `original` says which entry it repeats. */
enum verdict lost_answer_judge(struct fingerprint_set *set, const struct fingerprint *entry,
                               msec now, struct same_content *original);
/* For each entry of `original` that the fingerprint set repeats, by whatever rule. */
void lost_answer_note_retry(struct fingerprint_set *set, const struct fingerprint_set *original,
                            const struct fingerprint *entry);
/* For each fingerprint set that has been judged in full, with or without lookups. */
void lost_answer_note_set(struct fingerprint_set *set);

#endif
