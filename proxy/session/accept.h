/* Takes an accepted connection through its PROXY header, `allow` and TLS, and makes a session of
 * it. */
#ifndef PROXY_SESSION_ACCEPT_H
#define PROXY_SESSION_ACCEPT_H

#include "proxy/session/worker.h"

/* For the main thread. From here on the connection counts in crew->connections. */
void accept_begin(struct worker *worker, const struct accepted_socket *accepted);
void accept_cancel_all(struct worker *worker);

#endif
