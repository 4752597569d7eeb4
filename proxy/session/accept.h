/* Turns an accepted socket into a session, after its PROXY header, `allow` and TLS handshake. */
#ifndef PROXY_SESSION_ACCEPT_H
#define PROXY_SESSION_ACCEPT_H

#include "proxy/session/worker.h"

/* Call it on the main thread. From here on the socket counts in proxy->connections. */
void accept_begin(struct worker *worker, const struct accepted_socket *accepted);
/* Closes the sockets that are still in their handshake, for a drain or a stop. */
void accept_cancel_all(struct worker *worker);

#endif
