#ifndef PROXY_SESSION_HANDLERS_LIST_OFFSETS_H
#define PROXY_SESSION_HANDLERS_LIST_OFFSETS_H

#include "proxy/session/request.h"

/* Handles ListOffsets: version 0, and the listener's isolation.level. */
void handle_list_offsets(struct request *req);

#endif
