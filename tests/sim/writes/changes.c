/*
 * A change-data app, with a message ID in a header. It sends values and tombstones for two keys,
 * goes back now and then to replay them, and always comes to the end of its changes.
 */
#include "tests/sim/writes/sim.h"

#define CHANGES_MAX 12

static void invent_changes(struct app *app, int count)
{
	for (int change = 0; change < count; change++) {
		bool is_tombstone = change >= CHANGED_KEYS && chance(30);
		int id = change;

		/* A tombstone may have the ID of the change before it, or of its row's first. */
		if (is_tombstone && chance(50))
			id = chance(50) ? change - CHANGED_KEYS : change % CHANGED_KEYS;
		if (id != change && app->changes[id].is_tombstone)
			id = change % CHANGED_KEYS;
		app->changes[change] = (struct change){id, is_tombstone};
		app->shares_ids |= id != change;
	}
}

static void plan_rewinds(struct app *app, int count)
{
	for (int change = 0; change < count;) {
		app->values[app->total++] = change++;
		if (app->total + count <= RECORDS_MAX && chance(change == count ? 60 : 8))
			change = between(0, change - 1);
	}
}

/* Its library drops one change, so the app is started again and sends them all. */
static void plan_restart(struct app *app, int count)
{
	int dropped = between(0, count - 1);

	for (int change = 0; change < count; change++) {
		if (change != dropped)
			app->values[app->total++] = change;
	}
	app->restarts_before = app->total;
	for (int change = 0; change < count; change++)
		app->values[app->total++] = change;
}

void changes_plan(struct app *app)
{
	int count = between(3, CHANGES_MAX);

	app->total = 0;
	invent_changes(app, count);
	(chance(25) ? plan_restart : plan_rewinds)(app, count);
}
