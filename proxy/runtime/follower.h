/*
 * The thread that reads the topics with message.id.scope = cluster into the ID index. It follows
 * those that exist at its start, and any other once a client writes or reads it. Workers reach it
 * only through log_progress.h.
 */
#ifndef PROXY_RUNTIME_FOLLOWER_H
#define PROXY_RUNTIME_FOLLOWER_H

#include "proxy/cluster/upstream.h"
#include "proxy/core/ids/id_index.h"

struct follower_setup {
	const struct config *config;
	struct principal *principal;
	struct hasher *hasher;
	struct id_index *id_index;
	void (*progressed)(void *owner); /* is called on the follower's thread */
	void *owner;
};

/* These are for the main thread. */
struct follower *follower_start(const struct follower_setup *setup, struct reason *why);
/* Call this after each reload. */
void follower_renew(struct follower *follower);
/* The workers must have stopped, and not be freed yet. Accepts NULL. */
void follower_stop(struct follower *follower);

/* Whether the topics that were there at its start are read. */
bool follower_is_ready(const struct follower *follower);
/* Whether some topic is not read whole, and whether one that should be filtered is not. */
bool follower_is_behind(const struct follower *follower, msec now);
bool follower_lacks_filter(const struct follower *follower, msec now);

#endif
