/*
 * Takes the place of the proxy's transaction thread and of librdkafka. Only TxnOffsetCommit goes
 * as bytes, through the proxy's own session, since the proxy acts on its response.
 *
 * A thread lies in the world's memory. It touches the proxy's only while its process lives.
 */
#include "proxy/runtime/txn_thread.h"

#include <stdlib.h>
#include <sys/socket.h>

#include "tests/sim/groups/sim.h"

#define TXN_OFFSET_COMMIT_VERSION 3
#define SEND_OFFSETS_PATIENCE (30 * SECOND)
#define LIST_OFFSETS_PATIENCE (10 * SECOND)
#define RETRY_DELAY 200

struct txn_thread {
	struct txn_thread_setup setup;
	struct process *process;
	int start; /* of the process */
	struct link *link;
	bool is_freed, has_handle;
	struct transaction *transaction; /* NULL unless librdkafka takes one to be open */
	struct socket *socket;

	/* The job. */
	msec began_at;
	struct verdict verdict;
	txn_batch_list *batches;
	log_start_list *log_starts;
	struct txn_offset_commit_request request;
	struct commit_topic topic;
	struct commit_partition partitions[PARTITIONS_MAX];
	bool awaits_response;
	enum operated result;
};

/* --- Jobs --- */

static bool is_live(const struct txn_thread *thread)
{
	return thread->process->running && thread->process->starts == thread->start &&
	       !thread->is_freed;
}

static void go_on_later(void (*step)(void *), void *argument)
{
	bool is_slow = fault_strikes(3) && !world.needs_no_rewind;

	schedule(engine.now + (is_slow ? between(1, 2500) : between(1, 25)), step, argument);
}

static void submit(struct txn_thread *thread, enum operation operation, void (*step)(void *))
{
	thread->began_at = engine.now;
	thread->verdict = probes_judge_job(thread->setup.owner, operation);
	go_on_later(step, thread);
}

static void on_done(void *argument)
{
	const struct txn_thread *thread = argument;

	thread->setup.done(thread->setup.owner, thread->result,
	                   thread->result ? "as simulated" : "");
}

static void post_result(void *argument)
{
	loop_post(((struct txn_thread *)argument)->setup.loop, on_done, argument);
}

static void report(struct txn_thread *thread, enum operated result)
{
	thread->result = result;
	process_call(thread->process, post_result, thread);
}

static void lose_handle(struct txn_thread *thread, enum operated result)
{
	thread->has_handle = false;
	thread->transaction = NULL;
	report(thread, result);
}

static void fail_job(struct txn_thread *thread, enum operated result)
{
	transaction_fail(thread->transaction);
	promises_note_crash();
	lose_handle(thread, result);
}

/* --- The transactional ID --- */

static void open_handle(struct txn_thread *thread)
{
	transactions_take_id(thread->link, thread->setup.transactional_id);
	thread->has_handle = true;
	thread->transaction = NULL;
}

static void take_id(void *argument)
{
	struct txn_thread *thread = argument;

	if (!is_live(thread))
		return;
	open_handle(thread);
	if (fault_strikes(world.fault_rate))
		lose_handle(thread, OPERATION_FAILED);
	else
		report(thread, OPERATED);
}

/* False if the job is over. */
static bool begin(struct txn_thread *thread)
{
	if (!is_live(thread))
		return false;
	if (!thread->has_handle)
		open_handle(thread);
	if (!thread->link->has_id || (thread->transaction && !thread->transaction->open)) {
		event_counts[EVENT_ID_LOST]++;
		probes_note_fenced(thread->link, thread->setup.owner);
		fail_job(thread, OPERATION_FENCED);
		return false;
	}
	if (!thread->transaction)
		thread->transaction = transaction_begin(thread->link);
	return true;
}

/* --- Outputs --- */

/* Returns whether a broker refuses one of the outputs. */
static bool look_at_outputs(const struct txn_thread *thread, const struct record_set *record_set)
{
	struct batch_reader reader;
	struct record record;
	bool is_refused = false;

	if (!payload_open(&record_set->payload, &reader))
		broken("transparency: a batch cannot be decompressed");
	while (batch_reader_next(&reader, &record)) {
		is_refused |= is_refused_output(topics_input_of(&record));
		if (thread->verdict.inexcusable)
			promises_insist_on(topics_input_of(&record));
	}
	batch_reader_close(&reader);
	return is_refused;
}

/* `transaction` is NULL for a plain write. Batches that are refused together are tried apart. */
static enum operated store(const struct txn_thread *thread, struct transaction *transaction)
{
	struct txn_batch *batch = thread->batches->items;
	const struct record_set *each = batch->record_sets;
	bool is_alone = !each->next;

