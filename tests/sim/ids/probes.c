/*
 * Watches the proxy from inside, through the linker, and changes nothing. The promises hold while
 * an instance does not call itself degraded, so the oracle asks what the status page asks.
 */
#include "proxy/core/ids/log_index.h"
#include "proxy/core/journal/journal.h"
#include "proxy/runtime/follower.h"
#include "proxy/stats/counters.h"
#include "tests/sim/ids/sim.h"

WRAPPED(follower_start);
WRAPPED(counters_degraded);
WRAPPED(log_index_add);
WRAPPED(log_index_save);
WRAPPED(journal_append);
WRAPPED(journal_free_slot);

struct instance *instance_of(const struct process *process)
{
	return &world.instances[process->id];
}

struct follower *__wrap_follower_start(const struct follower_setup *setup, struct reason *why)
{
	return instance_of(current)->follower = __real_follower_start(setup, why);
}

/* An instance that nothing disturbs has no excuse, but brokers that are too old for the filter. */
static void note_degraded(struct instance *instance)
{
	event_counts[EVENT_DEGRADED]++;
	instance->degraded_at = engine.now;
	if (!world.is_disturbed && kafka.fetches_by_id)
		broken("outage: proxy %d is degraded without a fault", instance->process->id);
}

void __wrap_counters_degraded(struct counters *counters, enum degraded_reason reason, msec until)
{
	struct instance *instance = instance_of(current);

	if (reason == DEGRADED_IDS_UNREAD || reason == DEGRADED_IDS_BYPASSED)
		note_degraded(instance);
	if (reason == DEGRADED_IDS_UNREAD)
		instance->unchecked_at = MAX(instance->unchecked_at, engine.now);
	if (reason == DEGRADED_IDS_BYPASSED) /* for as long as the producer keeps its ID */
		instance->unchecked_at = NEVER;
	__real_counters_degraded(counters, reason, until);
}

static void look_at_follower(void *argument)
{
	struct instance *instance = argument;

	if (follower_is_behind(instance->follower, clock_now()) ||
	    follower_lacks_filter(instance->follower, clock_now()))
		note_degraded(instance);
}

void probes_look_at(struct instance *instance)
{
	if (instance->follower)
		process_call(instance->process, look_at_follower, instance);
}

/* --- Where a kill is of most interest --- */

void __wrap_log_index_add(const struct indexed_partition *partition,
                          const struct read_record *records, size_t count, msec now)
{
	__real_log_index_add(partition, records, count, now);
	process_may_die();
}

void __wrap_log_index_save(const struct indexed_partition *partition,
                           const struct read_position *position, msec now)
{
	__real_log_index_save(partition, position, now);
	process_may_die();
}

uint64_t __wrap_journal_append(struct journal *journal, msec time, struct span body, bool acked)
{
	process_may_die();

	uint64_t position = __real_journal_append(journal, time, body, acked);

	process_may_die();
	return position;
}

void __wrap_journal_free_slot(struct journal *journal, struct journal_slot slot)
{
	__real_journal_free_slot(journal, slot);
	process_may_die();
}
