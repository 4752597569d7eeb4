/*
 * The settings. A config is built whole and checked, and its settings never change afterwards; a
 * reload makes a new one. Nothing is global: code reads the config that it was handed or, for keys
 * that reload, the config_latest() of that.
 */
#ifndef PROXY_CONFIG_CONFIG_H
#define PROXY_CONFIG_CONFIG_H

#include <stdatomic.h>
#include <stdio.h>

#include "protocol/api.h"
#include "proxy/base/address.h"
#include "proxy/base/clock.h"

/* What every kind of section starts with. */
struct section {
	char *name;     /* the word after the kind, if it takes one */
	int line;       /* 0 if it is not in the file */
	uint64_t given; /* a bit for each of its rows in the option table */
};

struct broker_port {
	int32_t broker;
	uint16_t port;
};

typedef ARRAY_OF(struct address) address_list;
typedef ARRAY_OF(struct broker_port) port_map;
typedef ARRAY_OF(char *) name_list;

enum match_level {
	MATCH_UNACKNOWLEDGED,
	MATCH_TIMESTAMP,
	MATCH_CONTENT,
	MATCH_LEVELS,
};

enum {
	DEDUP_ON,
	DEDUP_OBSERVE,
};

enum {
	ACKS_OF_ALL,
	ACKS_OF_CLIENT,
};

struct retry_rules {
	enum match_level match;
	bool observe;
};

enum {
	LOG_FORMAT_TEXT,
	LOG_FORMAT_JSON,
};

/* A choice that a [topic] leaves to the listener. */
#define INHERITED (-1)

struct proxy_config {
	struct section section;
	char *state_dir;
	struct address admin; /* port 0 for none */
	char *resolv_conf;
	int64_t threads; /* 0 for one per processor */
	int64_t memory_limit;
	int64_t request_max_bytes, batch_max_bytes;
	int64_t max_connections;
	msec request_timeout, answer_timeout, delivery_timeout, drain_timeout;
	msec retry_window, login_timeout;
	int journal, learns;
	int64_t journal_size;
	int64_t id_capacity;
	int log_level, log_format;
	int64_t log_rate;
};

/* The bits of security.protocol. */
enum {
	USES_TLS = 1,
	USES_SASL = 2,
};

enum mechanism {
	MECHANISM_PLAIN,
	MECHANISM_SCRAM_256,
	MECHANISM_SCRAM_512,
	MECHANISM_OAUTHBEARER,
	MECHANISM_GSSAPI,
	MECHANISM_COUNT,
};

/* Sets of mechanisms, with a bit for each. */
enum {
	WITH_SCRAM = 1 << MECHANISM_SCRAM_256 | 1 << MECHANISM_SCRAM_512,
	WITH_PASSWORD = 1 << MECHANISM_PLAIN | WITH_SCRAM,
	WITH_TOKEN = 1 << MECHANISM_OAUTHBEARER,
	WITH_KEYTAB = 1 << MECHANISM_GSSAPI,
};

static inline bool mechanism_is(int mechanism, int set)
{
	return mechanism >= 0 && (set & 1 << mechanism);
}

enum client_auth {
	CLIENT_AUTH_NONE,
	CLIENT_AUTH_REQUIRED,
	CLIENT_AUTH_REQUESTED,
};

/* Paths and passwords may be NULL. */
struct tls_config {
	char *ca, *certificate, *key, *key_password, *crl;
	char *keystore, *keystore_password, *truststore, *truststore_password;
	int min_version; /* 0 for TLS 1.0, and so on */
	int client_auth;
	int verify_host;
};

/* The file with the own certificate, or NULL. */
static inline const char *tls_identity(const struct tls_config *tls)
{
	return tls->certificate ? tls->certificate : tls->keystore;
}

/* The file with the peers' CAs, or NULL. */
static inline const char *tls_trust(const struct tls_config *tls)
{
	return tls->ca ? tls->ca : tls->truststore;
}

struct oauth_config {
	char *url, *file, *command; /* where the token comes from; one is set */
	char *client_id, *secret, *secret_file, *scope, *ca;
	char *extensions; /* NAME=VALUE, with commas between */
};

