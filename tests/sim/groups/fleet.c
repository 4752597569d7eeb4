/*
 * Seeds in which the two instances are a fleet. Each connection lands on either of them, and yet
 * the app is held to the promises of one that is not split. Its routes all name its home.
 */
#include <stdio.h>

#include "tests/sim/groups/sim.h"

#define FLEET_SESSION_TIMEOUT (SESSION_TIMEOUT / 2)

void fleet_choose(void)
{
	uint64_t theme = engine.seed % 100;

	world.is_fleet = theme >= 40 && theme <= 46 && theme % 2 == 0;
}

const char *fleet_section(int proxy)
{
	static char text[256];

	snprintf(text, sizeof(text),
	         "[fleet]\nlisten = 10.1.0.%d:9400\nsession.timeout = %dms\n"
	         "secret = what the instances of seed %020llu share\n",
	         proxy + 1, (int)FLEET_SESSION_TIMEOUT, (unsigned long long)engine.seed);
	return world.is_fleet ? text : "";
}

void fleet_prepare_kafka(void)
{
	kafka_serve_fleets();
	kafka_create_topic("oncegate-fleet-main", between(2, 4));
	coordinator.min_session_timeout = FLEET_SESSION_TIMEOUT;
}

int fleet_choose_entry(void)
{
	int entry = between(0, PROXIES - 1);
	const struct process *process = world.proxies[entry];

	return process->running && !process->draining ? entry : (entry + 1) % PROXIES;
}

void fleet_note_home(const struct link *link)
{
	world.homes[link->host] = link->proxy;
	for (struct app *app = world.apps; app < world.apps + world.app_count; app++) {
		for (enum route route = 0; app->host == link->host && route < ROUTES; route++)
			app->proxies[route] = link->proxy;
	}
}

/* To an app's link, a takeover is a restart of its proxy; and a crash, if a home has been silent.
 */
static void note_takeover(int host)
{
	promises_note_takeover();
	for (int proxy = 0; proxy < PROXIES; proxy++) {
		promises_note_end(proxy);
		if (world.silent_until[proxy] > 0)
			promises_note_crash();
	}
	for (int i = 0; i < world.app_count; i++)
		connections_excuse_held_up(&world.apps[i], world.apps[i].host == host);
}

void fleet_note_gate(const struct link *link)
{
	if (world.has_had_gate[link->host])
		note_takeover(link->host);
	world.has_had_gate[link->host] = true;
	fleet_note_home(link);
}

/* The apps have no timeouts, so the host must come back to end their connections. */
void fleet_lose_home(void *argument)
{
	const struct app *app = argument;
	struct process *home = world.proxies[world.homes[app->host]];
	msec end = engine.now + between(FLEET_SESSION_TIMEOUT / 2, 3 * FLEET_SESSION_TIMEOUT);

	if (!home->running || world.is_over)
		return;
	trace("fault: proxy %d is silent until %d", home->id, (int)(end - START_TIME));
	promises_note_crash();
	world.silent_until[home->id] = MAX(world.silent_until[home->id], end);
	for (int i = 0; i < world.app_count; i++)
		connections_excuse_held_up(&world.apps[i], false);
	if (chance(50))
		home->frozen_until = world.silent_until[home->id];
	else
		process_vanish(home, end);
}
