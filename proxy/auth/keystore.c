#include "proxy/auth/keystore.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/pkcs12.h>
#include <openssl/provider.h>

static bool unpack(struct keystore *store, PKCS12 *file, const char *password)
{
	/* Java 8 encrypts with RC2, which OpenSSL keeps among its legacy ciphers. */
	OSSL_PROVIDER *legacy = OSSL_PROVIDER_try_load(NULL, "legacy", true);
	bool ok = PKCS12_parse(file, password, &store->key, &store->certificate, &store->others);

	if (legacy)
		OSSL_PROVIDER_unload(legacy);
	return ok;
}

bool keystore_read(struct keystore *store, const char *kind, const char *path, const char *password,
                   struct reason *why)
{
	FILE *stream = fopen(path, "re");

	*store = (struct keystore){0};
	if (!stream)
		return fail(why, "ssl.%s.location: cannot read %s: %s", kind, path,
		            strerror(errno));

	PKCS12 *file = d2i_PKCS12_fp(stream, NULL);
	bool ok = file && unpack(store, file, password);
	if (!file)
		fail(
		    why,
		    "ssl.%s.location: %s is not PKCS #12; \"keytool -importkeystore -deststoretype "
		    "pkcs12\" converts a JKS file, and PEM goes in ssl.ca.location or "
		    "ssl.certificate.location",
		    kind, path);
	else if (!ok)
		fail(why, "cannot open %s, since ssl.%s.password is %s", path, kind,
		     password ? "wrong, or its cipher is unknown" : "not set");
	PKCS12_free(file);
	fclose(stream);
	ERR_clear_error();
	return ok;
}

void keystore_free(struct keystore *store)
{
	EVP_PKEY_free(store->key);
	X509_free(store->certificate);
	sk_X509_pop_free(store->others, X509_free);
}
