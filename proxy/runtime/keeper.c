#include "proxy/runtime/keeper.h"

#include <utlist.h>

#include "protocol/errors.h"
#include "proxy/cluster/coordinator.h"
#include "proxy/core/group/held_commits.h"
#include "proxy/runtime/transactor.h"
#include "proxy/state/instance.h"

#define LINK_IDLE (10 * MINUTE)
#define STOP_PATIENCE (2 * SECOND)
/* The first versions with require_stable, and without a timestamp. */
#define OFFSET_FETCH_VERSION 7
#define OFFSET_COMMIT_VERSION 2
#define MEMBERSHIP_VERSION 1

struct keeper {
	struct gate gate;
	struct gatehouse *house;
	struct in6_addr ip;
	char *transactional_id, *former_id; /* the second may be NULL */
	bool uses_former_id;
	struct transactor *transactor; /* from the gate's first operation */
	bool retiring;                 /* its transactor has been told to stop */
	struct coordinator_request *coordinator_request;
	struct timer timer;
	msec used_at;
	bool bypassed;
	enum ending ending; /* if the operation that is under way succeeds; else ENDING_COUNT */
	enum degraded_reason degraded; /* if it commits outputs alone; DEGRADED_COUNT for none */
	msec operated_at;
	struct reason last_event;
	struct keeper *prev, *next;
};

/* One request's worth of a sender's in-flight batches. */
struct delivery {
	struct task task;
	struct sender *sender;
	struct timer *stepper;
	int32_t broker_queue;
	consignment_list consignments;
};

/* A busy gate must not use up the rate limit of warnings. */
static void report(void *self, enum log_level level, const char *what, const char *why)
{
	static struct log_site sites[LOG_DEBUG + 1];
	struct keeper *keeper = self;

	fail(&keeper->last_event, "%s: %s", what, why);
	log_write(&sites[level], level, "group \"%s\" at %s: %s", keeper->gate.config->section.name,
	          ip_format(&keeper->ip).text, keeper->last_event.text);
}

void keeper_note_bypass(struct gate *gate, const char *why)
{
	struct keeper *keeper = gate->self;

	if (!keeper->bypassed)
		report(keeper, LOG_WARNING,
		       gate->config->commit != COMMIT_TRANSACTION
		           ? "only commit.delay releases commits"
		           : "degraded to at-least-once",
		       why);
	keeper->bypassed = true;
}

/* --- Outputs --- */

static void delivery_free(struct delivery *delivery)
{
	free(delivery->consignments.items);
	free(delivery);
}

/* What was not refused for good goes again, into the next transaction. */
static void on_delivered(struct task *task, int16_t error)
{
	struct delivery *delivery = CONTAINER_OF(task, struct delivery, task);
	size_t count = (size_t)delivery->consignments.count;
	struct produced_partition *results = xcalloc(count, sizeof(*results));
	struct produce_response response = {{xcalloc(count, sizeof(struct produced_topic))}};

	EACH(sent, delivery->consignments) {
		struct produced_partition *result = &results[response.topics.count];

		*result = (struct produced_partition){sent->tp->partition, sent->error,
		                                      sent->base_offset, sent->log_append_time, -1};
		if (error && !error_is_permanent(sent->error))
			result->error = ERR_NETWORK_EXCEPTION;
		response.topics.items[response.topics.count++] =
		    (struct produced_topic){span_of(sent->tp->topic), {result, 1}};
	}
	sender_answered(delivery->sender, delivery->broker_queue, &response, clock_now());
	timer_fire_now(delivery->stepper);
	free(results);
	free(response.topics.items);
	delivery_free(delivery);
}

void keeper_deliver(struct gate *gate, struct sender *sender, struct timer *stepper,
                    int32_t broker_queue, const struct partition_queue *queues)
{
	struct delivery *delivery = xcalloc(1, sizeof(*delivery));
	const struct partition_queue *queue;
	size_t count;

	DL_COUNT(queues, queue, count);
	*delivery = (struct delivery){{.done = on_delivered},
	                              sender,
	                              stepper,
	                              broker_queue,
	                              {xcalloc(count, sizeof(struct consignment))}};
	DL_FOREACH(queues, queue)
		delivery->consignments.items[delivery->consignments.count++] =
		    (struct consignment){&queue->tp, queue->inflight.record_sets, .base_offset = -1,
		                         .log_append_time = -1};
	gate_produce(gate, &delivery->task);
}

