#include "proxy/net/tls.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <sys/socket.h>
#include <unistd.h>

#include "proxy/net/descriptors.h"

struct tls {
	SSL *ssl;
	bool ended;
	int error; /* an errno, or 0 for a clean end */
	char *why;
};

struct hint {
	long code;
	const char *for_server, *for_client;
};

/* By the result of verifying the peer's certificate. */
static const struct hint verification_hints[] = {
    {X509_V_ERR_CERT_HAS_EXPIRED, "the client needs a new one", "the broker needs a new one"},
    {X509_V_ERR_CERT_NOT_YET_VALID, "check both clocks", "check both clocks"},
    {X509_V_ERR_HOSTNAME_MISMATCH, NULL, "it must name the host that the broker advertises"},
    {X509_V_ERR_IP_ADDRESS_MISMATCH, NULL, "it must name the address that the broker advertises"},
    {X509_V_ERR_CERT_REVOKED, "the client needs a new one"},
    {X509_V_ERR_CRL_HAS_EXPIRED, "renew ssl.crl.location"},
    {X509_V_ERR_UNABLE_TO_GET_CRL, "ssl.crl.location needs a list from every CA that issues them"},
    {X509_V_ERR_INVALID_PURPOSE, "it is not for clients", "it is not for servers"},
};

/* By OpenSSL's reason. */
static const struct hint protocol_hints[] = {
    {SSL_R_WRONG_VERSION_NUMBER, "the client speaks plaintext, and must be set to SSL",
     "the broker does not speak TLS on that port; check security.protocol"},
    {SSL_R_UNSUPPORTED_PROTOCOL, "for an old client, lower ssl.min.version",
     "the broker needs TLS 1.2 or later"},
    {SSL_R_PEER_DID_NOT_RETURN_A_CERTIFICATE, "this listener has ssl.client.auth = required"},
    {SSL_R_TLSV1_ALERT_UNKNOWN_CA,
     "the client does not trust the CA of this listener's certificate",
     "the broker does not trust the CA of ssl.certificate.location"},
    {SSL_R_SSLV3_ALERT_CERTIFICATE_UNKNOWN,
     "the client refuses this listener's certificate; check its CA, names and dates",
     "the broker refuses ssl.certificate.location"},
    {SSL_R_SSLV3_ALERT_CERTIFICATE_EXPIRED, "renew ssl.certificate.location",
     "renew ssl.certificate.location"},
    {SSL_R_SSLV3_ALERT_BAD_CERTIFICATE,
     "the client refuses this listener's certificate; check its CA, names and dates",
     "the broker wants a certificate that it trusts in ssl.certificate.location"},
    {SSL_R_BINDER_DOES_NOT_VERIFY, "it has another secret or name in [fleet]"},
    {SSL_R_TLSV13_ALERT_CERTIFICATE_REQUIRED, NULL, "set ssl.certificate.location"},
};

static const char *find_hint(const SSL *ssl, const struct hint *hints, size_t count, long code,
                             const char *otherwise)
{
	for (size_t i = 0; i < count; i++) {
		const char *hint = SSL_is_server(ssl) ? hints[i].for_server : hints[i].for_client;

		if (hints[i].code == code && hint)
			return hint;
	}
	return otherwise;
}

static char *explain_protocol_error(const SSL *ssl)
{
	long verdict = SSL_get_verify_result(ssl);
	unsigned long error = ERR_peek_error();
	const char *reason = ERR_reason_error_string(error);
	const char *hint =
	    find_hint(ssl, protocol_hints, COUNT_OF(protocol_hints), ERR_GET_REASON(error), NULL);

	if (verdict != X509_V_OK)
		return xasprintf(
		    "its TLS certificate is refused (%s): %s",
		    X509_verify_cert_error_string(verdict),
		    find_hint(ssl, verification_hints, COUNT_OF(verification_hints), verdict,
		              "if its CA is to be trusted, add that to ssl.ca.location"));
	return xasprintf("TLS has failed (%s)%s%s", reason ? reason : "no reason given",
	                 hint ? ": " : "", hint ? hint : "");
}

/* Returns what SSL_get_error() does. Anything but a wish to wait ends the connection. */
static int note_failure(struct tls *tls, int result)
{
	int error = errno, kind = SSL_get_error(tls->ssl, result);

	if (kind == SSL_ERROR_WANT_READ || kind == SSL_ERROR_WANT_WRITE)
		return kind;
	if (!tls->ended) {
		tls->ended = true;
		tls->error = kind == SSL_ERROR_SSL ? EPROTO : kind == SSL_ERROR_SYSCALL ? error : 0;
		tls->why = tls->error == EPROTO ? explain_protocol_error(tls->ssl)
		                                : xstrdup(tls->error ? strerror(error)
		                                                     : "the connection was closed");
	}
	ERR_clear_error();
	return kind;
}

/* Reads until OpenSSL has nothing buffered, since the loop sees only what is in the socket. */
static ssize_t tls_read(struct transport *transport, void *to, size_t len)
{
	struct tls *tls = transport->state;
	size_t total = 0, got;

	while (total < len && !tls->ended) {
		if (!SSL_read_ex(tls->ssl, (uint8_t *)to + total, len - total, &got)) {
			note_failure(tls, 0);
			break;
		}
		total += got;
		/* A short record ends a write, and another read would nearly always find nothing.
		 */
		if (got < TLS_RECORD_SIZE && !SSL_has_pending(tls->ssl))
			break;
	}
	errno = tls->ended ? tls->error : EAGAIN;
	return total > 0 || errno == 0 ? (ssize_t)total : -1;
}

