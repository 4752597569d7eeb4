#include "proxy/runtime/gate_io.h"

#include <utlist.h>

#include "protocol/errors.h"
#include "proxy/cluster/coordinator.h"
#include "proxy/config/groups.h"
#include "proxy/core/group/held_commits.h"
#include "proxy/runtime/gate_table.h"
#include "proxy/runtime/txn_thread.h"
#include "proxy/state/instance.h"

#define LEASE_POLL ((msec)100)
#define LINK_IDLE (10 * MINUTE)
/* The first OffsetFetch with require_stable, and the first OffsetCommit without a timestamp. */
#define OFFSET_FETCH_VERSION 7
#define OFFSET_COMMIT_VERSION 2
/* The first that the coordinator takes from a member with group.protocol=consumer. */
#define EPOCH_COMMIT_VERSION 9
#define MEMBERSHIP_VERSION 1
#define NO_OUTPUTS "the app commits, and no write from its address has matched"

/* The in-flight batches that a sender has handed to the transaction together. */
struct txn_produce {
	struct task task;
	struct sender *sender;
	struct timer *stepper;
	const struct group_config *group;
	txn_batch_list batches;
};

/* Each level has its own rate limit, so that a busy gate's info lines do not hide warnings. */
static void report(void *self, enum log_level level, const char *what, const char *why)
{
	static struct log_site sites[LOG_DEBUG + 1];
	struct gate_io *gate_io = self;

	fail(&gate_io->last_event, "%s: %s", what, why);
	gate_io->last_level = level;
	log_write(&sites[level], level, "group \"%s\" at %s: %s",
	          gate_io->gate.config->section.name, ip_format(&gate_io->ip).text,
	          gate_io->last_event.text);
}

void gate_io_note_bypass(struct gate *gate, const char *why)
{
	struct gate_io *gate_io = gate->self;

	if (!gate_io->bypassed)
		report(gate_io, LOG_WARNING,
		       gate->config->commit != COMMIT_TRANSACTION
		           ? "only commit.delay releases commits"
		           : "degraded to at-least-once",
		       why);
	gate_io->bypassed = gate->outputs.have_come = true;
}

/* --- An app whose writes do not match --- */

static struct reason keys_to_check(const struct group_config *group)
{
	struct reason keys = {"check"};
	const char *joint = "";

	EACH(output, group->outputs) {
		fail(&keys, "%s%s%s", keys.text, *joint ? ", " : " outputs = ", *output);
		joint = " and";
	}
	if (group->producer_client_id)
		fail(&keys, "%s%s producer.client.id = %s", keys.text, joint,
		     group->producer_client_id);
	if (group->listener && group->commit != COMMIT_DELAY)
		fail(&keys, "%s and listener = %s", keys.text, group->listener);
	return keys;
}

static void check_outputs(struct gate_io *gate_io, msec now)
{
	if (gate_io->lacks_outputs == gate_lacks_outputs(&gate_io->gate, now))
		return;
	gate_io->lacks_outputs = !gate_io->lacks_outputs;
	if (gate_io->lacks_outputs)
		report(gate_io, LOG_WARNING, NO_OUTPUTS, keys_to_check(gate_io->gate.config).text);
	else
		report(gate_io, LOG_INFO, "the link has outputs", "a write has matched after all");
}

struct reason gate_io_status(const struct gate_io *gate_io)
{
	const struct gate *gate = &gate_io->gate;
	struct reason status = gate_io->last_event;

	if (gate_io->lacks_outputs && gate_io->last_level > LOG_WARNING &&
	    (gate->open || gate_holds_commits(gate)))
		fail(&status, NO_OUTPUTS ": %s", keys_to_check(gate->config).text);
	return status;
}

/* --- Outputs --- */

static void txn_produce_free(struct txn_produce *produce)
{
	free(produce->batches.items);
	free(produce);
}

/* The sender retries every batch that was not refused for good, in the next transaction. */
static void on_delivered(struct task *task, int16_t error)
{
	struct txn_produce *produce = CONTAINER_OF(task, struct txn_produce, task);
	size_t count = (size_t)produce->batches.count;
	struct produced_partition *results = xcalloc(count, sizeof(*results));
	struct produce_response response = {{xcalloc(count, sizeof(struct produced_topic))}};

	EACH(sent, produce->batches) {
		struct produced_partition *result = &results[response.topics.count];

		*result = (struct produced_partition){sent->tp->partition, sent->error,
		                                      sent->base_offset, sent->log_append_time, -1};
		if (error && !error_is_permanent(sent->error))
			result->error = ERR_NETWORK_EXCEPTION;
		response.topics.items[response.topics.count++] =
		    (struct produced_topic){span_of(sent->tp->topic), {result, 1}};
	}
	sender_txn_answered(produce->sender, produce->group, &response, clock_now());
	timer_fire_now(produce->stepper);
	free(results);
	free(response.topics.items);
	txn_produce_free(produce);
}

