/*
 * Takes the place of libevent's loop; its buffers stay the real ones. As there, a turn looks for
 * ready sockets and due timers once, and then runs callbacks until none is active.
 */
#include <event2/event.h>
#include <stdlib.h>
#include <utlist.h>

#include "tests/sim/system/system.h"

/* Time stands still while the proxy works, so a loop that never waits must be caught. */
#define CALLBACKS_PER_MS_MAX 200000

struct event {
	struct event_base *base;
	int fd;
	short what, result; /* it is active while it has a result */
	event_callback_fn callback;
	void *argument;
	bool is_added;
	struct socket *socket; /* while it is added, if it has one */
	msec due;
	struct event *prev, *next, *prev_active, *next_active;
};

struct event_base {
	struct process *process;
	struct event *added, *active;
	bool dispatching;
	msec next_turn;
	msec busy_at;
	int callbacks; /* in that millisecond */
	struct event_base *next;
};

static void take_turn(void *argument);

static void wake_at(struct event_base *base, msec at)
{
	if (base->dispatching && at < base->next_turn)
		schedule(base->next_turn = at, take_turn, base);
}

void events_wake(struct event_base *base)
{
	wake_at(base, engine.now);
}

static short readiness(const struct event *event)
{
	const struct socket *socket = event->socket;

	if (!socket)
		return 0;
	return (short)(((event->what & EV_READ) && socket_is_readable(socket) ? EV_READ : 0) |
	               ((event->what & EV_WRITE) && socket_is_writable(socket) ? EV_WRITE : 0));
}

static void deactivate(struct event *event)
{
	if (event->result)
		DL_DELETE2(event->base->active, event, prev_active, next_active);
	event->result = 0;
}

static void run_callback(struct event *event)
{
	struct event_base *base = event->base;
	short result = event->result;

	base->callbacks = base->busy_at == engine.now ? base->callbacks + 1 : 0;
	base->busy_at = engine.now;
	if (base->callbacks > CALLBACKS_PER_MS_MAX)
		broken("bounds: a loop of proxy %d spins", current->id);
	if (event->what & EV_PERSIST)
		deactivate(event);
	else
		event_del(event);
	event->callback(event->fd, result, event->argument);
}

static void activate_ready(struct event_base *base)
{
	for (struct event *event = base->added; event; event = event->next) {
		short result = readiness(event);

		if (result || event->due <= engine.now)
			event_active(event, result ? result : EV_TIMEOUT, 0);
	}
}

static void run_turn(void *argument)
{
	struct event_base *base = argument;
	msec due = NEVER;

	activate_ready(base);
	while (base->active && base->dispatching && !engine.failed)
		run_callback(base->active);
	for (const struct event *event = base->added; event; event = event->next)
		due = MIN(due, readiness(event) ? engine.now : event->due);
	base->next_turn = NEVER;
	wake_at(base, due);
}

/* `next_turn` stays at the present during the turn, so that nothing in it schedules another. */
static void take_turn(void *argument)
{
	struct event_base *base = argument;

	if (!base->dispatching || base->next_turn != engine.now)
		return;
	if (engine.now < base->process->frozen_until)
		schedule(base->next_turn = base->process->frozen_until, take_turn, base);
	else
		process_call(base->process, run_turn, base);
}

void events_signal(struct process *process, int number)
{
	for (struct event_base *base = process->bases; base; base = base->next) {
		for (struct event *event = base->added; event; event = event->next) {
			if ((event->what & EV_SIGNAL) && event->fd == number)
				event_active(event, EV_SIGNAL, 0);
		}
	}
}

void events_end(struct process *process)
{
	for (struct event_base *base = process->bases; base; base = base->next)
		base->dispatching = false;
	process->bases = NULL;
}

/* --- libevent's functions --- */

struct event_base *event_base_new(void)
{
	struct event_base *base = world_alloc(sizeof(*base));

	*base = (struct event_base){.process = current, .next_turn = NEVER};
	LL_PREPEND(current->bases, base);
	return base;
}

void event_base_free(struct event_base *base)
{
	LL_DELETE(current->bases, base);
}

int event_base_dispatch(struct event_base *base)
{
	base->dispatching = true;
	events_wake(base);
	thread_wait(base);
	return 0;
}

int event_base_loop(struct event_base *base, int flags)
{
	activate_ready(base);
	while (base->active)
		run_callback(base->active);
	return 0;
}

int event_base_loopbreak(struct event_base *base)
{
	base->dispatching = false;
	thread_wake(base);
	return 0;
}

int event_assign(struct event *event, struct event_base *base, evutil_socket_t fd, short what,
                 event_callback_fn callback, void *argument)
{
	*event = (struct event){.base = base,
	                        .fd = fd,
	                        .what = what,
	                        .callback = callback,
	                        .argument = argument,
	                        .due = NEVER};
	return 0;
}

struct event *event_new(struct event_base *base, evutil_socket_t fd, short what,
                        event_callback_fn callback, void *argument)
{
	struct event *event = xcalloc(1, sizeof(*event));

	event_assign(event, base, fd, what, callback, argument);
	return event;
}

void event_free(struct event *event)
{
	event_del(event);
	free(event);
}

int event_add(struct event *event, const struct timeval *timeout)
{
	if (!event->is_added)
		DL_APPEND(event->base->added, event);
	event->is_added = true;
	if (event->what & (EV_READ | EV_WRITE)) {
		event->socket = must(descriptor_find(current, event->fd));
		event->socket->watcher = event->base;
	}
	if (timeout && (event->result & EV_TIMEOUT))
		deactivate(event);
	if (timeout)
		event->due = engine.now + timeout->tv_sec * SECOND + timeout->tv_usec / 1000;
	events_wake(event->base);
	return 0;
}

int event_del(struct event *event)
{
	if (event->is_added)
		DL_DELETE(event->base->added, event);
	event->is_added = false;
	event->socket = NULL;
	event->due = NEVER;
	deactivate(event);
	return 0;
}

void event_active(struct event *event, int result, short calls)
{
	if (!event->result)
		DL_APPEND2(event->base->active, event, prev_active, next_active);
	event->result = (short)(event->result | result);
	events_wake(event->base);
}

evutil_socket_t event_get_fd(const struct event *event)
{
	return event->fd;
}
