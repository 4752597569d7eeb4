#include "proxy/admin/inventory.h"

static const struct client_info *row_at(const void *item)
{
	return *(const struct client_info *const *)item;
}

static int by_serial(const void *a, const void *b)
{
	return (row_at(a)->serial > row_at(b)->serial) - (row_at(a)->serial < row_at(b)->serial);
}

static int by_name(const void *a, const void *b)
{
	struct span first = row_at(a)->name, second = row_at(b)->name;
	int order = memcmp(first.data, second.data, MIN(first.len, second.len));

	if (order == 0)
		order = (int)first.len - (int)second.len;
	return order ? order : by_serial(a, b);
}

struct inventory inventory_of(const struct overview *view)
{
	struct inventory inventory = {0};
	size_t count = 0, size = sizeof(*inventory.by_serial);

	EACH_SNAPSHOT(snapshot, view)
		count += (size_t)snapshot->clients.count;
	inventory.rows.items = xcalloc(count, size);
	EACH_SNAPSHOT(snapshot, view) {
		inventory.unlisted_connections += snapshot->unlisted_connections;
		EACH(client, snapshot->clients)
			inventory.rows.items[inventory.rows.count++] = *client;
	}
	inventory.by_serial = memcpy(xcalloc(count, size), inventory.rows.items, count * size);
	qsort(inventory.rows.items, count, size, by_name);
	qsort(inventory.by_serial, count, size, by_serial);
	return inventory;
}

void inventory_free(struct inventory *inventory)
{
	free(inventory->rows.items);
	free(inventory->by_serial);
}

const struct client_info *inventory_find(const struct inventory *inventory, uint64_t serial)
{
	const struct client_info *wanted = &(struct client_info){.serial = serial};
	const void *found = bsearch(&wanted, inventory->by_serial, (size_t)inventory->rows.count,
	                            sizeof(*inventory->by_serial), by_serial);

	return found ? row_at(found) : NULL;
}
