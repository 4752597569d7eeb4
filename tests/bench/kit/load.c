/*
 * Writes or reads as fast as librdkafka can, and prints how many seconds that took.
 *
 *   load produce|keyed|consume TOPIC PARTITIONS RECORDS SIZE [SETTING=VALUE...]
 */
#include <err.h>
#include <librdkafka/rdkafka.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define TEXT_SIZE (1 << 24)
#define PATIENCE_MS 120000
#define CONSUME_AT_ONCE 1000

static rd_kafka_t *client;
static rd_kafka_topic_t *topic;
static long partitions, records, size;
static char text[TEXT_SIZE + 128];

static double seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static void on_delivery(rd_kafka_t *producer, const rd_kafka_message_t *message, void *unused)
{
	errx(1, "a write failed: %s", rd_kafka_err2str(message->err));
}

static void open_client(rd_kafka_type_t type, char **settings)
{
	rd_kafka_conf_t *conf = rd_kafka_conf_new();
	char why[512];

	rd_kafka_conf_set_dr_msg_cb(conf, on_delivery);
	for (; *settings; settings++) {
		const char *key = strsep(settings, "=");

		if (rd_kafka_conf_set(conf, key, *settings, why, sizeof(why)) != RD_KAFKA_CONF_OK)
			errx(1, "%s", why);
	}
	client = rd_kafka_new(type, conf, why, sizeof(why));
	if (!client)
		errx(1, "%s", why);
}

/* It compresses about as JSON does. */
static void make_text(void)
{
	for (int len = 0; len < TEXT_SIZE;)
		len += snprintf(text + len, sizeof(text) - (size_t)len,
		                "{\"order\":%ld,\"customer\":%ld,\"state\":\"%s\",\"cents\":%ld}",
		                random(), random() % 100000, random() % 4 ? "paid" : "refunded",
		                random() % 10000);
}

static void send_one(long index, bool keyed)
{
	long key[] = {getpid(), index};

	while (rd_kafka_produce(topic, (int32_t)(index % partitions), 0,
	                        text + index * (size + 1) % (TEXT_SIZE - size), (size_t)size,
	                        keyed ? key : NULL, keyed ? sizeof(key) : 0, NULL) != 0) {
		if (rd_kafka_last_error() != RD_KAFKA_RESP_ERR__QUEUE_FULL)
			errx(1, "%s", rd_kafka_err2str(rd_kafka_last_error()));
		rd_kafka_poll(client, 1);
	}
}

static void send_all(long from, long to, bool keyed)
{
	for (long index = from; index < to; index++)
		send_one(index, keyed);
	if (rd_kafka_flush(client, PATIENCE_MS))
		errx(1, "the last writes were not answered");
}

/* The first record for each partition opens the connections, and is not timed. */
static double produce(bool keyed)
{
	make_text();
	send_all(0, partitions, keyed);

	double began = seconds();
	send_all(partitions, partitions + records, keyed);
	return seconds() - began;
}

static long take(rd_kafka_queue_t *queue, long most)
{
	rd_kafka_message_t *messages[CONSUME_AT_ONCE];
	ssize_t count =
	    rd_kafka_consume_batch_queue(queue, PATIENCE_MS, messages,
	                                 (size_t)(most < CONSUME_AT_ONCE ? most : CONSUME_AT_ONCE));

	if (count <= 0)
		errx(1, "no record came");
	for (ssize_t i = 0; i < count; i++) {
		if (messages[i]->err || messages[i]->len != (size_t)size)
			errx(1, "a record is wrong: %s", rd_kafka_message_errstr(messages[i]));
		rd_kafka_message_destroy(messages[i]);
	}
	return count;
}

static double consume(void)
{
	rd_kafka_queue_t *queue = rd_kafka_queue_new(client);

	for (int32_t partition = 0; partition < partitions; partition++)
		rd_kafka_consume_start_queue(topic, partition, 0, queue);
	take(queue, 1);

	double began = seconds();
	for (long left = records; left > 0;)
		left -= take(queue, left);
	return seconds() - began;
}

int main(int argc, char **argv)
{
	if (argc < 6)
		errx(2, "too few arguments");

	bool consumes = strcmp(argv[1], "consume") == 0;
	partitions = strtol(argv[3], NULL, 10);
	records = strtol(argv[4], NULL, 10);
	size = strtol(argv[5], NULL, 10);
	open_client(consumes ? RD_KAFKA_CONSUMER : RD_KAFKA_PRODUCER, argv + 6);
	topic = rd_kafka_topic_new(client, argv[2], NULL);
	printf("%f\n", consumes ? consume() : produce(strcmp(argv[1], "keyed") == 0));
	return 0;
}
