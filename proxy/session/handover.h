/* A worker's part when a shard leaves: it drains the shard's links, and waits for its clients. */
#ifndef PROXY_SESSION_HANDOVER_H
#define PROXY_SESSION_HANDOVER_H

#include "proxy/runtime/term.h"

struct gate_table;
struct worker;

struct handover {
	struct timer timer;
	struct shard_work *shards; /* NULL until a view has shards */
	msec view_at;              /* when the last view came, or the worker began */
};

/* Adds the worker to the fleet. */
void handover_init(struct worker *worker);
void handover_free(struct worker *worker);
bool handover_lacks_lease(struct gate_table *gates, const struct in6_addr *ip, msec now);

#endif
