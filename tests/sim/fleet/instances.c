/* The instances: their settings, their starts, and their ends. */
#include <assert.h>
#include <stdio.h>

#include "tests/sim/fleet/sim.h"

#define CONFIG_SIZE 1024
#define FLEET_PORT 9400
#define CLOCK_SKEW_MAX 200
/* Longer than delivery.timeout, and shorter than drain.timeout. */
#define STOP_PATIENCE (25 * SECOND)

static const char *config_for(const struct process *process)
{
	char *text = world_alloc(CONFIG_SIZE);
	int host = (int)(process->ip - FLEET_NETWORK);

	snprintf(text, CONFIG_SIZE,
	         "threads = %d\n%s" KAFKA_CLUSTER_SECTION
	         "[listener apps]\nlisten = 10.1.0.%d:%d\nadvertised.host = 10.3.0.1\n%s"
	         "[topic by-content]\nretry.match = content\n"
	         "[fleet]\nlisten = 10.1.0.%d:%d\nsession.timeout = %dms\n"
	         "secret = what the instances of seed %020llu share\n",
	         world.threads, world.settings, host, KAFKA_PORT, routing_line(), host, FLEET_PORT,
	         (int)world.session_timeout, (unsigned long long)engine.seed);
	return text;
}

static void on_logged(struct process *process, const char *format)
{
	world.lives[process->life].is_ready |= strstr(format, "; ready") != NULL;
}

static void on_ended(struct process *process, bool killed)
{
	struct life *life = &world.lives[process->life];

	trace("proxy %d has ended", process->id);
	life->ended_at = engine.now;
	life->was_killed = killed;
	balancer_note_outage(process->life, NEVER);
	files_discard(process);
}

void instance_start(struct process *process)
{
	process_start(process);
	assert(process->life <= LIVES_MAX);
	world.lives[process->life] = (struct life){.process = process};
	world.life_count = process->life;
}

void instance_add(void)
{
	struct process *process = process_new(FLEET_NETWORK + (uint32_t)world.life_count + 1);

	process->config = config_for(process);
	process->clock_skew = between(-CLOCK_SKEW_MAX, CLOCK_SKEW_MAX);
	process->descriptor_limit = world.descriptor_limit;
	process->logged = on_logged;
	process->ended = on_ended;
	instance_start(process);
}

void instance_drain(int number)
{
	struct life *life = &world.lives[number];

	life->drained_at = engine.now;
	balancer_note_outage(number, NEVER);
	process_drain(life->process);
}

bool instance_serves(int life)
{
	return !world.lives[life].ended_at && !world.lives[life].drained_at;
}

int instances_serving(void)
{
	int count = 0;

	for (int life = 1; life <= world.life_count; life++)
		count += instance_serves(life);
	return count;
}

static void check_for_end(void)
{
	engine.finished = true;
	for (int life = 1; life <= world.life_count; life++)
		engine.finished &= world.lives[life].ended_at != 0;
}

/* They all stop at once, so that a drain must cope without a successor. */
void instances_stop(void)
{
	for (int life = 1; life <= world.life_count; life++) {
		if (instance_serves(life))
			instance_drain(life);
	}
	engine_run_until(engine.now + STOP_PATIENCE, check_for_end);
	for (int life = 1; life <= world.life_count; life++) {
		if (!world.lives[life].ended_at)
			broken("settling: proxy %d still has work when it is to stop",
			       world.lives[life].process->id);
	}
}
