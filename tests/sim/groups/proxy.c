/* Stands in for sessions, gate_io and librdkafka around the production gate. */

#include "protocol/api.h"
#include "protocol/batch.h"
#include "protocol/messages/membership.h"
#include "proxy/core/group/held_commits.h"
#include "tests/sim/groups/sim.h"

#define TOPIC "in"
#define FETCH_WAIT 500
#define DRAIN_TIME (commits_ahead() ? 6 * SECOND : 2 * SECOND)

static const struct gate_ops ops;

static bool is_live(const struct call *call)
{
	return world.running[call->link->proxy] &&
	       call->process == world.processes[call->link->proxy];
}

static void answer(struct call *call, int16_t error)
{
	if (call->answered)
		return;
	call->answered = true;
	call->error = error;
	schedule(engine.now + between(1, 8), app_answered, call);
}

static struct gate *gate_of(struct link *link)
{
	if (!link->exists) {
		gate_init(&link->gate, &world.config, 5 * SECOND, &ops, link);
		link->exists = true;
		link->step_at = NEVER;
		link->has_handle = false;
		link->timer_shown_in = 0;
	}
	return &link->gate;
}

static struct span member_id(const int *member)
{
	return (struct span){(const uint8_t *)member, sizeof(*member)};
}

static int member_number(struct span id)
{
	int member;

	memcpy(&member, id.data, sizeof(member));
	return member;
}

static struct member_ref member_ref_of(const struct call *call)
{
	return (struct member_ref){.member = member_id(&call->member),
	                           .client_id = span_of("app"),
	                           .generation = call->generation};
}

/* --- The transactional producer --- */

static struct call *start_job(struct link *link, enum call_kind kind, void (*happen)(void *))
{
	struct call *call = call_new(kind, link);

	call->process = world.processes[link->proxy];
	call->epoch = link->transaction.serial;
	schedule(engine.now + (fault_strikes(3) ? between(1, 2500) : between(1, 25)), happen, call);
	return call;
}

static void operated(struct call *job, enum operated result)
{
	if (result != OPERATED) {
		job->link->has_handle = false;
		kafka_fail_transaction(&job->link->transaction);
		if (!job->inexcusable)
			promises_note_crash();
	}
	gate_operated(&job->link->gate, result, engine.now);
}

static void open_handle(struct link *link)
{
	trace("gate %d takes the ID", (int)(link - world.links[0]));
	kafka_take_id(link);
	link->has_handle = true;
}

static void on_id_taken(void *argument)
{
	struct call *job = argument;

	if (!is_live(job))
		return;
	open_handle(job->link);
	operated(job, fault_strikes(world.fault_rate) ? OPERATION_FAILED : OPERATED);
}

/* False if the job is over. */
static bool may_use_id(struct call *job)
{
	if (!is_live(job))
		return false;
	if (!job->link->has_handle)
		open_handle(job->link);
	if (kafka_has_id(job->link))
		return true;
	event_counts[EVENT_ID_LOST]++;
	operated(job, OPERATION_FENCED);
	return false;
}

static void begin_transaction(struct transaction *transaction)
{
	if (!transaction->open)
		memset(transaction->offsets, -1, sizeof(transaction->offsets));
	transaction->open = true;
}

static bool is_refused_output(struct input_id input)
{
	return input.partition == world.refused_output.partition &&
	       input.offset == world.refused_output.offset;
}

static void on_produced(void *argument)
{
	struct call *job = argument;
	enum operated result = fault_strikes(world.fault_rate) ? OPERATION_FAILED : OPERATED;

	if (!may_use_id(job))
		return;

	struct call *call = CONTAINER_OF(job->link->gate.current, struct call, task);
	begin_transaction(&job->link->transaction);
	for (int i = 0; i < call->output_count; i++) {
		job->link->transaction
		    .outputs[call->outputs[i].partition][call->outputs[i].offset]++;
		if (is_refused_output(call->outputs[i]))
			result = OPERATION_REFUSED;
	}
	call->error = result == OPERATION_REFUSED ? ERR_MESSAGE_TOO_LARGE : ERR_NONE;
	operated(job, result);
}

