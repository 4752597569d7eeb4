#include "proxy/auth/keyring.h"

#include <sys/prctl.h>
#include <sys/resource.h>

#include "proxy/auth/certificates.h"
#include "proxy/auth/users.h"
#include "proxy/base/file.h"
#include "proxy/config/sni.h"
#include "proxy/net/library_memory.h"

static char *read_secret(const char *path, struct reason *why)
{
	char *text = file_read_text(path, why);
	size_t len = text ? strcspn(text, "\r\n") : 0;

	if (len > 0) {
		explicit_bzero(text + len, strlen(text + len));
		return text;
	}
	if (text)
		fail(why, "the first line of %s is empty", path);
	free_secret(text);
	return NULL;
}

static bool load_principal(struct principal_config *principal, struct reason *why)
{
	const struct access *access = &principal->access;
	const char *secret = access->password ? access->password : access->oauth.secret;
	const char *file =
	    access->password_file ? access->password_file : access->oauth.secret_file;

	if (secret)
		principal->password = xstrdup(secret);
	if (file && !(principal->password = read_secret(file, why)))
		return fail(why, "%s: %s",
		            access->password_file ? "sasl.password.file"
		                                  : "sasl.oauthbearer.client.secret.file",
		            why->text);
	return !(access->protocol & USES_TLS) ||
	       (principal->tls = certificates_for_brokers(&access->tls, why));
}

static bool load_listener(struct listener_config *listener, struct reason *why)
{
	if (listener->users_file && !(listener->users = users_load(listener->users_file, why)))
		return fail(why, "sasl.users.file: %s", why->text);
	return !(listener->protocol & USES_TLS) ||
	       (listener->tls_context = certificates_for_listener(&listener->tls, why));
}

static bool has_secrets(const struct config *config)
{
	bool any = config_has_fleet(config);

	EACH(principal, config->principals)
		any |= *principal->name != '\0';
	EACH(listener, config->listeners)
		any |= listener->protocol != 0;
	return any;
}

/* The limit alone does not stop a dump that the kernel pipes to a program. */
static void forbid_core_dumps(void)
{
	setrlimit(RLIMIT_CORE, &(struct rlimit){0});
	prctl(PR_SET_DUMPABLE, 0);
}

char *keyring_fleet_secret(const struct fleet_config *fleet, struct reason *why)
{
	char *secret =
	    fleet->secret ? xstrdup(fleet->secret) : read_secret(fleet->secret_file, why);

	if (secret && strlen(secret) >= FLEET_SECRET_MIN)
		return secret;
	if (secret)
		fail(why, "it has fewer than %d characters; \"openssl rand -hex 32\" makes one",
		     FLEET_SECRET_MIN);
	fail(why, "the secret of [fleet]: %s", why->text);
	free_secret(secret);
	return NULL;
}

static bool check_fleet(const struct config *config, struct reason *why)
{
	char *secret = config_has_fleet(config) ? keyring_fleet_secret(&config->fleet, why) : NULL;
	bool ok = secret || !config_has_fleet(config);

	free_secret(secret);
	return ok;
}

bool keyring_load(struct config *config, struct reason *why)
{
	library_memory_count_openssl();
	if (has_secrets(config))
		forbid_core_dumps();
	EACH(principal, config->principals) {
		if (!load_principal(principal, why))
			return fail(why, "the cluster settings of [%s %s]: %s",
			            principal_kind(principal), principal->section->name, why->text);
	}
	EACH(listener, config->listeners) {
		if (!load_listener(listener, why))
			return fail(why, "[listener %s]: %s", listener->section.name, why->text);
	}
	return check_fleet(config, why);
}

void keyring_warn(const struct config *config)
{
	struct reason why;

	EACH(listener, config->listeners) {
		if (listener->routing != ROUTING_SNI ||
		    certificates_cover(listener->tls_context,
		                       sni_host_of(listener, INT32_MAX).text))
			continue;
		fail(&why,
		     "the certificate does not cover every name of the form %s; clients cannot "
		     "reach a broker that it lacks, so use a wildcard",
		     listener->advertised_host);
		config_warn_at(config, &listener->section, &why);
	}
}

void keyring_free(struct config *config)
{
	EACH(principal, config->principals) {
		SSL_CTX_free(principal->tls);
		free_secret(principal->password);
		principal->tls = NULL;
		principal->password = NULL;
	}
	EACH(listener, config->listeners) {
		SSL_CTX_free(listener->tls_context);
		users_free(listener->users);
		listener->tls_context = NULL;
		listener->users = NULL;
	}
}
