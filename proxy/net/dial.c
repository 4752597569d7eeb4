#include "proxy/net/dial.h"

#include <errno.h>
#include <event2/event.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proxy/net/descriptors.h"
#include "proxy/net/resolver.h"

struct dial {
	struct loop *loop;
	struct timer timer;
	dial_done *done;
	void *owner;
	uint16_t port;
	msec timeout, deadline;
	struct lookup *lookup;
	union socket_address *addresses;
	int count, tried;
	struct event *connecting;
	char *error; /* the latest */
};

static void note_error(struct dial *dial, const char *prefix, const char *error)
{
	free(dial->error);
	dial->error = xasprintf("%s%s", prefix, error);
}

/* Returns the socket that was connecting, or -1. */
static int stop_connecting(struct dial *dial)
{
	if (!dial->connecting)
		return -1;

	int fd = event_get_fd(dial->connecting);
	event_free(dial->connecting);
	dial->connecting = NULL;
	descriptors_count(-1);
	return fd;
}

void dial_cancel(struct dial *dial)
{
	int fd = stop_connecting(dial);

	if (fd >= 0)
		close(fd);
	if (dial->lookup)
		lookup_cancel(dial->lookup);
	timer_free(&dial->timer);
	free(dial->addresses);
	free(dial->error);
	free(dial);
}

static void finish(struct dial *dial, int fd)
{
	dial_done *done = dial->done;
	void *owner = dial->owner;
	char *error = dial->error;

	dial->error = NULL;
	dial_cancel(dial);
	done(owner, fd, fd < 0 ? error : NULL);
	free(error);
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
	note_error(dial, "", strerror(error));
	timer_fire_now(&dial->timer);
}

static void await_connection(struct dial *dial, int fd, msec now)
{
	msec wait = MAX(dial->deadline - now, 1) / (dial->tried < dial->count ? 2 : 1);
	struct timeval timeout = {wait / SECOND, wait % SECOND * 1000};

	descriptors_count(1);
	dial->connecting = must(event_new(dial->loop->base, fd, EV_WRITE, on_connected, dial));
	event_add(dial->connecting, &timeout);
}

/* Returns false, with the address still untried, if there is no descriptor for it. */
static bool connect_next(struct dial *dial, msec now)
{
	union socket_address target = dial->addresses[dial->tried];
	bool six = target.any.sa_family == AF_INET6;

	if (!descriptors_has_room(now))
		return false;

	int fd = socket(target.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (fd < 0 && errno == EMFILE) {
		descriptors_note_shortage(now);
		return false;
	}
	dial->tried++;
	*(six ? &target.six.sin6_port : &target.four.sin_port) = htons(dial->port);
	if (fd >= 0 &&
	    (connect(fd, &target.any, six ? sizeof(target.six) : sizeof(target.four)) == 0 ||
	     errno == EINPROGRESS)) {
		await_connection(dial, fd, now);
		return true;
	}
	note_error(dial, "", strerror(errno));
	if (fd >= 0)
		close(fd);
	return true;
}

static void step(void *argument)
{
	struct dial *dial = argument;
	msec now = clock_now();
	bool has_descriptor = true;

	while (has_descriptor && !dial->connecting && dial->tried < dial->count)
		has_descriptor = connect_next(dial, now);
	if (dial->connecting)
		return;
	if (now < dial->deadline && (dial->lookup || !has_descriptor)) {
		timer_set(&dial->timer, dial->lookup ? dial->deadline : now + DESCRIPTORS_RETRY);
		return;
	}
	if (dial->lookup)
		note_error(dial, "cannot resolve the name: ", "the name server does not answer");
	if (!has_descriptor)
		note_error(dial, "",
		           "the proxy has no descriptor left; raise its limit of open files");
	finish(dial, -1);
}

static void on_resolved(void *argument, const struct resolved *found, const char *error)
{
	struct dial *dial = argument;

	dial->lookup = NULL;
	dial->deadline = clock_now() + dial->timeout;
	if (found) {
		dial->count = found->count;
		dial->addresses = xcalloc((size_t)found->count, sizeof(*found->items));
		memcpy(dial->addresses, found->items, (size_t)found->count * sizeof(*found->items));
	} else {
		note_error(dial, "cannot resolve the name: ", error);
	}
	timer_fire_now(&dial->timer);
}

struct dial *dial_start(struct loop *loop, const struct address *address, msec timeout,
                        dial_done *done, void *owner)
{
	struct dial *dial = xcalloc(1, sizeof(*dial));

	*dial = (struct dial){.loop = loop,
	                      .done = done,
	                      .owner = owner,
	                      .port = address->port,
	                      .timeout = timeout,
	                      .deadline = clock_now() + timeout};
	timer_init(&dial->timer, loop, step, dial);
	timer_set(&dial->timer, dial->deadline);
	dial->lookup = lookup_start(loop->resolver, address->host, on_resolved, dial);
	return dial;
}
