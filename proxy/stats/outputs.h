/* Shows a producer's writes to the consumers at its host, whose outputs they may be. */
#ifndef PROXY_STATS_OUTPUTS_H
#define PROXY_STATS_OUTPUTS_H

#include "proxy/stats/clients.h"

/* The caller keeps a reference to the row from the first of these two to the second. */
void outputs_note_request(struct client_info *info);
void outputs_note_answer(struct client_info *info, msec now);
/* For records that are stored, or are passed to a broker. */
void outputs_note_records(struct client_info *info, int32_t count);
/* Likewise, but only while some section has commit = observe and a trace.id. */
void outputs_trace(struct client_info *info, const struct config *config, const char *topic,
                   const struct batch *batch, msec now);

#endif
