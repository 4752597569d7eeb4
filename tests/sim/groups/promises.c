/*
 * The oracle. Every acknowledged output is visible in the end, so either it was never aborted or
 * its input was read again. It knows what the apps were told and what Kafka holds, and nothing of
 * gates.
 */
#include "tests/sim/groups/sim.h"

struct fate {
	int copies;               /* that a read_committed reader sees */
	const struct app *reader; /* the last */
	bool acknowledged;        /* to that reader, since it read the input */
	msec exposed_at;  /* when a commit that no proxy could have held back went past it */
	bool inexcusable; /* the proxy knew that its output might never be written again */
	bool struck;      /* a crash or a failure has aborted its output */
	bool needs_none;  /* the app filters it, or a limit of the manual's covers it */
	bool deleted;     /* before it was committed */
	bool
	    given_up_at[PROXIES]; /* the app has had no success, and left the write to that proxy */
};

static struct fate fates[PARTITIONS_MAX][INPUTS_PER_PARTITION];
static int starts[PARTITIONS_MAX];
static bool ever_committed[PARTITIONS_MAX][INPUTS_PER_PARTITION + 1];
static msec crashed_at;
static bool misjudged;

static struct fate *fate_of(struct input_id input)
{
	return &fates[input.partition][input.offset];
}

void promises_init(void)
{
	memset(fates, 0, sizeof(fates));
	memset(ever_committed, 0, sizeof(ever_committed));
	crashed_at = 0;
	misjudged = false;
	EACH_PARTITION(p) {
		ever_committed[p][0] = topics_committed(p) == 0;
		starts[p] =
		    ever_committed[p][0] || !world.starts_at_latest ? 0 : INPUTS_PER_PARTITION;
	}
}

/*
 * A group that starts at the end owes nothing from before its first commit, or before the first
 * record that a gate lets through to its owner.
 */
void promises_note_start(int partition, int offset)
{
	if (topics_committed(partition) < 0 && !world.topic_deleted_at)
		starts[partition] = MIN(starts[partition], offset);
}

void promises_note_records(const struct call *call, int partition)
{
	const struct app *app = call->app;
	bool was_seen = probes_note_records(&world.links[call->proxy][app->host], partition,
	                                    call->ends[partition]);

	/* The manual's limit: a proxy that starts under a running app, on a partition without an
	 * offset. */
	if (topics_committed(partition) < 0 && !world.topic_deleted_at &&
	    app->proxy_starts != world.proxies[call->proxy]->starts)
		starts[partition] = INPUTS_PER_PARTITION;
	else if (was_seen && !holds_commits() && call->life == app->life &&
	         app->consumer.partitions[partition].owned)
		promises_note_start(partition, call->offsets[partition]);
}

/* That limit holds for a new home too. */
void promises_note_takeover(void)
{
	EACH_PARTITION(p) {
		if (topics_committed(p) < 0 && !world.topic_deleted_at)
			starts[p] = INPUTS_PER_PARTITION;
	}
}

void promises_note_visible(struct input_id input, int copies)
{
	fate_of(input)->copies += copies;
}

void promises_note_read(const struct app *app, struct input_id input)
{
	fate_of(input)->reader = app;
	fate_of(input)->acknowledged = fate_of(input)->inexcusable = false;
}

/* Only a link that holds commits may answer one that is ahead of Kafka's. */
static void check_commit(const struct call *call)
{
	if (probes_has_held_commits(&world.links[call->proxy][call->app->host]))
		return;
	EACH_PARTITION(p) {
		if (call->offsets[p] > topics_committed(p) && !ever_committed[p][call->offsets[p]])
			broken("transparency: the commit of %d-%d succeeds, and Kafka never had it",
			       p, call->offsets[p]);
	}
}

/* The manual promises this only on one connection, and to a member that need not rejoin. */
void promises_check_read_back(const struct call *seek, const struct call *read)
{
	if (seek->connection != read->connection || !world.needs_no_rewind)
		return;
	EACH_PARTITION(p) {
		if (seek->offsets[p] != NO_OFFSET && seek->offsets[p] != read->offsets[p])
			broken("transparency: an app commits %d-%d, and reads back %d", p,
			       seek->offsets[p], read->offsets[p]);
	}
}

