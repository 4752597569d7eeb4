#include "proxy/config/options.h"

#include <assert.h>
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "proxy/config/values.h"

#define NAME_COMPARED 64

#define PROXY(key, member) SECTION_PROXY, key, offsetof(struct proxy_config, member)
#define CLUSTER(key, member) SECTION_CLUSTER, key, offsetof(struct cluster_config, member)
#define LISTENER(key, member) SECTION_LISTENER, key, offsetof(struct listener_config, member)
#define USER(key, member) SECTION_USER, key, offsetof(struct user_config, member)
#define TOPIC(key, member) SECTION_TOPIC, key, offsetof(struct topic_config, member)
#define GROUP(key, member) SECTION_GROUP, key, offsetof(struct group_config, member)
#define FLEET(key, member) SECTION_FLEET, key, offsetof(struct fleet_config, member)
#define CHOICES(...)                                                                               \
	.choices = (const char *const[])                                                           \
	{                                                                                          \
		__VA_ARGS__, NULL                                                                  \
	}

const struct section_row section_rows[SECTION_KINDS] = {
    [SECTION_PROXY] = {"proxy"},
    [SECTION_CLUSTER] = {"cluster"},
    [SECTION_LISTENER] = {"listener", "NAME"},
    [SECTION_USER] = {"user", "NAME"},
    [SECTION_TOPIC] = {"topic", "GLOB"},
    [SECTION_GROUP] = {"group", "GLOB"},
    [SECTION_FLEET] = {"fleet"},
};

const char *const match_level_names[] = {"unacknowledged", "timestamp", "content", NULL};
const char *const mechanism_names[] = {"PLAIN",       "SCRAM-SHA-256", "SCRAM-SHA-512",
                                       "OAUTHBEARER", "GSSAPI",        NULL};
const char *const commit_names[] = {"plain", "transaction", "delay", "trace", "observe", NULL};
static const char *const protocol_names[] = {"PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL",
                                             NULL};
static const char *const dedup_names[] = {"on", "observe", NULL};
static const char *const acks_names[] = {"all", "client", NULL};

/* clang-format off */
#define STORE_ROWS(AT) \
	{AT("ssl.keystore.location", tls.keystore), &value_path, NULL, \
	    "A PKCS #12 file in place of the certificate and its key.", .needs = USES_TLS, RELOADS}, \
	{AT("ssl.keystore.password", tls.keystore_password), &value_secret, NULL, \
	    "Its password.", .needs = USES_TLS, RELOADS}, \
	{AT("ssl.truststore.location", tls.truststore), &value_path, NULL, \
	    "A PKCS #12 file in place of `ssl.ca.location`.", .needs = USES_TLS, RELOADS}, \
	{AT("ssl.truststore.password", tls.truststore_password), &value_secret, NULL, \
	    "Its password.", .needs = USES_TLS, RELOADS}
