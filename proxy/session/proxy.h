/* What all workers share, and which worker serves which client. */
#ifndef PROXY_SESSION_PROXY_H
#define PROXY_SESSION_PROXY_H

#include <stdatomic.h>

#include "proxy/cluster/upstream.h"
#include "proxy/session/listeners.h"
#include "proxy/state/instance.h"

struct proxy {
	const struct config *config;           /* the one at start-up; see config_latest() */
	ARRAY_OF(struct principal) principals; /* as in the config */
	struct hasher *hasher;
	struct listeners *listeners;
	struct journal *journal;   /* may be NULL */
	struct id_index *id_index; /* may be NULL */
	struct follower *follower; /* for the main thread; may be NULL */
	struct fleet *fleet;       /* may be NULL */
	struct instance instance;  /* if the config has links */
	ARRAY_OF(struct worker) workers;
	atomic_int_fast64_t connections;
};

/* The one worker that runs a client's connections, its producer and its links. */
struct worker *proxy_home(const struct proxy *proxy, struct span client_key);

#endif
