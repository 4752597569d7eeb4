/*
 * Decides which records repeat an ID. All threads share it, and it does no I/O.
 *
 * An ID goes into the table only once its record is stored. Until then it is claimed, in memory,
 * and a copy has to wait: it is a repeat if the record gets stored, and is written if it does not.
 */
#ifndef PROXY_IDS_REGISTRY_H
#define PROXY_IDS_REGISTRY_H

#include <pthread.h>

#include "proxy/ids/table.h"

/* These only grow. */
struct id_counts {
	uint64_t stored, repeats;
	uint64_t differing; /* repeats whose value is not the first one's */
	uint64_t missing, bad_json;
	uint64_t evicted;
};

struct registry {
	pthread_mutex_t lock;
	struct id_table table;
	uint64_t seed; /* for this cluster */
	struct claim **chains;
	struct id_counts counts;
};

struct claim {
	struct id_entry entry;
	int32_t index; /* of the record, for the caller */
	bool is_repeat;
	struct claims *claims; /* while it is in force */
	struct claim *next;
};

/* Those of one part. */
struct claims {
	struct registry *registry;
	msec window;
	/* The transaction that the records go into, or NULL; and whether they are in it by now. */
	const void *transaction;
	bool produced;
	struct id_counts counts; /* of this part alone */
	struct claims *next;     /* for the owner */
	int32_t count, capacity;
	struct claim items[];
};

void registry_init(struct registry *registry, struct id_table table);
void registry_free(struct registry *registry);
struct id_counts registry_counts(struct registry *registry);

/* Charged to POOL_REQUESTS. The caller fills in `count` items, and what is missing or bad. */
struct claims *claims_new(struct registry *registry, int32_t capacity, msec window);
/*
 * Marks the repeats and claims the rest. False, with nothing done, if another's claim is in the
 * way; without `may_wait`, that makes a repeat. In one transaction the earlier claim makes one too,
 * since the two can only be stored or aborted together.
 */
MUST_CHECK bool claims_stake(struct claims *claims, bool may_wait, msec now);
void claims_produced(struct claims *claims);
/* Frees them. Accepts NULL. */
void claims_settle(struct claims *claims, bool stored, msec now);

#endif
