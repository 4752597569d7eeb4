/*
 * The set of producer IDs that the senders of this process use, shared by all threads. A cluster
 * that was wiped assigns its old IDs again, so each new ID is checked against the set.
 */
#ifndef PROXY_CORE_PRODUCE_PRODUCER_IDS_H
#define PROXY_CORE_PRODUCE_PRODUCER_IDS_H

#include <pthread.h>

#include "proxy/base/util.h"

struct producer_ids {
	pthread_mutex_t lock;
	struct producer_id *used;
};

/* These ignore a NULL set and NO_PRODUCER_ID. An ID is in use until its last reference has gone. */
void producer_ids_ref(struct producer_ids *ids, int64_t id);
void producer_ids_unref(struct producer_ids *ids, int64_t id);
/* Takes the first reference to an ID. False if the ID is in use. */
MUST_CHECK bool producer_ids_reserve(struct producer_ids *ids, int64_t id);

#endif
