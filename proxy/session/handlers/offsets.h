/* Handlers of the offset APIs. Requests of groups without a [group] section pass through. */
#ifndef PROXY_SESSION_HANDLERS_OFFSETS_H
#define PROXY_SESSION_HANDLERS_OFFSETS_H

#include "proxy/session/session.h"

void handle_offset_commit(struct request *req);
/* Looks only at requests from the proxy's own transaction threads. */
void handle_txn_offset_commit(struct request *req);
/*
 * Waits for a transaction that is about to move an offset, so that the app does not resume from the
 * old one. A member may be given its own last commit; see seeks.h.
 */
void handle_offset_fetch(struct request *req);

#endif