/* --- The gate's I/O --- */

static void on_connected(void *owner, int fd, int32_t broker)
{
	struct gatehouse *house = ((struct keeper *)owner)->house;

	house->connected(house, fd, broker);
}

static void count_ending(const struct keeper *keeper, enum operated result, msec now)
{
	struct counters *counters = keeper->house->counters;
	ptrdiff_t group = keeper->gate.config - keeper->house->upstream->config->groups.items;
	enum ending ending = result == OPERATED ? keeper->ending : ENDING_FAILED;

	if (ending != ENDING_COUNT)
		counters->groups.items[group].endings[ending]++;
	if (ending == ENDING_COMMITTED || ending == ENDING_COMMITTED_ALONE)
		histogram_add(&counters->totals.commit_time, now - keeper->operated_at);
	if (ending == ENDING_COMMITTED_ALONE && keeper->degraded != DEGRADED_COUNT)
		counters_degraded(counters, keeper->degraded, now + DEGRADED_LASTS);
	if (result == OPERATION_REFUSED)
		counters_degraded(counters, DEGRADED_OUTPUT_REFUSED, now + DEGRADED_LASTS);
}

static void note_id_taken(struct keeper *keeper, const char *trouble)
{
	if (*trouble && !keeper->uses_former_id)
		report(keeper, LOG_WARNING, "the link keeps its former transactional ID", trouble);
	keeper->uses_former_id = *trouble;
}

static void on_operated(void *owner, enum operated result, const char *why)
{
	struct keeper *keeper = owner;

	if (result == OPERATED && keeper->gate.operation == OPERATION_TAKE_ID)
		note_id_taken(keeper, why);
	else if (result != OPERATED)
		report(keeper, LOG_WARNING,
		       keeper->gate.operation == OPERATION_PRODUCE_PLAINLY
		           ? "a write has failed"
		           : "the transaction has failed",
		       why);
	if (keeper->gate.operation != OPERATION_PRODUCE_PLAINLY)
		count_ending(keeper, result, clock_now());
	gate_operated(&keeper->gate, result, clock_now());
}

static struct transactor *transactor_of(struct keeper *keeper)
{
	const struct upstream *upstream = keeper->house->upstream;

	if (!keeper->transactor)
		keeper->transactor = transactor_new((struct transactor_setup){
		    upstream->loop, keeper->transactional_id, keeper->gate.config->section.name,
		    keeper->former_id, keeper->gate.config->transaction_timeout,
		    upstream->config->proxy.request_timeout, on_connected, on_operated, keeper});
	return keeper->transactor;
}

static enum ending ending_of(enum operation operation, const struct task *task)
{
	if (operation == OPERATION_COMMIT)
		return task ? ENDING_COMMITTED : ENDING_COMMITTED_ALONE;
	return operation == OPERATION_ABORT ? ENDING_ABORTED : ENDING_COUNT;
}

static enum degraded_reason degraded_of(const struct gate *gate)
{
	if (gate->fallback)
		return DEGRADED_COUNT;
	return gate->open ? DEGRADED_COMMIT_MISSING : DEGRADED_ABORT_UNSAFE;
}

static void operate(void *self, enum operation operation, struct task *task)
{
	struct keeper *keeper = self;
	struct transactor *transactor = transactor_of(keeper);

	keeper->ending = ending_of(operation, task);
	keeper->operated_at = clock_now();
	keeper->degraded = degraded_of(&keeper->gate);
	if (operation == OPERATION_TAKE_ID)
		transactor_take_id(transactor);
	else if (task && task->is_output)
		transactor_produce(transactor, operation,
		                   &CONTAINER_OF(task, struct delivery, task)->consignments);
	else if (operation == OPERATION_COMMIT)
		transactor_commit(transactor, task ? task->commit : NULL);
	else
		transactor_abort(transactor);
}

static void on_coordinator_request_done(void *owner, void *response, const char *why)
{
	struct keeper *keeper = owner;

	keeper->coordinator_request = NULL;
	gate_answered(&keeper->gate, response, clock_now());
}

static int16_t version_of(int16_t key)
{
	if (key == API_OFFSET_FETCH)
		return OFFSET_FETCH_VERSION;
	return key == API_OFFSET_COMMIT ? OFFSET_COMMIT_VERSION : MEMBERSHIP_VERSION;
}

