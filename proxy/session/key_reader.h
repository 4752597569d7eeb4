/*
 * Carries out the histories' key checks. It asks the leader where the partition ends, and fetches
 * what other writers have put there. If it may not or cannot, the check goes round the workers,
 * which know what this proxy's clients have written.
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

/* For a worker's history table. */
void key_reader_begin(struct history *history, struct key_check *check);

#endif
