#include "proxy/net/dial.h"

#include <errno.h>
#include <event2/dns.h>
#include <event2/event.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct dial {
	struct loop *loop;
	struct timer timer;
	dial_done *done; /* NULL once cancelled */
	void *owner;
	msec deadline;
	struct evdns_getaddrinfo_request *lookup;
	struct evutil_addrinfo *found, *untried;
	struct event *connecting;
	struct reason why;
};

/* Returns the socket that was connecting, or -1. */
static int stop_connecting(struct dial *dial)
{
	if (!dial->connecting)
		return -1;

	int fd = event_get_fd(dial->connecting);
	event_free(dial->connecting);
	dial->connecting = NULL;
	return fd;
}

void dial_cancel(struct dial *dial)
{
	int fd = stop_connecting(dial);

	if (fd >= 0)
		close(fd);
	timer_free(&dial->timer);
	dial->done = NULL;
	if (dial->lookup) {
		/* on_resolved() still comes, and comes back here. */
		evdns_getaddrinfo_cancel(dial->lookup);
		return;
	}
	if (dial->found)
		evutil_freeaddrinfo(dial->found);
	free(dial);
}

static void finish(struct dial *dial, int fd)
{
	dial_done *done = dial->done;
	void *owner = dial->owner;
	struct reason why = dial->why;

	dial_cancel(dial);
	done(owner, fd, fd < 0 ? why.text : NULL);
}

static void on_connected(evutil_socket_t fd, short what, void *argument)
{
	struct dial *dial = argument;
	int error = ETIMEDOUT;
	socklen_t len = sizeof(error);

	stop_connecting(dial);
	if ((what & EV_WRITE) && getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &len) == 0 &&
	    !error) {
		finish(dial, fd);
		return;
	}
	close(fd);
	fail(&dial->why, "%s", strerror(error));
	timer_fire_now(&dial->timer);
}

static bool connect_next(struct dial *dial, msec now)
{
	const struct evutil_addrinfo *target = dial->untried;
	int fd = socket(target->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	dial->untried = target->ai_next;
	if (fd < 0)
		return fail(&dial->why, "%s", strerror(errno));
	if (connect(fd, target->ai_addr, target->ai_addrlen) != 0 && errno != EINPROGRESS) {
		fail(&dial->why, "%s", strerror(errno));
		close(fd);
		return false;
	}

	msec wait = MAX(dial->deadline - now, 1) / (dial->untried ? 2 : 1);
	struct timeval timeout = {wait / SECOND, wait % SECOND * 1000};
	dial->connecting = must(event_new(dial->loop->base, fd, EV_WRITE, on_connected, dial));
	event_add(dial->connecting, &timeout);
	return true;
}

static void step(void *argument)
{
	struct dial *dial = argument;
	msec now = clock_now();

	if (dial->lookup && now < dial->deadline) {
		timer_set(&dial->timer, dial->deadline);
		return;
	}
	while (dial->untried) {
		if (connect_next(dial, now))
			return;
	}
	finish(dial, -1);
}

static void on_resolved(int error, struct evutil_addrinfo *found, void *argument)
{
	struct dial *dial = argument;

	dial->lookup = NULL;
	dial->found = dial->untried = found;
	if (!dial->done) {
		dial_cancel(dial);
		return;
	}
	if (error)
		fail(&dial->why, "cannot resolve the name: %s", evutil_gai_strerror(error));
	timer_fire_now(&dial->timer);
}

struct dial *dial_start(struct loop *loop, const struct address *address, msec timeout,
                        dial_done *done, void *owner)
{
	struct evutil_addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_protocol = IPPROTO_TCP};
	struct dial *dial = xcalloc(1, sizeof(*dial));
	char port[sizeof("65535")];

	dial->loop = loop;
	dial->done = done;
	dial->owner = owner;
	dial->deadline = clock_now() + timeout;
	fail(&dial->why, "cannot resolve the name: the name server does not answer");
	timer_init(&dial->timer, loop, step, dial);
	timer_fire_now(&dial->timer);
	snprintf(port, sizeof(port), "%u", address->port);
	dial->lookup = evdns_getaddrinfo(loop->dns, address->host, port, &hints, on_resolved, dial);
	return dial;
}
