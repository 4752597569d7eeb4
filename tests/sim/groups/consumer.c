/* A consumer library, with the habits of one of the styles. */
#include "protocol/messages/fetch.h"
#include "tests/sim/groups/sim.h"

/* The versions that each library sends, in the order of enum call_kind. */
static const int16_t java[CALL_KINDS] = {6, 9, 5, 4, 5, 9, 9, 9, 12, 11, 9};
static const int16_t kafka_python[CALL_KINDS] = {0, 2, 1, 1, 1, 1, 2, 1, 4, 7, 2};
static const int16_t librdkafka[CALL_KINDS] = {2, 5, 3, 3, 1, 7, 7, 2, 11, 7, 7};
static const int16_t sarama[CALL_KINDS] = {2, 3, 2, 2, 2, 5, 6, 4, 10, 7, 6};
static const int16_t kafkajs[CALL_KINDS] = {2, 5, 3, 3, 3, 4, 5, 3, 11, 7, 5};

const struct style styles[STYLES] = {
    [STYLE_JAVA] = {"Java", java},
    [STYLE_KAFKA_PYTHON] = {"kafka-python", kafka_python},
    [STYLE_COOPERATIVE_JAVA] = {"cooperative Java", java, .cooperative = true},
    [STYLE_DEAF_COOPERATIVE] = {"a cooperative client that ignores errors", java,
                                .cooperative = true, .deaf_to_commits = true},
    [STYLE_LIBRDKAFKA] = {"librdkafka", librdkafka, .background = true},
    [STYLE_COOPERATIVE_LIBRDKAFKA] = {"cooperative librdkafka", librdkafka, .background = true,
                                      .cooperative = true},
    [STYLE_SARAMA] = {"sarama", sarama, .background = true, .deaf_to_commits = true,
                      .checks_offsets = true},
    [STYLE_KAFKAJS] = {"kafkajs", kafkajs, .background = true, .seeks_by_commit = true},
};

bool is_retriable(int16_t error)
{
	return error >= ERR_NETWORK_EXCEPTION && error <= ERR_NOT_COORDINATOR;
}

/* A real app that is fenced would exit, and be started again. */
static bool is_disowned(int16_t error)
{
	return error == ERR_UNKNOWN_MEMBER_ID || error == ERR_FENCED_INSTANCE_ID;
}

/* --- Positions --- */

/* Java keeps what it has prefetched, and uses it if it finds itself at that offset again. */
static void give_up(struct consumed_partition *partition)
{
	partition->owned = partition->needs_reset = false;
	partition->position = partition->counted = partition->unchecked = partition->sought =
	    NO_OFFSET;
	partition->resumptions++;
	if (world.style->background)
		partition->buffer_from = partition->buffer_to = 0;
}

static void give_up_all(struct consumer *consumer)
{
	EACH_PARTITION(p)
		give_up(&consumer->partitions[p]);
	consumer->epoch++;
}

static void resume(struct app *app, int p, int offset)
{
	struct consumed_partition *partition = &app->consumer.partitions[p];

	trace("app %d resumes partition %d at %d", app->id, p, offset);
	partition->position = partition->counted = offset;
	partition->needs_reset = offset == NO_OFFSET;
	partition->resumptions++;
	if (offset != NO_OFFSET)
		scenario_reach(app, MOMENT_RESUMED);
}

static void resume_at_committed(struct app *app, int p, int offset)
{
	bool must_check = world.style->checks_offsets && offset >= 0;

	app->consumer.partitions[p].unchecked = must_check ? offset : NO_OFFSET;
	app->consumer.partitions[p].sought = NO_OFFSET;
	resume(app, p, must_check || offset < 0 ? NO_OFFSET : offset);
}

static void resume_at_listed(struct app *app, int p, int offset)
{
	struct consumed_partition *partition = &app->consumer.partitions[p];

	if (offset < 0)
		return;
	resume(app, p, MAX(offset, partition->unchecked));
	partition->unchecked = NO_OFFSET;
}

void consumer_seek(struct app *app, int p, int offset)
{
	struct consumed_partition *partition = &app->consumer.partitions[p];

	trace("app %d seeks to %d in partition %d", app->id, offset, p);
	give_up(partition);
	partition->owned = true;
	partition->sought = offset;
}

static bool lacks_position(const struct consumed_partition *partition)
{
	return partition->owned && partition->position == NO_OFFSET && !partition->needs_reset;
}

void consumer_init(struct app *app)
{
	app->consumer = (struct consumer){.serial = app->consumer.serial + 1,
	                                  .member = span_of(""),
	                                  .generation = -1,
	                                  .must_join = true,
	                                  .next_step = CALL_KINDS};
	give_up_all(&app->consumer);
}

/* --- The group --- */

