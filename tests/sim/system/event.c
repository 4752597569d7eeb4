/*
 * Takes the place of libevent's loop; its buffers stay the real ones. As there, a turn looks for
 * ready sockets and due timers once, and then runs callbacks until none is active. It takes
 * them in the order in which they were added, and never looks at those that are quiet.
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
	uint64_t order;           /* of its event_add() */
	int timer_at, suspect_at; /* its places in those lists, from 1; or 0 */
	struct event *prev, *next, *prev_active, *next_active, *next_of_socket;
};

/* The first item is unused. */
struct event_list {
	struct event **items;
	int count, capacity;
};

struct event_base {
	struct process *process;
	struct event *added, *active;
	struct event_list timers;   /* a binary heap */
	struct event_list suspects; /* their sockets may be ready */
	struct event_list ready;
	uint64_t additions;
	bool dispatching;
	msec next_turn;
	msec busy_at;
	int callbacks; /* in that millisecond */
	struct event_base *next;
};

/* --- Lists --- */

static int list_add(struct event_list *list, struct event *event)
{
	if (list->count + 1 >= list->capacity) {
		struct event **old = list->items;

		list->capacity = 2 * list->capacity + 32;
		list->items = world_malloc((size_t)list->capacity * sizeof(struct event *));
		for (int i = 1; i <= list->count; i++)
			list->items[i] = old[i];
		free((void *)old);
	}
	list->items[++list->count] = event;
	return list->count;
}

static void put_timer(struct event_list *timers, struct event *event, int at)
{
	timers->items[at] = event;
	event->timer_at = at;
}

/* Puts the event at that place in the heap, or as far above or below it as its time demands. */
static void sift_timer(struct event_list *timers, struct event *event, int at)
{
	for (; at > 1 && event->due < timers->items[at / 2]->due; at /= 2)
		put_timer(timers, timers->items[at / 2], at);
	for (int child = 2 * at; child <= timers->count; at = child, child *= 2) {
		child += child < timers->count &&
		         timers->items[child + 1]->due < timers->items[child]->due;
		if (timers->items[child]->due >= event->due)
			break;
		put_timer(timers, timers->items[child], at);
	}
	put_timer(timers, event, at);
}

static void set_due(struct event *event, msec due)
{
	struct event_list *timers = &event->base->timers;
	int at = event->timer_at;

	event->due = due;
	if (due != NEVER) {
		sift_timer(timers, event, at ? at : list_add(timers, event));
	} else if (at) {
		struct event *last = timers->items[timers->count--];

		event->timer_at = 0;
		if (last != event)
			sift_timer(timers, last, at);
	}
}

static void suspect(struct event *event)
{
	if (!event->suspect_at)
		event->suspect_at = list_add(&event->base->suspects, event);
}

static void acquit(struct event *event)
{
	struct event_list *suspects = &event->base->suspects;

	if (!event->suspect_at)
		return;
	suspects->items[event->suspect_at] = suspects->items[suspects->count--];
	suspects->items[event->suspect_at]->suspect_at = event->suspect_at;
	event->suspect_at = 0;
}

/* --- Turns --- */

static void take_turn(void *argument);

static void wake_at(struct event_base *base, msec at)
{
	if (base->dispatching && at < base->next_turn)
		schedule(base->next_turn = at, take_turn, base);
}

static void events_wake(struct event_base *base)
{
	wake_at(base, engine.now);
}

void events_note(const struct socket *socket)
{
	for (struct event *event = socket->events; event; event = event->next_of_socket)
		suspect(event);
	if (socket->watcher)
		events_wake(socket->watcher);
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

/* Leaves only the suspects that are ready. */
static void sift_suspects(struct event_list *suspects)
{
	for (int i = suspects->count; i > 0; i--) {
		if (!readiness(suspects->items[i]))
			acquit(suspects->items[i]);
	}
}

static int compare_orders(const void *a, const void *b)
{
	return (*(struct event *const *)a)->order < (*(struct event *const *)b)->order ? -1 : 1;
}

/* The due timers are the top of the heap, so each is the child of one that is listed already. */
static void list_due_timers(const struct event_list *timers, struct event_list *due)
{
	if (timers->count > 0 && timers->items[1]->due <= engine.now)
		list_add(due, timers->items[1]);
	for (int i = 1; i <= due->count; i++) {
		int first = 2 * due->items[i]->timer_at;

		for (int child = first; child <= MIN(first + 1, timers->count); child++) {
			if (timers->items[child]->due <= engine.now)
				list_add(due, timers->items[child]);
		}
	}
}

static void activate_ready(struct event_base *base)
{
	struct event_list *ready = &base->ready;

	ready->count = 0;
	list_due_timers(&base->timers, ready);
	sift_suspects(&base->suspects);
	for (int i = 1; i <= base->suspects.count; i++) {
		if (base->suspects.items[i]->due > engine.now)
			list_add(ready, base->suspects.items[i]);
	}
	if (ready->count > 1)
		qsort((void *)(ready->items + 1), (size_t)ready->count, sizeof(struct event *),
		      compare_orders);
	for (int i = 1; i <= ready->count; i++) {
		short result = readiness(ready->items[i]);

		event_active(ready->items[i], result ? result : EV_TIMEOUT, 0);
	}
}

static void run_turn(void *argument)
{
	struct event_base *base = argument;
	msec due = NEVER;

	activate_ready(base);
	while (base->active && base->dispatching && !engine.failed)
		run_callback(base->active);
	sift_suspects(&base->suspects);
	if (base->suspects.count > 0)
		due = engine.now;
	else if (base->timers.count > 0)
		due = base->timers.items[1]->due;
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

/* A socket that is closed has dropped its events. */
static void unwatch(struct event *event)
{
	if (event->socket && event->socket->events)
		LL_DELETE2(event->socket->events, event, next_of_socket);
	event->socket = NULL;
}

int event_add(struct event *event, const struct timeval *timeout)
{
	if (!event->is_added) {
		DL_APPEND(event->base->added, event);
		event->order = ++event->base->additions;
	}
	event->is_added = true;
	if (event->what & (EV_READ | EV_WRITE)) {
		unwatch(event);
		event->socket = must(descriptor_find(current, event->fd));
		event->socket->watcher = event->base;
		LL_PREPEND2(event->socket->events, event, next_of_socket);
		suspect(event);
	}
	if (timeout && (event->result & EV_TIMEOUT))
		deactivate(event);
	if (timeout)
		set_due(event, engine.now + timeout->tv_sec * SECOND + timeout->tv_usec / 1000);
	events_wake(event->base);
	return 0;
}

int event_del(struct event *event)
{
	if (event->is_added)
		DL_DELETE(event->base->added, event);
	event->is_added = false;
	unwatch(event);
	acquit(event);
	set_due(event, NEVER);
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
