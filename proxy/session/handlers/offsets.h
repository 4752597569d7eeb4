/* Handlers of OffsetCommit and OffsetFetch. Those of groups without links pass. */
#ifndef PROXY_SESSION_HANDLERS_OFFSETS_H
#define PROXY_SESSION_HANDLERS_OFFSETS_H

#include "proxy/session/session.h"

void handle_offset_commit(struct request *req);
/* Only those of the proxy's own transaction threads are looked at. */
void handle_txn_offset_commit(struct request *req);
/* An app must not resume from an offset that a transaction is about to move, so it waits for that.
 */
void handle_offset_fetch(struct request *req);

#endif
