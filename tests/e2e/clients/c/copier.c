/*
 * Copier driver for the system's librdkafka; rig/copier.py describes the interface. It has no
 * rebalance callback, so it rejoins in the background. It takes up to --hold records at a time and
 * commits after each --every. With --transactions=true it uses Kafka's transactions itself.
 */
#include <err.h>
#include <librdkafka/rdkafka.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define POLL_MS 100
#define FOR_EVER (-1)

static char **arguments;
static rd_kafka_t *consumer, *producer;
static rd_kafka_topic_t *output;
static bool transactional;

static char *option(const char *prefix, char *otherwise)
{
	for (char **argument = arguments; *argument; argument++) {
		if (strncmp(*argument, prefix, strlen(prefix)) == 0)
			return *argument + strlen(prefix);
	}
	return otherwise;
}

static void require(rd_kafka_error_t *error)
{
	if (error)
		errx(1, "%s", rd_kafka_error_string(error));
}

static void set(rd_kafka_conf_t *conf, const char *key, const char *value)
{
	char why[512];

	if (rd_kafka_conf_set(conf, key, value, why, sizeof(why)) != RD_KAFKA_CONF_OK)
		errx(1, "%s", why);
}

static rd_kafka_t *open_client(rd_kafka_type_t type, rd_kafka_conf_t *conf, const char *client_id)
{
	char why[512];

	set(conf, "bootstrap.servers", option("--bootstrap=", ""));
	set(conf, "client.id", client_id);
	set(conf, "reconnect.backoff.max.ms", "500");
	set(conf, "socket.nagle.disable", "true");

	rd_kafka_t *client = rd_kafka_new(type, conf, why, sizeof(why));
	if (!client)
		errx(1, "%s", why);
	return client;
}

static void open_consumer(void)
{
	rd_kafka_conf_t *conf = rd_kafka_conf_new();
	rd_kafka_topic_partition_list_t *topics = rd_kafka_topic_partition_list_new(1);

	set(conf, "group.id", option("--group=", ""));
	set(conf, "auto.offset.reset", "earliest");
	set(conf, "enable.auto.commit", "false");
	set(conf, "heartbeat.interval.ms", "200");
	set(conf, "fetch.wait.max.ms", "100");
	for (char *key = strtok(option("--settings=", ""), "="); key; key = strtok(NULL, "="))
		set(conf, key, strtok(NULL, ","));
	consumer = open_client(RD_KAFKA_CONSUMER, conf, option("--client-id=", ""));
	rd_kafka_poll_set_consumer(consumer);
	rd_kafka_topic_partition_list_add(topics, option("--topic=", ""), RD_KAFKA_PARTITION_UA);
	rd_kafka_subscribe(consumer, topics);
	rd_kafka_topic_partition_list_destroy(topics);
}

static void on_delivery(rd_kafka_t *client, const rd_kafka_message_t *message, void *opaque)
{
	if (message->err)
		errx(1, "a write failed: %s", rd_kafka_err2str(message->err));
}

/* Without the short backoff and the early metadata, its own transactions would be slower. */
static void open_producer(void)
{
	rd_kafka_conf_t *conf = rd_kafka_conf_new();
	const char *name = option("--output=", "");
	const struct rd_kafka_metadata *metadata;

	rd_kafka_conf_set_dr_msg_cb(conf, on_delivery);
	if (transactional) {
		set(conf, "transactional.id", name);
		set(conf, "retry.backoff.ms", "1");
	}
	producer = open_client(RD_KAFKA_PRODUCER, conf, name);
	output = rd_kafka_topic_new(producer, name, NULL);
	if (!rd_kafka_metadata(producer, 0, output, &metadata, 30000))
		rd_kafka_metadata_destroy(metadata);
	if (transactional)
		require(rd_kafka_init_transactions(producer, FOR_EVER));
}

static void end_step(void)
{
	putchar('\n');
	if (getchar() == EOF)
		exit(0);
}

static int poll_records(rd_kafka_message_t **records, int most)
{
	rd_kafka_topic_partition_list_t *assigned;
	rd_kafka_message_t *record;
	int count = 0;

	while (count < most && (record = rd_kafka_consumer_poll(consumer, POLL_MS))) {
		if (record->err)
			rd_kafka_message_destroy(record);
		else
			records[count++] = record;
	}
	printf("polled %d", count);
	if (!rd_kafka_assignment(consumer, &assigned)) {
		for (int i = 0; i < assigned->cnt; i++)
			printf(" %d", assigned->elems[i].partition);
		rd_kafka_topic_partition_list_destroy(assigned);
	}
	end_step();
	return count;
}

static bool commit(const rd_kafka_topic_partition_list_t *offsets)
{
	if (!transactional)
		return !rd_kafka_commit(consumer, offsets, false);

	rd_kafka_consumer_group_metadata_t *member = rd_kafka_consumer_group_metadata(consumer);
	require(rd_kafka_send_offsets_to_transaction(producer, offsets, member, FOR_EVER));
	require(rd_kafka_commit_transaction(producer, FOR_EVER));
	rd_kafka_consumer_group_metadata_destroy(member);
	return true;
}

static void copy(rd_kafka_message_t **records, int count)
{
	rd_kafka_topic_partition_list_t *offsets = rd_kafka_topic_partition_list_new(1);

	if (transactional)
		require(rd_kafka_begin_transaction(producer));
	for (int i = 0; i < count; i++) {
		rd_kafka_message_t *record = records[i];
		const char *topic = rd_kafka_topic_name(record->rkt);
		rd_kafka_topic_partition_t *next =
		    rd_kafka_topic_partition_list_find(offsets, topic, record->partition);

		if (rd_kafka_produce(output, record->partition, RD_KAFKA_MSG_F_COPY,
		                     record->payload, record->len, record->key, record->key_len,
		                     NULL))
			errx(1, "cannot send: %s", rd_kafka_err2str(rd_kafka_last_error()));
		if (!next)
			next = rd_kafka_topic_partition_list_add(offsets, topic, record->partition);
		next->offset = record->offset + 1;
		rd_kafka_message_destroy(record);
	}
	rd_kafka_flush(producer, FOR_EVER);
	printf("flushed %d", count);
	end_step();
	printf("%s %d\n", commit(offsets) ? "committed" : "refused", count);
	rd_kafka_topic_partition_list_destroy(offsets);
}

int main(int argc, char **argv)
{
	arguments = argv;
	transactional = strcmp(option("--transactions=", "false"), "true") == 0;

	int hold = (int)strtol(option("--hold=", "1000"), NULL, 10);
	int every = (int)strtol(option("--every=", "1000"), NULL, 10);
	rd_kafka_message_t **records = calloc((size_t)hold, sizeof(void *));

	setlinebuf(stdout);
	open_producer();
	open_consumer();
	for (;;) {
		int count = poll_records(records, hold);

		for (int done = 0; done < count; done += every)
			copy(records + done, count - done < every ? count - done : every);
	}
}