	for (; each; each = each->next) {
		if (look_at_outputs(thread, each))
			batch->error = ERR_INVALID_RECORD;
	}
	if (batch->error)
		return is_alone ? OPERATION_REFUSED : OPERATION_FAILED;
	batch->base_offset = world.output->partitions.items->end;
	for (each = batch->record_sets; each; each = each->next)
		topics_add_outputs((struct span){each->payload.bytes, each->payload.len},
		                   transaction);
	return OPERATED;
}

static void produce(void *argument)
{
	struct txn_thread *thread = argument;

	if (!begin(thread))
		return;

	enum operated result = store(thread, thread->transaction);

	if (result == OPERATED && !fault_strikes(world.fault_rate))
		report(thread, OPERATED);
	else
		fail_job(thread, result == OPERATED ? OPERATION_FAILED : result);
}

static void produce_plainly(void *thread)
{
	if (is_live(thread))
		report(thread, store(thread, NULL));
}

/* --- Commits --- */

/* It ends one way or the other: by a late EndTxn, or by its timeout. */
static void leave_in_doubt(struct transaction *transaction)
{
	event_counts[EVENT_IN_DOUBT]++;
	transaction->in_doubt = true;
	go_on_later(transaction_fail, transaction);
}

static void end_commit(void *argument)
{
	struct txn_thread *thread = argument;
	struct transaction *transaction = thread->transaction;

	if (!is_live(thread)) {
		if (transaction->open && chance(50))
			leave_in_doubt(transaction);
	} else if (!begin(thread)) {
		return;
	} else if (!fault_strikes(world.fault_rate)) {
		transaction_end(transaction, true);
		thread->transaction = NULL;
		report(thread, OPERATED);
	} else if (chance(50)) {
		leave_in_doubt(transaction);
		lose_handle(thread, OPERATION_FAILED);
	} else {
		fail_job(thread, OPERATION_FAILED);
	}
}

static void send_offsets(void *argument);

static void take_verdict(struct txn_thread *thread, int16_t error)
{
	bool may_pass = is_retriable(error) || error == ERR_UNKNOWN_TOPIC_OR_PARTITION;

	thread->awaits_response = false;
	if (!begin(thread))
		return;
	if (!error) {
		go_on_later(end_commit, thread);
	} else if (may_pass && engine.now < thread->began_at + SEND_OFFSETS_PATIENCE) {
		schedule(engine.now + RETRY_DELAY, send_offsets, thread);
	} else if (!may_pass && thread->verdict.inexcusable) {
		transaction_end(thread->transaction, false);
		lose_handle(thread, OPERATION_FAILED);
	} else {
		event_counts[EVENT_FENCED] += !may_pass;
		fail_job(thread, OPERATION_FAILED);
	}
}

static void note_error(int16_t *error, void *last)
{
	*(int16_t *)last = *error;
}

static int16_t error_in(struct span frame)
{
	struct cursor in = cursor_over(frame);
	struct offset_commit_response response;
	struct arena arena = {0};
	int16_t error = ERR_NONE;

	response_header_read(&in, API_TXN_OFFSET_COMMIT, TXN_OFFSET_COMMIT_VERSION);
	if (response_read(API_TXN_OFFSET_COMMIT, TXN_OFFSET_COMMIT_VERSION, &in, &arena, &response))
		schema_visit_errors(&txn_offset_commit_response_schema, &response, note_error,
		                    &error);
	else
		broken("transparency: librdkafka gets an answer that it cannot use");
	arena_free(&arena);
	return error;
}

static void on_changed(struct socket *socket)
{
	struct txn_thread *thread = socket->owner;
	struct span frame = socket_read_frame(socket);

	if (socket_has_ended(socket))
		socket_close(socket);
	if (thread->awaits_response && (frame.data || socket->is_closed))
		take_verdict(thread,
		             (int16_t)(frame.data ? error_in(frame) : ERR_NETWORK_EXCEPTION));
	free((void *)frame.data);
}

/* Makes a socket pair, and hands one end to the proxy. */
static void connect_to_coordinator(void *argument)
{
	struct txn_thread *thread = argument;
	int fd = socket(AF_UNIX, SOCK_STREAM, 0);
	struct socket *ours = socket_new(current->ip), *theirs = must(descriptor_find(current, fd));

	ours->peer = theirs;
	theirs->peer = thread->socket = ours;
	ours->is_connected = theirs->is_connected = true;
	ours->owner = thread;
	ours->changed = on_changed;
	thread->setup.connected(thread->setup.owner, fd, coordinator.broker);
}

