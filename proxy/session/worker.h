/* A thread with an event loop, and the sessions and tenants that run on it. */
#ifndef PROXY_SESSION_WORKER_H
#define PROXY_SESSION_WORKER_H

#include <stdatomic.h>

#include "proxy/session/handover.h"
#include "proxy/session/proxy.h"
#include "proxy/session/tenant.h"

struct worker {
	struct proxy *proxy;
	pthread_t thread;
	struct loop loop;
	struct tenant *tenants;
	struct history_table histories;
	struct counters counters;
	struct id_waiters id_waiters;
	struct client_table client_table;
	struct accepting *accepting;
	msec links_deadline; /* 0 until it drains */
	struct session *sessions;
	struct term_table terms; /* this and the next two are used only in a fleet */
	struct handover handover;
	struct relay *closing_relays;
	struct timer drain_check;
	atomic_bool draining, drained;
	bool started; /* for the main thread */
	bool stopped;
};

/* The [proxy] section. */
static inline const struct proxy_config *worker_settings(const struct worker *worker)
{
	return &worker->proxy->config->proxy;
}

MUST_CHECK bool worker_init(struct worker *worker, struct proxy *proxy, struct reason *why);
MUST_CHECK bool worker_start(struct worker *worker, struct reason *why);

/* On the worker's own thread. The caller frees it. */
struct snapshot *worker_snapshot(struct worker *worker, bool list_clients);

#define DRAIN_POLL ((msec)10)

/* When links that begin to drain now give up waiting for their commits. */
msec worker_links_deadline(const struct worker *worker);

/* Has some idle connections to brokers closed. May be called on any thread. */
void worker_free_descriptors(struct worker *worker);

/* The calls below are for the main thread. This one sets `drained` once the work is done. */
void worker_drain(struct worker *worker);
/* Makes the worker switch to the latest config, and then drop its reference to `old`. */
void worker_renew(struct worker *worker, const struct config *old);
/* Ends the thread, whatever it still has to do. */
void worker_stop(struct worker *worker);
/* Stops the transaction threads. Returns false if one is stuck, and then nothing may be freed. */
MUST_CHECK bool worker_stop_links(struct worker *worker);
/* Only once all workers have stopped, since they hand each other connections. The loop stays. */
void worker_free(struct worker *worker);

#endif
