/* TLS as a transport. Its contexts come from auth/certificates.h. */
#ifndef PROXY_NET_TLS_H
#define PROXY_NET_TLS_H

#include <openssl/ssl.h>

#include "proxy/base/util.h"
#include "proxy/net/transport.h"

enum handshake {
	HANDSHAKE_DONE,
	HANDSHAKE_READS,
	HANDSHAKE_WRITES,
	HANDSHAKE_ENDED, /* the peer has gone */
	HANDSHAKE_FAILED,
};

/* Takes over a plain transport. `host` is the server's name or address, or NULL to be the server.
 */
struct transport transport_tls(struct transport plain, SSL_CTX *context, const char *host,
                               bool verify_host);
/* Call it until it is DONE, before any other use. ENDED and FAILED set `why`. */
enum handshake tls_handshake(struct transport *transport, struct reason *why);

#endif