/* A write that has to wait is repeated with the same bytes or more, as OpenSSL demands. */
static ssize_t tls_write(struct transport *transport, const struct iovec *pieces, int count)
{
	struct tls *tls = transport->state;
	struct span record = {pieces->iov_base, TLS_RECORD_SIZE};
	uint8_t gathered[TLS_RECORD_SIZE];
	size_t sent;

	if (pieces->iov_len < TLS_RECORD_SIZE) {
		record = (struct span){gathered, 0};
		for (int i = 0; i < count && record.len < TLS_RECORD_SIZE; i++) {
			size_t len = MIN(pieces[i].iov_len, TLS_RECORD_SIZE - record.len);

			memcpy(gathered + record.len, pieces[i].iov_base, len);
			record.len += len;
		}
	}
	if (SSL_write_ex(tls->ssl, record.data, record.len, &sent))
		return (ssize_t)sent;

	/* What the peer sent before it left must still be read. */
	int error = errno;
	errno = SSL_get_error(tls->ssl, 0) == SSL_ERROR_WANT_WRITE ? EAGAIN
	        : error && error != EAGAIN                         ? error
	                                                           : EPIPE;
	ERR_clear_error();
	return -1;
}

static const char *tls_explain(const struct transport *transport)
{
	return ((const struct tls *)transport->state)->why;
}

static bool tls_pending(const struct transport *transport)
{
	return ((const struct tls *)transport->state)->ended;
}

static bool tls_holds_input(const struct transport *transport)
{
	return SSL_has_pending(((const struct tls *)transport->state)->ssl);
}

static size_t tls_unread(const struct transport *transport)
{
	return transport_socket_unread(transport) +
	       (tls_holds_input(transport) ? TLS_READ_AHEAD : 0);
}

static void tls_finish(struct transport *transport)
{
	struct tls *tls = transport->state;

	if (!tls->error)
		SSL_shutdown(tls->ssl);
	ERR_clear_error();
	shutdown(transport->fd, SHUT_WR);
}

static void tls_close(struct transport *transport)
{
	struct tls *tls = transport->state;

	SSL_free(tls->ssl);
	free(tls->why);
	free(tls);
	close(transport->fd);
	descriptors_count(-1);
}

static const struct transport_ops tls_ops = {
    .read = tls_read,
    .write = tls_write,
    .explain = tls_explain,
    .pending = tls_pending,
    .holds_input = tls_holds_input,
    .unread = tls_unread,
    .finish = tls_finish,
    .close = tls_close,
};

/* SNI is for names only. */
static void name_server(SSL *ssl, const char *host, bool verify_host)
{
	ASN1_OCTET_STRING *address = a2i_IPADDRESS(host);

	if (!address)
		SSL_set_tlsext_host_name(ssl, host);
	ASN1_OCTET_STRING_free(address);
	SSL_set_hostflags(ssl, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
	must(!verify_host || SSL_set1_host(ssl, host) ? ssl : NULL);
	ERR_clear_error();
}

struct transport transport_tls(struct transport plain, SSL_CTX *context, const char *host,
                               bool verify_host)
{
	struct tls *tls = xcalloc(1, sizeof(*tls));

	tls->ssl = must(SSL_new(context));
	must(SSL_set_fd(tls->ssl, plain.fd) ? tls : NULL);
	if (host) {
		name_server(tls->ssl, host, verify_host);
		SSL_set_connect_state(tls->ssl);
	} else {
		SSL_set_accept_state(tls->ssl);
	}
	return (struct transport){.ops = &tls_ops, .fd = plain.fd, .state = tls};
}

enum tls_progress tls_handshake(struct transport *transport, struct reason *why)
{
	struct tls *tls = transport->state;
	int result = SSL_do_handshake(tls->ssl);

	if (result == 1)
		return TLS_HANDSHAKE_DONE;

	int kind = note_failure(tls, result);
	if (!tls->ended)
		return kind == SSL_ERROR_WANT_READ ? TLS_HANDSHAKE_READS : TLS_HANDSHAKE_WRITES;
	fail(why, "%s", tls->why);
	return tls->error == EPROTO ? TLS_HANDSHAKE_FAILED : TLS_HANDSHAKE_ENDED;
}

const char *tls_server_name(const struct transport *transport)
{
	return SSL_get_servername(((const struct tls *)transport->state)->ssl,
	                          TLSEXT_NAMETYPE_host_name);
}

char *tls_peer_subject(const struct transport *transport)
{
	const X509 *certificate =
	    SSL_get0_peer_certificate(((const struct tls *)transport->state)->ssl);
	char *text = NULL;
	size_t len;

	if (!certificate)
		return NULL;

	FILE *out = must(open_memstream(&text, &len));
	X509_NAME_print_ex_fp(out, X509_get_subject_name(certificate), 0,
	                      XN_FLAG_RFC2253 & ~(unsigned long)ASN1_STRFLGS_ESC_MSB);
	fclose(out);
	return must(text);
}
