/*
 * Collects a snapshot from every worker, without blocking the main thread. A worker that does not
 * answer within a second counts as busy, and its last snapshot is used.
 */
#ifndef PROXY_ADMIN_COLLECT_H
#define PROXY_ADMIN_COLLECT_H

#include "proxy/session/worker.h"

struct worker_report {
	struct collection *collection;
	struct worker *worker;
	struct snapshot *snapshot; /* NULL until it has answered once */
	bool requested, awaited;
	/* While `requested` is set, these belong to the worker's thread. */
	bool list_clients;
	struct snapshot *fresh;
};

struct collection {
	struct loop *loop;
	ARRAY_OF(struct worker_report) reports;
	struct timer deadline;
	void (*done)(void *owner);
	void *owner;
	int awaited;

	/* These are up to date when `done` is called. */
	struct counters total;
	int busy;
};

void collect_init(struct collection *collection, struct proxy *proxy, struct loop *loop,
                  void (*done)(void *owner), void *owner);
/* Only once the workers are gone, and the loop's messages have been delivered. */
void collect_free(struct collection *collection);
/* Calls `done` once, and never from inside this. The previous collection must be done. */
void collect_begin(struct collection *collection, bool list_clients);

#endif