static void store_plainly(struct call *call)
{
	for (int i = 0; i < call->output_count; i++) {
		if (is_refused_output(call->outputs[i]))
			call->error = ERR_MESSAGE_TOO_LARGE;
		else
			promises_note_visible(call->outputs[i], 1);
	}
}

static void on_produced_plainly(void *argument)
{
	struct call *job = argument;

	if (!is_live(job))
		return;
	store_plainly(CONTAINER_OF(job->link->gate.current, struct call, task));
	gate_operated(&job->link->gate, OPERATED, engine.now);
}

/* It ends one way or the other: by a late EndTxn, or by its timeout. */
static void on_doubt_ends(void *argument)
{
	struct call *job = argument;
	struct transaction *transaction = &job->link->transaction;

	if (transaction->serial == job->epoch)
		kafka_fail_transaction(transaction);
}

static void on_ended(void *argument)
{
	struct call *job = argument;
	struct transaction *transaction = &job->link->transaction;

	if (is_live(job) && !may_use_id(job))
		return;
	if (is_live(job) && !fault_strikes(world.fault_rate)) {
		kafka_end_transaction(transaction, true);
		operated(job, OPERATED);
	} else if (transaction->serial == job->epoch && chance(50)) {
		event_counts[EVENT_IN_DOUBT]++;
		transaction->in_doubt = true;
		start_job(job->link, CALL_COMMIT, on_doubt_ends);
		if (!is_live(job))
			return;
		job->link->has_handle = false;
		gate_operated(&job->link->gate, OPERATION_FAILED, engine.now);
	} else if (is_live(job)) {
		operated(job, OPERATION_FAILED);
	}
}

/* The topic is back at once, and the app commits again. */
static void lose_partition(struct call *job)
{
	int partition = between(0, world.partition_count - 1);

	if (job->offsets[partition] < 0 ||
	    !gate_partition_unknown(&job->link->gate, span_of(TOPIC), partition))
		return;
	trace("fault: the coordinator does not know partition %d", partition);
	job->offsets[partition] = -1;
	CONTAINER_OF(job->link->gate.current, struct call, task)->lost_a_partition = true;
	world.lost_a_partition = world.may_duplicate = true;
}

static void on_offsets_sent(void *argument)
{
	struct call *job = argument;

	if (!may_use_id(job))
		return;
	begin_transaction(&job->link->transaction);
	job->link->transaction.unavoidable = commits_ahead() && !job->shows_timer;
	if (job->member && !kafka_is_member(job->member, job->generation)) {
		event_counts[EVENT_FENCED]++;
		if (job->inexcusable)
			kafka_end_transaction(&job->link->transaction, false);
		operated(job, OPERATION_FAILED);
		return;
	}
	if (!world.has_timer && world.fault_rate > 5 && fault_strikes(10))
		lose_partition(job);
	memcpy(job->link->transaction.offsets, job->offsets, sizeof(job->offsets));
	start_job(job->link, CALL_COMMIT, on_ended);
}

static void on_aborted(void *argument)
{
	struct call *job = argument;

	if (!may_use_id(job))
		return;
	if (job->link->gate.drain_deadline != NEVER && world.second_lacks_group)
		kafka_fail_transaction(&job->link->transaction);
	kafka_abort_transaction(&job->link->transaction);
	operated(job, OPERATED);
}

static void on_offsets_listed(void *argument)
{
	struct call *job = argument;
	bool fails = fault_strikes(world.fault_rate);

	if (!is_live(job))
		return;
	EACH(start, job->link->gate.abort_check.log_starts)
		start->offset = fails ? 0 : job->link->transaction.log_starts[start->tp->partition];
	gate_operated(&job->link->gate, fails ? OPERATION_FAILED : OPERATED, engine.now);
}

