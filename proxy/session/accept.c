#include "proxy/session/accept.h"

#include <utlist.h>

#include "proxy/auth/config_ref.h"
#include "proxy/net/handshake.h"
#include "proxy/session/session.h"

struct accepting {
	struct handshake handshake;
	struct worker *worker;
	struct accepted_socket accepted;
	const struct config *edition; /* held, since the opening points into it */
	struct accepting *prev, *next;
};

static void leave(struct accepting *accepting)
{
	DL_DELETE(accepting->worker->accepting, accepting);
	config_unref(accepting->edition);
	free(accepting);
}

static void turn_away(struct accepting *accepting)
{
	accepting->handshake.transport.ops->close(&accepting->handshake.transport);
	accepting->worker->proxy->connections--;
	leave(accepting);
}

static void on_opened(struct handshake *handshake, enum opened result, const char *why)
{
	struct accepting *accepting = CONTAINER_OF(handshake, struct accepting, handshake);

	if (result != OPENED) {
		LOG_LIMITED(
		    result == HANDSHAKE_FAILED ? LOG_WARNING : LOG_DEBUG,
		    "refusing a connection from %s to listener \"%s\": %s",
		    address_format(ip_format(&handshake->peer.ip).text, handshake->peer.port).text,
		    accepting->accepted.listener->section.name, why);
		accepting->worker->counters.totals.refused_openings += result == HANDSHAKE_FAILED;
		turn_away(accepting);
		return;
	}
	accepting->accepted.peer = handshake->peer;
	session_accept(accepting->worker, &accepting->accepted, handshake->transport);
	leave(accepting);
}

static void begin(void *argument)
{
	struct accepting *accepting = argument;
	struct worker *worker = accepting->worker;

	DL_APPEND(worker->accepting, accepting);
	handshake_start(&accepting->handshake, &worker->loop);
}

void accept_begin(struct worker *worker, const struct accepted_socket *accepted)
{
	const struct config *edition = config_ref(config_latest(worker->proxy->config));
	const struct listener_config *listener =
	    &edition->listeners.items[accepted->listener->index];
	struct accepting *accepting = xcalloc(1, sizeof(*accepting));

	*accepting = (struct accepting){
	    {transport_plain(accepted->fd), accepted->peer,
	     ranges_contain(&listener->balancers, &accepted->peer.ip), &listener->allow,
	     listener->tls_context,
	     .deadline = accepted->time + worker->proxy->config->proxy.login_timeout,
	     .done = on_opened},
	    worker,
	    *accepted,
	    edition};
	worker->proxy->connections++;
	loop_post(&worker->loop, begin, accepting);
}

/* A plain one is let in even so, since it may have sent records with acks=0 already. */
void accept_cancel_all(struct worker *worker)
{
	struct accepting *accepting, *next;

	DL_FOREACH_SAFE(worker->accepting, accepting, next) {
		if (!worker->stopped && !accepting->handshake.tls &&
		    !accepting->handshake.has_header)
			continue;
		handshake_cancel(&accepting->handshake);
		turn_away(accepting);
	}
}
