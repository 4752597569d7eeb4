#include "proxy/config/security.h"

#include <xxhash.h>

#include "proxy/config/options.h"

/*
 * A key that would be ignored is refused: whoever set it believes that the connection is protected.
 */
static bool check_keys_apply(enum section_kind kind, const struct section *section, bool overrides,
                             int protocol, struct reason *why)
{
	for (const struct option_row *row = option_rows; row < option_rows + option_count; row++) {
		if (row->section == kind && option_is_override(row) == overrides &&
		    (row->needs & ~protocol) && option_given(row, section))
			return fail(why,
			            "%s has no effect unless %ssecurity.protocol is %s or SASL_SSL",
			            row->key, overrides ? OVERRIDE_PREFIX : "",
			            row->needs == USES_TLS ? "SSL" : "SASL_PLAINTEXT");
	}
	return true;
}

/* --- The cluster's side --- */

static char *text_or(char *own, char *inherited)
{
	return own ? own : inherited;
}

static int choice_or(int own, int inherited)
{
	return own == INHERITED ? inherited : own;
}

/* A key goes with its certificate, and a password file stands for the password. */
static struct access merge(const struct access *own, const struct access *base)
{
	struct access access = own->tls.certificate ? *own : *base;
	const struct access *secret = own->password || own->password_file ? own : base;

	access.bootstrap = own->bootstrap.count > 0 ? own->bootstrap : base->bootstrap;
	access.protocol = choice_or(own->protocol, base->protocol);
	access.tls.ca = text_or(own->tls.ca, base->tls.ca);
	access.tls.key = text_or(own->tls.key, access.tls.key);
	access.tls.key_password = text_or(own->tls.key_password, base->tls.key_password);
	access.tls.verify_host = choice_or(own->tls.verify_host, base->tls.verify_host);
	access.mechanism = choice_or(own->mechanism, base->mechanism);
	access.username = text_or(own->username, base->username);
	access.password = secret->password;
	access.password_file = secret->password_file;
	if (!(access.protocol & USES_TLS))
		access.tls = (struct tls_config){0};
	if (!(access.protocol & USES_SASL))
		access.username = access.password = access.password_file = NULL;
	return access;
}

static bool check_access(const struct access *access, struct reason *why)
{
	if (access->tls.key && !access->tls.certificate)
		return fail(why, "ssl.key.location needs ssl.certificate.location");
	if (!(access->protocol & USES_SASL))
		return true;
	if (access->mechanism == INHERITED)
		return fail(why, "SASL to the brokers needs sasl.mechanism");
	if (!access->username || !(access->password || access->password_file))
		return fail(why, "SASL to the brokers needs sasl.username, and sasl.password or "
		                 "sasl.password.file; with sasl.passthrough too, as a user without "
		                 "ACLs will do for finding the brokers");
	return !(access->password && access->password_file) ||
	       fail(why, "set sasl.password or sasl.password.file, not both");
}

static bool same_text(const char *a, const char *b)
{
	return a == b || (a && b && strcmp(a, b) == 0);
}

bool security_same_login(const struct access *a, const struct access *b)
{
	bool same = a->bootstrap.count == b->bootstrap.count;

	for (int32_t i = 0; same && i < a->bootstrap.count; i++)
		same = a->bootstrap.items[i].port == b->bootstrap.items[i].port &&
		       same_text(a->bootstrap.items[i].host, b->bootstrap.items[i].host);
	return same && a->protocol == b->protocol && a->mechanism == b->mechanism &&
	       a->tls.verify_host == b->tls.verify_host && same_text(a->username, b->username);
}

static bool same_access(const struct access *a, const struct access *b)
{
	return security_same_login(a, b) && same_text(a->tls.ca, b->tls.ca) &&
	       same_text(a->tls.certificate, b->tls.certificate) &&
	       same_text(a->password, b->password) && same_text(a->password_file, b->password_file);
}

/*
 * The name stays the same when listeners are renamed or reordered, unless two have to be told
 * apart.
 */
