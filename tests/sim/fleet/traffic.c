/* Stands before the brokers' handlers, and notes what each instance asks of them. */
#include "protocol/messages/routed.h"
#include "proxy/core/fleet/claims.h"
#include "tests/sim/fleet/sim.h"

/* A write that a broker has read, and is slow to carry out. */
struct held_write {
	struct kafka_request *request; /* NULL once it has */
};

struct watched_partition {
	struct held_write *held;
	const struct append *appends[LOG_MAX]; /* by the offset at which they begin */
	msec described_at[LIVES_MAX + 1];
	const struct check *checks; /* the newest first */
};

static struct watched_partition *watched[TOPICS][PARTITIONS_MAX];
static const struct kafka_request *in_hand;

static int life_of(const struct kafka_request *request)
{
	return request->socket->peer->opener;
}

/* NULL for a shard. */
static struct watched_partition *watch_of(const struct kafka_partition *partition)
{
	for (int topic = 0; topic < TOPICS; topic++) {
		struct watched_partition **watch =
		    &watched[topic][partition->index % PARTITIONS_MAX];

		if (partition->topic == world.topics[topic])
			return *watch ? *watch : (*watch = world_alloc(sizeof(**watch)));
	}
	return NULL;
}

const struct append *traffic_append_at(const struct kafka_partition *partition, int64_t offset)
{
	return watch_of(partition)->appends[offset];
}

/* --- Writes --- */

static int16_t look_at_batch(const struct kafka_partition *partition, const struct batch *batch)
{
	const struct app *app = app_named(in_hand->header.client_id);

	if (!app || !watch_of(partition)) {
		event_counts[EVENT_CLAIMS] += (uint64_t)batch->count;
		return ERR_NONE;
	}
	promises_check_batch(app, life_of(in_hand), batch->seq);
	return faults_refuse(app, partition->index);
}

static void note_append(const struct kafka_request *request,
                        const struct kafka_partition *partition, const struct batch *batch,
                        int64_t offset, bool is_repeat)
{
	struct watched_partition *watch = watch_of(partition);
	const struct app *app = app_named(request->header.client_id);
	int life = life_of(request);

	if (!watch || !app || is_repeat)
		return;
	if (offset >= LOG_MAX) {
		broken("duplicate: %s-%d has no end", partition->topic->name, partition->index);
		return;
	}

	struct append *append = world_alloc(sizeof(*append));

	*append = (struct append){life,       batch->seq,   offset, batch->seq.sequence == 0,
	                          engine.now, watch->checks};
	watch->appends[offset] = append;
}

static void carry_out(struct kafka_request *request)
{
	in_hand = request;
	if (request->socket->is_closed)
		kafka_drop(request, false);
	else
		kafka_handle_produce(request);
}

static void release(void *argument)
{
	struct held_write *held = argument;
	struct kafka_request *request = held->request;

	held->request = NULL;
	if (request)
		carry_out(request);
}

static void hold(struct kafka_request *request, const struct kafka_partition *partition, msec delay)
{
	struct held_write *held = world_alloc(sizeof(*held));

	held->request = request;
	if (watch_of(partition))
		watch_of(partition)->held = held;
	schedule(engine.now + delay, release, held);
}

/* A new home also appends a claim for nobody, which only says that it is there. */
static bool claims_nobody(struct span records)
{
	struct cursor in = cursor_over(records);
	struct batch_reader reader = {0};
	struct record record;
	struct batch batch;
	struct claim claim;
	bool is_for_nobody =
	    batch_read(&in, &batch) && batch_reader_open(&reader, &batch, MIB) == INFLATED &&
	    batch_reader_next(&reader, &record) &&
	    claim_read(record.value, &claim, &(struct reason){""}) && uuid_is_zero(claim.client);

	batch_reader_close(&reader);
	return is_for_nobody;
}

static void handle_produce(struct kafka_request *request)
{
	const struct produce_topic *topic =
	    ((const struct produce_request *)request->decoded)->topics.items;
	const struct produce_partition *sent = topic->partitions.items;
	struct kafka_partition *partition =
	    kafka_led_partition(request, topic->name, sent->index, &(int16_t){0});
	const struct app *app = app_named(request->header.client_id);
	bool is_target = partition && (app || !claims_nobody(sent->records));
	msec delay = is_target ? faults_note_write(life_of(request), partition, app) : 0;

	if (delay > 0)
		hold(request, partition, delay);
	else
		carry_out(request);
}

/* --- Checks --- */

/* A write that is held mostly lands in the midst of its successor's takeover. */
static void note_check(const struct kafka_request *request, struct span topic, int32_t index)
{
	const struct kafka_partition *partition =
	    kafka_led_partition(request, topic, index, &(int16_t){0});
	struct watched_partition *watch = partition ? watch_of(partition) : NULL;

	if (!watch)
		return;
	watch->described_at[life_of(request)] = engine.now;
	if (watch->held && chance(60))
		schedule(engine.now + between(0, 80), release, watch->held);
	watch->held = NULL;
}

/* The last request may have been another client's, just behind the one that is answered. */
void traffic_note_checked(const struct app *app, int life, int partition)
{
	struct watched_partition *watch =
	    watch_of(&world.topics[app->topic]->partitions.items[partition]);
	struct check *check = world_alloc(sizeof(*check));

	*check = (struct check){app, life, watch->described_at[life], watch->checks};
	watch->checks = check;
}

static void handle_describe_producers(struct kafka_request *request)
{
	EACH(topic, ((const struct routed_message *)request->decoded)->entries) {
		EACH(index, topic->indexes)
			note_check(request, topic->name, *index);
	}
	kafka_handle_describe_producers(request);
}

void traffic_init(void)
{
	memset((void *)watched, 0, sizeof(watched));
	kafka.hooks = (struct kafka_hooks){.refuse = look_at_batch, .accepted = note_append};
	kafka.handlers[API_PRODUCE] = handle_produce;
	kafka.handlers[API_DESCRIBE_PRODUCERS] = handle_describe_producers;
}