/* The keys of [cluster], each of which a listener or a user can override. */
#define ACCESS_ROWS(AT, DEFAULT) \
	{AT("security.protocol", protocol), &value_choice, DEFAULT("PLAINTEXT"), \
	    "What the brokers' listener speaks.", .choices = protocol_names, .see = "security"}, \
	{AT("ssl.ca.location", tls.ca), &value_path, NULL, \
	    "The brokers' CA certificates, as PEM.", \
	    .unset = "the system's", .needs = USES_TLS, RELOADS}, \
	{AT("ssl.certificate.location", tls.certificate), &value_path, NULL, \
	    "A client certificate and its chain, as PEM.", .needs = USES_TLS, RELOADS}, \
	{AT("ssl.key.location", tls.key), &value_path, NULL, \
	    "Its key.", .unset = "the certificate's file", .needs = USES_TLS, RELOADS}, \
	{AT("ssl.key.password", tls.key_password), &value_secret, NULL, \
	    "For an encrypted key.", .needs = USES_TLS, RELOADS}, \
	STORE_ROWS(AT), \
	{AT("ssl.endpoint.identification.algorithm", tls.verify_host), &value_choice, \
	    DEFAULT("https"), "`none` leaves the names in the brokers' certificates unchecked.", \
	    CHOICES("none", "https")}, \
	{AT("sasl.mechanism", mechanism), &value_choice, NULL, \
	    "How to log in.", .choices = mechanism_names, .needs = USES_SASL}, \
	{AT("sasl.username", username), &value_text, NULL, \
	    "Who to log in as.", FOR(WITH_PASSWORD)}, \
	{AT("sasl.password", password), &value_secret, NULL, \
	    "Best given as `${NAME}`.", FOR(WITH_PASSWORD), RELOADS}, \
	{AT("sasl.password.file", password_file), &value_path, NULL, \
	    "A file whose first line is the password.", FOR(WITH_PASSWORD), RELOADS}, \
	{AT("sasl.oauthbearer.token.endpoint.url", oauth.url), &value_text, NULL, \
	    "Where tokens are asked for, with client credentials.", FOR(WITH_TOKEN), RELOADS}, \
	{AT("sasl.oauthbearer.client.id", oauth.client_id), &value_text, NULL, \
	    "Who asks there.", FOR(WITH_TOKEN)}, \
	{AT("sasl.oauthbearer.client.secret", oauth.secret), &value_secret, NULL, \
	    "Best given as `${NAME}`.", FOR(WITH_TOKEN), RELOADS}, \
	{AT("sasl.oauthbearer.client.secret.file", oauth.secret_file), &value_path, NULL, \
	    "A file whose first line is the secret.", FOR(WITH_TOKEN), RELOADS}, \
	{AT("sasl.oauthbearer.scope", oauth.scope), &value_text, NULL, \
	    "The scope to ask for.", FOR(WITH_TOKEN), RELOADS}, \
	{AT("https.ca.location", oauth.ca), &value_path, NULL, \
	    "The token endpoint's CA certificates, as PEM.", \
	    .unset = "the system's", FOR(WITH_TOKEN), RELOADS}, \
	{AT("sasl.oauthbearer.token.file", oauth.file), &value_path, NULL, \
	    "A file in which another program keeps a current token.", FOR(WITH_TOKEN)}, \
	{AT("sasl.oauthbearer.token.command", oauth.command), &value_secret, NULL, \
	    "A shell command that prints a token.", FOR(WITH_TOKEN)}, \
	{AT("sasl.oauthbearer.extensions", oauth.extensions), &value_text, NULL, \
	    "Sent with the token, such as `logicalCluster=lkc-1,identityPoolId=pool-2`.", \
	    FOR(WITH_TOKEN), RELOADS}, \
	{AT("sasl.kerberos.principal", kerberos.principal), &value_text, NULL, \
	    "Who to log in as, such as `oncegate@EXAMPLE.COM`.", FOR(WITH_KEYTAB)}, \
	{AT("sasl.kerberos.keytab", kerberos.keytab), &value_path, NULL, \
	    "Its keys.", FOR(WITH_KEYTAB), RELOADS}, \
	{AT("sasl.kerberos.service.name", kerberos.service), &value_text, DEFAULT("kafka"), \
	    "The first part of the brokers' Kerberos names.", FOR(WITH_KEYTAB), RELOADS}
#define FOR(set) .needs = USES_SASL, .mechanisms = set
#define FOR_USER(key, member) USER(OVERRIDE_PREFIX key, cluster.member)
#define IN_CLUSTER(key, member) CLUSTER(key, access.member)
#define OVERRIDE(key, member) LISTENER(OVERRIDE_PREFIX key, cluster.member)
#define AS_GIVEN(text) text
#define NO_DEFAULT(text) NULL
#define RELOADS .reloads = true

