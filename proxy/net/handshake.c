#include "proxy/net/handshake.h"

#include <errno.h>
#include <event2/event.h>

#include "protocol/proxy_header.h"

void handshake_cancel(struct handshake *handshake)
{
	event_free(handshake->event);
	sink_free(&handshake->header);
	SSL_CTX_free(handshake->tls);
}

/* It takes no byte beyond the header, since those belong to TLS or to the first frame. */
static enum tls_progress read_header(struct handshake *handshake, struct reason *why)
{
	struct proxy_header header = {.size = PROXY_HEADER_MIN_SIZE};
	struct sink *bytes = &handshake->header;

	for (;;) {
		struct cursor in = cursor_over(sink_span(bytes));

		if (bytes->len >= PROXY_HEADER_MIN_SIZE && !proxy_header_read(&in, &header)) {
			fail(why, "%s", in.error);
			return TLS_HANDSHAKE_FAILED;
		}
		if (bytes->len == header.size)
			break;

		size_t missing = header.size - bytes->len;
		ssize_t got = handshake->transport.ops->read(
		    &handshake->transport, must(sink_room(bytes, missing)), missing);
		if (got <= 0)
			return got < 0 && (errno == EAGAIN || errno == EINTR) ? TLS_HANDSHAKE_READS
			                                                      : TLS_HANDSHAKE_ENDED;
		bytes->len += (size_t)got;
	}
	handshake->has_header = false;
	if (header.has_source)
		handshake->peer = (struct endpoint){header.ip, header.port};
	return header.has_source ? TLS_HANDSHAKE_DONE : TLS_HANDSHAKE_ENDED;
}

static bool accept_peer(struct handshake *handshake, struct reason *why)
{
	if (handshake->allowed && handshake->allowed->count > 0 &&
	    !ranges_contain(handshake->allowed, &handshake->peer.ip))
		return fail(why, "its address is not in the listener's \"allow\"");
	if (handshake->tls)
		handshake->transport = transport_tls(handshake->transport, handshake->tls,
		                                     handshake->host, handshake->verify_host);
	return handshake->peer_accepted = true;
}

static enum tls_progress advance(struct handshake *handshake, struct reason *why)
{
	enum tls_progress result =
	    handshake->has_header ? read_header(handshake, why) : TLS_HANDSHAKE_DONE;

	if (result != TLS_HANDSHAKE_DONE)
		return result;
	if (!handshake->peer_accepted && !accept_peer(handshake, why))
		return TLS_HANDSHAKE_FAILED;
	return handshake->tls ? tls_handshake(&handshake->transport, why) : TLS_HANDSHAKE_DONE;
}

static void step(evutil_socket_t fd, short what, void *argument)
{
	struct handshake *handshake = argument;
	struct reason why = {"the connection was closed"};
	enum tls_progress result = advance(handshake, &why);
	bool waits = result == TLS_HANDSHAKE_READS || result == TLS_HANDSHAKE_WRITES;
	msec left = handshake->deadline - clock_now();

	if (waits && left > 0) {
		event_assign(handshake->event, handshake->loop->base, fd,
		             result == TLS_HANDSHAKE_READS ? EV_READ : EV_WRITE, step, handshake);
		event_add(handshake->event, &(struct timeval){left / SECOND, left % SECOND * 1000});
		return;
	}
	if (waits)
		fail(&why, "its %s did not come in time",
		     handshake->has_header ? "PROXY header" : "TLS handshake");
	handshake_cancel(handshake);
	handshake->done(handshake,
	                result == TLS_HANDSHAKE_DONE    ? HANDSHAKE_DONE
	                : result == TLS_HANDSHAKE_ENDED ? HANDSHAKE_ABANDONED
	                                                : HANDSHAKE_FAILED,
	                why.text);
}

void handshake_start(struct handshake *handshake, struct loop *loop)
{
	handshake->loop = loop;
	if (handshake->tls)
		SSL_CTX_up_ref(handshake->tls);
	handshake->event =
	    must(event_new(loop->base, handshake->transport.fd, EV_READ, step, handshake));
	event_active(handshake->event, EV_READ, 0);
}
