#include "proxy/session/entrance.h"

#include <utlist.h>

#include "proxy/auth/config_ref.h"
#include "proxy/net/handshake.h"
#include "proxy/session/session.h"

struct entrance {
	struct handshake handshake;
	struct worker *worker;
	struct arrival arrival;
	const struct config *edition; /* held, since the opening points into it */
	struct entrance *prev, *next;
};

static void leave(struct entrance *entrance)
{
	DL_DELETE(entrance->worker->entrances, entrance);
	config_unref(entrance->edition);
	free(entrance);
}

static void turn_away(struct entrance *entrance)
{
	entrance->handshake.transport.ops->close(&entrance->handshake.transport);
	entrance->worker->crew->connections--;
	leave(entrance);
}

static void on_opened(struct handshake *handshake, enum opened result, const char *why)
{
	struct entrance *entrance = CONTAINER_OF(handshake, struct entrance, handshake);

	if (result != OPENED) {
		LOG_LIMITED(
		    result == HANDSHAKE_FAILED ? LOG_WARNING : LOG_DEBUG,
		    "refusing a connection from %s to listener \"%s\": %s",
		    address_format(ip_format(&handshake->peer.ip).text, handshake->peer.port).text,
		    entrance->arrival.listener->section.name, why);
		entrance->worker->counters.totals.refused_openings += result == HANDSHAKE_FAILED;
		turn_away(entrance);
		return;
	}
	entrance->arrival.peer = handshake->peer;
	session_accept(entrance->worker, &entrance->arrival, handshake->transport);
	leave(entrance);
}

static void begin(void *argument)
{
	struct entrance *entrance = argument;
	struct worker *worker = entrance->worker;

	DL_APPEND(worker->entrances, entrance);
	handshake_start(&entrance->handshake, &worker->loop);
}

void entrance_open(struct worker *worker, const struct arrival *arrival)
{
	const struct config *edition = config_ref(config_latest(worker->crew->config));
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
		if (!worker->stopped && !entrance->handshake.tls && !entrance->handshake.has_header)
			continue;
		handshake_cancel(&entrance->handshake);
		turn_away(entrance);
	}
}