const struct option_row option_rows[] = {
	{PROXY("state.dir", state_dir), &value_path, NULL,
	    "Folder for the proxy's state.",
	    .unset = "`$XDG_STATE_HOME/oncegate`", .flag = "state-dir"},
	{PROXY("admin.listen", admin), &value_address, NULL,
	    "Where the page, `/metrics`, `/healthz`, `/readyz`, `/status` and `/advice` are served, "
	    "without a login.",
	    .unset = "off", .flag = "admin-listen", .see = "operations"},
	{PROXY("threads", threads), &value_number_or_auto, "auto",
	    "Worker threads; `auto` is one per processor, up to 8.", .min = 1, .max = 256},
	{PROXY("memory.limit", memory_limit), &value_size, "256MiB",
	    "All buffers and tables together.", .min = 8 * MIB, .max = 1024 * GIB},
	{PROXY("request.max.bytes", request_max_bytes), &value_size, "100MiB",
	    "Largest request. It is lowered to a quarter of `memory.limit`.",
	    .min = KIB, .max = 256 * MIB},
	{PROXY("batch.max.bytes", batch_max_bytes), &value_size, "100MiB",
	    "Largest batch once decompressed. It is lowered to a quarter of `memory.limit`.",
	    .min = KIB, .max = GIB},
	{PROXY("max.connections", max_connections), &value_number, "50000",
	    "Client connections at a time.", .min = 1, .max = 10000000, RELOADS},
	{PROXY("request.timeout", request_timeout), &value_duration, "10s",
	    "A connection that a broker leaves silent this long is replaced.", .min = 100, .max = HOUR},
	{PROXY("answer.timeout", answer_timeout), &value_duration, "25s",
	    "A producer then gets error 6, and the proxy keeps trying. "
	    "Keep it below the clients' own timeout.", .min = 100, .max = HOUR},
	{PROXY("delivery.timeout", delivery_timeout), &value_duration, "5m",
	    "Records that no broker has confirmed by then are abandoned.",
	    .min = 100, .max = 12 * HOUR},
	{PROXY("drain.timeout", drain_timeout), &value_duration, "30s",
	    "Longest wait for open work after SIGTERM or SIGINT.", .min = 1, .max = HOUR, RELOADS},
	{PROXY("login.timeout", login_timeout), &value_duration, "10s",
	    "Time that a client has for its PROXY header, TLS handshake and SASL login.",
	    .min = 100, .max = HOUR},
	{PROXY("retry.window", retry_window), &value_duration, "5m",
	    "How long a client's retry is recognised.", .min = SECOND, .max = 12 * HOUR},
	{PROXY("journal", journal), &value_choice, "true",
	    "Keep open writes and recent records across a crash. A fleet has no journal.",
	    CHOICES("false", "true"), .see = "operations"},
	{PROXY("journal.size", journal_size), &value_size, "64MiB",
	    "Size of the journal's file.", .min = 32 * KIB, .max = 2 * GIB},
	{PROXY("message.id.capacity", id_capacity), &value_number, "4000000",
	    "IDs that the index holds, at 64 bytes each. "
	    "Its file is made only if a topic has `message.id`.", .min = 100, .max = 2000000000},
	{PROXY("learn", learns), &value_choice, "true",
	    "Learn how each client writes and commits, for `oncegate advise`.",
	    CHOICES("false", "true"), .see = "advice"},
	{PROXY("resolv.conf", resolv_conf), &value_path, "/etc/resolv.conf",
	    "Another file names other DNS servers for brokers' names.", .see = "operations"},
	{PROXY("log.level", log_level), &value_choice, "info",
	    "How much to log.",
	    .flag = "log-level", CHOICES("error", "warning", "info", "debug"), RELOADS},
	{PROXY("log.format", log_format), &value_choice, "text",
	    "With `json`, each line is an object.",
	    .flag = "log-format", CHOICES("text", "json"), RELOADS},
	{PROXY("log.rate", log_rate), &value_number, "20",
	    "Lines of one kind a second. The rest are left out, and counted.",
	    .min = 1, .max = 1000000, RELOADS},

	{IN_CLUSTER("bootstrap.servers", bootstrap), &value_addresses, NULL,
	    "Some of the brokers, of Kafka 2.8 or later.", .flag = "brokers"},
	ACCESS_ROWS(IN_CLUSTER, AS_GIVEN),

	{LISTENER("listen", listen), &value_address, "127.0.0.1:19092",
	    "Clients' bootstrap address.", .flag = "listen"},
	{LISTENER("routing", routing), &value_choice, "ports",
	    "How clients reach the brokers: broker N on the port of `listen` + 1 + N, "
	    "all as one broker on that one port, or by TLS server name.",
	    .flag = "routing", CHOICES("ports", "single", "sni"), .see = "routing"},
	{LISTENER("advertised.host", advertised_host), &value_host, NULL,
	    "The host given to clients. With a wildcard in `listen`, "
	    "each is by default given the address that it connected to. "
	    "With `routing = sni`, `{id}` in it stands for the broker.",
	    .unset = "the host of `listen`", .flag = "advertised-host"},
	{LISTENER("advertised.port", advertised_port), &value_number, NULL,
	    "The bootstrap port as clients see it behind a port mapping. "
	    "The brokers' ports shift by the same amount.",
	    .unset = "the port of `listen`", .min = 1, .max = UINT16_MAX},
	{LISTENER("broker.ports", broker_ports), &value_port_map, NULL,
	    "Ports in place of port + 1 + N, such as `7:9100, 1001-1099:9101`.",
	    .flag = "broker-ports", RELOADS},
	{LISTENER("retry.match", retry_match), &value_choice, "timestamp",
	    "What makes a record a retry.",
	    .flag = "retry-match", .choices = match_level_names, .see = "concepts", RELOADS},
	{LISTENER("dedup", dedup), &value_choice, "on",
	    "With `observe`, retries are written all the same, and only counted and logged.",
	    .flag = "dedup", .choices = dedup_names, RELOADS},
	{LISTENER("acks", acks), &value_choice, "all",
	    "With `client`, a write waits for no more replicas than its client asked for.",
	    .flag = "acks", .choices = acks_names, .see = "guarantees", RELOADS},
	{LISTENER("producer.adopt", adopts), &value_choice, "true",
	    "Apply message IDs, stamps and a `[group]` to producers with their own producer ID.",
	    CHOICES("false", "true"), .see = "message-ids", RELOADS},
	{LISTENER("isolation.level", isolation), &value_choice, "read_uncommitted",
	    "With `read_committed`, no consumer on the listener sees an aborted record "
	    "or an open transaction.",
	    .flag = "isolation-level", CHOICES("read_uncommitted", "read_committed"), .see = "clients"},
	{LISTENER("security.protocol", protocol), &value_choice, "PLAINTEXT",
	    "What clients must speak.", .choices = protocol_names, .see = "security"},
	{LISTENER("ssl.certificate.location", tls.certificate), &value_path, NULL,
	    "The listener's certificate and its chain, as PEM.", .needs = USES_TLS, RELOADS},
	{LISTENER("ssl.key.location", tls.key), &value_path, NULL,
	    "Its key.", .unset = "the certificate's file", .needs = USES_TLS, RELOADS},
	{LISTENER("ssl.key.password", tls.key_password), &value_secret, NULL,
	    "For an encrypted key.", .needs = USES_TLS, RELOADS},
	{LISTENER("ssl.client.auth", tls.client_auth), &value_choice, "none",
	    "With `required`, clients need a certificate. "
	    "With `requested`, one that has a `[user]` can stand in for a SASL login.",
	    CHOICES("none", "required", "requested"), RELOADS},
	{LISTENER("ssl.ca.location", tls.ca), &value_path, NULL,
	    "The clients' CA certificates, as PEM.", .needs = USES_TLS, RELOADS},
	{LISTENER("ssl.crl.location", tls.crl), &value_path, NULL,
	    "Those CAs' revocation lists, as PEM.", .needs = USES_TLS, RELOADS},
	STORE_ROWS(LISTENER),
	{LISTENER("ssl.min.version", tls.min_version), &value_choice, "TLSv1.2",
	    "`TLSv1` and `TLSv1.1` also let in weak ciphers and keys, for old JVMs.",
	    CHOICES("TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"), RELOADS},
	{LISTENER("sasl.users.file", users_file), &value_path, NULL,
	    "Who may log in. `oncegate add-user FILE NAME` writes it.", .needs = USES_SASL, RELOADS},
	{LISTENER("sasl.enabled.mechanisms", mechanisms), &value_choices, NULL,
	    "A list of those that clients may use.",
	    .unset = "all that the listener can check", .needs = USES_SASL, RELOADS,
	    CHOICES("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER")},
	{LISTENER("sasl.passthrough", passthrough), &value_choice, "false",
	    "Log in to the cluster with each client's PLAIN name and password, or its token.",
	    CHOICES("false", "true")},
	{LISTENER("sasl.oauthbearer.sub.claim.name", subject_claim), &value_text, "sub",
	    "The claim by which the brokers know a client's token. It must be as they have it.",
	    .needs = USES_SASL},
	{LISTENER("user.required", requires_user), &value_choice, "false",
	    "Refuse clients that have no `[user]`, in place of lending them the listener's login.",
	    CHOICES("false", "true"), RELOADS},
	{LISTENER("deny.apis", denied), &value_apis, NULL,
	    "Requests to refuse, such as `DeleteTopics`. "
	    "`admin` stands for all that change the cluster.", .see = "security", RELOADS},
	{LISTENER("allow", allow), &value_ranges, NULL,
	    "Addresses and ranges that may connect, such as `192.0.2.0/24, 2001:db8::/32`.",
	    .unset = "all", .flag = "allow", RELOADS},
	{LISTENER("proxy.protocol", proxy_protocol), &value_choice, "none",
	    "With `v2`, load balancers announce their clients' addresses.", CHOICES("none", "v2")},
	{LISTENER("proxy.protocol.from", balancers), &value_ranges, NULL,
	    "The addresses and ranges of those load balancers.", RELOADS},
	{OVERRIDE("bootstrap.servers", bootstrap), &value_addresses},
	ACCESS_ROWS(OVERRIDE, NO_DEFAULT),

	{USER("listener", listener), &value_text, NULL,
	    "The only listener on which the name counts.", .unset = "all", .see = "security", RELOADS},
	{FOR_USER("bootstrap.servers", bootstrap), &value_addresses},
	ACCESS_ROWS(FOR_USER, NO_DEFAULT),

	{TOPIC("retry.match", retry_match), &value_choice, NULL,
	    "What makes a record a retry.",
	    .unset = "the listener's", .choices = match_level_names, RELOADS},
	{TOPIC("dedup", dedup), &value_choice, NULL,
	    "As for a listener. It applies to message IDs too.",
	    .unset = "the listener's", .choices = dedup_names, RELOADS},
	{TOPIC("acks", acks), &value_choice, NULL,
	    "As for a listener.",
	    .unset = "the listener's", .choices = acks_names, RELOADS},
	{TOPIC("message.id", id), &value_id_source, NULL,
	    "`key`, `header:NAME` or `json:FIELD.FIELD`. The topic takes each such ID once.", RELOADS},
	{TOPIC("message.id.window", id_window), &value_duration, "1h",
	    "How long a stored ID is remembered.", .min = SECOND, .max = 8760 * HOUR, RELOADS},
	{TOPIC("message.id.scope", id_scope), &value_choice, NULL,
	    "With `instance`, each instance knows only the IDs that it has written. "
	    "With `cluster` it reads the topic, and knows all. A fleet must choose.",
	    .unset = "`instance`", CHOICES("instance", "cluster"), RELOADS},
	{TOPIC("message.id.filter", id_filter), &value_choice, "false",
	    "Consumers get each ID of a partition once. It needs the scope `cluster`.",
	    CHOICES("false", "true"), RELOADS},
	{TOPIC("message.id.stamp", id_header), &value_text, NULL,
	    "A header that is given a UUID wherever a record lacks it.", RELOADS},

	{GROUP("commit", commit), &value_choice, NULL,
	    "`transaction` makes the app's outputs and its commit one transaction. "
	    "`delay` and `trace` hold its commits back. `observe` changes nothing, and has "
	    "`oncegate advise` say which would suit. `plain` turns the section off.",
	    .choices = commit_names, RELOADS},
	{GROUP("outputs", outputs), &value_names, NULL,
	    "The topics that the app writes, or globs of them. "
	    "Here and in the next key, `{group}` stands for the group's name.", RELOADS},
	{GROUP("producer.client.id", producer_client_id), &value_text, NULL,
	    "A glob that only this app's producer matches.", RELOADS},
	{GROUP("listener", listener), &value_text, NULL,
	    "A listener that only this app's producer uses. `transaction` and `trace` need "
	    "`outputs` and one of these two; with both, both must match.", RELOADS},
	{GROUP("transaction.timeout", transaction_timeout), &value_duration, "60s",
	    "If no commit comes in this time, open outputs are committed alone. At most `14m`.",
	    .min = SECOND, .max = 14 * MINUTE, RELOADS},
	{GROUP("rewind.quiet", rewind_quiet), &value_duration, "15s",
	    "The longest time that the app holds records without writing or committing.",
	    .max = HOUR, RELOADS},
	{GROUP("transactional.id.prefix", transactional_id_prefix), &value_text, "oncegate-",
	    "How the transactional IDs begin, for ACLs.", RELOADS},
	{GROUP("commit.delay", delay), &value_duration, "1m",
	    "The longest time from a commit until the app has finished the records that it covers.",
	    .min = 100, .max = 24 * HOUR, RELOADS},
	{GROUP("commit.on.leave", on_leave), &value_choice, "false",
	    "Release held commits when the member leaves its group.", CHOICES("false", "true"),
	    RELOADS},
	{GROUP("trace.id", trace_id), &value_id_source, NULL,
	    "Where an input and its outputs have the same ID, written as for `message.id`.",
	    RELOADS},

	{FLEET("name", name), &value_text, "main",
	    "The fleet's topic and group are `oncegate-fleet-NAME`.", .see = "fleet"},
	{FLEET("listen", listen), &value_address, NULL,
	    "Where the other instances connect."},
	{FLEET("advertised.host", advertised_host), &value_host, NULL,
	    "The host given to the other instances, such as `${POD_IP}`.",
	    .unset = "the host of `listen`"},
	{FLEET("advertised.port", advertised_port), &value_number, NULL,
	    "The port given to them.", .unset = "the port of `listen`", .min = 1, .max = UINT16_MAX},
	{FLEET("secret", secret), &value_secret, NULL,
	    "The same for all instances, and at least 32 characters. Best given as `${NAME}`."},
	{FLEET("secret.file", secret_file), &value_path, NULL,
	    "A file whose first line is the secret."},
	{FLEET("session.timeout", session_timeout), &value_duration, "6s",
	    "An instance that is silent this long loses its shards. "
	    "Brokers refuse less than their `group.min.session.timeout.ms`.",
	    .min = 500, .max = 5 * MINUTE},
};
/* clang-format on */

