#include "proxy/session/entrance.h"

#include <utlist.h>

#include "proxy/auth/edition.h"
#include "proxy/net/opening.h"
#include "proxy/session/session.h"

struct entrance {
	struct opening opening;
	struct worker *worker;
	struct arrival arrival;
	const struct config *edition; /* held, since the opening points into it */
	struct entrance *prev, *next;
};

static void leave(struct entrance *entrance)
{
	DL_DELETE(entrance->worker->entrances, entrance);
	edition_release(entrance->edition);
	free(entrance);
}

static void turn_away(struct entrance *entrance)
{
	entrance->opening.transport.ops->close(&entrance->opening.transport);
	entrance->worker->crew->connections--;
	leave(entrance);
}

static void on_opened(struct opening *opening, enum opened result, const char *why)
{
	struct entrance *entrance = CONTAINER_OF(opening, struct entrance, opening);

	if (result != OPENED) {
		LOG_LIMITED(
		    result == OPENING_FAILED ? LOG_WARNING : LOG_DEBUG,
		    "refusing a connection from %s to listener \"%s\": %s",
		    address_format(ip_format(&opening->peer.ip).text, opening->peer.port).text,
		    entrance->arrival.listener->section.name, why);
		entrance->worker->tally.figures.refused_openings += result == OPENING_FAILED;
		turn_away(entrance);
		return;
	}
	entrance->arrival.peer = opening->peer;
	session_accept(entrance->worker, &entrance->arrival, opening->transport);
	leave(entrance);
}

static void begin(void *argument)
{
	struct entrance *entrance = argument;
	struct worker *worker = entrance->worker;

	DL_APPEND(worker->entrances, entrance);
	opening_start(&entrance->opening, &worker->loop);
}

void entrance_open(struct worker *worker, const struct arrival *arrival)
{
	const struct config *edition = edition_hold(config_latest(worker->crew->config));
	const struct listener_config *listener =
	    &edition->listeners.items[arrival->listener->index];
	struct entrance *entrance = xcalloc(1, sizeof(*entrance));

	*entrance = (struct entrance){
	    {transport_plain(arrival->fd), arrival->peer,
	     ranges_contain(&listener->balancers, &arrival->peer.ip), &listener->allow,
	     listener->tls_context,
	     .deadline = arrival->time + worker->crew->config->proxy.login_timeout,
	     .done = on_opened},
	    worker,
	    *arrival,
	    edition};
	worker->crew->connections++;
	loop_post(&worker->loop, begin, entrance);
}

/* A plain one is let in even so, since it may have sent records with acks=0 already. */
void entrances_close(struct worker *worker)
{
	struct entrance *entrance, *next;

	DL_FOREACH_SAFE(worker->entrances, entrance, next) {
		if (!worker->stopped && !entrance->opening.tls && !entrance->opening.has_header)
			continue;
		opening_cancel(&entrance->opening);
		turn_away(entrance);
	}
}
