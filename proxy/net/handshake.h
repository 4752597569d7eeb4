/* What comes on a new connection before its first frame: a PROXY header, and a TLS handshake. */
#ifndef PROXY_NET_HANDSHAKE_H
#define PROXY_NET_HANDSHAKE_H

#include "proxy/base/address.h"
#include "proxy/net/loop.h"
#include "proxy/net/tls.h"

enum handshake_result {
	HANDSHAKE_DONE,
	HANDSHAKE_ABANDONED, /* the peer left, or was only a load balancer's probe */
	HANDSHAKE_FAILED,
};

struct handshake {
	/* The owner sets these. */
	struct transport transport; /* plain at first */
	struct endpoint peer;       /* a PROXY header replaces it */
	bool has_header;
	const range_list *allowed; /* may be NULL or empty, for all */
	SSL_CTX *tls;              /* may be NULL; the handshake takes its own reference */
	const char *host;
	bool verify_host;
	msec deadline;
	/* The owner gets the transport in every case, and may free the handshake. */
	void (*done)(struct handshake *handshake, enum handshake_result result, const char *why);

	struct loop *loop;
	struct event *event;
	struct sink header;
	bool peer_accepted;
};

/* `done` is never called from inside this. */
void handshake_start(struct handshake *handshake, struct loop *loop);
/* Stops a handshake that is not done. The transport stays open. */
void handshake_cancel(struct handshake *handshake);

#endif
