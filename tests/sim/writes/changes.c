/*
 * A change-data app, with a message ID in a header. It sends values and tombstones for two keys,
 * goes back now and then to replay them, and always comes to the end of its changes.
 */
#include "tests/sim/writes/sim.h"

#define CHANGES_MAX 12

void changes_plan(struct app *app)
{
	int count = between(3, CHANGES_MAX);

	for (int change = 0; change < count; change++) {
		bool is_tombstone = change >= CHANGED_KEYS && chance(30);
		bool shares_id = is_tombstone && chance(50);

		/* As Debezium does, a tombstone may have the ID of the change before it. */
		app->changes[change] =
		    (struct change){shares_id ? change - CHANGED_KEYS : change, is_tombstone};
		app->shares_ids |= shares_id;
	}
	app->total = 0;
	for (int change = 0; change < count;) {
		app->values[app->total++] = change++;
		if (app->total + count <= RECORDS_MAX && chance(change == count ? 60 : 8))
			change = between(0, change - 1);
	}
}
