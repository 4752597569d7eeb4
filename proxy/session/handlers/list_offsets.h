/* Handles ListOffsets. */
#ifndef PROXY_SESSION_HANDLERS_LIST_OFFSETS_H
#define PROXY_SESSION_HANDLERS_LIST_OFFSETS_H

#include "proxy/session/request.h"

/*
 * Emulates version 0, applies the listener's isolation.level to all versions, and tells a link's
 * gate what its consumer has learnt.
 */
void handle_list_offsets(struct request *req);

#endif
