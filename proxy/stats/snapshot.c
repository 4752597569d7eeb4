#include "proxy/stats/snapshot.h"

struct snapshot *snapshot_new(const struct counters *counters, msec now)
{
	struct snapshot *snapshot = xcalloc(1, sizeof(*snapshot));

	snapshot->taken_at = now;
	counters_add(&snapshot->counters, counters);
	return snapshot;
}

void snapshot_free(struct snapshot *snapshot)
{
	if (!snapshot)
		return;
	EACH(stuck, snapshot->stuck)
		client_info_free(stuck->client);
	EACH(client, snapshot->clients)
		client_info_free(*client);
	EACH(gate, snapshot->gates)
		free(gate->group);
	free(snapshot->stuck.items);
	free(snapshot->gates.items);
	free(snapshot->clients.items);
	counters_free(&snapshot->counters);
	free(snapshot);
}

void snapshot_count_client_table(struct snapshot *snapshot, const struct client_table *table,
                                 bool list_clients)
{
	if (list_clients)
		snapshot->clients.items =
		    xcalloc(HASH_COUNT(table->infos), sizeof(*snapshot->clients.items));
	for (const struct client_info *info = table->infos; info; info = info->hh.next) {
		snapshot->counters.totals.clients[client_info_needs_proxy(info)]++;
		if (list_clients)
			snapshot->clients.items[snapshot->clients.count++] =
			    client_info_copy(info, snapshot->taken_at);
	}
	snapshot->unlisted_connections = table->unlisted.connections;
}

void snapshot_note_degraded(struct snapshot *snapshot, enum degraded_reason degraded, bool applies)
{
	if (applies)
		counters_degraded(&snapshot->counters, degraded, NEVER);
}

struct stuck_partition *snapshot_add_stuck(struct snapshot *snapshot, struct span client)
{
	if (snapshot->counters.totals.stuck++ >= STUCK_LISTED_MAX)
		return NULL;
	if (!snapshot->stuck.items)
		snapshot->stuck.items = xcalloc(STUCK_LISTED_MAX, sizeof(*snapshot->stuck.items));

	struct stuck_partition *stuck = &snapshot->stuck.items[snapshot->stuck.count++];
	stuck->client = client_info_copy(&(struct client_info){.name = client}, snapshot->taken_at);
	return stuck;
}

struct gate_summary *snapshot_add_gate(struct snapshot *snapshot)
{
	size_t size = sizeof(*snapshot->gates.items);

	snapshot->gates.items =
	    must(reallocarray(snapshot->gates.items, (size_t)snapshot->gates.count + 1, size));
	return memset(&snapshot->gates.items[snapshot->gates.count++], 0, size);
}
