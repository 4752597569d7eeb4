/* The two topics and the group's offsets in the model Kafka, and what the oracle learns of them. */
#include "proxy/cluster/broker_conn.h"
#include "tests/sim/groups/sim.h"

#define INPUTS_PER_BATCH_MAX 2

static struct transaction *writing_in; /* while its outputs are appended */

/* --- Records --- */

/* An input and its output are alike. The key is the trace.id, and the value names the input. */
struct sink topics_make_batch(const struct job *jobs, int count)
{
	struct batch_builder builder = {0};

	for (const struct job *job = jobs; job < jobs + count; job++) {
		int serial = job->input.partition * INPUTS_PER_PARTITION + job->input.offset;
		uint8_t id = (uint8_t)(serial % world.id_count);
		uint8_t value[] = {(uint8_t)job->input.partition, (uint8_t)job->input.offset};

		batch_builder_add_plain(&builder, job->timestamp, (struct span){&id, 1},
		                        (struct span){value, sizeof(value)});
	}
	return batch_builder_finish(&builder, CODEC_NONE);
}

struct input_id topics_input_of(const struct record *record)
{
	return (struct input_id){record->value.data[0], record->value.data[1]};
}

static void add_inputs(int p, int count)
{
	struct kafka_partition *partition = &world.input->partitions.items[p];
	struct job jobs[INPUTS_PER_BATCH_MAX];

	count = MIN(count, INPUTS_PER_PARTITION - (int)partition->end);
	for (int i = 0; i < count; i++)
		jobs[i] = (struct job){{p, (int)partition->end + i}, engine.now};
	if (count == 0)
		return;

	struct sink batch = topics_make_batch(jobs, count);

	kafka_append(partition, sink_span(&batch));
	sink_free(&batch);
}

void topics_add_inputs(void)
{
	if (world.topic_deleted_at || engine.now < world.inputs_pause_until)
		return;
	EACH_PARTITION(p)
		add_inputs(p, between(0, INPUTS_PER_BATCH_MAX));
}

/* --- Hooks --- */

bool is_refused_output(struct input_id input)
{
	return input.partition == world.refused_output.partition &&
	       input.offset == world.refused_output.offset;
}

static int16_t refuse(const struct kafka_partition *partition, const struct batch *batch)
{
	struct batch_reader reader;
	struct record record;
	bool is_refused = false;

	if (partition->topic != world.output || world.refused_output.offset < 0)
		return ERR_NONE;
	if (batch_reader_open(&reader, batch, MIB) != INFLATED)
		broken("transparency: a batch cannot be decompressed");
	while (batch_reader_next(&reader, &record))
		is_refused |= is_refused_output(topics_input_of(&record));
	batch_reader_close(&reader);
	return is_refused ? ERR_INVALID_RECORD : ERR_NONE;
}

static void appended(const struct kafka_partition *partition, const struct batch *batch,
                     const struct record *record)
{
	struct input_id input = topics_input_of(record);

	if (partition->topic != world.output)
		return;
	event_counts[EVENT_PLAIN] += !writing_in;
	if (writing_in)
		writing_in->outputs[input.partition][input.offset]++;
	else
		promises_note_visible(input, 1);
}

void topics_add_outputs(struct span batch, struct transaction *transaction)
{
	writing_in = transaction;
	kafka_append(world.output->partitions.items, batch);
	writing_in = NULL;
}

static enum counted_event tally_of_commit(int partition)
{
	if (topics_committed(partition) < 0)
		return EVENT_INITIAL;
	if (!holds_commits())
		return commits_ahead() ? EVENT_TIMERS : EVENT_SPLITS;
	return world.commit == COMMIT_TRACE ? EVENT_TRACED : EVENT_DELAYED;
}

/* A commit with the app's own client.id has passed an instance without the [group]. */
static bool is_unavoidable(const struct kafka_request *request)
{
	const struct transaction *transaction = world.transactions;

	if (request)
		return !span_equal(request->header.client_id, span_of(OWN_CLIENT_ID));
	while (transaction && !transaction->is_committing)
		transaction = transaction->next;
	return transaction && transaction->unavoidable;
}

static void committing(const struct kafka_request *request, const struct kafka_partition *partition,
                       int64_t offset)
{
	if (request && !is_unavoidable(request))
		event_counts[tally_of_commit(partition->index)]++;
	promises_note_commit(partition->index, (int)offset, is_unavoidable(request));
}

int topics_committed(int partition)
{
	return (int)coordinator_committed(world.group, &world.input->partitions.items[partition]);
}

/* --- The topics --- */

static void create_input(void *unused)
{
	world.input = kafka_create_topic(INPUT, world.partition_count);
	EACH_PARTITION(p)
		world.input->partitions.items[p].leader = world.input_leaders[p];
}

void topics_init(void)
{
	bool has_one_leader = chance(70);

	EACH_PARTITION(p)
		world.input_leaders[p] = has_one_leader ? 0 : between(0, KAFKA_BROKERS - 1);
	create_input(NULL);
	world.output = kafka_create_topic(OUTPUT, 1);
	world.output_leader = world.output->partitions.items->leader;
	world.group = coordinator_get_group(span_of(GROUP));
	EACH_PARTITION(p) {
		for (int left = world.has_backlog ? between(0, INPUTS_PER_PARTITION / 3) : 0;
		     left > 0; left--)
			add_inputs(p, between(1, 2));
		if (!world.has_no_offsets && chance(50))
			coordinator_commit(world.group, &world.input->partitions.items[p], 0);
	}
	kafka.hooks = (struct kafka_hooks){refuse, appended};
	coordinator.committing = committing;
}

/* Nobody can owe an output for an input that is deleted before it is committed. */
static void note_deletion(int partition, int start)
{
	event_counts[EVENT_INPUTS_GONE]++;
	world.inputs_deleted = true;
	transactions_note_deletion(partition, start);
	for (int i = MAX(topics_committed(partition), 0); i < start; i++)
		promises_note_deleted((struct input_id){partition, i});
}

void topics_trim(int p, int start)
{
	struct kafka_partition *partition = &world.input->partitions.items[p];

	start = MIN(start, MIN((int)partition->end, INPUTS_PER_PARTITION - 1));
	if (start <= partition->start || world.topic_deleted_at)
		return;
	trace("fault: partition %d now begins at %d", p, start);
	note_deletion(p, start);
	partition->start = start;
}

void topics_delete_input(msec absence)
{
	if (world.topic_deleted_at)
		return;
	trace("fault: the input topic is deleted");
	EACH_PARTITION(p)
		note_deletion(p, INPUTS_PER_PARTITION);
	world.topic_deleted_at = engine.now;
	kafka_delete_topic(world.input);
	schedule(engine.now + absence, create_input, NULL);
}
