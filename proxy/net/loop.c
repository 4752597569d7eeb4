#include "proxy/net/loop.h"

#include <errno.h>
#include <event2/dns.h>
#include <event2/event.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>
#include <utlist.h>

struct letter {
	void (*handler)(void *);
	void *argument;
	struct letter *prev, *next;
};

void loop_deliver(struct loop *loop)
{
	struct letter *letter, *next;

	pthread_mutex_lock(&loop->lock);
	struct letter *letters = loop->letters;
	loop->letters = NULL;
	pthread_mutex_unlock(&loop->lock);

	DL_FOREACH_SAFE(letters, letter, next) {
		letter->handler(letter->argument);
		free(letter);
	}
}

static void on_doorbell(evutil_socket_t fd, short what, void *loop)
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
	/* Where this is refused, it only takes more calls. */
	fcntl(loop->pipe[0], F_SETPIPE_SZ, (int)LOOP_PIPE_SIZE);
	pthread_mutex_init(&loop->lock, NULL);
	loop->doorbell = must(event_new(loop->base, fd, EV_READ | EV_PERSIST, on_doorbell, loop));
	event_add(loop->doorbell, NULL);

	/* Without the file, numeric addresses and the hosts file still work. */
	loop->dns = must(evdns_base_new(loop->base, 0));
	evdns_base_resolv_conf_parse(loop->dns, DNS_OPTIONS_ALL, resolv_conf);
	/* Some resolvers, as in container runtimes, do not echo the case of a question. */
	evdns_base_set_option(loop->dns, "randomize-case:", "0");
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
	/* A cancelled lookup frees itself in a callback, which needs one more turn. */
	event_base_loop(loop->base, EVLOOP_NONBLOCK);
	evdns_base_free(loop->dns, 0);
	int fd = event_get_fd(loop->doorbell);
	event_free(loop->doorbell);
	close(fd);
	close(loop->pipe[0]);
	close(loop->pipe[1]);
	event_base_free(loop->base);
	pthread_mutex_destroy(&loop->lock);
}

void loop_post(struct loop *loop, void (*handler)(void *), void *argument)
{
	struct letter *letter = xcalloc(1, sizeof(*letter));

	letter->handler = handler;
	letter->argument = argument;
	pthread_mutex_lock(&loop->lock);
	DL_APPEND(loop->letters, letter);
	pthread_mutex_unlock(&loop->lock);
	eventfd_write(event_get_fd(loop->doorbell), 1);
}

static void on_alarm(evutil_socket_t fd, short what, void *argument)
{
	struct alarm *alarm = argument;

	alarm->due = NEVER;
	alarm->ring(alarm->owner);
}

void alarm_init(struct alarm *alarm, struct loop *loop, void (*ring)(void *), void *owner)
{
	*alarm = (struct alarm){.ring = ring, .owner = owner, .due = NEVER};
	alarm->event = must(evtimer_new(loop->base, on_alarm, alarm));
}

/* Adding a timer that is already active would cancel its callback, hence the `due` of 0. */
void alarm_kick(struct alarm *alarm)
{
	alarm->due = 0;
	event_active(alarm->event, EV_TIMEOUT, 0);
}

void alarm_set(struct alarm *alarm, msec due)
{
	if (due >= alarm->due)
		return;

	msec now = clock_now(), wait = MAX(due - now, 0);
	struct timeval timeout = {wait / SECOND, wait % SECOND * 1000};
	alarm->due = due;
	evtimer_add(alarm->event, &timeout);
}

void alarm_yield(struct alarm *alarm)
{
	alarm_set(alarm, 1);
}

void alarm_free(struct alarm *alarm)
{
	if (alarm->event)
		event_free(alarm->event);
	alarm->event = NULL;
}
