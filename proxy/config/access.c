#include "proxy/config/access.h"

#include <ctype.h>
#include <xxhash.h>

#include <config.h>

/* --- Overrides --- */

static char *text_or(char *own, char *inherited)
{
	return own ? own : inherited;
}

static int choice_or(int own, int inherited)
{
	return own == INHERITED ? inherited : own;
}

/* A key goes with its certificate, and a file of either format replaces one of the other. */
static struct tls_config merge_tls(const struct tls_config *own, const struct tls_config *base)
{
	struct tls_config tls = tls_identity(own) ? *own : *base;
	const struct tls_config *trust = tls_trust(own) ? own : base;

	tls.ca = trust->ca;
	tls.truststore = trust->truststore;
	tls.truststore_password = text_or(own->truststore_password, base->truststore_password);
	tls.key = text_or(own->key, tls.key);
	tls.key_password = text_or(own->key_password, base->key_password);
	tls.keystore_password = text_or(own->keystore_password, base->keystore_password);
	tls.verify_host = choice_or(own->verify_host, base->verify_host);
	return tls;
}

static struct oauth_config merge_oauth(const struct oauth_config *own,
                                       const struct oauth_config *base)
{
	struct oauth_config oauth = own->url || own->file || own->command ? *own : *base;
	const struct oauth_config *secret = own->secret || own->secret_file ? own : base;

	oauth.extensions = text_or(own->extensions, base->extensions);
	if (own->file || own->command)
		return oauth;
	oauth.client_id = text_or(own->client_id, base->client_id);
	oauth.secret = secret->secret;
	oauth.secret_file = secret->secret_file;
	oauth.scope = text_or(own->scope, base->scope);
	oauth.ca = text_or(own->ca, base->ca);
	return oauth;
}

struct access access_merge(const struct access *own, const struct access *base)
{
	const struct access *secret = own->password || own->password_file ? own : base;
	struct access access = {
	    .bootstrap = own->bootstrap.count > 0 ? own->bootstrap : base->bootstrap,
	    .protocol = choice_or(own->protocol, base->protocol),
	    .mechanism = choice_or(own->mechanism, base->mechanism),
	};

	if (access.protocol & USES_TLS)
		access.tls = merge_tls(&own->tls, &base->tls);
	if (!(access.protocol & USES_SASL))
		access.mechanism = INHERITED;
	if (mechanism_is(access.mechanism, WITH_PASSWORD)) {
		access.username = text_or(own->username, base->username);
		access.password = secret->password;
		access.password_file = secret->password_file;
	}
	if (mechanism_is(access.mechanism, WITH_TOKEN))
		access.oauth = merge_oauth(&own->oauth, &base->oauth);
	if (mechanism_is(access.mechanism, WITH_KEYTAB))
		access.kerberos = (struct kerberos_config){
		    .principal = text_or(own->kerberos.principal, base->kerberos.principal),
		    .keytab = text_or(own->kerberos.keytab, base->kerberos.keytab),
		    .service = text_or(own->kerberos.service, base->kerberos.service)};
	return access;
}

/* --- Checks --- */

bool access_next_extension(struct cursor *list, struct span *name, struct span *value)
{
	if (cursor_left(list) == 0)
		return false;

	struct cursor pair = cursor_over(cursor_until(list, ','));
	*name = span_trim(cursor_until(&pair, '='));
	*value = span_trim(cursor_rest(&pair));
	name->len = value->len > 0 ? name->len : 0;
	return true;
}

static bool consists_of(struct span text, int (*is_allowed)(int))
{
	for (size_t i = 0; i < text.len; i++) {
		if (!is_allowed(text.data[i]))
			return false;
	}
	return text.len > 0;
}

static bool check_extensions(const char *text, struct reason *why)
{
	struct cursor list = cursor_over(span_of(text ? text : ""));
	struct span name, value;

	while (access_next_extension(&list, &name, &value)) {
		if (!consists_of(name, isalpha) || !consists_of(value, isprint) ||
		    span_equal(name, span_of("auth")))
			return fail(why, "sasl.oauthbearer.extensions is a list of NAME=VALUE, in "
			                 "which a name has only letters and is not \"auth\"");
	}
	return true;
}

static bool check_endpoint(const struct oauth_config *oauth, struct reason *why)
{
	if (strncasecmp(oauth->url, "https://", strlen("https://")) != 0 &&
	    strncasecmp(oauth->url, "http://", strlen("http://")) != 0)
		return fail(why, "sasl.oauthbearer.token.endpoint.url must begin with https:// or "
		                 "http://; for a file, set sasl.oauthbearer.token.file");

	const char *host = strstr(oauth->url, "//") + strlen("//");
	if (memchr(host, '@', strcspn(host, "/?")))
		return fail(why,
		            "sasl.oauthbearer.token.endpoint.url must not hold a name or password");
	if (!oauth->client_id || !oauth->secret == !oauth->secret_file)
		return fail(why, "a token endpoint needs sasl.oauthbearer.client.id, and either "
		                 "sasl.oauthbearer.client.secret or its .file");
	return HAVE_CURL || fail(why, "this oncegate was built without libcurl, so it can take "
	                              "tokens only from a file or a command");
}

