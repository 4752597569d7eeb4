/* The `unacknowledged` rule: whether a record repeats one for which the client has had no success.
 */
#ifndef PROXY_CORE_RETRY_UNACKED_H
#define PROXY_CORE_RETRY_UNACKED_H

#include "proxy/core/retry/same_content.h"

/* False if this rule can match no record of the set, which spares the lookups. */
bool unacked_is_possible(const struct fingerprint_set *set);
/* `entry` is the set's next one to be judged. */
struct finding unacked_find(const struct fingerprint_set *set, const struct fingerprint *entry,
                            msec now);
/* Whether the partition has an unacknowledged record with the entry's content. */
bool unacked_has_equal(const struct fingerprint_set *set, const struct fingerprint *entry);

#endif
