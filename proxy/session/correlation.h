/* Learns whether a connection's correlation IDs can tell a new producer from an old one. */
#ifndef PROXY_SESSION_CORRELATION_H
#define PROXY_SESSION_CORRELATION_H

#include "proxy/session/session.h"

/* For each request, before it is carried out. It fills in session->correlation. */
void correlation_note_request(const struct request *req);

#endif
