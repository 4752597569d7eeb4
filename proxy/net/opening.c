#include "proxy/net/opening.h"

#include <errno.h>
#include <event2/event.h>

#include "protocol/proxy_header.h"

void opening_cancel(struct opening *opening)
{
	event_free(opening->event);
	sink_free(&opening->header);
	SSL_CTX_free(opening->tls);
}

/* It takes no byte beyond the header, since those belong to TLS or to the first frame. */
static enum handshake read_header(struct opening *opening, struct reason *why)
{
	struct proxy_header header = {PROXY_HEADER_MIN_SIZE};
	struct sink *bytes = &opening->header;

	for (;;) {
		struct cursor in = cursor_over(sink_span(bytes));

		if (bytes->len >= PROXY_HEADER_MIN_SIZE && !proxy_header_read(&in, &header)) {
			fail(why, "%s", in.error);
			return HANDSHAKE_FAILED;
		}
		if (bytes->len == header.size)
			break;

		size_t missing = header.size - bytes->len;
		ssize_t got = opening->transport.ops->read(
		    &opening->transport, must(sink_room(bytes, missing)), missing);
		if (got <= 0)
			return got < 0 && (errno == EAGAIN || errno == EINTR) ? HANDSHAKE_READS
			                                                      : HANDSHAKE_ENDED;
		bytes->len += (size_t)got;
	}
	opening->has_header = false;
	if (header.has_source)
		opening->peer = (struct endpoint){header.ip, header.port};
	return header.has_source ? HANDSHAKE_DONE : HANDSHAKE_ENDED;
}

static bool admit(struct opening *opening, struct reason *why)
{
	if (opening->allowed && opening->allowed->count > 0 &&
	    !ranges_contain(opening->allowed, &opening->peer.ip))
		return fail(why, "its address is not in the listener's \"allow\"");
	if (opening->tls)
		opening->transport = transport_tls(opening->transport, opening->tls, opening->host,
		                                   opening->verify_host);
	return opening->admitted = true;
}

static enum handshake advance(struct opening *opening, struct reason *why)
{
	enum handshake result = opening->has_header ? read_header(opening, why) : HANDSHAKE_DONE;

	if (result != HANDSHAKE_DONE)
		return result;
	if (!opening->admitted && !admit(opening, why))
		return HANDSHAKE_FAILED;
	return opening->tls ? tls_handshake(&opening->transport, why) : HANDSHAKE_DONE;
}

static void step(evutil_socket_t fd, short what, void *argument)
{
	struct opening *opening = argument;
	struct reason why = {"the connection was closed"};
	enum handshake result = advance(opening, &why);
	bool waits = result == HANDSHAKE_READS || result == HANDSHAKE_WRITES;
	msec left = opening->deadline - clock_now();

	if (waits && left > 0) {
		event_assign(opening->event, opening->loop->base, fd,
		             result == HANDSHAKE_READS ? EV_READ : EV_WRITE, step, opening);
		event_add(opening->event, &(struct timeval){left / SECOND, left % SECOND * 1000});
		return;
	}
	if (waits)
		fail(&why, "its %s did not come in time",
		     opening->has_header ? "PROXY header" : "TLS handshake");
	opening_cancel(opening);
	opening->done(opening,
	              result == HANDSHAKE_DONE    ? OPENED
	              : result == HANDSHAKE_ENDED ? OPENING_ABANDONED
	                                          : OPENING_FAILED,
	              why.text);
}

void opening_start(struct opening *opening, struct loop *loop)
{
	opening->loop = loop;
	if (opening->tls)
		SSL_CTX_up_ref(opening->tls);
	opening->event = must(event_new(loop->base, opening->transport.fd, EV_READ, step, opening));
	event_active(opening->event, EV_READ, 0);
}