void gate_io_deliver(struct gate *gate, struct sender *sender, struct timer *stepper,
                     const struct partition_queue *queues)
{
	struct txn_produce *produce = xcalloc(1, sizeof(*produce));
	const struct partition_queue *queue;
	size_t count;

	DL_COUNT(queues, queue, count);
	*produce = (struct txn_produce){
	    .task = {.done = on_delivered},
	    .sender = sender,
	    .stepper = stepper,
	    .group = gate->config,
	    .batches = {.items = xcalloc(count, sizeof(struct txn_batch))},
	};
	DL_FOREACH(queues, queue)
		produce->task.records += queue->inflight.count;
	DL_FOREACH(queues, queue)
		produce->batches.items[produce->batches.count++] =
		    (struct txn_batch){.tp = &queue->tp,
		                       .record_sets = queue->inflight.record_sets,
		                       .base_offset = -1,
		                       .log_append_time = -1};
	gate_produce(gate, &produce->task);
}

/* --- The gate's I/O --- */

static void on_connected(void *owner, int fd, int32_t broker)
{
	struct gate_table *gates = ((struct gate_io *)owner)->gates;

	gates->connected(gates, fd, broker);
}

static void count_ending(const struct gate_io *gate_io, enum operated result, msec now)
{
	struct counters *counters = gate_io->gates->counters;
	enum ending ending = result == OPERATED ? gate_io->ending : ENDING_FAILED;

	if (ending != ENDING_COUNT)
		gate_io->totals->endings[ending]++;
	if (ending == ENDING_COMMITTED || ending == ENDING_COMMITTED_ALONE)
		histogram_add(&counters->totals.commit_time, now - gate_io->operated_at);
	if (ending == ENDING_COMMITTED_ALONE && gate_io->degraded != DEGRADED_COUNT)
		counters_degraded(counters, gate_io->degraded, now + DEGRADED_LASTS);
	if (result == OPERATION_REFUSED)
		counters_degraded(counters, DEGRADED_OUTPUT_REFUSED, now + DEGRADED_LASTS);
}

static void note_id_taken(struct gate_io *gate_io, const char *trouble)
{
	if (*trouble && !gate_io->uses_former_id)
		report(gate_io, LOG_WARNING, "the link keeps its former transactional ID", trouble);
	gate_io->uses_former_id = *trouble;
}

bool gate_io_partition_unknown(struct gate_io *gate_io, struct span topic, int32_t partition)
{
	struct reason why;

	if (!gate_partition_unknown(&gate_io->gate, topic, partition))
		return false;
	fail(&why, "%.*s-%d does not exist, so their inputs cannot be read again", SPAN_ARGS(topic),
	     partition);
	report(gate_io, LOG_WARNING, "outputs are committed without their offset", why.text);
	gate_io->ending = ENDING_COMMITTED_ALONE;
	gate_io->degraded = DEGRADED_ABORT_UNSAFE;
	return true;
}

static const char *failure_text(enum operation operation)
{
	if (operation == OPERATION_LIST_OFFSETS)
		return "the inputs cannot be found";
	return operation == OPERATION_PRODUCE_PLAINLY ? "a write has failed"
	                                              : "the transaction has failed";
}

static void on_operated(void *owner, enum operated result, const char *why)
{
	struct gate_io *gate_io = owner;
	enum operation operation = gate_io->gate.txn.operation;

	if (result == OPERATED && operation == OPERATION_TAKE_ID)
		note_id_taken(gate_io, why);
	else if (result != OPERATED)
		report(gate_io, LOG_WARNING, failure_text(operation), why);
	if (operation != OPERATION_PRODUCE_PLAINLY && operation != OPERATION_LIST_OFFSETS)
		count_ending(gate_io, result, clock_now());
	gate_operated(&gate_io->gate, result, clock_now());
}

/* Starts the thread if need be. NULL if that fails. */
static struct txn_thread *txn_thread_of(struct gate_io *gate_io)
{
	const struct upstream *upstream = gate_io->gates->upstream;
	struct txn_thread_setup setup = {
	    .loop = upstream->loop,
	    .transactional_id = gate_io->transactional_id,
	    .client_id = gate_io->gate.config->section.name,
	    .former_id = gate_io->former_id,
	    .transaction_timeout = gate_io->gate.config->transaction_timeout,
	    .request_timeout = upstream->config->proxy.request_timeout,
	    .connected = on_connected,
	    .done = on_operated,
	    .owner = gate_io,
	};

