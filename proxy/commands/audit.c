#include "proxy/commands/audit.h"

#include <signal.h>

#include "protocol/errors.h"
#include "proxy/base/log.h"
#include "proxy/cluster/metadata_cache.h"
#include "proxy/cluster/partition_request.h"
#include "proxy/commands/audit_json.h"
#include "proxy/commands/audit_text.h"
#include "proxy/net/loop.h"

/* The program itself, its libraries and its connections. */
#define PROCESS_MEMORY (16 * MIB)
#define DENIED "may not be read; the audit needs the ACL Read on it"

struct audit {
	const struct audit_options *options;
	struct loop loop;
	struct principal principal;
	struct upstream upstream;
	msec since;

	const char *sought; /* the topic whose metadata is waited for */
	int failures;       /* of Metadata requests in a row */
	struct reason failure;

	struct audit_json json;
	int reports;
	bool ok;
};

/* --- The cluster --- */

/* Each bootstrap address gets two tries, and a lone one a third. */
static bool is_unreachable(const struct audit *audit)
{
	return audit->failures > 2 * audit->principal.config->access.bootstrap.count;
}

static bool is_conclusive(struct topic_outline outline)
{
	return outline.partitions > 0 ||
	       (outline.error && outline.error != ERR_LEADER_NOT_AVAILABLE);
}

static void on_metadata(void *owner, const char *error)
{
	struct audit *audit = owner;
	struct metadata_cache *cache = audit->upstream.metadata_cache;

	if (!audit->sought)
		return;
	if (!error && is_conclusive(metadata_cache_outline(cache, audit->sought))) {
		audit->failures = 0;
		loop_stop(&audit->loop);
		return;
	}
	audit->failures++;
	fail(&audit->failure, "%s", error ? error : "it gives no partitions for the topic");
	if (is_unreachable(audit))
		loop_stop(&audit->loop);
	else
		metadata_cache_want(cache, audit->sought);
}

/* The cache never lets a broker create the topic. */
static struct topic_outline look_up(struct audit *audit, const char *topic)
{
	if (!topic_partition_make(&(struct topic_partition){0}, span_of(topic), 0) ||
	    strcmp(log_escape(topic).text, topic) != 0)
		return (struct topic_outline){.error = ERR_INVALID_TOPIC};
	audit->sought = topic;
	metadata_cache_want(audit->upstream.metadata_cache, topic);
	loop_run(&audit->loop);
	audit->sought = NULL;
	return metadata_cache_outline(audit->upstream.metadata_cache, topic);
}

static void ignore_broker(void *owner, int32_t broker, const struct address *address)
{
}

/* The Metadata request fails too, and says why. */
static void ignore_other_cluster(void *owner, const char *first, struct span now)
{
}

/* It logs in as the first listener does. */
static void connect_to_cluster(struct audit *audit, struct hasher *hasher)
{
	const struct config *config = audit->options->config;
	const struct principal_config *first = config->principals.items;

	audit->principal.config = first;
	audit->principal.issuer = issuer_new(first, config->proxy.request_timeout);
	brokers_init(&audit->principal.brokers, &first->access.bootstrap,
	             (struct brokers_events){ignore_broker, ignore_other_cluster});
	audit->upstream = upstream_of(&audit->principal, config, &audit->loop, hasher);
	audit->upstream.metadata_cache = metadata_cache_new(&audit->upstream, on_metadata, audit);
}

static void disconnect(struct audit *audit)
{
	partition_requests_free(&audit->upstream);
	metadata_cache_free(audit->upstream.metadata_cache);
	issuer_stop(audit->principal.issuer);
	issuer_free(audit->principal.issuer);
	brokers_free(&audit->principal.brokers);
}

/* --- Topics --- */

static void complain(struct audit *audit, const char *topic, const char *complaint)
{
	struct reason line;

	fail(&line, "topic %.249s %s", topic, complaint);
	fprintf(stderr, "oncegate: %s\n", log_escape(line.text).text);
	audit_json_note_error(&audit->json, topic, complaint);
	audit->ok = false;
}

