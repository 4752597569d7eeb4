/*
 * Lets a consumer's worker see what the producers at its address are doing, though other workers
 * may serve those. A host is a source address and a principal, which is also what makes a link.
 */
#ifndef PROXY_STATS_ACTIVITY_H
#define PROXY_STATS_ACTIVITY_H

#include <pthread.h>
#include <stdatomic.h>

#include "proxy/base/clock.h"
#include "proxy/base/table.h"
#include "proxy/base/util.h"

/* Of more producers at one host, a consumer sees those that have connected last. */
#define PRODUCERS_PER_HOST_MAX 32

/* One client's writes. Its own worker changes the counts without the lock. */
struct activity {
	_Atomic int64_t open, records;
	_Atomic msec answered_at;
	uint64_t client;   /* its serial */
	struct host *host; /* while it is listed */
	struct activity *prev, *next;
};

struct activity_reading {
	uint64_t client;
	int64_t open, records;
	msec answered_at;
};

/* It lasts as long as one of its lists has an item. */
struct host {
	struct activity *producers;
	struct trace_check *checks;
	UT_hash_handle hh;
	uint8_t key[];
};

struct activity_table {
	pthread_mutex_t lock;
	struct host *hosts;
};

/* For the only thread that changes the count, which needs no locked instruction. */
static inline void activity_add(_Atomic int64_t *count, int64_t change)
{
	atomic_store_explicit(count, atomic_load_explicit(count, memory_order_relaxed) + change,
	                      memory_order_relaxed);
}

void activity_list(struct activity_table *table, struct activity *activity, struct span client_key);
/* Accepts one that is not listed. */
void activity_unlist(struct activity_table *table, struct activity *activity);
/* Reads the producers at that client's host, and returns how many there are. */
int activity_read(struct activity_table *table, struct span client_key,
                  struct activity_reading readings[PRODUCERS_PER_HOST_MAX]);

/* These three need the lock. The first returns NULL if there is none. */
struct host *activity_find_host(struct activity_table *table, struct span client_key);
struct host *activity_get_host(struct activity_table *table, struct span client_key);
void activity_free_host_if_empty(struct activity_table *table, struct host *host);

#endif
