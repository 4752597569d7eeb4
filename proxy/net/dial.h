/* Resolves a name and connects to each of its addresses in turn, without blocking. */
#ifndef PROXY_NET_DIAL_H
#define PROXY_NET_DIAL_H

#include "proxy/base/address.h"
#include "proxy/net/loop.h"

/* `fd` is -1 and `error` is set on failure. The dial is gone once this is called. */
typedef void dial_done(void *owner, int fd, const char *error);

/*
 * `done` is never called from inside this. `timeout` holds for the name, and then again for all of
 * its addresses together.
 */
struct dial *dial_start(struct loop *loop, const struct address *address, msec timeout,
                        dial_done *done, void *owner);
void dial_cancel(struct dial *dial);

#endif