struct kerberos_config {
	char *principal, *keytab, *service;
};

/* How to reach the cluster, and as whom. */
struct access {
	address_list bootstrap;
	int protocol;
	struct tls_config tls;
	int mechanism;
	char *username, *password, *password_file;
	struct oauth_config oauth;
	struct kerberos_config kerberos;
};

struct cluster_config {
	struct section section;
	struct access access;
};

#define PRINCIPAL_NAME_MAX 100
/* It stands between a principal's name and a user who is passed through. */
#define PASSTHROUGH_MARK ':'

/* An identity and addresses for the cluster. Listeners with equal settings share one. */
struct principal_config {
	char name[PRINCIPAL_NAME_MAX + 1]; /* as the journal knows it; empty without credentials */
	const struct section *section;     /* the first listener that has it, or its user */
	bool is_for_user;
	struct access access; /* borrowed from that section, and from [cluster] */

	/* From keyring_load(). */
	struct ssl_ctx_st *tls;
	char *password; /* or the client secret */
};

/* The word before the name of the principal's section. */
static inline const char *principal_kind(const struct principal_config *principal)
{
	return principal->is_for_user ? "user" : "listener";
}

struct api_set {
	bool has[API_KEY_COUNT];
};

enum {
	ROUTING_PORTS,
	ROUTING_SINGLE,
	ROUTING_SNI,
};

struct listener_config {
	struct section section;
	int index; /* among the listeners */
	/* The same listener in the config that first had it. Sessions and ports point to that. */
	const struct listener_config *origin;
	struct address listen;
	bool wildcard;
	int routing;
	char *advertised_host;
	int64_t advertised_port;
	port_map broker_ports;
	int retry_match, dedup, acks;
	int isolation, adopts;

	int protocol;
	struct tls_config tls;
	char *users_file;
	int mechanisms; /* a bit for each */
	int passthrough;
	char *subject_claim;
	int requires_user;
	struct api_set denied;
	range_list allow, balancers;
	int proxy_protocol;
	struct access cluster; /* only what it overrides */
	int principal;         /* an index */
	const char *principal_name;

	/* From keyring_load(). */
	struct ssl_ctx_st *tls_context;
	struct users *users;
};

#define USERS_MAX 1000

/* A client that has shown who it is, and has a principal of its own. */
struct user_config {
	struct section section; /* its name is a SASL user's, or a certificate's subject */
	char *listener;         /* may be NULL */
	struct access cluster;  /* only what it overrides */
	char *subject;          /* its name, as a certificate would have it */
	const char *principal_name;
};

/* Where a record has its ID. */
struct id_source {
	enum {
		ID_NONE,
		ID_KEY,
		ID_HEADER,
		ID_JSON,
	} kind;
	char *name; /* of the header, or the field's dotted path */
};

enum {
	SCOPE_INSTANCE,
	SCOPE_CLUSTER,
};

struct topic_config {
	struct section section;
	int retry_match, dedup, acks;
	struct id_source id;
	msec id_window;
	int id_scope, id_filter;
	char *id_header;
};

enum {
	COMMIT_PLAIN,
	COMMIT_TRANSACTION,
	COMMIT_DELAY,
	COMMIT_TRACE,
	COMMIT_OBSERVE,
};

#define TRACED_OUTPUTS_MAX 16

/* In `outputs` and `producer.client.id`, this stands for the group's name. */
#define GROUP_MARK "{group}"
/* The longest name that a glob takes. */
#define GROUP_NAME_MAX 255

/* A [group] section, or a link's copy of one; see groups.h. */
struct group_config {
	struct section section;
	int commit;
	name_list outputs;
	char *listener, *producer_client_id; /* either may be NULL */
	msec transaction_timeout, rewind_quiet;
	char *transactional_id_prefix;
	msec delay;
	int on_leave;
	struct id_source trace_id;
	bool is_copy;
};

#define FLEET_SECRET_MIN 32

struct fleet_config {
	struct section section;
	char *name;
	struct address listen;
	char *advertised_host;
	int64_t advertised_port;
	char *secret, *secret_file;
	msec session_timeout;

