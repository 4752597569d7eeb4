/*
 * Watches the gates from inside, through the linker, and changes nothing. The manual's limits
 * speak of what a link has seen and of whether its gate is open, so the oracle has to know both.
 */
#include <utlist.h>

#include "proxy/core/group/gate_internal.h"
#include "proxy/runtime/gate_io.h"
#include "proxy/runtime/producer_stats.h"
#include "tests/sim/groups/sim.h"

/* What was known of a task when it came to the gate. */
struct task_note {
	const struct task *task;
	bool shows_timer, inexcusable;
	struct task_note *next;
};

struct watch {
	const struct gate *gate; /* NULL while the process has none for the link */
	uint64_t synced_in;      /* the gate's closings at its last SyncGroup */
	uint64_t timer_shown_in; /* its closings then, or 0 */
	msec rewound_at;
	msec last_sign; /* when one of its apps last acted as a member; 0 after a leave */
	int delivered[PARTITIONS_MAX];
	bool fetched_unseen; /* an app has had records while the gate did not know it */
	bool has_held_commits;
	bool is_fenced; /* it has learned that, and no member has joined here since */
	struct task_note *notes;
};

static struct watch watches[PROXIES][APPS_MAX], watch_of_former_gates;

WRAPPED(gate_init);
WRAPPED(gate_free);
WRAPPED(gate_step);
WRAPPED(gate_finish);
WRAPPED(gate_join_begins);
WRAPPED(gate_joined);
WRAPPED(gate_synced);
WRAPPED(gate_heartbeat);
WRAPPED(gate_left);
WRAPPED(gate_commit);
WRAPPED(gate_delivers);
WRAPPED(gate_delivered);
WRAPPED(gate_route_output);
WRAPPED(gate_produce);
WRAPPED(producer_stats_failure);
WRAPPED(counters_degraded);

/* --- Links --- */

void probes_init(void)
{
	memset(watches, 0, sizeof(watches));
	watch_of_former_gates = (struct watch){0};
}

struct link *probes_link_of(void *gate_io)
{
	const struct in6_addr *ip = &((struct gate_io *)gate_io)->ip;

	return &world.links[current == world.proxies[1]][ip->s6_addr[sizeof(*ip) - 1] - 1];
}

static struct watch *watch_at(const struct link *link)
{
	return &watches[link->proxy][link->host];
}

/* In a fleet, a link's former gate can still be there when the link returns. */
static bool has_moved(const struct gate *gate)
{
	return ((const struct gate_io *)gate->self)->has_moved;
}

static struct watch *watch_of(const struct gate *gate)
{
	struct watch *watch = watch_at(probes_link_of(gate->self));

	return has_moved(gate) && watch->gate != gate ? &watch_of_former_gates : watch;
}

static void note_sign(const struct gate *gate)
{
	watch_of(gate)->last_sign = engine.now;
	if (world.is_fleet && !has_moved(gate))
		fleet_note_home(probes_link_of(gate->self));
}

void probes_note_end(int proxy)
{
	for (int host = 0; host < APPS_MAX; host++)
		watches[proxy][host].gate = NULL;
}

bool probes_gate_is_open(const struct link *link)
{
	return watch_at(link)->gate && watch_at(link)->gate->open;
}

bool probes_has_held_commits(const struct link *link)
{
	return watch_at(link)->has_held_commits;
}

void __wrap_gate_init(struct gate *gate, const struct group_config *config, msec answer_timeout,
                      const struct gate_ops *ops, void *self)
{
	__real_gate_init(gate, config, answer_timeout, ops, self);
	if (world.is_fleet)
		fleet_note_gate(probes_link_of(self));
	watch_of(gate)->gate = gate;
	watch_of(gate)->timer_shown_in = 0;
	watch_of(gate)->is_fenced = false;
}

void __wrap_gate_free(struct gate *gate)
{
	watch_of(gate)->gate = NULL;
	__real_gate_free(gate);
}

