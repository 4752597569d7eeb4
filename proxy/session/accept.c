#include "proxy/session/accept.h"

#include <utlist.h>

#include "proxy/auth/config_ref.h"
#include "proxy/net/handshake.h"
#include "proxy/session/session.h"

struct accepting {
	struct handshake handshake;
	struct worker *worker;
	struct accepted_socket accepted;
	const struct config *config; /* a reference, since the handshake points into it */
	struct accepting *prev, *next;
};

static void accepting_free(struct accepting *accepting)
{
	DL_DELETE(accepting->worker->accepting, accepting);
	config_unref(accepting->config);
	free(accepting);
}

static void refuse(struct accepting *accepting)
{
	accepting->handshake.transport.ops->close(&accepting->handshake.transport);
	accepting->worker->proxy->connections--;
	accepting_free(accepting);
}

static void on_handshake(struct handshake *handshake, enum handshake_result result, const char *why)
{
	struct accepting *accepting = CONTAINER_OF(handshake, struct accepting, handshake);

	if (result != HANDSHAKE_DONE) {
		LOG_LIMITED(
		    result == HANDSHAKE_FAILED ? LOG_WARNING : LOG_DEBUG,
		    "refusing a connection from %s to listener \"%s\": %s",
		    address_format(ip_format(&handshake->peer.ip).text, handshake->peer.port).text,
		    accepting->accepted.listener->section.name, why);
		accepting->worker->counters.totals.refused_handshakes += result == HANDSHAKE_FAILED;
		refuse(accepting);
		return;
	}
	accepting->accepted.peer = handshake->peer;
	session_accept(accepting->worker, &accepting->accepted, handshake->transport);
	accepting_free(accepting);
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
	const struct config *config = config_ref(config_latest(worker->proxy->config));
	const struct listener_config *listener =
	    &config->listeners.items[accepted->listener->index];
	struct accepting *accepting = xcalloc(1, sizeof(*accepting));

	*accepting = (struct accepting){.worker = worker, .accepted = *accepted, .config = config};
	accepting->handshake = (struct handshake){
	    .transport = transport_plain(accepted->fd),
	    .peer = accepted->peer,
	    .has_header = ranges_contain(&listener->balancers, &accepted->peer.ip),
	    .allowed = &listener->allow,
	    .tls = listener->tls_context,
	    .deadline = accepted->time + worker_settings(worker)->login_timeout,
	    .done = on_handshake,
	};
	worker->proxy->connections++;
	loop_post(&worker->loop, begin, accepting);
}

/* A drain still lets in a plain connection, which may have sent records with acks=0 already. */
void accept_cancel_all(struct worker *worker)
{
	struct accepting *accepting, *next;

	DL_FOREACH_SAFE(worker->accepting, accepting, next) {
		if (!worker->stopped && !accepting->handshake.tls &&
		    !accepting->handshake.has_header)
			continue;
		handshake_cancel(&accepting->handshake);
		refuse(accepting);
	}
}
