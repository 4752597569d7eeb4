/* What all workers share, and which worker serves which client. */
#ifndef PROXY_SESSION_PROXY_H
#define PROXY_SESSION_PROXY_H

#include <stdatomic.h>

#include "proxy/cluster/upstream.h"
#include "proxy/session/late_links.h"
#include "proxy/session/listeners.h"
#include "proxy/state/instance.h"
#include "proxy/stats/activity.h"

struct proxy {
	const struct config *config;  /* the one at start-up; see config_latest() */
	struct principal *principals; /* a list that only grows, on the main thread */
	struct hasher *hasher;
	struct login_delays *login_delays;
	struct listeners *listeners;
	struct journal *journal;   /* may be NULL */
	struct id_index *id_index; /* may be NULL */
	struct follower *follower; /* for the main thread; may be NULL */
	struct fleet *fleet;       /* may be NULL */
	struct instance instance;  /* if the config has links */
	ARRAY_OF(struct worker) workers;
	atomic_int_fast64_t connections;
	/* Some config has had links. It stays set, since a link can outlast its section. */
	atomic_bool has_links;
	struct late_links late_links;
	struct activity_table activity;
};

/* The one worker that runs a client's connections, its producer and its links. */
struct worker *proxy_home(struct proxy *proxy, struct span client_key);
/* NULL if no config has had it. */
struct principal *proxy_principal(const struct proxy *proxy, struct span name);

#endif
