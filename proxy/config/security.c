#include "proxy/config/security.h"

#include <xxhash.h>

#include "proxy/config/access.h"
#include "proxy/config/options.h"
#include "proxy/config/subject.h"

/*
 * A key that would be ignored is refused: whoever set it believes that the connection is protected.
 */
static bool check_keys_apply(enum section_kind kind, const struct section *section, bool overrides,
                             const struct access *access, struct reason *why)
{
	const char *prefix = overrides ? OVERRIDE_PREFIX : "";

	for (const struct option_row *row = option_rows; row < option_rows + option_count; row++) {
		if (row->section != kind || option_is_override(row) != overrides ||
		    !option_given(row, section))
			continue;
		if (row->needs & ~access->protocol)
			return fail(
			    why, "%s has no effect unless %ssecurity.protocol is %s or SASL_SSL",
			    row->key, prefix, row->needs == USES_TLS ? "SSL" : "SASL_PLAINTEXT");
		if (row->mechanisms && mechanism_is(access->mechanism, ~row->mechanisms))
			return fail(why, "%s has no effect with %ssasl.mechanism = %s", row->key,
			            prefix, mechanism_names[access->mechanism]);
	}
	return true;
}

/* --- The cluster's side --- */

static void add_suffix(struct principal_config *principal, uint32_t seed)
{
	const char *section = principal->section->name;
	size_t len = strlen(principal->name);

	snprintf(principal->name + len, sizeof(principal->name) - len, "+%08x",
	         XXH32(section, strlen(section), seed));
}

/*
 * A listener's principal keeps its name when listeners are renamed or reordered, unless two have to
 * be told apart. A user's name depends on no other section, since users come and go.
 */
static struct principal_config *add_principal(struct config *config, const struct section *section,
                                              bool is_for_user, const struct access *access)
{
	struct principal_config *principal = &config->principals.items[config->principals.count];

	*principal = (struct principal_config){
	    .section = section, .is_for_user = is_for_user, .access = *access};
	access_name(access, principal->name);
	if (is_for_user || config_principal(config, principal->name))
		add_suffix(principal, is_for_user);
	config->principals.count++;
	return principal;
}

static int principal_for(struct config *config, const struct listener_config *listener,
                         const struct access *access)
{
	int index = 0;

	while (index < config->principals.count &&
	       !access_equal(&config->principals.items[index].access, access))
		index++;
	if (index == config->principals.count)
		add_principal(config, &listener->section, false, access);
	return index;
}

/* --- The clients' side --- */

static bool check_tls(const struct listener_config *listener, struct reason *why)
{
	const struct tls_config *tls = &listener->tls;

	if ((listener->protocol & USES_TLS) && !tls_identity(tls))
		return fail(why, "a listener with TLS needs ssl.certificate.location, or "
		                 "ssl.keystore.location");
	if (tls->client_auth != CLIENT_AUTH_NONE && !tls_trust(tls))
		return fail(
		    why,
		    "ssl.client.auth = required needs TLS, and the clients' CA in ssl.ca.location");
	if (tls->client_auth == CLIENT_AUTH_NONE && (tls_trust(tls) || tls->crl))
		return fail(why, "a listener's ssl.ca.location and ssl.crl.location have no effect "
		                 "without ssl.client.auth = required");
	return access_check_files(tls, why);
}

/* Whether its clients have a name that a [user] can match. */
static bool knows_names(const struct listener_config *listener)
{
	return listener->users_file ||
	       (listener->tls.client_auth != CLIENT_AUTH_NONE && !listener->passthrough);
}

static bool finish_sasl(struct listener_config *listener, const struct access *access,
                        struct reason *why)
{
	int possible = listener->passthrough ? 1 << MECHANISM_PLAIN | WITH_TOKEN : WITH_PASSWORD;

	if (listener->passthrough && !(listener->protocol & access->protocol & USES_SASL))
		return fail(why, "sasl.passthrough needs SASL on the listener and to the brokers");
	if ((listener->protocol & USES_SASL) && !listener->passthrough == !listener->users_file)
		return fail(
		    why,
		    "a listener with SASL needs either sasl.users.file or sasl.passthrough = true");
	if (listener->mechanisms & ~possible)
		return fail(why,
		            listener->passthrough
		                ? "sasl.passthrough works only with PLAIN and OAUTHBEARER, since "
		                  "SCRAM hides the password"
		                : "OAUTHBEARER from clients needs sasl.passthrough = true, since "
		                  "the cluster judges the tokens");
	if (!listener->mechanisms)
		listener->mechanisms =
		    access->mechanism == MECHANISM_OAUTHBEARER ? possible : possible & ~WITH_TOKEN;
	return !listener->requires_user || knows_names(listener) ||
	       fail(why, "user.required needs sasl.users.file or ssl.client.auth");
}

static bool check_exposure(const struct listener_config *listener, const struct access *access,
                           struct reason *why)
{
	bool lends = (access->protocol & USES_SASL) || tls_identity(&access->tls);
	bool guarded = listener->allow.count > 0 || (listener->protocol & USES_SASL) ||
	               listener->requires_user || listener->tls.client_auth == CLIENT_AUTH_REQUIRED;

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
	struct access access = access_merge(&listener->cluster, &cluster->access);

	*blamed = &cluster->section;
	if (!check_keys_apply(SECTION_CLUSTER, &cluster->section, false, &cluster->access, why) ||
	    !access_check(&access, why))
		return false;
	*blamed = &listener->section;
	listener->principal = principal_for(config, listener, &access);
	listener->principal_name = config->principals.items[listener->principal].name;
	return check_keys_apply(SECTION_LISTENER, &listener->section, false,
	                        &(struct access){.protocol = listener->protocol}, why) &&
	       check_keys_apply(SECTION_LISTENER, &listener->section, true, &access, why) &&
	       check_tls(listener, why) && finish_sasl(listener, &access, why) &&
	       check_exposure(listener, &access, why);
}

/* --- Users --- */

static bool can_be_matched(const struct config *config, const struct user_config *user)
{
	EACH(listener, config->listeners) {
		if (knows_names(listener) &&
		    (!user->listener || strcmp(user->listener, listener->section.name) == 0))
			return true;
	}
	return false;
}

bool security_finish_user(struct config *config, struct user_config *user, struct reason *why)
{
	struct access access = access_merge(&user->cluster, &config->cluster.access);

	user->subject = subject_normalise(user->section.name);
	if (config->users.count > USERS_MAX)
		return fail(why, "there are more than %d [user] sections", USERS_MAX);
	if (!can_be_matched(config, user))
		return fail(why,
		            "a [user] needs a listener%s with sasl.users.file or ssl.client.auth",
		            user->listener ? " of that name" : "");
	if (!check_keys_apply(SECTION_USER, &user->section, true, &access, why))
		return false;
	if (!access_names_login(&user->cluster, &access))
		return fail(why,
		            "a [user] needs a login of its own, such as cluster.sasl.username; a "
		            "certificate counts only where the brokers want no SASL");
	if (!access_check(&access, why))
		return false;
	user->principal_name = add_principal(config, &user->section, true, &access)->name;
	return config_principal(config, user->principal_name)->section == &user->section ||
	       fail(why, "its principal has the same name as another; rename one of them");
}
