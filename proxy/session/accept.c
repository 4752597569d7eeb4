#include "proxy/session/accept.h"

#include <utlist.h>

#include "proxy/auth/config_ref.h"
#include "proxy/config/sni.h"
#include "proxy/fleet/fleet.h"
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

static int32_t broker_by_name(const struct accepting *accepting)
{
	const struct accepted_socket *accepted = &accepting->accepted;
	struct principal *principal =
	    proxy_principal(accepting->worker->proxy, span_of(accepted->listener->principal_name));
	const char *name = tls_server_name(&accepting->handshake.transport);
	int32_t broker = name ? sni_broker_of(accepted->listener, name) : SNI_UNKNOWN;
	struct address real;

	if (broker >= 0 && brokers_address(&principal->brokers, broker, &real))
		return broker;
	if (broker != SNI_BOOTSTRAP)
		log_info("connection %lld from %s gets the bootstrap broker, since %s%.255s%s; if "
		         "it was "
		         "meant for another, the client must send that one's name",
		         (long long)accepted->id, ip_format(&accepted->peer.ip).text,
		         name ? "its server name \"" : "it sent no server name", name ? name : "",
		         name ? "\" is no broker's" : "");
	return ANY_BROKER;
}

static void on_handshake(struct handshake *handshake, enum handshake_result result, const char *why)
{
	struct accepting *accepting = CONTAINER_OF(handshake, struct accepting, handshake);
	struct totals *totals = &accepting->worker->counters.totals;

	if (result != HANDSHAKE_DONE) {
		LOG_LIMITED(
		    result == HANDSHAKE_FAILED ? LOG_WARNING : LOG_DEBUG,
		    "refusing a connection from %s to listener \"%s\": %s",
		    address_format(ip_format(&handshake->peer.ip).text, handshake->peer.port).text,
		    accepting->accepted.listener->section.name, why);
		*(listener_is_for_fleet(accepting->accepted.listener)
		      ? &totals->refused_peers
		      : &totals->refused_handshakes) += result == HANDSHAKE_FAILED;
		refuse(accepting);
		return;
	}
	accepting->accepted.peer = handshake->peer;
	if (accepting->accepted.listener->routing == ROUTING_SNI)
		accepting->accepted.broker = broker_by_name(accepting);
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
	bool is_peer = listener_is_for_fleet(accepted->listener);
	const struct listener_config *listener =
	    listener_latest(worker->proxy->config, accepted->listener);
	struct accepting *accepting = xcalloc(1, sizeof(*accepting));

	*accepting = (struct accepting){.worker = worker, .accepted = *accepted, .config = config};
	accepting->handshake = (struct handshake){
	    .transport = transport_plain(accepted->fd),
	    .peer = accepted->peer,
	    .has_header = ranges_contain(&listener->balancers, &accepted->peer.ip),
	    .allowed = &listener->allow,
	    .tls = is_peer ? worker->proxy->fleet->key.server : listener->tls_context,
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