static void ask(void *self, int16_t key, const void *request)
{
	struct keeper *keeper = self;
	struct request_header header = {key, version_of(key), .client_id = span_of(OWN_CLIENT_ID)};

	keeper->coordinator_request = coordinator_request_start(
	    keeper->house->upstream, span_of(keeper->gate.config->section.name), &header, request,
	    on_coordinator_request_done, keeper);
}

static void wake(void *self)
{
	timer_fire_now(&((struct keeper *)self)->timer);
}

static struct open_writes open_writes(void *self)
{
	struct keeper *keeper = self;

	return keeper->house->open_writes(keeper->house, keeper->gate.config, &keeper->ip);
}

static const struct gate_ops io = {operate, ask, wake, report, open_writes};

/* --- The life of a keeper --- */

static void keeper_free(struct keeper *keeper)
{
	struct gate *gate = &keeper->gate;
	struct task *task, *next;

	if (gate->current)
		DL_APPEND(gate->tasks, gate->current);
	DL_FOREACH_SAFE(gate->tasks, task, next)
		delivery_free(CONTAINER_OF(task, struct delivery, task));
	DL_DELETE(keeper->house->keepers, keeper);
	keeper->house->count--;
	coordinator_request_cancel(keeper->coordinator_request);
	timer_free(&keeper->timer);
	gate_free(gate);
	free(keeper->transactional_id);
	free(keeper->former_id);
	free(keeper);
}

static void retire(struct keeper *keeper, msec now)
{
	keeper->retiring = true;
	if (keeper->transactor)
		transactor_stop(keeper->transactor);
	if (!keeper->transactor || transactor_free(keeper->transactor, 0))
		keeper_free(keeper);
	else
		timer_set(&keeper->timer, now + SECOND);
}

static void step(void *argument)
{
	struct keeper *keeper = argument;
	struct gate *gate = &keeper->gate;
	msec now = clock_now();

	if (gate_is_unused(gate) && now - keeper->used_at >= LINK_IDLE) {
		retire(keeper, now);
		return;
	}
	if (!gate_is_unused(gate))
		keeper->used_at = now;
	timer_set(&keeper->timer, gate_step(gate, now));
	timer_set(&keeper->timer, keeper->used_at + LINK_IDLE);
}

struct gate *gatehouse_find(const struct gatehouse *house, const struct group_config *group,
                            const struct in6_addr *ip)
{
	for (struct keeper *keeper = house->keepers; keeper; keeper = keeper->next) {
		if (keeper->gate.config == group && !keeper->retiring &&
		    IN6_ARE_ADDR_EQUAL(&keeper->ip, ip))
			return &keeper->gate;
	}
	return NULL;
}

/* The ID names the app and not the instance. A loopback address means nothing without its host. */
static void name_link(struct keeper *keeper, const struct group_config *group)
{
	const char *prefix = group->transactional_id_prefix, *instance = keeper->house->instance;
	const char *principal = keeper->house->upstream->name;
	struct ip_text address = ip_format(&keeper->ip);
	char *app = xasprintf("%s-%s%s%s", group->section.name, principal, *principal ? "@" : "",
	                      address.text);

	keeper->transactional_id = host_is_loopback(address.text)
	                               ? xasprintf("%s%s-%s", prefix, app, state_host().id)
	                               : xasprintf("%s%s", prefix, app);
	keeper->former_id = *instance ? xasprintf("%s%s-%s", prefix, instance, app) : NULL;
	free(app);
}

struct gate *gatehouse_get(struct gatehouse *house, const struct group_config *group,
                           const struct in6_addr *ip)
{
	struct gate *gate = gatehouse_find(house, group, ip);

	if (gate || house->count >= LINKS_PER_WORKER_MAX)
		return gate;

	struct keeper *keeper = xcalloc(1, sizeof(*keeper));
	*keeper = (struct keeper){.house = house, .ip = *ip, .used_at = clock_now()};
	name_link(keeper, group);
	gate_init(&keeper->gate, group, house->upstream->config->proxy.answer_timeout, &io, keeper);
	timer_init(&keeper->timer, house->upstream->loop, step, keeper);
	timer_fire_now(&keeper->timer);
	if (house->drain_deadline)
		gate_drain(&keeper->gate, house->drain_deadline);
	DL_APPEND(house->keepers, keeper);
	house->count++;
	return &keeper->gate;
}