void consumer_take_error(struct app *app, const struct call *call)
{
	struct consumer *consumer = &app->consumer;

	if (is_retriable(call->error) || call->error == ERR_UNKNOWN_TOPIC_OR_PARTITION ||
	    call->generation != consumer->generation || !span_equal(call->member, consumer->member))
		return;
	consumer->must_join = true;
	if (call->error == ERR_REBALANCE_IN_PROGRESS)
		return;
	consumer->generation = -1;
	if (is_disowned(call->error) || !world.style->background)
		consumer->member = span_of("");
	scenario_reach(app, MOMENT_EXPELLED);
}

/* A seek waits until the app has finished and committed its records. */
static void begin_seek(struct app *app)
{
	struct consumer *consumer = &app->consumer;

	if (consumer->must_join || consumer->joining || app->held > 0 || app->writes > 0 ||
	    app->waiting)
		return;
	EACH_PARTITION(p)
		consumer->joining |= consumer->partitions[p].sought != NO_OFFSET;
	if (consumer->joining)
		consumer->next_step = CALL_SEEK;
}

void consumer_join(struct app *app)
{
	struct consumer *consumer = &app->consumer;

	if (!consumer->must_join || consumer->joining || !app_is_time(app, consumer->step_at))
		return;
	if (!world.style->cooperative || consumer->generation < 0)
		give_up_all(consumer);
	trace("app %d joins", app->id);
	app->has_rejoined = true;
	consumer->must_join = false;
	consumer->joining = consumer->awaits_join = true;
	connection_send(app_new_call(app, CALL_JOIN));
	scenario_reach(app, MOMENT_JOINING);
}

static void take_next_step(struct app *app)
{
	struct consumer *consumer = &app->consumer;

	if (consumer->next_step == CALL_KINDS || !app_is_time(app, consumer->step_at))
		return;

	struct call *call = app_new_call(app, consumer->next_step);

	EACH_PARTITION(p) {
		call->assigned[p] =
		    call->kind == CALL_OFFSETS && lacks_position(&consumer->partitions[p]);
		if (call->kind == CALL_SEEK)
			call->offsets[p] = consumer->partitions[p].sought;
	}
	consumer->next_step = CALL_KINDS;
	connection_send(call);
}

static void plan_step(struct consumer *consumer, enum call_kind kind, msec wait)
{
	consumer->next_step = kind;
	consumer->step_at = engine.now + wait;
}

static void fail_to_join(struct consumer *consumer, const struct call *call)
{
	consumer->joining = false;
	consumer->must_join = true;
	consumer->step_at = engine.now + BACKOFF;
	if (!is_retriable(call->error) && call->error != ERR_REBALANCE_IN_PROGRESS)
		consumer->generation = -1;
	if (is_disowned(call->error))
		consumer->member = span_of("");
}

/* An assignor may have to ask for metadata first. */
static void take_join(struct app *app, const struct call *call)
{
	struct consumer *consumer = &app->consumer;

	consumer->member = call->member;
	consumer->generation = call->generation;
	if (call->error)
		connection_send(app_new_call(app, CALL_JOIN));
	else
		plan_step(consumer, CALL_SYNC, chance(90) ? between(0, 20) : between(0, 1500));
}

static void take_assignment(struct app *app, const struct call *call)
{
	struct consumer *consumer = &app->consumer;

	app->synced_on_first |= call->proxy == 0;
	app->proxy_starts = world.proxies[call->proxy]->starts;
	consumer->joining = false;
	EACH_PARTITION(p) {
		if (!(consumer->partitions[p].owned = call->assigned[p]))
			give_up(&consumer->partitions[p]);
		consumer->joining |= lacks_position(&consumer->partitions[p]);
	}
	if (consumer->joining)
		plan_step(consumer, CALL_OFFSETS, 0);
}

static void take_offsets(struct app *app, const struct call *call)
{
	if (call->error) {
		plan_step(&app->consumer, CALL_OFFSETS, BACKOFF);
		return;
	}
	if (app->consumer.seek)
		promises_check_read_back(app->consumer.seek, call);
	app->consumer.seek = NULL;
	EACH_PARTITION(p) {
		if (call->assigned[p])
			resume_at_committed(app, p, call->offsets[p]);
	}
	app->consumer.joining = false;
}

static void take_seek(struct app *app, const struct call *call)
{
	app->consumer.seek = call;
	plan_step(&app->consumer, CALL_OFFSETS, 0);
}

static void go_on_joining(struct app *app, const struct call *call)
{
	app->consumer.awaits_join = call->error == KAFKA_MEMBER_ID_REQUIRED;
	if (call->kind == CALL_OFFSETS)
		take_offsets(app, call);
	else if (call->error && call->error != KAFKA_MEMBER_ID_REQUIRED)
		fail_to_join(&app->consumer, call);
	else if (call->kind == CALL_SEEK)
		take_seek(app, call);
	else if (call->kind == CALL_JOIN)
		take_join(app, call);
	else
		take_assignment(app, call);
}