static void copy_commit(struct call *job, const struct offset_commit_request *commit)
{
	job->member = member_number(commit->member);
	job->generation = commit->generation;
	EACH(topic, commit->topics) {
		EACH(partition, topic->partitions)
			job->offsets[partition->index] = (int)partition->offset;
	}
}

static void operate(void *self, enum operation operation, struct task *task)
{
	struct link *link = self;

	if (operation == OPERATION_TAKE_ID) {
		start_job(link, CALL_COMMIT, on_id_taken);
	} else if (operation == OPERATION_PRODUCE_PLAINLY) {
		world.may_duplicate |=
		    link->gate.txn.fenced || (link->fetched_unseen && task->is_late);
		start_job(link, CALL_PRODUCE, on_produced_plainly);
	} else if (operation == OPERATION_PRODUCE) {
		start_job(link, CALL_PRODUCE, on_produced);
	} else if (operation == OPERATION_LIST_OFFSETS) {
		start_job(link, CALL_OFFSETS, on_offsets_listed);
	} else if (operation == OPERATION_ABORT) {
		start_job(link, CALL_COMMIT, on_aborted);
	} else if (task) {
		struct call *job = start_job(link, CALL_COMMIT, on_offsets_sent);

		copy_commit(job, task->commit);
		/* The gate could see that the coordinator might refuse this commit. */
		job->inexcusable =
		    commits_ahead() && link->gate.membership.joining > 0 &&
		    (cadence_may_be_timer(&link->gate.cadence) || link->gate.ratio.broken);
		job->shows_timer = CONTAINER_OF(task, struct call, task)->shows_timer ||
		                   link->timer_shown_in == link->gate.closings;
	} else {
		/* A slow app, and an abort that is in doubt, may cost duplicates. */
		world.may_duplicate |= link->gate.open ? engine.now - link->last_sign <=
		                                             link->gate.membership.session_timeout
		                                       : abort_check_doubt(&link->gate) != NULL;
		event_counts[EVENT_ALONE]++;
		start_job(link, CALL_COMMIT, on_offsets_sent);
	}
}

/* --- The coordinator --- */

static void on_response(void *argument)
{
	struct call *job = argument;
	struct committed_partition found[PARTITIONS_MAX];
	struct committed_topic topic = {span_of(TOPIC), {found, 0}};
	struct commit_result result = {.error = job->error};
	struct commit_result_topic committed = {span_of(TOPIC), {&result, 1}};

	for (int p = 0; p < world.partition_count; p++) {
		if (job->assigned[p])
			found[topic.partitions.count++] = (struct committed_partition){
			    p, job->offsets[p],
			    .error = job->ends[p] ? ERR_NONE : ERR_UNSTABLE_OFFSET_COMMIT};
	}
	if (!is_live(job))
		return;
	if (fault_strikes(world.fault_rate))
		gate_take_response(&job->link->gate, NULL, engine.now);
	else if (job->kind == CALL_LEAVE)
		gate_take_response(&job->link->gate, &(struct leave_group_response){0}, engine.now);
	else if (job->kind == CALL_OFFSETS)
		gate_take_response(&job->link->gate,
		                   &(struct offset_fetch_response){.topics = {&topic, 1}},
		                   engine.now);
	else
		gate_take_response(&job->link->gate,
		                   &(struct offset_commit_response){.topics = {&committed, 1}},
		                   engine.now);
}

static enum counted_event tally_of_commit(const struct call *job)
{
	if (!job->linked)
		return EVENT_INITIAL;
	if (!holds_commits())
		return world.has_timer ? EVENT_TIMERS : EVENT_SPLITS;
	return world.config.commit == COMMIT_TRACE ? EVENT_TRACED : EVENT_DELAYED;
}