static void send_offsets(void *argument)
{
	struct txn_thread *thread = argument;
	struct request_header header = {API_TXN_OFFSET_COMMIT, TXN_OFFSET_COMMIT_VERSION, 1,
	                                span_of(GROUP)};
	struct sink out = {0};

	if (!begin(thread))
		return;
	thread->transaction->unavoidable = thread->verdict.unavoidable;
	if (thread->topic.partitions.count == 0) {
		go_on_later(end_commit, thread);
		return;
	}
	if (!thread->socket || thread->socket->is_closed)
		process_call(thread->process, connect_to_coordinator, thread);
	thread->request.producer_id = thread->transaction->producer_id;
	thread->awaits_response = true;
	request_write(&header, &thread->request, &out, NULL);
	socket_write_frame(thread->socket, sink_span(&out));
	sink_free(&out);
}

/* --- Aborts --- */

/* The manual's limit: a drain aborts outputs whose commits may have passed the other instance. */
static void abort_transaction(void *argument)
{
	struct txn_thread *thread = argument;

	if (!begin(thread))
		return;
	if (thread->process->draining && world.second_lacks_group)
		transaction_fail(thread->transaction);
	transaction_abort(thread->transaction);
	thread->transaction = NULL;
	report(thread, OPERATED);
}

static bool find_log_starts(const struct txn_thread *thread)
{
	EACH(start, *thread->log_starts) {
		const struct kafka_topic *topic = kafka_find_topic(span_of(start->tp->topic));

		if (!topic || topic->partitions.items[start->tp->partition].leader == NO_BROKER)
			return false;
		start->offset = topic->partitions.items[start->tp->partition].start;
	}
	return true;
}

static void list_offsets(void *argument)
{
	struct txn_thread *thread = argument;

	if (!is_live(thread))
		return;
	if (find_log_starts(thread))
		report(thread, OPERATED);
	else if (engine.now < thread->began_at + LIST_OFFSETS_PATIENCE)
		schedule(engine.now + RETRY_DELAY, list_offsets, thread);
	else
		report(thread, OPERATION_FAILED);
}

/* --- What the proxy calls --- */

struct txn_thread *txn_thread_new(struct txn_thread_setup setup, struct reason *why)
{
	struct txn_thread *thread = world_alloc(sizeof(*thread));

	*thread = (struct txn_thread){.setup = setup,
	                              .process = current,
	                              .start = current->starts,
	                              .link = probes_link_of(setup.owner)};
	return thread;
}

void txn_thread_stop(struct txn_thread *thread)
{
}

/* A job that is under way is cut off, as when the real process exits without waiting for it. */
bool txn_thread_free(struct txn_thread *thread, msec patience)
{
	thread->is_freed = true;
	return true;
}

void txn_thread_take_id(struct txn_thread *thread)
{
	submit(thread, OPERATION_TAKE_ID, take_id);
}

void txn_thread_produce(struct txn_thread *thread, enum operation operation,
                        txn_batch_list *batches)
{
	thread->batches = batches;
	submit(thread, operation, operation == OPERATION_PRODUCE ? produce : produce_plainly);
}

/* librdkafka leaves out negative offsets. */
static void copy_offsets(struct txn_thread *thread, const struct offset_commit_request *commit)
{
	thread->request = (struct txn_offset_commit_request){
	    .transactional_id = span_of(thread->setup.transactional_id),
	    .group = coordinator_copy(commit->group),
	    .generation = commit->generation,
	    .member = coordinator_copy(commit->member),
	    .instance = coordinator_copy(commit->instance),
	    .topics = {&thread->topic, 1}};
	EACH(topic, commit->topics) {
		EACH(partition, topic->partitions) {
			if (partition->offset >= 0)
				APPEND(thread->topic.partitions) = (struct commit_partition){
				    partition->index, partition->offset, -1, -1,
				    coordinator_copy(partition->metadata)};
		}
	}
}

void txn_thread_commit(struct txn_thread *thread, const struct offset_commit_request *commit)
{
	thread->topic = (struct commit_topic){span_of(INPUT), {thread->partitions, 0}};
	if (commit)
		copy_offsets(thread, commit);
	event_counts[EVENT_ALONE] += !commit;
	submit(thread, OPERATION_COMMIT, send_offsets);
}

void txn_thread_abort(struct txn_thread *thread)
{
	submit(thread, OPERATION_ABORT, abort_transaction);
}

void txn_thread_list_offsets(struct txn_thread *thread, log_start_list *log_starts)
{
	thread->log_starts = log_starts;
	submit(thread, OPERATION_LIST_OFFSETS, list_offsets);
}
