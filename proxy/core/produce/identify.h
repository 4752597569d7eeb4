/* What message.id, message.id.stamp and trace.id make of a share's records. */
#ifndef PROXY_CORE_PRODUCE_IDENTIFY_H
#define PROXY_CORE_PRODUCE_IDENTIFY_H

#include "proxy/core/produce/share.h"

/*
 * For a share that the history has judged. Marks the repeats among the rest as absorbed, and claims
 * the other IDs. False if that has to wait.
 */
MUST_CHECK bool identify_share(struct client *client, struct share *share, msec now);
/* Claims the IDs of a flight from the journal, for its first share. */
void identify_flight(struct client *client, struct share *share, const struct payload *batch,
                     msec now);
/* Hands on or gives up the claims, and tells a trace of its outputs. */
void identify_settled(struct share *share, bool stored, msec now);

/* Gives the header a UUID wherever it is missing. False if memory has fingerprint set out. */
MUST_CHECK bool add_id_header(struct record_set *record_set, const char *header, msec wall_offset);

#endif