static void on_request_arrived(void *argument)
{
	struct call *job = argument;

	if (engine.now < world.outage_until) {
		schedule(world.outage_until, on_request_arrived, job);
		return;
	}
	if (job->kind == CALL_LEAVE)
		kafka_leave(job->member);
	if (job->kind == CALL_COMMIT && !kafka_is_member(job->member, job->generation))
		job->error = ERR_ILLEGAL_GENERATION;
	for (int p = 0; p < world.partition_count; p++) {
		if (job->kind == CALL_OFFSETS) {
			job->ends[p] = kafka_stable_offset(p, &job->offsets[p]);
			if (job->linked && job->link->transaction.topic_deleted)
				job->offsets[p] = -1;
		} else if (!job->error && job->offsets[p] >= 0) {
			event_counts[tally_of_commit(job)]++;
			kafka_commit(p, job->offsets[p], false);
		}
	}
	schedule(engine.now + (fault_strikes(5) ? between(1, 2500) : between(1, 8)), on_response,
	         job);
}

static void send_request(void *self, int16_t key, const void *request)
{
	struct call *job = start_job(self, key == API_OFFSET_FETCH ? CALL_OFFSETS : CALL_COMMIT,
	                             on_request_arrived);

	if (key == API_LEAVE_GROUP) {
		job->kind = CALL_LEAVE;
		job->member = member_number(((const struct leave_group_request *)request)->member);
		return;
	}
	if (key == API_OFFSET_COMMIT) {
		copy_commit(job, request);
		job->linked = job->link->gate.coordinator.releasing;
		return;
	}
	job->linked = job->link->gate.txn.must_end || job->link->gate.drain_deadline != NEVER;
	EACH(topic, ((const struct offset_fetch_request *)request)->topics)
		job->assigned[*topic->partitions.items] = true;
}

static void wake(void *self)
{
	((struct link *)self)->awake = true;
}

static void report(void *self, enum log_level level, const char *what, const char *why)
{
	trace("gate %d: %s: %s", (int)((struct link *)self - world.links[0]), what, why);
}

static struct open_writes open_writes(void *self)
{
	struct open_writes writes = {NEVER, ((struct link *)self)->abandoned_at};

	for (const struct call *call = world.calls; call; call = call->next_made) {
		if (call->open_write && call->link == self && is_live(call))
			writes.oldest = MIN(writes.oldest, call->arrived);
	}
	return writes;
}

static const struct gate_ops ops = {
    .operate = operate,
    .send_request = send_request,
    .wake = wake,
    .report = report,
    .open_writes = open_writes,
};

/* --- The apps' calls --- */

static void expel(struct call *call)
{
	event_counts[EVENT_REFUSED]++;
	if (!world.leaves_are_lost)
		kafka_leave(call->member);
	answer(call, ERR_ILLEGAL_GENERATION);
}

void proxy_joined(struct call *call)
{
	struct member_ref ref = member_ref_of(call);

	if (!is_live(call))
		return;
	call->link->last_sign = engine.now;
	if (call->link->exists && !call->error)
		gate_joined(&call->link->gate, &ref, engine.now);
	if (call->link->exists)
		gate_join_ends(&call->link->gate, engine.now);
	answer(call, call->error);
}

static void on_synced(void *argument)
{
	struct call *call = argument;
	struct member_ref ref = member_ref_of(call);
	struct sink assignment = {0};

	if (!is_live(call))
		return;
	call->error = kafka_check(call);
	sink_int16(&assignment, 0);
	sink_int32(&assignment, world.partition_count);
	for (int p = 0; p < world.partition_count; p++) {
		sink_int16(&assignment, (int16_t)strlen(TOPIC));
		sink_put(&assignment, TOPIC, strlen(TOPIC));
		sink_int32(&assignment, call->assigned[p]);
		if (call->assigned[p])
			sink_int32(&assignment, p);
	}
	if (!call->error) {
		gate_synced(&call->link->gate, &ref, sink_span(&assignment), engine.now);
		if (call->link->synced_in != call->link->gate.closings)
			call->link->rewound_at = engine.now;
		call->link->synced_in = call->link->gate.closings;
	}
	gate_join_ends(&call->link->gate, engine.now);
	sink_free(&assignment);
	answer(call, call->error);
}