void consumer_beat(struct app *app)
{
	struct consumer *consumer = &app->consumer;

	begin_seek(app);
	take_next_step(app);
	if (consumer->beating || consumer->awaits_join || consumer->generation < 0 ||
	    !app_is_time(app, consumer->heartbeat_at))
		return;
	consumer->heartbeat_at = engine.now + HEARTBEAT_INTERVAL;
	consumer->beating = true;
	connection_send(app_new_call(app, CALL_HEARTBEAT));
}

/* --- Records --- */

static bool has_buffered(const struct consumed_partition *partition)
{
	return partition->owned && partition->buffer_from == partition->position &&
	       partition->buffer_to > partition->buffer_from;
}

bool consumer_take(struct app *app, int p, struct job *job)
{
	struct consumed_partition *partition = &app->consumer.partitions[p];

	if (!has_buffered(partition) || (world.style->seeks_by_commit && app->consumer.joining))
		return false;
	*job = (struct job){.input = {p, partition->position++},
	                    .timestamp = engine.now,
	                    .resumption = partition->resumptions};
	if (world.keeps_timestamps)
		job->timestamp = START_TIME + job->input.offset;
	partition->buffer_from++;
	app->has_polled = true;
	promises_note_read(app, job->input);
	return true;
}

/* librdkafka fetches on behind what it has buffered. */
static int next_fetch(const struct consumed_partition *partition)
{
	if (has_buffered(partition))
		return world.style->background ? partition->buffer_to : NO_OFFSET;
	return partition->owned ? partition->position : NO_OFFSET;
}

/* Returns NULL if no partition of that broker needs such a call. */
static struct call *call_for(struct app *app, int broker, enum call_kind kind)
{
	struct call *call = NULL;

	EACH_PARTITION(p) {
		const struct consumed_partition *partition = &app->consumer.partitions[p];
		bool is_due =
		    kind == CALL_FETCH ? next_fetch(partition) >= 0 : partition->needs_reset;

		if ((is_single() ? 0 : world.input_leaders[p]) != broker || !is_due ||
		    !app_is_time(app, app->consumer.fetch_at))
			continue;
		call = call ? call : app_new_call(app, kind);
		call->broker = broker;
		call->assigned[p] = true;
		call->offsets[p] = next_fetch(partition);
	}
	return call;
}

void consumer_fetch(struct app *app)
{
	for (int broker = 0; broker < KAFKA_BROKERS; broker++) {
		struct call *call;

		if (app->consumer.fetching[broker] ||
		    !((call = call_for(app, broker, CALL_LIST_OFFSETS)) ||
		      (call = call_for(app, broker, CALL_FETCH))))
			continue;
		app->consumer.fetching[broker] = true;
		connection_send(call);
	}
}

static void take_records(struct app *app, const struct call *call, int p)
{
	struct consumed_partition *partition = &app->consumer.partitions[p];
	bool is_expected = next_fetch(partition) == call->offsets[p];
	bool must_reset = call->out_of_range[p] && is_expected && !has_buffered(partition);

	if (world.style->background && call->epoch != app->consumer.epoch)
		return;
	if (must_reset && world.style->seeks_by_commit)
		consumer_seek(app, p, EARLIEST_OFFSET);
	else if (must_reset)
		resume(app, p, NO_OFFSET);
	if (call->ends[p] <= call->offsets[p] ||
	    (!is_expected && (world.style->background || partition->position >= 0)))
		return;
	if (!has_buffered(partition))
		partition->buffer_from = call->offsets[p];
	partition->buffer_to = call->ends[p];
}

static void take_fetched(struct app *app, const struct call *call)
{
	app->consumer.fetching[call->broker] = false;
	if (call->error)
		app->consumer.fetch_at = engine.now + (msec)3 * BACKOFF;
	EACH_PARTITION(p) {
		if (call->assigned[p] && call->kind == CALL_FETCH)
			take_records(app, call, p);
		else if (call->assigned[p] && app->consumer.partitions[p].needs_reset)
			resume_at_listed(app, p, call->offsets[p]);
	}
}

void consumer_answered(struct app *app, const struct call *call)
{
	if (call->kind == CALL_HEARTBEAT) {
		app->consumer.beating = false;
		if (call->error && !app->consumer.joining)
			consumer_take_error(app, call);
	} else if (call->kind == CALL_FETCH || call->kind == CALL_LIST_OFFSETS) {
		take_fetched(app, call);
	} else if (call->kind != CALL_LEAVE) {
		go_on_joining(app, call);
	}
}
