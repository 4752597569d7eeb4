/* The producers and Fetch requests of one worker that wait for the follower. */
#ifndef PROXY_RUNTIME_ID_WAITERS_H
#define PROXY_RUNTIME_ID_WAITERS_H

#include <stdatomic.h>

#include "proxy/net/loop.h"

struct id_waiter {
	void (*wake)(struct id_waiter *waiter);
	struct id_waiters *waiters; /* NULL unless it waits */
	struct id_waiter *prev, *next;
};

struct id_waiters {
	struct loop *loop;
	struct id_waiter *first;
	atomic_bool wants_news;
};

/* The waiter is woken once, at the follower's next progress. It may be waiting already. */
void id_waiters_add(struct id_waiters *waiters, struct id_waiter *waiter);
void id_waiter_cancel(struct id_waiter *waiter);
/* For the follower's thread. */
void id_waiters_notify(struct id_waiters *waiters);

#endif