static void read_offsets(void *argument)
{
	struct call *call = argument;
	bool stable = true;

	for (int p = 0; p < world.partition_count; p++)
		stable &= kafka_stable_offset(p, &call->offsets[p]);
	if (stable)
		answer(call, ERR_NONE);
	else if (is_live(call))
		schedule(engine.now + 200, read_offsets, call);
}

static void on_commit_done(struct task *task, int16_t error)
{
	struct call *call = CONTAINER_OF(task, struct call, task);

	if (error == ERR_ILLEGAL_GENERATION && call->link->gate.open)
		broken("rewind: a commit is refused, and the gate stays open");
	EACH(partition, call->topic.partitions) {
		if (!error && partition->offset == OFFSET_OF_UNKNOWN_PARTITION)
			error = ERR_COORDINATOR_LOAD_IN_PROGRESS;
	}
	if (!error && call->lost_a_partition)
		broken("transparency: a commit succeeds that the coordinator has refused");
	if (error == ERR_ILLEGAL_GENERATION)
		expel(call);
	else
		answer(call, error);
}

/* A timer cannot be detected among several members, or behind a closed gate. */
static bool timer_can_show(const struct link *link)
{
	return world.has_timer && link->gate.open && !gate_is_shared(&link->gate);
}

static void watch_output_for_timer(struct call *call)
{
	const struct gate *gate = &call->link->gate;

	call->inexcusable = gate->outputs.caught_up || (world.splits && !call->link->last_sign);
	if (timer_can_show(call->link) &&
	    (gate->outputs.caught_up ||
	     (gate->txn.operation == OPERATION_COMMIT && gate->current && gate->txn.moves_offsets)))
		call->link->timer_shown_in = gate->closings;
}

static void commit(struct call *call)
{
	call->shows_timer = timer_can_show(call->link) && call->link->gate.outputs.pending > 0;
	call->topic = (struct commit_topic){span_of(TOPIC), {call->partitions, 0}};
	for (int p = 0; p < world.partition_count; p++) {
		if (call->offsets[p] >= 0)
			call->partitions[call->topic.partitions.count++] =
			    (struct commit_partition){p, call->offsets[p]};
	}
	call->commit = (struct offset_commit_request){.generation = call->generation,
	                                              .member = member_id(&call->member),
	                                              .topics = {&call->topic, 1}};
	call->task = (struct task){.commit = &call->commit, .done = on_commit_done};
	gate_commit(gate_of(call->link), &call->task, span_of("app"), engine.now);
}

static void trace_records(const struct call *call, int partition)
{
	struct batch_builder builder = {0};
	uint8_t id;

	if (!call->linked || world.config.commit != COMMIT_TRACE ||
	    call->closings != call->link->gate.closings)
		return;
	for (int offset = call->offsets[partition]; offset < call->ends[partition]; offset++)
		batch_builder_add_plain(&builder, engine.now,
		                        transformer_id((struct input_id){partition, offset}, &id),
		                        span_of(""));

	struct sink batch =
	    builder.count > 0 ? batch_builder_finish(&builder, CODEC_NONE) : builder.out;
	if (batch.len > 0)
		store_int64(batch.data, call->offsets[partition]);
	held_commits_delivered(&call->link->gate, span_of(TOPIC),
	                       &(struct fetched_partition){partition, .records = sink_span(&batch)},
	                       call->offsets[partition], MIB, engine.now);
	sink_free(&batch);
}

static bool is_owned(const struct link *link, int partition)
{
	const struct input *input =
	    assignment_find(&link->gate.assignment, span_of(TOPIC), partition);

	return input && input->owner;
}

