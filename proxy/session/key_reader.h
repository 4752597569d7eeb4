/*
 * Runs key checks, which find out whether a retried record's key has been written since. It gets
 * the partition's end from the leader, and fetches what other writers have stored. If that is
 * denied or fails, the check visits each worker, which knows what this proxy's clients wrote.
 */
#ifndef PROXY_SESSION_KEY_READER_H
#define PROXY_SESSION_KEY_READER_H

#include "proxy/core/retry/key_check.h"
#include "proxy/net/loop.h"

struct tenant;

struct key_reader {
	struct check_task *tasks;
	struct reader_conn *conns;
	struct timer timer;
	msec used_at;
};

void key_reader_init(struct tenant *tenant);
void key_reader_free(struct tenant *tenant);

/* The `check_keys` callback of a worker's history table. */
void key_reader_begin(struct history *history, struct key_check *check);

#endif