void promises_note_answer(const struct call *call)
{
	if (call->error == ERR_ILLEGAL_GENERATION && world.needs_no_rewind)
		broken("transparency: app %d has to rejoin for no reason", call->app->id);
	if (call->error)
		return;
	if (call->kind == CALL_COMMIT)
		check_commit(call);
	for (int i = 0; i < call->output_count; i++) {
		struct fate *fate = fate_of(call->outputs[i].input);

		fate->acknowledged |= fate->reader == call->app;
	}
}

void promises_note_given_up(const struct call *call)
{
	fate_of(call->outputs[0].input)->given_up_at[call->proxy] = true;
	if (!world.proxies[call->proxy]->running)
		promises_note_end(call->proxy);
}

/* The manual's limit: the next process knows nothing of an abandoned write. */
void promises_note_end(int proxy)
{
	EACH_INPUT_ID(input)
		fate_of(input)->needs_none |= fate_of(input)->given_up_at[proxy];
}

void promises_note_deleted(struct input_id input)
{
	fate_of(input)->deleted = true;
}

void promises_note_misjudged(void)
{
	misjudged = true;
}

void promises_note_struck(struct input_id input)
{
	fate_of(input)->struck = true;
}

void promises_note_crash(void)
{
	crashed_at = engine.now;
}

void promises_excuse(struct input_id input)
{
	fate_of(input)->needs_none = true;
}

void promises_insist_on(struct input_id input)
{
	fate_of(input)->inexcusable = true;
}

static bool lacks_output(struct input_id input)
{
	return fate_of(input)->copies == 0 && !fate_of(input)->needs_none &&
	       !is_refused_output(input);
}

static bool is_missing(struct input_id input)
{
	return lacks_output(input) && !fate_of(input)->deleted;
}

void promises_note_irreplaceable(struct input_id input)
{
	if (lacks_output(input) && fate_of(input)->deleted && fate_of(input)->acknowledged)
		broken("loss: the output of %d-%d is aborted, and that input is gone",
		       input.partition, input.offset);
}

/* Only an app that commits ahead, or a split app, may commit inputs before their outputs. */
void promises_note_commit(int partition, int offset, bool unavoidable)
{
	ever_committed[partition][offset] = true;
	if (world.topic_deleted_at)
		return;
	promises_note_start(partition, offset);
	for (int i = starts[partition]; i < offset; i++) {
		struct input_id input = {partition, i};

		if (!is_missing(input))
			continue;
		if ((!commits_ahead() || holds_commits()) && !world.splits)
			broken("loss: the commit of %d-%d skips input %d", partition, offset, i);
		if (unavoidable && i >= topics_committed(partition))
			fate_of(input)->exposed_at = engine.now;
	}
}

/*
 * The manual's two limits. A crash may come before a timer has shown itself. And a transaction may
 * fail on one instance while the commits pass another that lacks the [group].
 */
static bool is_within_limits(const struct fate *fate)
{
	if (commits_ahead() && !fate->acknowledged)
		return true;
	if (!fate->exposed_at || fate->inexcusable)
		return false;
	return commits_ahead() ? crashed_at >= fate->exposed_at : fate->struck;
}

static void judge_input(struct input_id input)
{
	const struct fate *fate = fate_of(input);

	event_counts[EVENT_INPUTS]++;
	if (is_missing(input) && !is_within_limits(fate))
		broken("loss: input %d-%d is committed, and its output is not visible",
		       input.partition, input.offset);
	if (fate->copies > 1 && !world.may_duplicate)
		broken("duplicate: input %d-%d has %d outputs", input.partition, input.offset,
		       fate->copies);
}

/* A stale commit may take an offset back afterwards. */
bool promises_all_committed(void)
{
	EACH_PARTITION(p) {
		if (!ever_committed[p][INPUTS_PER_PARTITION])
			return false;
	}
	return true;
}

void promises_judge(void)
{
	event_counts[EVENT_EXACT] += !world.may_duplicate;
	EACH_PARTITION(p) {
		for (int i = starts[p]; i < INPUTS_PER_PARTITION; i++)
			judge_input((struct input_id){p, i});
	}
	if (misjudged)
		broken("diagnosis: an app with one output per input is taken to commit ahead");
}