static void on_fetched(void *argument)
{
	struct call *call = argument;
	bool any = false;

	if (!is_live(call))
		return;
	call->linked =
	    call->linked && members_has_client(&call->link->gate.members, span_of("app"));
	for (int p = 0; p < world.partition_count; p++) {
		int most = call->offsets[p] + between(1, 8);

		if (call->offsets[p] >= kafka_log_end(p))
			trace_records(call, p);

		if (call->offsets[p] < 0 || call->offsets[p] >= kafka_log_end(p) ||
		    (call->linked && !gate_delivers(&call->link->gate, span_of(TOPIC), p,
		                                    call->closings, engine.now)))
			continue;
		if (call->linked && call->closings != call->link->gate.closings)
			broken("rewind: a Fetch from before the gate closed brings records");
		call->ends[p] = MIN(most, kafka_log_end(p));
		any = true;
		trace_records(call, p);
		call->link->fetched_unseen |= !call->linked;
		if (call->linked)
			gate_delivered(&call->link->gate, span_of(TOPIC), p, call->ends[p]);
		if (!call->linked || (holds_commits() && !is_owned(call->link, p)))
			promises_note_stray(p);
		else if (call->app->owns[p] && call->life == call->app->life)
			promises_note_start(p, call->offsets[p]);
	}
	if (any || engine.now - call->arrived >= FETCH_WAIT)
		answer(call, ERR_NONE);
	else
		schedule(engine.now + between(50, FETCH_WAIT), on_fetched, call);
}

static void fetch(struct call *call)
{
	struct gate *gate = &call->link->gate;

	call->linked = call->link->exists && members_has_client(&gate->members, span_of("app"));
	call->closings = gate->closings;
	for (int p = 0; call->linked && p < world.partition_count; p++) {
		if (call->offsets[p] >= 0)
			gate_fetching(gate, span_of(TOPIC), p, call->offsets[p], engine.now);
	}
	schedule(engine.now + between(1, 8), on_fetched, call);
}

static void on_output_done(struct task *task, int16_t error)
{
	struct call *call = CONTAINER_OF(task, struct call, task);

	if (error && !call->error) {
		gate_produce(&call->link->gate, task);
		return;
	}
	for (int i = 0; call->inexcusable && i < call->output_count; i++)
		promises_insist_on(call->outputs[i]);
	gate_output_settled(&call->link->gate, engine.now);
	answer(call, call->error);
}

static void on_written(void *argument)
{
	struct call *call = argument;
	uint8_t room;
	struct span id = transformer_id(call->outputs[0], &room);

	if (!is_live(call))
		return;
	call->open_write = false;
	if (holds_commits() && fault_strikes(world.fault_rate / 4)) {
		trace("a write is abandoned");
		call->link->abandoned_at = engine.now;
		call->abandoned = true;
	} else {
		promises_note_visible(call->outputs[0], 1);
		if (world.config.commit == COMMIT_TRACE)
			held_commits_outputs_stored(
			    &call->link->gate, span_of(OUTPUT),
			    &(uint64_t){XXH3_128bits(id.data, id.len).low64}, 1, call->arrived);
	}
	on_output_done(&call->task, ERR_NONE);
}

static void write_plainly(struct call *call)
{
	call->open_write = true;
	schedule(MAX(engine.now, world.writes_stall_until) + between(1, 30), on_written, call);
}

static void route_output(void *argument)
{
	struct call *call = argument;

	if (!is_live(call))
		return;

	enum output_route route = gate_route_output(&call->link->gate, call->arrived, engine.now);
	call->task.done = on_output_done;
	call->task.records = call->output_count;
	if (route == ROUTE_LATER) {
		schedule(engine.now + 100, route_output, call);
	} else if (route == ROUTE_TO_TRANSACTION) {
		watch_output_for_timer(call);
		gate_produce(&call->link->gate, &call->task);
	} else if (world.has_timer) {
		write_plainly(call);
	} else {
		/*
		 * Unless a broker refuses an output, only an app that has died, hung, left or moved
		 * has its outputs written plainly.
		 */
		world.may_duplicate |= world.refused_output.offset >= 0 ||
		                       call->link->gate.txn.fenced ||
		                       call->link->gate.membership.all_left ||
		                       engine.now - call->link->last_sign > CONSUMER_WAIT - SECOND;
		store_plainly(call);
		event_counts[EVENT_PLAIN]++;
		on_output_done(&call->task, ERR_NONE);
	}
}