static void check_gate(const struct gate *gate)
{
	const struct link *link = probes_link_of(gate->self);
	const struct watch *watch = watch_at(link);
	/* A home that thaws can still answer an output, which its successor then misses. */
	bool keeps_contract = !commits_ahead() && !world.splits && !world.one_host &&
	                      !world.silent_until[0] && !world.silent_until[1];

	if (gate->open && watch->synced_in != gate->closings)
		broken("rewind: the gate is open, and nobody has rejoined since it closed");
	if (gate->open && !link->has_id && link->id_lost_at < watch->rewound_at)
		broken("rewind: the gate is open, and has not taken the ID since the app rejoined");
	/* With rewind.quiet = 0s the gate stays open, and counts outputs whose commit is skipped.
	 */
	if (gate->ratio.broken && keeps_contract &&
	    !(world.drops_stale_commits && world.rewind_quiet == 0) &&
	    world.refused_output.offset < 0 && !world.inputs_deleted && !world.has_sought)
		promises_note_misjudged();
	if (gate->fallback.reason == FALLBACK_TIMER && keeps_contract)
		broken("diagnosis: an app that flushes and commits is taken for a timer");
	if (gate->fallback.reason == FALLBACK_SEEK && keeps_contract)
		broken("diagnosis: an app that resumes where it may is taken to seek forward");
	/* Fetches that came before the gate knew the member look like those of a split app. */
	world.may_duplicate |= gate->fallback.reason == FALLBACK_SPLIT && watch->fetched_unseen;
}

msec __wrap_gate_step(struct gate *gate, msec now)
{
	if (!has_moved(gate))
		check_gate(gate);

	msec due = __real_gate_step(gate, now);

	watch_of(gate)->has_held_commits |= gate_holds_commits(gate);
	watch_of(gate)->is_fenced &= !gate_holds_commits(gate);
	return due;
}

/* --- Members --- */

void __wrap_gate_join_begins(struct gate *gate, struct span member, msec session_timeout)
{
	note_sign(gate);
	__real_gate_join_begins(gate, member, session_timeout);
}

void __wrap_gate_joined(struct gate *gate, const struct member_ref *ref, msec now)
{
	note_sign(gate);
	__real_gate_joined(gate, ref, now);
}

void __wrap_gate_synced(struct gate *gate, const struct member_ref *ref, struct span assignment,
                        msec now)
{
	struct watch *watch = watch_of(gate);

	__real_gate_synced(gate, ref, assignment, now);
	if (watch->synced_in != gate->closings)
		watch->rewound_at = engine.now;
	watch->synced_in = gate->closings;
	watch->is_fenced = false;
}

bool __wrap_gate_heartbeat(struct gate *gate, const struct member_ref *ref, msec now)
{
	bool passes = __real_gate_heartbeat(gate, ref, now);

	note_sign(gate);
	event_counts[EVENT_REFUSED] += !passes;
	return passes;
}

void __wrap_gate_left(struct gate *gate, struct span member, msec now)
{
	if (coordinator_check_member(world.group, member, (struct span){0},
	                             gate->membership.generation, &(int16_t){0}))
		watch_of(gate)->last_sign = 0;
	__real_gate_left(gate, member, now);
}

/* --- Fetches --- */

bool __wrap_gate_delivers(struct gate *gate, struct span topic, int32_t partition,
                          uint64_t closings, msec now)
{
	bool delivers = __real_gate_delivers(gate, topic, partition, closings, now);
	const struct input *input = assignment_find(&gate->assignment, topic, partition);

	if (delivers && closings != gate->closings)
		broken("rewind: a Fetch from before the gate closed brings records");
	if (delivers && input && input->owner && input->position >= 0 && !gate->txn.fenced)
		promises_note_start(partition, (int)input->position);
	return delivers;
}

void __wrap_gate_delivered(struct gate *gate, struct span topic, int32_t partition, int64_t end)
{
	watch_of(gate)->delivered[partition] = (int)end;
	__real_gate_delivered(gate, topic, partition, end);
}

bool probes_note_records(const struct link *link, int partition, int end)
{
	struct watch *watch = watch_at(link);
	bool was_seen = watch->delivered[partition] == end;

	watch->fetched_unseen |= !was_seen;
	watch->delivered[partition] = 0;
	return was_seen;
}

/* --- Outputs and commits --- */

/* A task that has been freed may have had the same address. */
static struct task_note *note_on(const struct gate *gate, const struct task *task)
{
	struct watch *watch = watch_of(gate);
	struct task_note *note;

	LL_SEARCH_SCALAR(watch->notes, note, task, task);
	if (note && task == gate->current)
		return note;
	if (!note) {
		note = world_alloc(sizeof(*note));
		LL_PREPEND(watch->notes, note);
	}
	*note = (struct task_note){task, .next = note->next};
	return note;
}

/* A timer cannot be detected among several members, or behind a closed gate. */
static bool timer_can_show(const struct gate *gate)
{
	return world.has_timer && gate->open && !gate_is_shared(gate);
}

void __wrap_gate_commit(struct gate *gate, struct task *task, struct span client_id, msec now)
{
	note_sign(gate);
	note_on(gate, task)->shows_timer = timer_can_show(gate) && gate->outputs.pending > 0;
	__real_gate_commit(gate, task, client_id, now);
}