const size_t option_count = COUNT_OF(option_rows);

static size_t edit_distance(const char *a, const char *b)
{
	size_t row[NAME_COMPARED + 1], width = strnlen(b, NAME_COMPARED);

	for (size_t j = 0; j <= width; j++)
		row[j] = j;
	for (size_t i = 0; a[i]; i++) {
		size_t diagonal = row[0]++;

		for (size_t j = 1; j <= width; j++) {
			size_t replace = diagonal + (tolower((unsigned char)a[i]) != b[j - 1]);

			diagonal = row[j];
			row[j] = MIN(replace, MIN(row[j], row[j - 1]) + 1);
		}
	}
	return row[width];
}

/* A flag's name counts too, since people carry those over into the file. */
static size_t distance_to(const struct option_row *row, const char *key)
{
	size_t distance = edit_distance(key, row->key);

	return row->flag ? MIN(distance, edit_distance(key, row->flag)) : distance;
}

/* Java has two more words than librdkafka in the keys of an OAuth client. */
static bool is_spelling_of(const struct option_row *row, const char *key)
{
	static const char longer[] = "client.credentials.";
	const char *words = strcasestr(key, longer);
	size_t before = words ? (size_t)(words - key) : 0;

	return strncasecmp(row->key, key, before) == 0 &&
	       strcasecmp(row->key + before, words ? words + strlen(longer) : key) == 0;
}

