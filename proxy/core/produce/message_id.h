/* Applies message.id, message.id.stamp and trace.id to the records of a partition write. */
#ifndef PROXY_CORE_PRODUCE_MESSAGE_ID_H
#define PROXY_CORE_PRODUCE_MESSAGE_ID_H

#include "proxy/core/produce/partition_write.h"

/* Has the log read up to now, if the topic's IDs follow it. Call this when the write arrives. */
void message_id_queued(struct producer *producer, struct partition_write *write, const char *topic);
/*
 * Call this after retries have been matched. Of the remaining records, it absorbs those that repeat
 * a message ID and reserves the IDs of the others. False if it has to be called again later.
 */
MUST_CHECK bool message_id_apply(struct producer *producer, struct partition_write *write,
                                 msec now);
/* Reserves the IDs of a write that is from the journal. */
void message_id_reserve_inherited(struct producer *producer, struct partition_write *write,
                                  struct uuid topic_id, msec now);
/* Settles the reservations, or gives them to the transaction, and reports traced outputs. */
void message_id_settled(struct partition_write *write, bool stored, msec now);

/* Adds the header, with a UUID, to each record that lacks it. False if memory has run out. */
MUST_CHECK bool add_id_header(struct record_set *record_set, const char *header, msec wall_offset);

#endif
