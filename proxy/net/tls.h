/* TLS as a transport. Its contexts come from auth/certificates.h. */
#ifndef PROXY_NET_TLS_H
#define PROXY_NET_TLS_H

#include <openssl/ssl.h>

#include "proxy/base/util.h"
#include "proxy/net/transport.h"

#define TLS_RECORD_SIZE (16 * KIB)
/* OpenSSL does not say how much it has read ahead, but its buffer is little more than a record. */
#define TLS_READ_AHEAD (TLS_RECORD_SIZE + KIB)

enum tls_progress {
	TLS_HANDSHAKE_DONE,
	TLS_HANDSHAKE_READS,
	TLS_HANDSHAKE_WRITES,
	TLS_HANDSHAKE_ENDED, /* the peer has gone */
	TLS_HANDSHAKE_FAILED,
};

/* Takes over a plain transport. `host` names the server, or is NULL if this end is the server. */
struct transport transport_tls(struct transport plain, SSL_CTX *context, const char *host,
                               bool verify_host);
/* Call it until it is DONE, before any other use. ENDED and FAILED set `why`. */
enum tls_progress tls_handshake(struct transport *transport, struct reason *why);
/* The name that a client has asked for in its handshake, or NULL. */
const char *tls_server_name(const struct transport *transport);
/* The subject of its certificate, as RFC 2253 and Kafka write it, or NULL. The caller frees it. */
char *tls_peer_subject(const struct transport *transport);

#endif