const struct option_row *option_find(enum section_kind kind, const char *key, struct reason *why)
{
	const struct option_row *nearest = option_rows;
	size_t best = SIZE_MAX;

	for (const struct option_row *row = option_rows; row < option_rows + option_count; row++) {
		if (row->section == kind && is_spelling_of(row, key))
			return row;
	}
	for (const struct option_row *row = option_rows; row < option_rows + option_count; row++) {
		size_t score = distance_to(row, key) * 2 + (row->section != kind);

		if (score < best) {
			best = score;
			nearest = row;
		}
	}
	if (nearest->section == kind)
		fail(why, "unknown key \"%s\"; the nearest is \"%s\"", key, nearest->key);
	else
		fail(why, "unknown key \"%s\" in [%s]; the nearest is \"%s\", which goes in [%s]",
		     key, section_rows[kind].word, nearest->key,
		     section_rows[nearest->section].word);
	return NULL;
}

bool section_kind_find(const char *word, enum section_kind *kind, struct reason *why)
{
	*kind = SECTION_PROXY;
	for (enum section_kind other = SECTION_PROXY; other < SECTION_KINDS; other++) {
		if (edit_distance(word, section_rows[other].word) <
		    edit_distance(word, section_rows[*kind].word))
			*kind = other;
	}
	return strcasecmp(word, section_rows[*kind].word) == 0 ||
	       fail(why, "unknown section [%s]; the nearest is [%s]", word,
	            section_rows[*kind].word);
}