static void depart(void *argument)
{
	struct call *call = argument;

	if (!is_live(call))
		return;
	if (call->kind == CALL_JOIN) {
		gate_join_begins(&call->link->gate, member_id(&call->member), SESSION_TIMEOUT);
		kafka_join(call);
	} else {
		gate_left(&call->link->gate, member_id(&call->member), engine.now);
		kafka_leave(call->member);
	}
}

static void on_departed(struct task *task, int16_t error)
{
	schedule(engine.now, depart, CONTAINER_OF(task, struct call, task));
}

static void take_group_call(struct call *call, struct gate *gate)
{
	struct member_ref ref = member_ref_of(call);

	if (call->kind != CALL_LEAVE)
		call->link->last_sign = engine.now;
	else if (kafka_is_member(call->member, call->generation) &&
	         call->generation == gate->membership.generation)
		call->link->last_sign = 0;
	if ((call->kind == CALL_JOIN || call->kind == CALL_LEAVE) && gate_holds_commits(gate)) {
		call->task.done = on_departed;
		held_commits_depart(gate, &call->task, ref.member, call->kind == CALL_LEAVE,
		                    engine.now);
	} else if (call->kind == CALL_JOIN || call->kind == CALL_LEAVE) {
		depart(call);
	} else if (call->kind == CALL_SYNC) {
		gate_join_begins(gate, ref.member, 0);
		schedule(engine.now + (chance(90) ? between(1, 20) : between(1, 1500)), on_synced,
		         call);
	} else if (call->kind == CALL_COMMIT) {
		commit(call);
	} else if (gate_heartbeat(gate, &ref, engine.now)) {
		answer(call, kafka_check(call));
	} else {
		expel(call);
	}
}

/* An instance without the [group] section treats the app as a broker would. */
static void pass_through(struct call *call)
{
	if (call->kind == CALL_JOIN) {
		kafka_join(call);
		return;
	}
	if (call->kind == CALL_PRODUCE)
		store_plainly(call);
	else if (call->kind == CALL_LEAVE)
		kafka_leave(call->member);
	else if (call->kind != CALL_COMMIT)
		call->error = kafka_check(call);
	else if (!kafka_is_member(call->member, call->generation))
		call->error = ERR_ILLEGAL_GENERATION;
	for (int p = 0; call->kind == CALL_COMMIT && !call->error && p < world.partition_count;
	     p++) {
		if (call->offsets[p] >= 0)
			kafka_commit(p, call->offsets[p], true);
	}
	answer(call, call->error);
}

static bool meets_outage(const struct call *call)
{
	return engine.now < world.outage_until && call->kind != CALL_FETCH &&
	       call->kind != CALL_PRODUCE && call->kind != CALL_LEAVE;
}

void proxy_receive(void *argument)
{
	struct call *call = argument;

	call->process = world.processes[call->link->proxy];
	call->arrived = engine.now;
	if (!is_live(call) || meets_outage(call)) {
		answer(call, ERR_NETWORK_EXCEPTION);
	} else if (call->kind == CALL_FETCH) {
		fetch(call);
	} else if (call->kind == CALL_OFFSETS) {
		read_offsets(call);
	} else if (world.second_lacks_group && call->link->proxy == 1) {
		pass_through(call);
	} else if (call->kind == CALL_PRODUCE) {
		gate_output_arrived(gate_of(call->link));
		route_output(call);
	} else {
		take_group_call(call, gate_of(call->link));
	}
}

/* --- The process --- */

void proxy_start(void *argument)
{
	int proxy = ((struct link *)argument)->proxy;

	world.running[proxy] = true;
	world.processes[proxy]++;
}

