/* One thread's event loop, with a resolver, timers, and messages from other threads. */
#ifndef PROXY_NET_LOOP_H
#define PROXY_NET_LOOP_H

#include <pthread.h>

#include "proxy/base/clock.h"
#include "proxy/base/util.h"

#define LOOP_PIPE_SIZE (256 * KIB)
/* Whoever has more to do after this long lets the others have their turn. */
#define LOOP_TURN ((msec)2)

struct loop {
	struct event_base *base;
	struct resolver *resolver;
	struct event *wakeup;
	pthread_mutex_t lock;
	struct message *messages;
	int pipe[2]; /* for splices; empty between calls */
};

MUST_CHECK bool loop_init(struct loop *loop, const char *resolv_conf, struct reason *why);
void loop_run(struct loop *loop);
void loop_stop(struct loop *loop);
/* These two run the messages that are left, whose handlers must cope with a stopped loop. */
void loop_deliver(struct loop *loop);
void loop_free(struct loop *loop);

/* The one call that other threads may make: runs `handler` on the loop's thread. */
void loop_post(struct loop *loop, void (*handler)(void *), void *argument);

/*
 * Calls a function at a set time, or as soon as the events that are ready have run. The latter
 * batches work: whatever those events queued is handled in one go, and never from inside them.
 */
struct timer {
	struct event *immediate, *timeout;
	void (*fire)(void *owner);
	void *owner;
	msec due;        /* 0 for at once; NEVER if it is not set */
	msec timeout_at; /* when `timeout` runs out, which is no later; or NEVER */
};

void timer_init(struct timer *timer, struct loop *loop, void (*fire)(void *), void *owner);
void timer_fire_now(struct timer *timer);
/* Fires at `due` at the latest. It may fire earlier, and firing clears it. */
void timer_set(struct timer *timer, msec due);
/* Fires after the loop has looked for new events, so that other work gets its turn. */
void timer_yield(struct timer *timer);
void timer_free(struct timer *timer);

#endif
