#include "proxy/stats/census.h"

struct census *census_new(const struct tally *tally, msec now)
{
	struct census *census = xcalloc(1, sizeof(*census));

	census->taken_at = now;
	tally_init(&census->tally, tally->groups.count);
	tally_add(&census->tally, tally);
	return census;
}

void census_free(struct census *census)
{
	if (!census)
		return;
	EACH(stuck, census->stuck)
		free(stuck->client);
	EACH(client, census->clients)
		free(*client);
	free(census->stuck.items);
	free(census->gates.items);
	free(census->clients.items);
	tally_free(&census->tally);
	free(census);
}

void census_count_fleet(struct census *census, const struct fleet *fleet, bool list_clients)
{
	if (list_clients)
		census->clients.items =
		    xcalloc(HASH_COUNT(fleet->profiles), sizeof(*census->clients.items));
	for (const struct profile *profile = fleet->profiles; profile; profile = profile->hh.next) {
		census->tally.figures.clients[profile_needs_proxy(profile)]++;
		if (list_clients)
			census->clients.items[census->clients.count++] = profile_copy(profile);
	}
	census->unlisted_connections = fleet->unlisted.connections;
}

void census_note_lapse(struct census *census, enum lapse lapse, bool holds)
{
	if (holds)
		tally_lapse(&census->tally, lapse, NEVER);
}

struct stuck_partition *census_add_stuck(struct census *census, struct span client)
{
	if (census->tally.figures.stuck++ >= STUCK_LISTED_MAX)
		return NULL;
	if (!census->stuck.items)
		census->stuck.items = xcalloc(STUCK_LISTED_MAX, sizeof(*census->stuck.items));

	struct stuck_partition *stuck = &census->stuck.items[census->stuck.count++];
	stuck->client = profile_copy(&(struct profile){.name = client});
	return stuck;
}

struct gate_summary *census_add_gate(struct census *census)
{
	size_t size = sizeof(*census->gates.items);

	census->gates.items =
	    must(reallocarray(census->gates.items, (size_t)census->gates.count + 1, size));
	return memset(&census->gates.items[census->gates.count++], 0, size);
}