static bool check_oauth(const struct oauth_config *oauth, struct reason *why)
{
	if (!oauth->url + !oauth->file + !oauth->command != 2)
		return fail(why, "OAUTHBEARER needs one of sasl.oauthbearer.token.endpoint.url, "
		                 "sasl.oauthbearer.token.file and sasl.oauthbearer.token.command");
	if (!oauth->url &&
	    (oauth->client_id || oauth->secret || oauth->secret_file || oauth->scope || oauth->ca))
		return fail(why,
		            "an OAuth client's ID, secret, scope and CA have no effect without "
		            "sasl.oauthbearer.token.endpoint.url");
	return (!oauth->url || check_endpoint(oauth, why)) &&
	       check_extensions(oauth->extensions, why);
}

static bool check_kerberos(const struct kerberos_config *kerberos, struct reason *why)
{
	if (!kerberos->principal || !kerberos->keytab)
		return fail(why, "GSSAPI needs sasl.kerberos.principal and sasl.kerberos.keytab");
	return HAVE_KERBEROS || fail(why, "this oncegate was built without Kerberos");
}

static bool check_password(const struct access *access, struct reason *why)
{
	if (!access->username || !(access->password || access->password_file))
		return fail(why, "SASL to the brokers needs sasl.username, and sasl.password or "
		                 "sasl.password.file; with sasl.passthrough too, as a user without "
		                 "ACLs will do for finding the brokers");
	return !(access->password && access->password_file) ||
	       fail(why, "set sasl.password or sasl.password.file, not both");
}

bool access_check_files(const struct tls_config *tls, struct reason *why)
{
	if (tls->certificate && tls->keystore)
		return fail(why, "set ssl.certificate.location or ssl.keystore.location, not both");
	if (tls->ca && tls->truststore)
		return fail(why, "set ssl.ca.location or ssl.truststore.location, not both");
	return !tls->key || tls->certificate ||
	       fail(why, "ssl.key.location needs ssl.certificate.location");
}

bool access_check(const struct access *access, struct reason *why)
{
	if (!access_check_files(&access->tls, why))
		return false;
	if (!(access->protocol & USES_SASL))
		return true;
	if (access->mechanism == INHERITED)
		return fail(why, "SASL to the brokers needs sasl.mechanism");
	if (access->mechanism == MECHANISM_OAUTHBEARER)
		return check_oauth(&access->oauth, why);
	if (access->mechanism == MECHANISM_GSSAPI)
		return check_kerberos(&access->kerberos, why);
	return check_password(access, why);
}

/* --- Identity --- */

static const char *login_name(const struct access *access)
{
	return text_or(access->username,
	               text_or(access->oauth.client_id, access->kerberos.principal));
}

static const char *token_source(const struct access *access)
{
	return text_or(access->oauth.file, access->oauth.command);
}

bool access_names_login(const struct access *own, const struct access *merged)
{
	if (merged->protocol & USES_SASL)
		return login_name(own) || token_source(own);
	return tls_identity(&own->tls);
}

void access_name(const struct access *access, char name[PRINCIPAL_NAME_MAX + 1])
{
	const char *source =
	    token_source(access) ? token_source(access) : tls_identity(&access->tls);

	*name = '\0';
	if (login_name(access))
		snprintf(name, PRINCIPAL_NAME_MAX + 1, "%.80s", login_name(access));
	else if (source)
		snprintf(name, PRINCIPAL_NAME_MAX + 1, "%s-%08x",
		         token_source(access) ? "token" : "certificate",
		         XXH32(source, strlen(source), 0));
	for (char *mark; (mark = strchr(name, PASSTHROUGH_MARK));)
		*mark = '_';
}

static bool same_text(const char *a, const char *b)
{
	return a == b || (a && b && strcmp(a, b) == 0);
}

bool access_same_login(const struct access *a, const struct access *b)
{
	bool same = a->bootstrap.count == b->bootstrap.count;

	for (int32_t i = 0; same && i < a->bootstrap.count; i++)
		same = a->bootstrap.items[i].port == b->bootstrap.items[i].port &&
		       same_text(a->bootstrap.items[i].host, b->bootstrap.items[i].host);
	return same && a->protocol == b->protocol && a->mechanism == b->mechanism &&
	       a->tls.verify_host == b->tls.verify_host &&
	       same_text(login_name(a), login_name(b)) &&
	       same_text(token_source(a), token_source(b));
}

static bool same_oauth(const struct oauth_config *a, const struct oauth_config *b)
{
	return same_text(a->url, b->url) && same_text(a->secret, b->secret) &&
	       same_text(a->secret_file, b->secret_file) && same_text(a->scope, b->scope) &&
	       same_text(a->ca, b->ca) && same_text(a->extensions, b->extensions);
}

bool access_equal(const struct access *a, const struct access *b)
{
	return access_same_login(a, b) && same_text(tls_trust(&a->tls), tls_trust(&b->tls)) &&
	       same_text(tls_identity(&a->tls), tls_identity(&b->tls)) &&
	       same_text(a->password, b->password) &&
	       same_text(a->password_file, b->password_file) && same_oauth(&a->oauth, &b->oauth) &&
	       same_text(a->kerberos.keytab, b->kerberos.keytab) &&
	       same_text(a->kerberos.service, b->kerberos.service);
}
