/* The HTTP server of admin.listen. It lives on the main thread, and never waits for a worker. */
#ifndef PROXY_ADMIN_ADMIN_H
#define PROXY_ADMIN_ADMIN_H

#include "proxy/admin/overview.h"

/* Takes over the listening socket. */
struct admin *admin_new(int fd, struct loop *loop, struct proxy *proxy,
                        const struct health *health);
/* Only once the workers have been freed. Accepts NULL. */
void admin_free(struct admin *admin);

#endif
