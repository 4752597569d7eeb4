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
#define TOPIC(key, member) SECTION_TOPIC, key, offsetof(struct topic_config, member)
#define GROUP(key, member) SECTION_GROUP, key, offsetof(struct group_config, member)
#define CHOICES(...)                                                                               \
	.choices = (const char *const[])                                                           \
	{                                                                                          \
		__VA_ARGS__, NULL                                                                  \
	}

const struct section_row section_rows[SECTION_KINDS] = {
    [SECTION_PROXY] = {"proxy"},
    [SECTION_CLUSTER] = {"cluster"},
    [SECTION_LISTENER] = {"listener", "NAME"},
    [SECTION_TOPIC] = {"topic", "GLOB"},
    [SECTION_GROUP] = {"group", "NAME"},
};

const char *const match_level_names[] = {"unacknowledged", "timestamp", "content", NULL};
const char *const mechanism_names[] = {"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", NULL};
static const char *const protocol_names[] = {"PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL",
                                             NULL};
static const char *const dedup_names[] = {"on", "observe", NULL};

/* clang-format off */
/* The keys of [cluster], each of which a listener can override. */
#define ACCESS_ROWS(AT, DEFAULT, HELP) \
	{AT("security.protocol", protocol), &value_choice, DEFAULT("PLAINTEXT"), \
	    HELP("what the brokers' listener speaks"), .choices = protocol_names}, \
	{AT("ssl.ca.location", tls.ca), &value_path, NULL, \
	    HELP("CA certificates of the brokers, as PEM; default the system's"), .needs = USES_TLS}, \
	{AT("ssl.certificate.location", tls.certificate), &value_path, NULL, \
	    HELP("client certificate and its chain, as PEM"), .needs = USES_TLS}, \
	{AT("ssl.key.location", tls.key), &value_path, NULL, \
	    HELP("its key; default the certificate's file"), .needs = USES_TLS}, \
	{AT("ssl.key.password", tls.key_password), &value_secret, NULL, \
	    HELP("for an encrypted key"), .needs = USES_TLS}, \
	{AT("ssl.endpoint.identification.algorithm", tls.verify_host), &value_choice, \
	    DEFAULT("https"), HELP("none leaves the brokers' names unchecked"), \
	    CHOICES("none", "https")}, \
	{AT("sasl.mechanism", mechanism), &value_choice, NULL, \
	    HELP("how to log in"), .choices = mechanism_names, .needs = USES_SASL}, \
	{AT("sasl.username", username), &value_text, NULL, \
	    HELP("who to log in as"), .needs = USES_SASL}, \
	{AT("sasl.password", password), &value_secret, NULL, \
	    HELP("best given as ${NAME}"), .needs = USES_SASL}, \
	{AT("sasl.password.file", password_file), &value_path, NULL, \
	    HELP("a file whose first line is the password"), .needs = USES_SASL}
#define IN_CLUSTER(key, member) CLUSTER(key, access.member)
#define OVERRIDE(key, member) LISTENER(OVERRIDE_PREFIX key, cluster.member)
#define AS_GIVEN(text) text
#define NO_DEFAULT(text) NULL
#define AS_IN_CLUSTER(text) "overrides [cluster] for this listener"