static void report(struct audit *audit, const struct audit_report *report)
{
	const struct audit_reading *reading = report->reading;
	struct reason why;

	if (audit->options->as_json) {
		audit_json_add(&audit->json, report);
	} else {
		fputs(audit->reports++ > 0 ? "\n" : "", stdout);
		audit_text_print(report, stdout);
		fflush(stdout);
	}
	if (reading->incomplete == 0)
		return;
	fail(&why, "was not read whole in %d of %d partitions: %s", reading->incomplete,
	     reading->partitions, reading->fault.text);
	complain(audit, reading->topic, why.text);
}

/* A batch takes up to twice its size while its buffer grows, which leaves the judge 3 in 4. */
static void read_topic(struct audit *audit, const char *topic, int32_t partitions)
{
	const struct audit_options *options = audit->options;
	size_t eighth = ((size_t)options->memory - PROCESS_MEMORY - AUDIT_READER_MEMORY) / 8;
	struct audit_reading reading = {.topic = topic,
	                                .partitions = partitions,
	                                .since = audit->since,
	                                .inflate_limit = eighth};
	struct judge judge;

	judge_init(&judge,
	           &(struct judge_rules){.memory = 6 * eighth,
	                                 .retry_window = options->config->proxy.retry_window,
	                                 .id = options->id,
	                                 .seed = random_seed()});
	audit_reader_run(&audit->upstream, &reading, &judge);
	judge_finish(&judge);
	if (reading.is_denied)
		complain(audit, topic, DENIED);
	else
		report(audit, &(struct audit_report){options, &reading, &judge.findings});
	judge_free(&judge);
}

static void audit_topic(struct audit *audit, const char *topic)
{
	struct topic_outline outline = look_up(audit, topic);
	struct reason why;

	if (is_unreachable(audit))
		fail(&why, "cannot be read, since Kafka is not reached: %s", audit->failure.text);
	else if (outline.error == ERR_UNKNOWN_TOPIC_OR_PARTITION ||
	         outline.error == ERR_INVALID_TOPIC)
		fail(&why, "does not exist");
	else if (outline.error == ERR_TOPIC_AUTHORIZATION_FAILED)
		fail(&why, DENIED);
	else
		fail(&why, "gives error %d (%s)", outline.error, error_name(outline.error));
	if (outline.partitions > 0 && !is_unreachable(audit))
		read_topic(audit, topic, outline.partitions);
	else
		complain(audit, topic, why.text);
}

static void audit_topics(struct audit *audit)
{
	const struct audit_options *options = audit->options;

	audit->since = options->since ? MAX(clock_wall() - options->since, 0) : EARLIEST_OFFSET;
	audit->ok = true;
	audit_json_begin(&audit->json);
	EACH(topic, options->topics) {
		if (!is_unreachable(audit))
			audit_topic(audit, *topic);
	}
	if (options->as_json)
		audit_json_print(&audit->json, stdout);
	audit_json_free(&audit->json);
	if (fflush(stdout) != 0 || ferror(stdout)) {
		fputs("oncegate: the report could not be written\n", stderr);
		audit->ok = false;
	}
}

bool audit_run(const struct audit_options *options)
{
	struct audit audit = {.options = options};
	struct reason why;
	bool has_loop = loop_init(&audit.loop, options->config->proxy.resolv_conf, &why);
	struct hasher *hasher = has_loop ? hasher_new(&why) : NULL;

	signal(SIGPIPE, SIG_IGN);
	log_set_level(LOG_WARNING);
	if (hasher) {
		connect_to_cluster(&audit, hasher);
		audit_topics(&audit);
		disconnect(&audit);
		hasher_free(hasher);
	} else {
		fprintf(stderr, "oncegate: %s\n", why.text);
	}
	if (has_loop)
		loop_free(&audit.loop);
	return audit.ok;
}