static void *value_in(const struct option_row *row, struct section *section)
{
	return (char *)section + row->offset;
}

static uint64_t bit_of(const struct option_row *row)
{
	const struct option_row *first = row;

	while (first > option_rows && first[-1].section == row->section)
		first--;
	assert(row - first < 64);
	return UINT64_C(1) << (row - first);
}

bool option_set(const struct option_row *row, struct section *section, const char *text,
                struct reason *why)
{
	if (!*text)
		return fail(why, "the value is missing");
	if (row->type->free)
		row->type->free(value_in(row, section));
	section->given |= bit_of(row);
	return row->type->parse(row, text, value_in(row, section), why);
}

bool option_is_override(const struct option_row *row)
{
	return strncmp(row->key, OVERRIDE_PREFIX, strlen(OVERRIDE_PREFIX)) == 0;
}

bool option_given(const struct option_row *row, const struct section *section)
{
	return section->given & bit_of(row);
}

void options_set_defaults(enum section_kind kind, struct section *section)
{
	struct reason why;

	for (const struct option_row *row = option_rows; row < option_rows + option_count; row++) {
		if (row->section != kind)
			continue;
		if (row->type == &value_choice)
			*(int *)value_in(row, section) = INHERITED;
		if (row->initial && !option_set(row, section, row->initial, &why))
			abort();
	}
	section->given = 0;
}

