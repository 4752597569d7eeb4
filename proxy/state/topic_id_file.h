/*
 * The file `topics` in state.dir. The journal names its topics, and this has their IDs, so that the
 * next process can tell whether a topic is still the one that the journal speaks of.
 */
#ifndef PROXY_STATE_TOPIC_ID_FILE_H
#define PROXY_STATE_TOPIC_ID_FILE_H

#include <pthread.h>

#include "protocol/schema.h"
#include "proxy/base/clock.h"
#include "proxy/base/util.h"

/* All threads share it. */
struct topic_ids {
	pthread_mutex_t lock;
	int fd;
	size_t lines;
	struct topic_id *topics;
};

/* Lines that cannot be read are left out. On failure there is nothing to close. */
MUST_CHECK bool topic_ids_open(struct topic_ids *ids, const char *folder, struct reason *why);
void topic_ids_close(struct topic_ids *ids);

/* Writes to the file only if the topic is new or its ID has changed. */
void topic_ids_set(struct topic_ids *ids, const char *topic, struct uuid id, msec now);
/* The last ID, or zero. `*since` is when it replaced another one, or else 0. */
struct uuid topic_ids_get(struct topic_ids *ids, const char *topic, msec *since);

#endif
