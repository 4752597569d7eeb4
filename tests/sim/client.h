/* A client's connection, which turns requests into bytes and bytes into answers. */
#ifndef TESTS_SIM_CLIENT_H
#define TESTS_SIM_CLIENT_H

#include "protocol/api.h"
#include "tests/sim/system/system.h"

/* A request, until it is answered. */
struct call {
	struct client *client;
	struct request_header header;
	msec sent_at;
	/* `response` is NULL if the connection has ended. May be NULL. */
	void (*answered)(struct call *call, void *response);
	int serial; /* of the record that it carries */
	bool is_over;
	struct call *next;
};

/* One connection at a time, under a client.id of its own. */
struct client {
	char id[24];
	struct socket_name address;
	void *owner;
	struct socket *socket; /* NULL until the next call opens one */
	bool is_deaf;          /* it reads nothing */
	int32_t correlation_id;
	struct call *calls;
	struct client *next;
};

struct socket *client_socket(struct client *client);
/* Ends its open calls. */
void client_close(struct client *client);
struct call *client_call(struct client *client, int16_t key, int16_t version, const void *request,
                         void (*answered)(struct call *, void *));

#endif