	/* From config_finish(). */
	char *topic; /* the group has the same name; NULL without a fleet */
	struct address advertised;
	struct listener_config listener; /* for the other instances; its index is -1 */
};

struct config {
	const char *file; /* borrowed from the arguments; NULL if there are only flags */
	struct proxy_config proxy;
	struct cluster_config cluster;
	struct fleet_config fleet;
	ARRAY_OF(struct listener_config) listeners;
	ARRAY_OF(struct user_config) users;
	ARRAY_OF(struct topic_config) topics;
	ARRAY_OF(struct group_config) groups;
	ARRAY_OF(struct principal_config) principals;
	bool has_ids;                                    /* some topic has message.id */
	bool has_stamps, has_cluster_ids, has_id_filter; /* likewise */
	bool has_links;                         /* some group has a section that makes links */
	bool has_observed, has_observed_traces; /* commit = observe, and that with a trace.id */

	/* See server/reload.h. */
	const struct config *_Atomic latest; /* set only in the first, and only by a reload */
	atomic_int refs;
	bool borrows_topics;
};

/*
 * Without a config_ref(), the results of these three are valid only until the calling thread
 * returns to its loop. [topic] sections are never freed while the proxy runs.
 */
static inline const struct config *config_latest(const struct config *config)
{
	const struct config *latest = config->latest;

	return latest ? latest : config;
}

/* Takes a listener's origin. NULL if a reload has removed or replaced the listener. */
static inline const struct listener_config *listener_current(const struct config *config,
                                                             const struct listener_config *origin)
{
	const struct config *latest = config->latest;

	if (origin->index < 0 || !latest)
		return origin;
	EACH(listener, latest->listeners) {
		if (listener->origin == origin)
			return listener;
	}
	return NULL;
}

/* The same for the last requests on such a listener, which must not use its keyring. */
static inline const struct listener_config *listener_latest(const struct config *config,
                                                            const struct listener_config *origin)
{
	const struct listener_config *current = listener_current(config, origin);

	return current ? current : origin;
}

static inline bool listener_is_for_fleet(const struct listener_config *listener)
{
	return listener->index < 0;
}

static inline bool config_has_fleet(const struct config *config)
{
	return config->fleet.topic;
}

enum section_kind {
	SECTION_PROXY,
	SECTION_CLUSTER,
	SECTION_LISTENER,
	SECTION_USER,
	SECTION_TOPIC,
	SECTION_GROUP,
	SECTION_FLEET,
	SECTION_KINDS,
};

struct config *config_new(void);
void config_free(struct config *config);
void config_print(const struct config *config, FILE *out);

/* Returns the section, with defaults, adding it if it is new. Earlier results become invalid. */
struct section *config_section(struct config *config, enum section_kind kind, const char *name);

/* Fills in what depends on other settings, and checks those that must agree. `file` may be NULL. */
MUST_CHECK bool config_finish(struct config *config, const char *file, struct reason *why);

/* Logs the settings that cannot work as written, but do not keep the proxy from serving. */
void config_warn(const struct config *config);
/* Logs one of those, after the section's file and line. */
void config_warn_at(const struct config *config, const struct section *section, struct reason *why);

/* Gives up its own [topic] sections for the equal ones of an older config. */
void config_borrow_topics(struct config *config, const struct config *lender);

/* The first section that matches, or NULL. These three go by the latest config. */
const struct topic_config *config_topic(const struct config *config, const char *topic);
struct retry_rules config_retry_rules(const struct config *config,
                                      const struct listener_config *listener, const char *topic);
bool config_keeps_acks(const struct config *config, const struct listener_config *listener,
                       const char *topic);

extern const char *const match_level_names[], *const mechanism_names[], *const commit_names[];

/* NULL if the config has none of that name. */
const struct principal_config *config_principal(const struct config *config, const char *name);
/* Likewise, or if the section is for another listener. */
const struct user_config *config_user(const struct config *config,
                                      const struct listener_config *listener, const char *name);

/* The port on which the listener serves a broker, or -1 if there can be none. */
int listener_broker_port(const struct listener_config *listener, int32_t broker);
/* The address from which its clients begin. */
struct address_text listener_bootstrap(const struct listener_config *listener);

#endif
