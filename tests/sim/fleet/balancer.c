/* A round-robin balancer with health checks. It only chooses: apps then connect by themselves. */
#include "tests/sim/fleet/sim.h"

#define QUICK_CHECKS 400
#define SLOW_CHECKS 2000

static int last_chosen;

void balancer_init(void)
{
	last_chosen = 0;
}

static bool is_listed(const struct life *life)
{
	return life->is_ready &&
	       (engine.now < life->unlisted_at || engine.now >= life->relisted_at);
}

int balancer_choose(void)
{
	for (int tries = 0; tries < world.life_count; tries++) {
		last_chosen = last_chosen % world.life_count + 1;
		if (is_listed(&world.lives[last_chosen]))
			return last_chosen;
	}
	return 0;
}

void balancer_note_outage(int number, msec until)
{
	struct life *life = &world.lives[number];

	if (engine.now >= life->relisted_at)
		life->unlisted_at =
		    engine.now +
		    between(0, world.theme && !world.theme->is_timed ? SLOW_CHECKS : QUICK_CHECKS);
	life->relisted_at = MAX(life->relisted_at, until);
}
