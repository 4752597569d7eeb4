/* Stands in for sessions, keepers and librdkafka around the production gate. */

#include "protocol/api.h"
#include "protocol/batch.h"
#include "proxy/group/holder.h"
#include "tests/sim/groups/sim.h"

#define TOPIC "in"
#define FETCH_WAIT 500
#define DRAIN_TIME (2 * SECOND)

static const struct gate_io io;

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
	schedule(stage.now + between(1, 8), app_answered, call);
}

static struct gate *gate_of(struct link *link)
{
	if (!link->exists) {
		gate_init(&link->gate, &world.config, 5 * SECOND, &io, link);
		link->exists = true;
		link->step_at = NEVER;
		/* The new handle fences the last one. */
		kafka_end_transaction(&link->transaction, link->transaction.in_doubt);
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

static struct speaker speaker_of(const struct call *call)
{
	return (struct speaker){member_id(&call->member), span_of("app"), call->generation};
}

/* --- The handle --- */

static struct call *errand(struct link *link, enum call_kind kind, void (*happen)(void *))
{
	struct call *call = call_new(kind, link);

	call->process = world.processes[link->proxy];
	call->epoch = link->transaction.serial;
	schedule(stage.now + (fault_strikes(3) ? between(1, 2500) : between(1, 25)), happen, call);
	return call;
}

static void operated(struct call *job, enum operated result)
{
	if (result != OPERATED)
		kafka_end_transaction(&job->link->transaction, false);
	gate_operated(&job->link->gate, result, stage.now);
}

static void begin_transaction(struct transaction *transaction)
{
	if (transaction->in_doubt)
		kafka_end_transaction(transaction, true);
	if (!transaction->open)
		memset(transaction->offsets, -1, sizeof(transaction->offsets));
	transaction->open = true;
}

static bool is_poison(struct input_id input)
{
	return input.partition == world.poison.partition && input.offset == world.poison.offset;
}

static void on_produced(void *argument)
{
	struct call *job = argument;
	enum operated result = fault_strikes(world.fault_rate) ? OPERATION_FAILED : OPERATED;

	if (!is_live(job))
		return;

	struct call *call = CONTAINER_OF(job->link->gate.current, struct call, task);
	begin_transaction(&job->link->transaction);
	for (int i = 0; i < call->output_count; i++) {
		job->link->transaction
		    .outputs[call->outputs[i].partition][call->outputs[i].offset]++;
		if (is_poison(call->outputs[i]))
			result = OPERATION_REFUSED;
	}
	call->error = result == OPERATION_REFUSED ? ERR_MESSAGE_TOO_LARGE : ERR_NONE;
	operated(job, result);
}

/* It ends one way or the other: by a late EndTxn, or by its timeout. */
static void on_doubt_ends(void *argument)
{
	struct call *job = argument;
	struct transaction *transaction = &job->link->transaction;

	if (transaction->serial == job->epoch)
		kafka_end_transaction(transaction, transaction->in_doubt);
}

static void on_ended(void *argument)
{
	struct call *job = argument;
	struct transaction *transaction = &job->link->transaction;

	if (is_live(job) && !fault_strikes(world.fault_rate)) {
		kafka_end_transaction(transaction, true);
		operated(job, OPERATED);
	} else if (transaction->serial == job->epoch && chance(50)) {
		tallies[TALLY_IN_DOUBT]++;
		transaction->in_doubt = true;
		errand(job->link, CALL_COMMIT, on_doubt_ends);
		if (is_live(job))
			gate_operated(&job->link->gate, OPERATION_FAILED, stage.now);
	} else if (is_live(job)) {
		operated(job, OPERATION_FAILED);
	}
}

static void on_offsets_sent(void *argument)
{
	struct call *job = argument;

	if (!is_live(job))
		return;
	begin_transaction(&job->link->transaction);
	if (job->member && !kafka_is_member(job->member, job->generation)) {
		tallies[TALLY_FENCED]++;
		operated(job, OPERATION_FAILED);
		return;
	}
	memcpy(job->link->transaction.offsets, job->offsets, sizeof(job->offsets));
	errand(job->link, CALL_COMMIT, on_ended);
}

static void on_aborted(void *argument)
{
	struct call *job = argument;

	if (!is_live(job))
		return;
	kafka_end_transaction(&job->link->transaction, false);
	operated(job, OPERATED);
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

	if (operation == OPERATION_PRODUCE) {
		errand(link, CALL_PRODUCE, on_produced);
	} else if (operation == OPERATION_ABORT) {
		errand(link, CALL_COMMIT, on_aborted);
	} else if (task) {
		copy_commit(errand(link, CALL_COMMIT, on_offsets_sent), task->commit);
	} else {
		/* That is the price of an app that is slow, and is not to be paid for one that is
		 * gone. */
		world.may_duplicate |= stage.now - link->last_sign <= link->gate.session_timeout;
		tallies[TALLY_ALONE]++;
		errand(link, CALL_COMMIT, on_offsets_sent);
	}
}

/* --- The coordinator --- */

static void on_replied(void *argument)
{
	struct call *job = argument;
	struct committed_partition found[PARTITIONS_MAX];
	struct committed_topic topic = {span_of(TOPIC), {found, 0}};
	struct commit_result result = {.error = job->error};
	struct commit_result_topic seeded = {span_of(TOPIC), {&result, 1}};

	for (int p = 0; p < world.partition_count; p++) {
		if (job->assigned[p])
			found[topic.partitions.count++] = (struct committed_partition){
			    p, job->offsets[p],
			    .error = job->ends[p] ? ERR_NONE : ERR_UNSTABLE_OFFSET_COMMIT};
	}
	if (!is_live(job))
		return;
	if (fault_strikes(world.fault_rate))
		gate_answered(&job->link->gate, NULL, stage.now);
	else if (job->kind == CALL_OFFSETS)
		gate_answered(&job->link->gate,
		              &(struct offset_fetch_response){.topics = {&topic, 1}}, stage.now);
	else
		gate_answered(&job->link->gate,
		              &(struct offset_commit_response){.topics = {&seeded, 1}}, stage.now);
}

static void on_asked(void *argument)
{
	struct call *job = argument;

	if (job->kind == CALL_COMMIT && !kafka_is_member(job->member, job->generation))
		job->error = ERR_ILLEGAL_GENERATION;
	for (int p = 0; p < world.partition_count; p++) {
		if (job->kind == CALL_OFFSETS) {
			job->ends[p] = kafka_stable_offset(p, &job->offsets[p]);
		} else if (!job->error && job->offsets[p] >= 0) {
			tallies[!job->linked                          ? TALLY_SEEDS
			        : world.config.commit == COMMIT_TRACE ? TALLY_TRACED
			                                              : TALLY_DELAYED]++;
			kafka_commit(p, job->offsets[p]);
		}
	}
	schedule(stage.now + (fault_strikes(5) ? between(1, 2500) : between(1, 8)), on_replied,
	         job);
}

static void ask(void *self, int16_t key, const void *request)
{
	struct call *job =
	    errand(self, key == API_OFFSET_FETCH ? CALL_OFFSETS : CALL_COMMIT, on_asked);

	if (key == API_OFFSET_COMMIT) {
		copy_commit(job, request);
		job->linked = job->link->gate.releasing;
		return;
	}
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

static const struct gate_io io = {operate, ask, wake, report, open_writes};

/* --- The apps' calls --- */

static void expel(struct call *call)
{
	tallies[TALLY_REFUSED]++;
	if (!world.leaves_are_lost)
		kafka_leave(call->member);
	answer(call, ERR_ILLEGAL_GENERATION);
}

void proxy_joined(struct call *call)
{
	struct speaker speaker = speaker_of(call);

	if (!is_live(call))
		return;
	call->link->last_sign = stage.now;
	if (!call->error)
		gate_joined(&call->link->gate, &speaker, stage.now);
	gate_join_ends(&call->link->gate, stage.now);
	answer(call, call->error);
}

static void on_synced(void *argument)
{
	struct call *call = argument;
	struct speaker speaker = speaker_of(call);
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
		gate_synced(&call->link->gate, &speaker, sink_span(&assignment), stage.now);
		call->link->synced_in = call->link->gate.closings;
	}
	gate_join_ends(&call->link->gate, stage.now);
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
		schedule(stage.now + 200, read_offsets, call);
}

static void on_commit_done(struct task *task, int16_t error)
{
	struct call *call = CONTAINER_OF(task, struct call, task);

	if (error == ERR_ILLEGAL_GENERATION && call->link->gate.open)
		broken("rewind: a commit is refused, and the gate stays open");
	if (error == ERR_ILLEGAL_GENERATION)
		expel(call);
	else
		answer(call, error);
}

static void commit(struct call *call)
{
	call->topic = (struct commit_topic){span_of(TOPIC), {call->partitions, 0}};
	for (int p = 0; p < world.partition_count; p++) {
		if (call->offsets[p] >= 0)
			call->partitions[call->topic.partitions.count++] =
			    (struct commit_partition){p, call->offsets[p]};
	}
	call->commit = (struct offset_commit_request){.generation = call->generation,
	                                              .member = member_id(&call->member),
	                                              .topics = {&call->topic, 1}};
	call->task = (struct task){&call->commit, on_commit_done};
	gate_commit(gate_of(call->link), &call->task, span_of("app"), stage.now);
}

static void trace_records(const struct call *call, int partition)
{
	struct batch_builder builder = {0};
	uint8_t id;

	if (!call->linked || world.config.commit != COMMIT_TRACE ||
	    call->closings != call->link->gate.closings)
		return;
	for (int offset = call->offsets[partition]; offset < call->ends[partition]; offset++)
		batch_builder_add_plain(&builder, stage.now,
		                        transformer_id((struct input_id){partition, offset}, &id),
		                        span_of(""));

	struct sink batch =
	    builder.count > 0 ? batch_builder_finish(&builder, CODEC_NONE) : builder.out;
	if (batch.len > 0)
		store_int64(batch.data, call->offsets[partition]);
	holder_delivered(&call->link->gate, span_of(TOPIC),
	                 &(struct fetched_partition){partition, .records = sink_span(&batch)},
	                 call->offsets[partition], MIB, stage.now);
	sink_free(&batch);
}

static bool is_owned(const struct link *link, int partition)
{
	const struct input *input = inputs_find(&link->gate.inputs, span_of(TOPIC), partition);

	return input && input->owner;
}

static void on_fetched(void *argument)
{
	struct call *call = argument;
	bool any = false;

	if (!is_live(call))
		return;
	call->linked = call->linked && roster_has_client(&call->link->gate.roster, span_of("app"));
	for (int p = 0; p < world.partition_count; p++) {
		int most = call->offsets[p] + between(1, 8);

		if (call->offsets[p] >= kafka_log_end(p))
			trace_records(call, p);

		if (call->offsets[p] < 0 || call->offsets[p] >= kafka_log_end(p) ||
		    (call->linked && !gate_delivers(&call->link->gate, span_of(TOPIC), p,
		                                    call->closings, stage.now)))
			continue;
		if (call->linked && call->closings != call->link->gate.closings)
			broken("rewind: a Fetch from before the gate closed brings records");
		call->ends[p] = MIN(most, kafka_log_end(p));
		any = true;
		trace_records(call, p);
		if (!call->linked || (holds_commits() && !is_owned(call->link, p)))
			kafka_note_stray(p);
		else if (call->app->owns[p] && call->life == call->app->life)
			kafka_note_start(p, call->offsets[p]);
	}
	if (any || stage.now - call->arrived >= FETCH_WAIT)
		answer(call, ERR_NONE);
	else
		schedule(stage.now + between(50, FETCH_WAIT), on_fetched, call);
}

static void fetch(struct call *call)
{
	struct gate *gate = &call->link->gate;

	call->linked = call->link->exists && roster_has_client(&gate->roster, span_of("app"));
	call->closings = gate->closings;
	for (int p = 0; call->linked && p < world.partition_count; p++) {
		if (call->offsets[p] >= 0)
			gate_fetching(gate, span_of(TOPIC), p, call->offsets[p], stage.now);
	}
	schedule(stage.now + between(1, 8), on_fetched, call);
}

static void on_output_done(struct task *task, int16_t error)
{
	struct call *call = CONTAINER_OF(task, struct call, task);

	if (error && !call->error) {
		gate_produce(&call->link->gate, task);
		return;
	}
	gate_output_settled(&call->link->gate, stage.now);
	answer(call, call->error);
}

static void admit(void *argument)
{
	struct call *call = argument;

	if (!is_live(call))
		return;

	enum admission admission = gate_admit(&call->link->gate, call->arrived, stage.now);
	call->task.done = on_output_done;
	if (admission == ADMIT_LATER) {
		schedule(stage.now + 100, admit, call);
	} else if (admission == ADMIT_TO_TRANSACTION) {
		gate_produce(&call->link->gate, &call->task);
	} else {
		/* Without a poison, only an app that has died or hung leaves its outputs unclaimed.
		 */
		world.may_duplicate |= world.poison.offset >= 0 ||
		                       stage.now - call->link->last_sign > CONSUMER_WAIT - SECOND;
		for (int i = 0; i < call->output_count; i++) {
			if (!is_poison(call->outputs[i]))
				kafka_write(call->outputs[i]);
		}
		tallies[TALLY_PLAIN]++;
		on_output_done(&call->task, ERR_NONE);
	}
}

static void on_written(void *argument)
{
	struct call *call = argument;
	uint8_t room;
	struct span id = transformer_id(call->outputs[0], &room);

	if (!is_live(call))
		return;
	call->open_write = false;
	if (fault_strikes(world.fault_rate / 4)) {
		trace("a write is abandoned");
		call->link->abandoned_at = stage.now;
		call->abandoned = true;
	} else {
		kafka_write(call->outputs[0]);
		if (world.config.commit == COMMIT_TRACE)
			holder_outputs_stored(&call->link->gate, span_of(OUTPUT),
			                      &(uint64_t){XXH3_128bits(id.data, id.len).low64}, 1,
			                      call->arrived);
	}
	on_output_done(&call->task, ERR_NONE);
}

static void write_plainly(struct call *call)
{
	call->open_write = true;
	schedule(MAX(stage.now, world.writes_stall_until) + between(1, 30), on_written, call);
}

static void depart(void *argument)
{
	struct call *call = argument;

	if (!is_live(call))
		return;
	if (call->kind == CALL_JOIN) {
		gate_join_begins(&call->link->gate, SESSION_TIMEOUT);
		kafka_join(call);
	} else {
		gate_left(&call->link->gate, member_id(&call->member), stage.now);
		kafka_leave(call->member);
	}
}

static void on_departed(struct task *task, int16_t error)
{
	schedule(stage.now, depart, CONTAINER_OF(task, struct call, task));
}

static void take_group_call(struct call *call, struct gate *gate)
{
	struct speaker speaker = speaker_of(call);

	if (call->kind != CALL_LEAVE)
		call->link->last_sign = stage.now;
	else if (kafka_is_member(call->member, call->generation) &&
	         call->generation == gate->generation)
		call->link->last_sign = 0;
	if ((call->kind == CALL_JOIN || call->kind == CALL_LEAVE) && gate->holder) {
		call->task.done = on_departed;
		holder_depart(gate, &call->task, speaker.member, call->kind == CALL_LEAVE,
		              stage.now);
	} else if (call->kind == CALL_JOIN || call->kind == CALL_LEAVE) {
		depart(call);
	} else if (call->kind == CALL_SYNC) {
		gate_join_begins(gate, 0);
		schedule(stage.now + (chance(90) ? between(1, 20) : between(1, 1500)), on_synced,
		         call);
	} else if (call->kind == CALL_COMMIT) {
		commit(call);
	} else if (gate_heartbeat(gate, &speaker, stage.now)) {
		answer(call, kafka_check(call));
	} else {
		expel(call);
	}
}

void proxy_receive(void *argument)
{
	struct call *call = argument;

	call->process = world.processes[call->link->proxy];
	call->arrived = stage.now;
	if (!is_live(call)) {
		answer(call, ERR_NETWORK_EXCEPTION);
	} else if (call->kind == CALL_FETCH) {
		fetch(call);
	} else if (call->kind == CALL_OFFSETS) {
		read_offsets(call);
	} else if (call->kind == CALL_PRODUCE) {
		gate_output_arrived(gate_of(call->link));
		if (holds_commits())
			write_plainly(call);
		else
			admit(call);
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
			kafka_excuse(call->outputs[0]);
	}
	for (struct link *link = world.links[proxy]; link < world.links[proxy] + APPS_MAX; link++) {
		struct call *timeout = call_new(CALL_COMMIT, link);

		timeout->epoch = link->transaction.serial;
		schedule(stage.now + TRANSACTION_TIMEOUT, on_doubt_ends, timeout);
		if (link->exists)
			gate_free(&link->gate);
		link->exists = false;
	}
	world.running[proxy] = false;
	schedule(stage.now + between(50, 2500), proxy_start, world.links[proxy]);
}

static void end_drain(void *argument)
{
	struct call *drain = argument;

	if (is_live(drain))
		proxy_kill(drain->link->proxy);
}

void proxy_drain(int proxy)
{
	struct call *drain = call_new(CALL_LEAVE, world.links[proxy]);

	drain->process = world.processes[proxy];
	for (struct link *link = world.links[proxy]; link < world.links[proxy] + APPS_MAX; link++) {
		if (link->exists)
			gate_drain(&link->gate, stage.now + DRAIN_TIME);
	}
	schedule(stage.now + DRAIN_TIME + 500, end_drain, drain);
}

static void ring(void *link)
{
	wake(link);
	((struct link *)link)->step_at = NEVER;
}

/* As in production, a gate is stepped only when it has asked for that. */
void proxy_after_event(void)
{
	for (int i = 0; i < PROXIES * APPS_MAX; i++) {
		struct link *link = &world.links[i / APPS_MAX][i % APPS_MAX];

		while (link->exists && link->awake) {
			link->awake = false;
			if (link->gate.open && link->synced_in != link->gate.closings)
				broken("rewind: the gate is open, and nobody has rejoined since it "
				       "closed");

			msec due = gate_step(&link->gate, stage.now);
			if (due < link->step_at)
				schedule(link->step_at = due, ring, link);
		}
	}
	stage.finished = stage.failed || kafka_all_done();
}