	if (!gate_io->txn_thread)
		gate_io->txn_thread = txn_thread_new(setup, &gate_io->start_failure);
	return gate_io->txn_thread;
}

static enum ending ending_of(enum operation operation, const struct task *task)
{
	if (operation == OPERATION_COMMIT)
		return task ? ENDING_COMMITTED : ENDING_COMMITTED_ALONE;
	return operation == OPERATION_ABORT ? ENDING_ABORTED : ENDING_COUNT;
}

static enum degraded_reason degraded_of(const struct gate *gate)
{
	if (gate->fallback.reason)
		return DEGRADED_COUNT;
	return gate->open ? DEGRADED_COMMIT_MISSING : DEGRADED_ABORT_UNSAFE;
}

static void operate(void *self, enum operation operation, struct task *task)
{
	struct gate_io *gate_io = self;
	struct txn_thread *txn_thread = txn_thread_of(gate_io);

	gate_io->ending = ending_of(operation, task);
	gate_io->operated_at = clock_now();
	gate_io->last_txn_key = 0;
	gate_io->degraded = degraded_of(&gate_io->gate);
	if (!txn_thread)
		timer_fire_now(&gate_io->timer);
	else if (operation == OPERATION_TAKE_ID)
		txn_thread_take_id(txn_thread);
	else if (operation == OPERATION_LIST_OFFSETS)
		txn_thread_list_offsets(txn_thread, &gate_io->gate.abort_check.log_starts);
	else if (task && task->is_output)
		txn_thread_produce(txn_thread, operation,
		                   &CONTAINER_OF(task, struct txn_produce, task)->batches);
	else if (operation == OPERATION_COMMIT)
		txn_thread_commit(txn_thread, task ? task->commit : NULL);
	else
		txn_thread_abort(txn_thread);
}

static void on_coordinator_request_done(void *owner, void *response, const char *why)
{
	struct gate_io *gate_io = owner;

	gate_io->coordinator_request = NULL;
	gate_take_response(&gate_io->gate, response, clock_now());
}

static int16_t version_of(const struct gate *gate, int16_t key)
{
	if (key == API_OFFSET_COMMIT && gate->membership.has_epochs)
		return EPOCH_COMMIT_VERSION;
	if (key == API_OFFSET_FETCH)
		return OFFSET_FETCH_VERSION;
	return key == API_OFFSET_COMMIT ? OFFSET_COMMIT_VERSION : MEMBERSHIP_VERSION;
}

static void send_request(void *self, int16_t key, const void *request)
{
	struct gate_io *gate_io = self;
	struct request_header header = {.key = key,
	                                .version = version_of(&gate_io->gate, key),
	                                .client_id = span_of(OWN_CLIENT_ID)};

	gate_io->coordinator_request = coordinator_request_start(
	    gate_io->gates->upstream, span_of(gate_io->gate.config->section.name), &header, request,
	    on_coordinator_request_done, gate_io);
}

static void wake(void *self)
{
	timer_fire_now(&((struct gate_io *)self)->timer);
}

static struct open_writes open_writes(void *self)
{
	struct gate_io *gate_io = self;

	return gate_io->gates->open_writes(gate_io->gates, gate_io->gate.config, &gate_io->ip);
}

static const struct gate_ops ops = {
    .operate = operate,
    .send_request = send_request,
    .wake = wake,
    .report = report,
    .open_writes = open_writes,
};

/* --- The life of a gate --- */

void gate_io_free(struct gate_io *gate_io)
{
	struct gate *gate = &gate_io->gate;
	struct task *task, *next;

	if (gate->current)
		DL_APPEND(gate->tasks, gate->current);
	DL_FOREACH_SAFE(gate->tasks, task, next)
		txn_produce_free(CONTAINER_OF(task, struct txn_produce, task));

	coordinator_request_cancel(gate_io->coordinator_request);
	timer_free(&gate_io->timer);
	gate_free(gate);
	group_free(&gate_io->group);
	free(gate_io->transactional_id);
	free(gate_io->former_id);
	free(gate_io);
}

static void retire(struct gate_io *gate_io, msec now)
{
	gate_io->retiring = true;
	if (gate_io->txn_thread)
		txn_thread_stop(gate_io->txn_thread);
	if (!gate_io->txn_thread || txn_thread_free(gate_io->txn_thread, 0))
		gate_table_remove(gate_io->gates, gate_io);
	else
		timer_set(&gate_io->timer, now + SECOND);
}

