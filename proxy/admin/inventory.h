/* The rows of all workers' client tables, from their latest snapshots, which own them. */
#ifndef PROXY_ADMIN_INVENTORY_H
#define PROXY_ADMIN_INVENTORY_H

#include "proxy/admin/overview.h"

struct inventory {
	ARRAY_OF(const struct client_info *) rows; /* by address, principal and client.id */
	const struct client_info **by_serial;
	int64_t unlisted_connections;
};

struct inventory inventory_of(const struct overview *view);
void inventory_free(struct inventory *inventory);
/* NULL if that row is gone. */
const struct client_info *inventory_find(const struct inventory *inventory, uint64_t serial);

#endif