void gatehouse_drain(struct gatehouse *house, msec deadline)
{
	house->drain_deadline = deadline;
	for (struct keeper *keeper = house->keepers; keeper; keeper = keeper->next)
		gate_drain(&keeper->gate, deadline);
}

bool gatehouse_awaits(const struct gatehouse *house, const struct in6_addr *ip)
{
	const struct keeper *keeper = house->keepers;

	while (keeper && !(IN6_ARE_ADDR_EQUAL(&keeper->ip, ip) &&
	                   gate_awaits_app(&keeper->gate, clock_now())))
		keeper = keeper->next;
	return keeper;
}

bool gatehouse_busy(const struct gatehouse *house)
{
	const struct keeper *keeper = house->keepers;

	while (keeper && !gate_is_busy(&keeper->gate))
		keeper = keeper->next;
	return keeper;
}

static enum gate_state state_of(const struct gate *gate)
{
	if (gate->broken || gate->fenced)
		return GATE_BROKEN;
	if (gate->held_commits)
		return GATE_HOLDING;
	return gate->open ? GATE_OPEN : GATE_CLOSED;
}

static void summarise(const struct keeper *keeper, struct gate_summary *summary, msec now)
{
	const struct gate *gate = &keeper->gate;
	msec held_since = gate->held_commits ? held_commits_held_since(gate->held_commits) : NEVER;

	*summary = (struct gate_summary){
	    .group = gate->config,
	    .ip = keeper->ip,
	    .state = state_of(gate),
	    .members = gate->members.count,
	    .transaction_age = gate->in_transaction ? MAX(now - gate->began_at, 1) : 0,
	    .held_age = held_since == NEVER ? 0 : MAX(now - held_since, 1),
	    .last_event = keeper->last_event};
	snprintf(summary->principal, sizeof(summary->principal), "%s",
	         keeper->house->upstream->name);
}

void gatehouse_survey(const struct gatehouse *house, struct snapshot *snapshot)
{
	snapshot_note_degraded(snapshot, DEGRADED_TOO_MANY_LINKS,
	                       house->count >= LINKS_PER_WORKER_MAX);
	for (const struct keeper *keeper = house->keepers; keeper; keeper = keeper->next) {
		const struct gate *gate = &keeper->gate;

		summarise(keeper, snapshot_add_gate(snapshot), snapshot->taken_at);
		snapshot_note_degraded(snapshot, DEGRADED_LINK_BROKEN,
		                       gate->broken || gate->wrote_late);
		snapshot_note_degraded(snapshot, DEGRADED_LINK_SHARED,
		                       gate->crowded && gate->members.count > 1);
		snapshot_note_degraded(snapshot, DEGRADED_LINK_BYPASSED, keeper->bypassed);
		snapshot_note_degraded(snapshot, DEGRADED_OUTPUT_REFUSED, gate->poisoned);
		snapshot_note_degraded(snapshot, DEGRADED_LINK_FENCED, gate->fenced);
		snapshot_note_degraded(snapshot, DEGRADED_LINK_CONTESTED,
		                       gate->fallback == FALLBACK_CONTESTED);
		snapshot_note_degraded(snapshot, DEGRADED_LINK_SPLIT,
		                       gate->fallback == FALLBACK_SPLIT);
		snapshot_note_degraded(snapshot, DEGRADED_COMMIT_TIMER,
		                       gate->fallback == FALLBACK_TIMER);
		snapshot_note_degraded(snapshot, DEGRADED_FORMER_ID, keeper->uses_former_id);
	}
}

bool gatehouse_stop(struct gatehouse *house)
{
	struct keeper *keeper;

	DL_FOREACH(house->keepers, keeper) {
		if (keeper->transactor)
			transactor_stop(keeper->transactor);
	}
	DL_FOREACH(house->keepers, keeper) {
		if (keeper->transactor && !transactor_free(keeper->transactor, STOP_PATIENCE))
			return false;
	}
	return true;
}

void gatehouse_free(struct gatehouse *house)
{
	struct keeper *keeper, *next;

	DL_FOREACH_SAFE(house->keepers, keeper, next)
		keeper_free(keeper);
}