void __wrap_gate_finish(struct gate *gate, struct task *task, int16_t error)
{
	if (task->commit && error == ERR_ILLEGAL_GENERATION && gate->open)
		broken("rewind: a commit is refused, and the gate stays open");
	event_counts[EVENT_REFUSED] += task->commit && error == ERR_ILLEGAL_GENERATION;
	__real_gate_finish(gate, task, error);
}

/*
 * Unless a broker refuses an output, only an app that has died, hung, left or moved has its outputs
 * written plainly.
 */
enum output_route __wrap_gate_route_output(struct gate *gate, msec arrived, msec now)
{
	static const char *const routes[] = {"later", "plainly", "to the transaction"};
	enum output_route route = __real_gate_route_output(gate, arrived, now);

	trace("an output from %d ms ago goes %s", (int)(now - arrived), routes[route]);
	if (route == ROUTE_PLAINLY)
		world.may_duplicate |=
		    world.refused_output.offset >= 0 || gate->txn.fenced ||
		    gate->membership.all_left ||
		    engine.now - watch_of(gate)->last_sign > OUTPUTS_WAIT - SECOND;
	return route;
}

void __wrap_gate_produce(struct gate *gate, struct task *task)
{
	struct watch *watch = watch_of(gate);
	bool overlaps =
	    gate->txn.operation == OPERATION_COMMIT && gate->current && gate->txn.moves_offsets;

	trace("the gate gets %d outputs", (int)task->records);
	note_on(gate, task)->inexcusable =
	    gate->outputs.caught_up || (world.splits && !watch->last_sign);
	if (timer_can_show(gate) && (gate->outputs.caught_up || overlaps))
		watch->timer_shown_in = gate->closings;
	__real_gate_produce(gate, task);
}

void __wrap_producer_stats_failure(struct producer_stats *stats, const struct outcome *outcome,
                                   msec now)
{
	event_counts[EVENT_ABANDONED] += outcome->abandoned;
	__real_producer_stats_failure(stats, outcome, now);
}

/* An instance that serves an app without being its home splits that app. */
void __wrap_counters_degraded(struct counters *counters, enum degraded_reason reason, msec until)
{
	if (reason == DEGRADED_FLEET_UNREACHABLE || reason == DEGRADED_PEER_UNREACHABLE)
		world.splits = world.may_duplicate = true;
	__real_counters_degraded(counters, reason, until);
}

/* --- librdkafka's jobs --- */

static struct verdict judge_commit(const struct gate *gate, const struct watch *watch)
{
	bool shows_timer =
	    note_on(gate, gate->current)->shows_timer || watch->timer_shown_in == gate->closings;

	/* During a rebalance, the gate can see that the coordinator may refuse the commit. */
	return (struct verdict){.unavoidable = commits_ahead() && !shows_timer,
	                        .inexcusable = commits_ahead() && gate->membership.joining > 0 &&
	                                       gate_may_commit_ahead(gate)};
}

/* A slow app, and an abort that is in doubt, may cost duplicates. */
static bool may_commit_alone(const struct gate *gate, const struct watch *watch)
{
	return gate->open ? engine.now - watch->last_sign <= gate->membership.session_timeout
	                  : abort_check_doubt(gate) != NULL;
}

struct verdict probes_judge_job(void *gate_io, int operation)
{
	const struct gate *gate = &((struct gate_io *)gate_io)->gate;
	const struct watch *watch = watch_of(gate);
	const struct task *task = gate->current;

	if (operation == OPERATION_TAKE_ID && watch->is_fenced)
		broken("rewind: a link takes its ID back, and no member has joined it since it was "
		       "fenced");
	if (operation == OPERATION_PRODUCE_PLAINLY)
		world.may_duplicate |= gate->txn.fenced || (watch->fetched_unseen && task->is_late);
	if (operation == OPERATION_COMMIT && !task)
		world.may_duplicate |= may_commit_alone(gate, watch);
	if (!task)
		return (struct verdict){0};
	return task->commit ? judge_commit(gate, watch)
	                    : (struct verdict){.inexcusable = note_on(gate, task)->inexcusable};
}

/* A link that a member has joined meanwhile has given up the ID already. */
void probes_note_fenced(const struct link *link, const void *gate_io)
{
	const struct gate *gate = &((const struct gate_io *)gate_io)->gate;

	watch_at(link)->is_fenced |= gate->txn.has_id && !has_moved(gate);
}