void options_print(enum section_kind kind, const struct section *section, FILE *out)
{
	fprintf(out, "[%s%s%s]\n", section_rows[kind].word, section->name ? " " : "",
	        section->name ? section->name : "");
	for (const struct option_row *row = option_rows; row < option_rows + option_count; row++) {
		if (row->section != kind ||
		    !((row->initial && !row->needs) || option_given(row, section)))
			continue;
		fprintf(out, "%s%s = ", row->type == &value_secret ? "; " : "", row->key);
		row->type->format(row, (const char *)section + row->offset, out);
		fputc('\n', out);
	}
}

char *option_as_text(const struct option_row *row, const struct section *section)
{
	char *text;
	size_t len;
	FILE *out = must(open_memstream(&text, &len));

	if (row->initial || option_given(row, section))
		row->type->format(row, (const char *)section + row->offset, out);
	fclose(out);
	return must(text);
}

bool option_is_default(const struct option_row *row, const struct section *section)
{
	char *text = option_as_text(row, section);
	bool same = strcmp(text, row->initial ? row->initial : "") == 0;

	free(text);
	return same;
}

bool option_differs(const struct option_row *row, const struct section *a, const struct section *b)
{
	/* Defaults can differ only by following another key. */
	if (!option_given(row, a) && !option_given(row, b))
		return false;

	char *first = option_as_text(row, a), *second = option_as_text(row, b);
	bool differs = strcmp(first, second) != 0;

	free(first);
	free(second);
	return differs;
}

bool options_differ(enum section_kind kind, const struct section *a, const struct section *b,
                    bool even_reloadable)
{
	for (const struct option_row *row = option_rows; row < option_rows + option_count; row++) {
		if (row->section == kind && (even_reloadable || !row->reloads) &&
		    option_differs(row, a, b))
			return true;
	}
	return false;
}

void options_copy(enum section_kind kind, struct section *copy, const struct section *section)
{
	struct reason why;

	options_set_defaults(kind, copy);
	for (const struct option_row *row = option_rows; row < option_rows + option_count; row++) {
		if (row->section != kind || !option_given(row, section))
			continue;

		char *text = option_as_text(row, section);
		if (!option_set(row, copy, text, &why))
			abort();
		free(text);
	}
}

void options_free(enum section_kind kind, struct section *section)
{
	for (const struct option_row *row = option_rows; row < option_rows + option_count; row++) {
		if (row->section == kind && row->type->free)
			row->type->free(value_in(row, section));
	}
	free(section->name);
}