static void name_principal(const struct config *config, struct principal_config *principal)
{
	const struct access *access = &principal->access;
	const char *certificate = access->tls.certificate,
	           *listener = principal->listener->section.name;
	char *name = principal->name;

	if (access->username)
		snprintf(name, sizeof(principal->name), "%.80s", access->username);
	else if (certificate)
		snprintf(name, sizeof(principal->name), "certificate-%08x",
		         XXH32(certificate, strlen(certificate), 0));
	for (char *mark; (mark = strchr(name, PASSTHROUGH_MARK));)
		*mark = '_';
	for (const struct principal_config *other = config->principals.items; other < principal;
	     other++) {
		if (strcmp(other->name, name) == 0)
			snprintf(name + strlen(name), sizeof(principal->name) - strlen(name),
			         "+%08x", XXH32(listener, strlen(listener), 0));
	}
}

static int principal_for(struct config *config, const struct listener_config *listener,
                         const struct access *access)
{
	int index = 0;

	while (index < config->principals.count &&
	       !same_access(&config->principals.items[index].access, access))
		index++;
	if (index == config->principals.count) {
		config->principals.items[config->principals.count++] =
		    (struct principal_config){.listener = listener, .access = *access};
		name_principal(config, &config->principals.items[index]);
	}
	return index;
}

/* --- The clients' side --- */

static bool check_tls(const struct listener_config *listener, struct reason *why)
{
	const struct tls_config *tls = &listener->tls;

	if ((listener->protocol & USES_TLS) && !tls->certificate)
		return fail(why, "a listener with TLS needs ssl.certificate.location");
	if (tls->client_auth == CLIENT_AUTH_REQUIRED && !tls->ca)
		return fail(
		    why,
		    "ssl.client.auth = required needs TLS, and the clients' CA in ssl.ca.location");
	if (tls->client_auth == CLIENT_AUTH_NONE && (tls->ca || tls->crl))
		return fail(why, "a listener's ssl.ca.location and ssl.crl.location have no effect "
		                 "without ssl.client.auth = required");
	return true;
}

static bool finish_sasl(struct listener_config *listener, const struct access *access,
                        struct reason *why)
{
	int possible = listener->passthrough ? 1 << MECHANISM_PLAIN : (1 << MECHANISM_COUNT) - 1;

	if (listener->passthrough && !(listener->protocol & access->protocol & USES_SASL))
		return fail(why, "sasl.passthrough needs SASL on the listener and to the brokers");
	if ((listener->protocol & USES_SASL) && !listener->passthrough == !listener->users_file)
		return fail(
		    why,
		    "a listener with SASL needs either sasl.users.file or sasl.passthrough = true");
	if (listener->mechanisms & ~possible)
		return fail(
		    why, "sasl.passthrough works only with PLAIN, since SCRAM hides the password");
	if (!listener->mechanisms)
		listener->mechanisms = possible;
	return true;
}

static bool check_exposure(const struct listener_config *listener, const struct access *access,
                           struct reason *why)
{
	bool lends = access->username || access->tls.certificate;
	bool guarded = listener->allow.count > 0 || (listener->protocol & USES_SASL) ||
	               listener->tls.client_auth == CLIENT_AUTH_REQUIRED;

	if (!listener->proxy_protocol != !listener->balancers.count)
		return fail(why, "proxy.protocol = v2 and proxy.protocol.from go together, since "
		                 "whoever may send the header can claim any address");
	if (lends && !guarded &&
	    (listener->proxy_protocol || !host_is_loopback(listener->listen.host)))
		return fail(
		    why,
		    "listener \"%s\" would lend its Kafka credentials to anyone who can reach it; "
		    "set allow, or authenticate its clients by SASL or ssl.client.auth",
		    listener->section.name);
	return true;
}

bool security_finish(struct config *config, struct listener_config *listener,
                     const struct section **blamed, struct reason *why)
{
	const struct cluster_config *cluster = &config->cluster;
	struct access access = merge(&listener->cluster, &cluster->access);

	*blamed = &cluster->section;
	if (!check_keys_apply(SECTION_CLUSTER, &cluster->section, false, cluster->access.protocol,
	                      why) ||
	    !check_access(&access, why))
		return false;
	*blamed = &listener->section;
	listener->principal = principal_for(config, listener, &access);
	listener->principal_name = config->principals.items[listener->principal].name;
	return check_keys_apply(SECTION_LISTENER, &listener->section, false, listener->protocol,
	                        why) &&
	       check_keys_apply(SECTION_LISTENER, &listener->section, true, access.protocol, why) &&
	       check_tls(listener, why) && finish_sasl(listener, &access, why) &&
	       check_exposure(listener, &access, why);
}