void proxy_kill(int proxy)
{
	if (!world.running[proxy])
		return;
	trace("proxy %d is gone", proxy);
	for (struct call *call = world.calls; call; call = call->next_made) {
		if (call->app && call->link->proxy == proxy && call->arrived && is_live(call))
			answer(call, ERR_NETWORK_EXCEPTION);
		/* The manual's limit: the next process does not know of it. */
		if (call->abandoned && call->link->proxy == proxy)
			promises_excuse(call->outputs[0]);
	}
	for (struct link *link = world.links[proxy]; link < world.links[proxy] + APPS_MAX; link++) {
		struct call *timeout = call_new(CALL_COMMIT, link);

		timeout->epoch = link->transaction.serial;
		schedule(engine.now + TRANSACTION_TIMEOUT, on_doubt_ends, timeout);
		if (link->exists)
			gate_free(&link->gate);
		link->exists = false;
	}
	world.running[proxy] = false;
	schedule(engine.now + between(50, 2500), proxy_start, world.links[proxy]);
}

static void end_drain(void *argument)
{
	struct call *drain = argument;

	if (!is_live(drain))
		return;
	for (struct link *link = drain->link; link < drain->link + APPS_MAX; link++) {
		if (link->exists &&
		    (link->gate.outputs.pending > 0 ||
		     engine.now < link->gate.active_at + world.config.rewind_quiet + 500))
			promises_note_crash();
	}
	proxy_kill(drain->link->proxy);
}

/* Ends the drain as soon as the gates allow it. It is a crash only if it runs out of time. */
static void poll_drain(void *argument)
{
	struct call *drain = argument;
	bool waits = false;

	if (!is_live(drain))
		return;
	for (struct link *link = drain->link; link < drain->link + APPS_MAX; link++)
		waits |= link->exists &&
		         (gate_awaits_app(&link->gate, engine.now) || gate_is_busy(&link->gate));
	if (engine.now >= drain->arrived + DRAIN_TIME)
		promises_note_crash();
	if (waits && engine.now < drain->arrived + DRAIN_TIME + 500)
		schedule(engine.now + 100, poll_drain, drain);
	else
		proxy_kill(drain->link->proxy);
}

void proxy_drain(int proxy)
{
	struct call *drain = call_new(CALL_LEAVE, world.links[proxy]);

	drain->process = world.processes[proxy];
	for (struct link *link = world.links[proxy]; link < world.links[proxy] + APPS_MAX; link++) {
		if (link->exists)
			gate_drain(&link->gate, engine.now + DRAIN_TIME);
	}
	drain->arrived = engine.now;
	if (world.ahead_percent > 0)
		schedule(engine.now + 100, poll_drain, drain);
	else
		schedule(engine.now + DRAIN_TIME + 500, end_drain, drain);
}

static void on_timer(void *link)
{
	wake(link);
	((struct link *)link)->step_at = NEVER;
}

static void check_gate(const struct link *link)
{
	const struct gate *gate = &link->gate;
	bool keeps_contract = !commits_ahead() && !world.splits && !world.one_host;

	if (gate->open && link->synced_in != gate->closings)
		broken("rewind: the gate is open, and nobody has rejoined since it closed");
	if (gate->open && !kafka_has_id(link) && link->id_lost_at < link->rewound_at)
		broken("rewind: the gate is open, and has not taken the ID since the app rejoined");
	world.misjudged |= gate->ratio.broken && keeps_contract &&
	                   world.refused_output.offset < 0 && !world.lost_a_partition;
	if (gate->fallback.reason == FALLBACK_TIMER && keeps_contract)
		broken("diagnosis: an app that flushes and commits is taken for a timer");
	/* Fetches that came before the gate knew the member look like those of a split app. */
	world.may_duplicate |= gate->fallback.reason == FALLBACK_SPLIT && link->fetched_unseen;
}

/* As in production, a gate is stepped only when it has asked for that. */
void proxy_after_event(void)
{
	for (int i = 0; i < PROXIES * APPS_MAX; i++) {
		struct link *link = &world.links[i / APPS_MAX][i % APPS_MAX];

		while (link->exists && link->awake) {
			link->awake = false;
			check_gate(link);

			msec due = gate_step(&link->gate, engine.now);
			if (world.ratio_fits)
				link->gate.ratio = (struct output_ratio){0};
			if (due < link->step_at)
				schedule(link->step_at = due, on_timer, link);
		}
	}
}
