/* Learns whether a connection's correlation IDs can tell a new producer from an old one. */
#ifndef PROXY_SESSION_LIBRARY_H
#define PROXY_SESSION_LIBRARY_H

#include "proxy/session/session.h"

/* For each request, before it is carried out. It fills in session->correlation. */
void library_note_request(const struct exchange *exchange);

#endif
