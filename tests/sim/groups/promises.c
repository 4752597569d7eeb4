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
};

static struct fate fates[PARTITIONS_MAX][INPUTS_PER_PARTITION];
static int starts[PARTITIONS_MAX];
static msec crashed_at;

static struct fate *fate_of(struct input_id input)
{
	return &fates[input.partition][input.offset];
}

void promises_init(void)
{
	memset(fates, 0, sizeof(fates));
	crashed_at = 0;
	for (int p = 0; p < world.partition_count; p++)
		starts[p] =
		    kafka_committed(p) == 0 || !world.starts_at_latest ? 0 : INPUTS_PER_PARTITION;
}

/* A group that starts at the end owes nothing from before its first commit or its first record. */
void promises_note_start(int partition, int offset)
{
	if (kafka_committed(partition) < 0)
		starts[partition] = MIN(starts[partition], offset);
}

/* The manual's limit: a proxy that starts under a running app, on a partition without an offset. */
void promises_note_stray(int partition)
{
	if (kafka_committed(partition) < 0)
		starts[partition] = INPUTS_PER_PARTITION;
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

void promises_note_acknowledged(const struct app *app, struct input_id input)
{
	fate_of(input)->acknowledged |= fate_of(input)->reader == app;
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
	fate_of(input)->copies = 1;
}

void promises_insist_on(struct input_id input)
{
	fate_of(input)->inexcusable = true;
}

static bool is_missing(struct input_id input)
{
	return fate_of(input)->copies == 0 && (input.partition != world.refused_output.partition ||
	                                       input.offset != world.refused_output.offset);
}

void promises_note_irreplaceable(struct input_id input)
{
	if (is_missing(input) && fate_of(input)->acknowledged)
		broken("loss: the output of %d-%d is aborted, and that input is gone",
		       input.partition, input.offset);
}

/* Only an app that commits ahead, or a split app, may commit inputs before their outputs. */
void promises_note_commit(int partition, int offset, bool unavoidable)
{
	promises_note_start(partition, offset);
	for (int i = starts[partition]; i < offset; i++) {
		struct input_id input = {partition, i};

		if (!is_missing(input))
			continue;
		if (!commits_ahead_under_transactions() && !world.splits)
			broken("loss: the commit of %d-%d skips input %d", partition, offset, i);
		if (unavoidable && i >= kafka_committed(partition))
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

void promises_judge(void)
{
	if (!kafka_all_done())
		broken("livelock: the apps have not got through their inputs");
	event_counts[EVENT_EXACT] += !world.may_duplicate;
	for (int p = 0; p < world.partition_count; p++) {
		for (int i = starts[p]; i < INPUTS_PER_PARTITION; i++)
			judge_input((struct input_id){p, i});
	}
	if (world.misjudged)
		broken("diagnosis: an app with one output per input is taken to commit ahead");
}
