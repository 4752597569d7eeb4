/* Handlers of OffsetCommit and OffsetFetch. Those of groups without links pass. */
#ifndef PROXY_SESSION_HANDLERS_COMMITTING_H
#define PROXY_SESSION_HANDLERS_COMMITTING_H

#include "proxy/session/session.h"

void committing_commit(struct exchange *exchange);
/* An app must not resume from an offset that a transaction is about to move, so it waits for that.
 */
void committing_fetch(struct exchange *exchange);

#endif
