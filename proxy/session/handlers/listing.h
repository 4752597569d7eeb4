#ifndef PROXY_SESSION_HANDLERS_LISTING_H
#define PROXY_SESSION_HANDLERS_LISTING_H

#include "proxy/session/session.h"

/* Handles ListOffsets: version 0, and the listener's isolation.level. */
void listing_begin(struct exchange *exchange);

#endif