/* operate() must not call back into the gate, so its failure waits for the next step. */
static void report_start_failure(struct gate_io *gate_io)
{
	struct reason why = gate_io->start_failure;

	gate_io->start_failure = (struct reason){0};
	if (*why.text)
		on_operated(gate_io, OPERATION_FAILED, why.text);
}

static void end_if_outdated(struct gate_io *gate_io, msec now)
{
	static const char why[] = "a reload has changed or removed its section";

	if (!gate_io->is_outdated || gate_io->has_moved || !gate_may_be_dropped(&gate_io->gate))
		return;
	gate_io->has_moved = true;
	gate_drop_members(&gate_io->gate, why, now);
	report(gate_io, LOG_INFO, "the link ends", why);
	timer_fire_now(&gate_io->timer);
}

void gate_io_note_commit(struct gate_io *gate_io)
{
	if (gate_holds_commits(&gate_io->gate))
		end_if_outdated(gate_io, clock_now());
}

void gate_io_renew(struct gate_io *gate_io)
{
	struct group_config *group = &gate_io->group;
	const struct group_config *section =
	    group_named(gate_io->gates->upstream->config, span_of(group->section.name));

	gate_io->is_outdated = !section || !group_update(group, section);
	if (gate_holds_commits(&gate_io->gate))
		held_commits_set_delay(gate_io->gate.held_commits, group->delay);
	timer_fire_now(&gate_io->timer);
}

static void step(void *argument)
{
	struct gate_io *gate_io = argument;
	struct gate *gate = &gate_io->gate;
	msec now = clock_now();

	report_start_failure(gate_io);
	if (gate_is_unused(gate) && (gate_io->has_moved || now - gate_io->used_at >= LINK_IDLE)) {
		retire(gate_io, now);
		return;
	}
	if (!gate_is_unused(gate))
		gate_io->used_at = now;
	gate->txn.lacks_lease = gate->txn.in_progress && !gate_io->has_moved &&
	                        gate_io->gates->lacks_lease(gate_io->gates, &gate_io->ip, now);
	if (gate->txn.lacks_lease)
		timer_set(&gate_io->timer, now + LEASE_POLL);
	timer_set(&gate_io->timer, gate_step(gate, now));
	timer_set(&gate_io->timer, gate_io->used_at + LINK_IDLE);
	check_outputs(gate_io, now);
	if (gate_io->is_outdated &&
	    (!gate_holds_commits(gate) || held_commits_are_settled(gate->held_commits)))
		end_if_outdated(gate_io, now);
}

/* A loopback address means nothing without its host, or the fleet in which it has one home. */
static char *loopback_suffix(const struct config *config)
{
	return xasprintf("-%s", config_has_fleet(config) ? config->fleet.name : state_host().id);
}

/* The ID names the app and not the instance. */
static void name_link(struct gate_io *gate_io, const struct group_config *group)
{
	const char *prefix = group->transactional_id_prefix, *instance = gate_io->gates->instance;
	const char *principal = gate_io->gates->upstream->name;
	struct ip_text address = ip_format(&gate_io->ip);
	char *suffix = host_is_loopback(address.text)
	                   ? loopback_suffix(gate_io->gates->upstream->config)
	                   : NULL;
	char *app = xasprintf("%s-%s%s%s", group->section.name, principal, *principal ? "@" : "",
	                      address.text);

	gate_io->transactional_id = xasprintf("%s%s%s", prefix, app, suffix ? suffix : "");
	gate_io->former_id = *instance ? xasprintf("%s%s-%s", prefix, instance, app) : NULL;
	free(app);
	free(suffix);
}

struct gate_io *gate_io_new(struct gate_table *gates, const struct group_config *section,
                            struct span name, const struct in6_addr *ip)
{
	struct gate_io *gate_io = xcalloc(1, sizeof(*gate_io));

	*gate_io = (struct gate_io){.gates = gates, .ip = *ip, .used_at = clock_now()};
	group_copy(&gate_io->group, section, name);
	gate_io->totals = counters_group(gates->counters, name, !group_is_glob(section));
	name_link(gate_io, &gate_io->group);
	gate_init(&gate_io->gate, &gate_io->group, gates->upstream->config->proxy.answer_timeout,
	          &ops, gate_io);
	timer_init(&gate_io->timer, gates->upstream->loop, step, gate_io);
	timer_fire_now(&gate_io->timer);
	return gate_io;
}