const struct option_row option_rows[] = {
	{PROXY("state.dir", state_dir), &value_path, NULL,
	    "folder for the proxy's state; default $XDG_STATE_HOME/oncegate", .flag = "state-dir"},
	{PROXY("threads", threads), &value_number_or_auto, "auto",
	    "worker threads; auto is one per processor, up to 8", .min = 1, .max = 256},
	{PROXY("memory.limit", memory_limit), &value_size, "256MiB",
	    "all buffers and tables together", .min = 8 * MIB, .max = 1024 * GIB},
	{PROXY("request.max.bytes", request_max_bytes), &value_size, "100MiB",
	    "largest request; at most a quarter of memory.limit", .min = KIB, .max = 256 * MIB},
	{PROXY("batch.max.bytes", batch_max_bytes), &value_size, "100MiB",
	    "largest batch once decompressed; at most a quarter of memory.limit",
	    .min = KIB, .max = GIB},
	{PROXY("max.connections", max_connections), &value_number, "50000",
	    "most client connections at a time", .min = 1, .max = 10000000},
	{PROXY("request.timeout", request_timeout), &value_duration, "10s",
	    "a broker link that is silent this long is replaced", .min = 100, .max = HOUR},
	{PROXY("answer.timeout", answer_timeout), &value_duration, "25s",
	    "a producer is told to retry after this long", .min = 100, .max = HOUR},
	{PROXY("delivery.timeout", delivery_timeout), &value_duration, "5m",
	    "records that no broker took in this time are abandoned", .min = 100, .max = 12 * HOUR},
	{PROXY("drain.timeout", drain_timeout), &value_duration, "30s",
	    "longest wait for open work after SIGTERM", .min = 1, .max = HOUR},
	{PROXY("login.timeout", login_timeout), &value_duration, "10s",
	    "time that a client has for its PROXY header, TLS and SASL", .min = 100, .max = HOUR},
	{PROXY("retry.window", retry_window), &value_duration, "5m",
	    "how long a client's retry is recognised", .min = SECOND, .max = 12 * HOUR},
	{PROXY("journal", journal), &value_choice, "true",
	    "keep open writes and recent records across a crash", CHOICES("false", "true")},
	{PROXY("journal.size", journal_size), &value_size, "64MiB",
	    "size of the journal's file in state.dir", .min = 32 * KIB, .max = 2 * GIB},
	{PROXY("message.id.capacity", id_capacity), &value_number, "4000000",
	    "IDs that the index holds, at 43 bytes each", .min = 100, .max = 2000000000},
	{PROXY("resolv.conf", resolv_conf), &value_path, "/etc/resolv.conf",
	    "names the DNS servers that resolve brokers"},
	{PROXY("log.level", log_level), &value_choice, "info",
	    "how much to log", .flag = "log-level", CHOICES("error", "warning", "info", "debug")},

	{IN_CLUSTER("bootstrap.servers", bootstrap), &value_addresses, NULL,
	    "some of the cluster's brokers", .flag = "brokers"},
	ACCESS_ROWS(IN_CLUSTER, AS_GIVEN, AS_GIVEN),

	{LISTENER("listen", listen), &value_address, "127.0.0.1:19092",
	    "clients' bootstrap address; broker N is on its port + 1 + N", .flag = "listen"},
	{LISTENER("advertised.host", advertised_host), &value_host, NULL,
	    "host given to clients; default the address that each one connected to",
	    .flag = "advertised-host"},
	{LISTENER("advertised.port", advertised_port), &value_number, NULL,
	    "the bootstrap port as clients see it; brokers' ports shift with it",
	    .min = 1, .max = UINT16_MAX},
	{LISTENER("broker.ports", broker_ports), &value_port_map, NULL,
	    "ports for brokers, in place of port + 1 + N", .flag = "broker-ports"},
	{LISTENER("retry.match", retry_match), &value_choice, "timestamp",
	    "what makes a record a retry", .flag = "retry-match", .choices = match_level_names},
	{LISTENER("dedup", dedup), &value_choice, "on",
	    "observe writes retries all the same, and only logs them",
	    .flag = "dedup", .choices = dedup_names},
	{LISTENER("isolation.level", isolation), &value_choice, "read_uncommitted",
	    "read_committed hides open and aborted transactions from every consumer",
	    .flag = "isolation-level", CHOICES("read_uncommitted", "read_committed")},
	{LISTENER("security.protocol", protocol), &value_choice, "PLAINTEXT",
	    "what clients must speak", .choices = protocol_names},
	{LISTENER("ssl.certificate.location", tls.certificate), &value_path, NULL,
	    "the listener's certificate and its chain, as PEM", .needs = USES_TLS},
	{LISTENER("ssl.key.location", tls.key), &value_path, NULL,
	    "its key; default the certificate's file", .needs = USES_TLS},
	{LISTENER("ssl.key.password", tls.key_password), &value_secret, NULL,
	    "for an encrypted key", .needs = USES_TLS},
	{LISTENER("ssl.client.auth", tls.client_auth), &value_choice, "none",
	    "whether clients need a certificate", CHOICES("none", "required")},
	{LISTENER("ssl.ca.location", tls.ca), &value_path, NULL,
	    "CA certificates of the clients, as PEM", .needs = USES_TLS},
	{LISTENER("ssl.crl.location", tls.crl), &value_path, NULL,
	    "those CAs' revocation lists, as PEM", .needs = USES_TLS},
	{LISTENER("ssl.min.version", tls.min_version), &value_choice, "TLSv1.2",
	    "lower it only for old JVMs", CHOICES("TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3")},
	{LISTENER("sasl.users.file", users_file), &value_path, NULL,
	    "who may log in; see add-user", .needs = USES_SASL},
	{LISTENER("sasl.enabled.mechanisms", mechanisms), &value_choices, NULL,
	    "a list; default all", .choices = mechanism_names, .needs = USES_SASL},
	{LISTENER("sasl.passthrough", passthrough), &value_choice, "false",
	    "log in to the cluster with each client's PLAIN password", CHOICES("false", "true")},
	{LISTENER("allow", allow), &value_ranges, NULL,
	    "addresses that may connect; default all", .flag = "allow"},
	{LISTENER("proxy.protocol", proxy_protocol), &value_choice, "none",
	    "load balancers announce their clients' addresses", CHOICES("none", "v2")},
	{LISTENER("proxy.protocol.from", balancers), &value_ranges, NULL,
	    "the addresses of those load balancers"},
	{OVERRIDE("bootstrap.servers", bootstrap), &value_addresses, NULL, AS_IN_CLUSTER()},
	ACCESS_ROWS(OVERRIDE, NO_DEFAULT, AS_IN_CLUSTER),

	{TOPIC("retry.match", retry_match), &value_choice, NULL,
	    "as in [listener]; only the first [topic] that matches counts",
	    .choices = match_level_names},
	{TOPIC("dedup", dedup), &value_choice, NULL, "as in [listener]", .choices = dedup_names},
	{TOPIC("message.id", id), &value_id_source, NULL, "the topic takes each such ID once"},
	{TOPIC("message.id.window", id_window), &value_duration, "1h",
	    "how long a stored ID is remembered", .min = SECOND, .max = 8760 * HOUR},
	{TOPIC("message.id.stamp", stamp), &value_text, NULL,
	    "a header that is given a UUID where a record lacks it"},

	{GROUP("commit", commit), &value_choice, NULL,
	    "transaction joins outputs and commit; delay and trace hold commits back",
	    CHOICES("plain", "transaction", "delay", "trace")},
	{GROUP("outputs", outputs), &value_names, NULL, "topics that the app writes; globs work"},
	{GROUP("listener", listener), &value_text, NULL, "the listener that only this app's producer uses"},
	{GROUP("producer.client.id", producer_client_id), &value_text, NULL,
	    "a glob that only this app's producer matches"},
	{GROUP("transaction.timeout", transaction_timeout), &value_duration, "60s",
	    "outputs are committed alone if no commit comes in this time",
	    .min = SECOND, .max = 14 * MINUTE},
	{GROUP("rewind.quiet", rewind_quiet), &value_duration, "15s",
	    "longest time that the app holds records without writing or committing", .max = HOUR},
	{GROUP("transactional.id.prefix", transactional_id_prefix), &value_text, "oncegate-",
	    "start of the transactional IDs, for ACLs"},
	{GROUP("commit.delay", delay), &value_duration, "1m",
	    "longest time from a commit until the app has finished its records",
	    .min = 100, .max = 24 * HOUR},
	{GROUP("commit.on.leave", on_leave), &value_choice, "false",
	    "release held commits when the member leaves", CHOICES("false", "true")},
	{GROUP("trace.id", trace_id), &value_id_source, NULL,
	    "where an input and its outputs have the same ID"},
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

const struct option_row *option_find(enum section_kind kind, const char *key, struct reason *why)
{
	const struct option_row *nearest = option_rows;
	size_t best = SIZE_MAX;

	for (const struct option_row *row = option_rows; row < option_rows + option_count; row++) {
		size_t score = distance_to(row, key) * 2 + (row->section != kind);

		if (row->section == kind && strcasecmp(row->key, key) == 0)
			return row;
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
		if (row->section != kind || !(row->initial || option_given(row, section)))
			continue;
		fprintf(out, "%s%s = ", row->type == &value_secret ? "; " : "", row->key);
		row->type->format(row, (const char *)section + row->offset, out);
		fputc('\n', out);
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
