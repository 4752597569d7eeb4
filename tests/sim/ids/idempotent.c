/*
 * A producer with its own producer ID and five batches in flight. Its topic has stamps, so it is
 * adopted, and no message IDs, so that only its sequences keep its records once and in order.
 */
#include "tests/sim/ids/sim.h"

#define IN_FLIGHT_MAX 5
#define BATCHES_MAX 60
#define RECORDS_PER_BATCH 2
#define PRODUCER_ID 999

struct own_batch {
	msec made_at;
	int attempts;
	bool is_acknowledged;
	bool may_repeat; /* it was in doubt at a new epoch, or when the proxy had to give it up */
};

static struct idempotent {
	struct instance *instance; /* NULL in a seed without this producer */
	struct client client;
	bool is_librdkafka;
	struct own_batch batches[BATCHES_MAX];
	int made, oldest, next; /* counts of batches: all, acknowledged in a row, and sent */
	int16_t epoch;
	int epoch_began; /* with that batch */
	bool is_draining, bumps_epoch;
	int records_stored;
} producer;

static void excuse_open_batches(void)
{
	for (int i = producer.oldest; i < producer.made; i++)
		producer.batches[i].may_repeat |= producer.batches[i].attempts > 0;
}

void idempotent_excuse(const struct instance *instance)
{
	if (instance == producer.instance)
		excuse_open_batches();
}

void idempotent_appended(const struct record *record)
{
	int number = record->value.data[0];
	struct span stamp;

	event_counts[EVENT_ADOPTED] += record_header(record, span_of(ID_HEADER_NAME), &stamp);
	if (number > producer.records_stored)
		broken("order: the idempotent producer's record %d is stored before %d", number,
		       producer.records_stored);
	else if (number == producer.records_stored)
		producer.records_stored++;
	else if (!producer.batches[number / RECORDS_PER_BATCH].may_repeat)
		broken("resent: the idempotent producer's record %d is stored twice", number);
}

/* --- Answers --- */

static void send_batches(void *unused);

static void acknowledge(int number)
{
	if ((number + 1) * RECORDS_PER_BATCH > producer.records_stored)
		broken("loss: the idempotent producer's batch %d is not in the log", number);
	producer.batches[number].is_acknowledged = true;
	while (producer.oldest < producer.made && producer.batches[producer.oldest].is_acknowledged)
		producer.oldest++;
}

/* Behind a batch that has failed, Java retries and librdkafka takes a new epoch. */
static void take_out_of_order(int number)
{
	event_counts[EVENT_OUT_OF_ORDER]++;
	if (number == producer.oldest)
		broken("gap: the idempotent producer's oldest batch, %d, gets error 45", number);
	producer.bumps_epoch |= producer.is_librdkafka;
}

static void on_produced(struct call *call, void *argument)
{
	const struct produce_response *response = argument;
	int error =
	    response ? response->topics.items->partitions.items->error : ERR_NETWORK_EXCEPTION;

	trace("the idempotent producer's batch %d gets %d", call->serial, error);
	if (error == ERR_NONE)
		acknowledge(call->serial);
	if (error == ERR_OUT_OF_ORDER_SEQUENCE_NUMBER)
		take_out_of_order(call->serial);
	if (error == ERR_INVALID_PRODUCER_EPOCH)
		broken("gap: the idempotent producer is told that it is fenced");
	producer.is_draining |= error != ERR_NONE;
	schedule(engine.now + (error ? 100 : 0), send_batches, NULL);
}

/* --- Requests --- */

static void send_batch(int number)
{
	struct own_batch *own = &producer.batches[number];
	struct batch_builder builder = {0};

	for (int i = 0; i < RECORDS_PER_BATCH; i++)
		batch_builder_add_plain(
		    &builder, own->made_at, (struct span){0},
		    (struct span){&(uint8_t){(uint8_t)(number * RECORDS_PER_BATCH + i)}, 1});

	struct sink batch = batch_builder_finish(&builder, CODEC_NONE);
	struct producer_seq seq = {PRODUCER_ID, producer.epoch,
	                           (number - producer.epoch_began) * RECORDS_PER_BATCH};

	trace("the idempotent producer sends batch %d as %d/%d", number, seq.epoch, seq.sequence);
	event_counts[EVENT_ADOPTED_RETRIES] += own->attempts++ > 0;
	batch_set_producer_seq(batch.data, batch.len, seq);
	client_produce(&producer.client, STAMPED_TOPIC, &batch, 1, on_produced)->serial = number;
	sink_free(&batch);
}

static void resume(void)
{
	if (producer.bumps_epoch) {
		excuse_open_batches();
		producer.epoch++;
		producer.epoch_began = producer.oldest;
		for (int i = producer.oldest; i < producer.made; i++)
			producer.batches[i].is_acknowledged = false;
	}
	producer.next = producer.oldest;
	producer.is_draining = producer.bumps_epoch = false;
}

static void send_batches(void *unused)
{
	if (producer.is_draining && producer.client.calls)
		return;
	if (producer.is_draining)
		resume();
	for (; producer.next < MIN(producer.made, producer.oldest + IN_FLIGHT_MAX);
	     producer.next++) {
		if (!producer.batches[producer.next].is_acknowledged)
			send_batch(producer.next);
	}
}

static void make_batches(void *unused)
{
	for (int left = between(1, 7); left > 0 && producer.made < BATCHES_MAX; left--)
		producer.batches[producer.made++].made_at = engine.now;
	send_batches(NULL);
	if (fault_strikes(10))
		schedule(engine.now + between(0, 20), client_hang_up, &producer.client);
	if (engine.now < engine.faults_end && producer.made < BATCHES_MAX)
		schedule(engine.now + between(0, 1500), make_batches, NULL);
}

void idempotent_start(void)
{
	producer = (struct idempotent){0};
	if (!chance(35))
		return;

	int leader = kafka_create_topic(STAMPED_TOPIC, 1)->partitions.items->leader;

	producer.instance = some_instance();
	producer.is_librdkafka = chance(50);
	client_init(&producer.client, NULL, producer.instance);
	producer.client.address.port += is_single() ? 0 : 1 + leader;
	schedule(engine.now + between(50, 1000), make_batches, NULL);
}

bool idempotent_is_done(void)
{
	return producer.oldest == producer.made;
}
