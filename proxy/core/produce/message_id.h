/* What message.id, message.id.stamp and trace.id make of a partition write's records. */
#ifndef PROXY_CORE_PRODUCE_MESSAGE_ID_H
#define PROXY_CORE_PRODUCE_MESSAGE_ID_H

#include "proxy/core/produce/partition_write.h"

/*
 * For a partition write that the history has judged. Marks the repeats among the rest as absorbed,
 * and claims the other IDs. False if that has to wait.
 */
MUST_CHECK bool message_id_apply(struct producer *producer, struct partition_write *write,
                                 msec now);
/* Claims the IDs of a flight from the journal, for its first partition write. */
void message_id_reserve_inherited(struct producer *producer, struct partition_write *write,
                                  const struct payload *batch, msec now);
/* Hands on or gives up the claims, and tells a trace of its outputs. */
void message_id_settled(struct partition_write *write, bool stored, msec now);

/* Gives the header a UUID wherever it is missing. False if memory has fingerprint set out. */
MUST_CHECK bool add_id_header(struct record_set *record_set, const char *header, msec wall_offset);

#endif
