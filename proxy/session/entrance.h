/* Takes an accepted connection through its PROXY header, `allow` and TLS, and makes a session of
 * it. */
#ifndef PROXY_SESSION_ENTRANCE_H
#define PROXY_SESSION_ENTRANCE_H

#include "proxy/session/worker.h"

/* For the main thread. From here on the connection counts in crew->connections. */
void entrance_open(struct worker *worker, const struct arrival *arrival);
void entrances_close(struct worker *worker);

#endif
