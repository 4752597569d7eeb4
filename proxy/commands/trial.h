/*
 * Sends requests to any broker, one after the other, for --check --connect. A broker checks a
 * request's rights before anything else, so one that cannot succeed shows whether the right is
 * there.
 */
#ifndef PROXY_COMMANDS_TRIAL_H
#define PROXY_COMMANDS_TRIAL_H

#include "proxy/cluster/broker_conn.h"

struct trial {
	struct upstream *upstream;
	const char *subject;
	struct broker_conn *conn; /* NULL once it has failed */
	struct broker_request request;
	int16_t error;

	/* The last answer, or NULL. It lasts until the next request. */
	void *response;
	struct buffer *frame;
	struct arena arena;
};

/* `subject` is what is tried, for the message of a connection that fails. */
void trial_open(struct trial *trial, struct upstream *upstream, const char *subject);
/* False if the connection has failed. */
bool trial_close(struct trial *trial);

/* These wait for the answer, and return its last error. */
int16_t trial_send(struct trial *trial, int16_t key, int16_t version, const void *body);
int16_t trial_read(struct trial *trial, struct span topic);

#endif
