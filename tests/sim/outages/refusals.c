/* What a broker refuses must fail soon, with the broker's error, and alone. */
#include "tests/sim/outages/sim.h"

#define MISSING "missing"
#define SHORT_OF_REPLICAS "short-of-replicas"
#define GRACE (2 * SECOND)

static void check_absent(void *argument)
{
	const struct call *call = argument;

	if (world.copies[call->serial] > 0)
		broken("refusal: a record that has failed is in the log");
}

static void expect_error(struct call *call, const void *response, int16_t error)
{
	event_counts[EVENT_REFUSALS]++;
	if (produce_error(response) != error)
		broken("refusal: a write gets error %d in place of %d", produce_error(response),
		       error);
	schedule(engine.now + 2 * SECOND, check_absent, call);
}

/* A healthy write follows on the same connection, and so waits for the refusal and no longer. */
static void send_refused(struct client *client, struct write write, msec patience,
                         void (*answered)(struct call *, void *))
{
	healthy_expect_within(client_produce(client, write, answered), patience);
	healthy_write(client, 0, 100, patience);
}

/* --- A batch on which the broker fails --- */

static void on_poison_refused(struct call *call, void *response)
{
	expect_error(call, response, ERR_UNKNOWN_SERVER_ERROR);
}

static void write_poison(struct client *client)
{
	for (int before = between(0, 4); before > 0; before--)
		healthy_write(client, 0, 100, 2 * world.patience);
	send_refused(client, (struct write){HEALTHY, 0, 1, 100, true}, 2 * world.patience,
	             on_poison_refused);
}

/* --- A topic or partition that does not exist --- */

static void on_stored_in_new_topic(struct call *call, void *response)
{
	if (produce_error(response))
		broken("outage: a write to a topic that exists again gets error %d",
		       produce_error(response));
}

static void on_missing_refused(struct call *call, void *response)
{
	struct kafka_topic *topic = kafka_find_topic(span_of(MISSING));

	expect_error(call, response, ERR_UNKNOWN_TOPIC_OR_PARTITION);
	if (topic)
		kafka_delete_topic(topic);
	kafka_create_topic(MISSING, 2);
	healthy_expect_within(client_produce(call->client, (struct write){MISSING, 1, 1, 100},
	                                     on_stored_in_new_topic),
	                      world.patience);
}

static void write_to_missing(struct client *client)
{
	send_refused(client, (struct write){MISSING, 1, 1, 100}, world.patience,
	             on_missing_refused);
}

static void delete_and_write(struct call *call, void *response)
{
	kafka_delete_topic(kafka_find_topic(span_of(MISSING)));
	if (chance(50))
		kafka_create_topic(MISSING, 1);
	write_to_missing(call->client);
}

static void write_to_deleted(struct client *client)
{
	kafka_create_topic(MISSING, 2);
	client_produce(client, (struct write){MISSING, 1, 1, 100}, delete_and_write);
}

/* --- A topic below min.insync.replicas --- */

static void on_refused_again(struct call *call, void *response)
{
	expect_error(call, response, ERR_NOT_ENOUGH_REPLICAS);
	kafka_find_topic(span_of(SHORT_OF_REPLICAS))->partitions.items->lacks_replicas = false;
}

static void on_refused_after_grace(struct call *call, void *response)
{
	expect_error(call, response, ERR_NOT_ENOUGH_REPLICAS);
	send_refused(call->client, (struct write){SHORT_OF_REPLICAS, 0, 1, 100}, world.patience,
	             on_refused_again);
}

static void write_without_replicas(struct client *client)
{
	kafka_create_topic(SHORT_OF_REPLICAS, 1)->partitions.items->lacks_replicas = true;
	send_refused(client, (struct write){SHORT_OF_REPLICAS, 0, 1, 100}, GRACE + world.patience,
	             on_refused_after_grace);
}

void refusals_begin(void *unused)
{
	static void (*const kinds[])(struct client *) = {write_poison, write_to_missing,
	                                                 write_to_deleted, write_without_replicas};

	kinds[between(0, COUNT_OF(kinds) - 1)](client_new());
}
