#include "proxy/net/loop.h"

#include <errno.h>
#include <event2/event.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>
#include <utlist.h>

#include "proxy/net/resolver.h"

struct message {
	void (*handler)(void *);
	void *argument;
	struct message *prev, *next;
};

void loop_deliver(struct loop *loop)
{
	struct message *message, *next;

	pthread_mutex_lock(&loop->lock);
	struct message *messages = loop->messages;
	loop->messages = NULL;
	pthread_mutex_unlock(&loop->lock);

	DL_FOREACH_SAFE(messages, message, next) {
		message->handler(message->argument);
		free(message);
	}
}

static void on_wakeup(evutil_socket_t fd, short what, void *loop)
{
	eventfd_t count;

	eventfd_read(fd, &count);
	loop_deliver(loop);
}

bool loop_init(struct loop *loop, const char *resolv_conf, struct reason *why)
{
	int fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);

	if (fd < 0 || pipe2(loop->pipe, O_NONBLOCK | O_CLOEXEC) != 0 ||
	    !(loop->base = event_base_new()))
		return fail(why, "cannot start an event loop: %s", strerror(errno));
	/* If the kernel refuses this size, splices only take more calls. */
	fcntl(loop->pipe[0], F_SETPIPE_SZ, (int)LOOP_PIPE_SIZE);
	pthread_mutex_init(&loop->lock, NULL);
	loop->wakeup = must(event_new(loop->base, fd, EV_READ | EV_PERSIST, on_wakeup, loop));
	event_add(loop->wakeup, NULL);
	loop->resolver = resolver_new(loop, resolv_conf);
	return true;
}

void loop_run(struct loop *loop)
{
	event_base_dispatch(loop->base);
}

void loop_stop(struct loop *loop)
{
	event_base_loopbreak(loop->base);
}

void loop_free(struct loop *loop)
{
	loop_deliver(loop);
	resolver_free(loop->resolver);
	loop_deliver(loop); /* a lookup may have ended meanwhile */
	/* libevent frees a closed admin connection in a callback, which needs one more turn. */
	event_base_loop(loop->base, EVLOOP_NONBLOCK);
	int fd = event_get_fd(loop->wakeup);
	event_free(loop->wakeup);
	close(fd);
	close(loop->pipe[0]);
	close(loop->pipe[1]);
	event_base_free(loop->base);
	pthread_mutex_destroy(&loop->lock);
}

void loop_post(struct loop *loop, void (*handler)(void *), void *argument)
{
	struct message *message = xcalloc(1, sizeof(*message));

	message->handler = handler;
	message->argument = argument;
	pthread_mutex_lock(&loop->lock);
	DL_APPEND(loop->messages, message);
	pthread_mutex_unlock(&loop->lock);
	eventfd_write(event_get_fd(loop->wakeup), 1);
}

static void fire_timer(struct timer *timer)
{
	timer->due = NEVER;
	timer->fire(timer->owner);
}

static void on_immediate(evutil_socket_t fd, short what, void *timer)
{
	fire_timer(timer);
}

static void add_timeout(struct timer *timer)
{
	msec wait = MAX(timer->due - clock_now(), 0);
	struct timeval timeout = {wait / SECOND, wait % SECOND * 1000};

	timer->timeout_at = timer->due;
	evtimer_add(timer->timeout, &timeout);
}

/* With a `due` of 0, the immediate event is about to run. */
static void on_timeout(evutil_socket_t fd, short what, void *argument)
{
	struct timer *timer = argument;
	bool is_due = timer->due == timer->timeout_at;

	timer->timeout_at = NEVER;
	if (is_due)
		fire_timer(timer);
	else if (timer->due != NEVER && timer->due != 0)
		add_timeout(timer);
}

void timer_init(struct timer *timer, struct loop *loop, void (*fire)(void *), void *owner)
{
	*timer = (struct timer){.fire = fire, .owner = owner, .due = NEVER, .timeout_at = NEVER};
	timer->immediate = must(evtimer_new(loop->base, on_immediate, timer));
	timer->timeout = must(evtimer_new(loop->base, on_timeout, timer));
}

void timer_fire_now(struct timer *timer)
{
	if (timer->due == 0)
		return;
	timer->due = 0;
	event_active(timer->immediate, EV_TIMEOUT, 0);
}

/*
 * A busy connection sets a later deadline with every step. Its timeout stays in libevent's heap
 * meanwhile, and is moved only when it runs out. libevent's clock stops in a suspension, after
 * which a timeout that should have run out can be far off.
 */
void timer_set(struct timer *timer, msec due)
{
	due = MAX(due, 1);
	if (due >= timer->due)
		return;
	timer->due = due;
	if (due < timer->timeout_at || timer->timeout_at < clock_now())
		add_timeout(timer);
}

void timer_yield(struct timer *timer)
{
	timer_set(timer, 1);
}

void timer_free(struct timer *timer)
{
	if (!timer->timeout)
		return;
	event_free(timer->immediate);
	event_free(timer->timeout);
	timer->immediate = timer->timeout = NULL;
}
