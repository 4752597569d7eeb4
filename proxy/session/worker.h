/* A thread with an event loop, the client connections that live on it, and their writers. */
#ifndef PROXY_SESSION_WORKER_H
#define PROXY_SESSION_WORKER_H

#include <stdatomic.h>

#include "proxy/base/state.h"
#include "proxy/group/keeper.h"
#include "proxy/produce/courier.h"
#include "proxy/session/ports.h"

/* What all workers share. */
struct crew {
	const struct config *config;
	struct principal *principal;
	struct ports *ports;
	struct journal *journal;  /* may be NULL */
	struct instance instance; /* if the config has links */
	ARRAY_OF(struct worker) workers;
	atomic_int_fast64_t connections;
	atomic_int_fast64_t last_session_id;
};

struct worker {
	struct crew *crew;
	pthread_t thread;
	struct loop loop;
	struct upstream upstream;
	struct depot depot;
	struct gatehouse gatehouse;
	struct session *sessions;
	struct alarm drain_check;
	atomic_bool draining, drained;
	bool stopped;
};

/* The worker on which all connections of the client with that name meet, and those of its links. */
struct worker *crew_home(const struct crew *crew, struct span name);

MUST_CHECK bool worker_init(struct worker *worker, struct crew *crew, struct reason *why);
void worker_start(struct worker *worker);

#define DRAIN_POLL ((msec)10)

/* These are for the main thread. The first sets `drained` once the work is done. */
void worker_drain(struct worker *worker);
/* Ends the thread, whatever it still has to do. */
void worker_stop(struct worker *worker);
/* Only once all workers and their gatehouses have stopped, since they hand each other connections.
 */
void worker_free(struct worker *worker);

#endif
