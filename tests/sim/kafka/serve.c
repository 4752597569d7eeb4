/*
 * Serves the model Kafka on standard input and output, so that a test can compare it with a real
 * one. Broker 0 leads the one topic and coordinates all groups.
 *
 * In:  a connection's number (int32), a length (int32), and that many bytes for the connection.
 * Out: a length (int32), and the bytes that the connection has received some milliseconds later.
 */
#include <stdio.h>
#include <stdlib.h>

#include "tests/sim/kafka/coordinator.h"

#define CONNECTIONS_MAX 16
#define TURN ((msec)20)

static struct socket *connections[CONNECTIONS_MAX];

static struct span read_bytes(size_t len)
{
	uint8_t *data = world_malloc(len);

	if (fread(data, 1, len, stdin) != len)
		exit(EXIT_SUCCESS);
	return (struct span){data, len};
}

static size_t read_number(void)
{
	struct cursor in = cursor_over(read_bytes(sizeof(int32_t)));

	return (size_t)cursor_int32(&in);
}

static struct socket *connection_numbered(size_t number)
{
	struct socket **socket = &connections[number % CONNECTIONS_MAX];

	if (!*socket) {
		*socket = socket_new(IP(10, 0, 0, 1));
		socket_connect(*socket, kafka_address(0));
	}
	return *socket;
}

static void take_turn(void)
{
	struct socket *socket = connection_numbered(read_number());
	uint8_t length[sizeof(int32_t)];

	socket_write(socket, read_bytes(read_number()));
	engine_run_until(engine.now + TURN, NULL);

	struct span received = socket_unread(socket);

	store_int32(length, (int32_t)received.len);
	fwrite(length, 1, sizeof(length), stdout);
	if (received.len > 0)
		fwrite(received.data, 1, received.len, stdout);
	fflush(stdout);
	socket_consume(socket, received.len);
}

int main(int argc, char **argv)
{
	if (argc != 4) {
		fputs("usage: serve TOPIC MAX-MESSAGE-BYTES NOW-IN-MILLISECONDS\n", stderr);
		return 2;
	}
	engine_reset(1, false);
	engine.now = strtoll(argv[3], NULL, 10);
	kafka_init();
	kafka_serve_fleets();
	kafka.replication_time = 3;
	coordinator_install();
	coordinator.broker = 0;

	struct kafka_topic *topic = kafka_create_topic(argv[1], 1);

	topic->max_message_bytes = strtoul(argv[2], NULL, 10);
	topic->partitions.items->leader = 0;
	for (;;)
		take_turn();
}
