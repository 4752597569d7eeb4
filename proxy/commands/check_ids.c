#include "proxy/commands/check_ids.h"

#include <stdlib.h>

#include "protocol/errors.h"
#include "protocol/messages/admin.h"
#include "proxy/base/log.h"
#include "proxy/commands/trial.h"

#define METADATA_VERSION 8
#define DESCRIBE_CONFIGS_VERSION 1

static bool check_read(struct trial *trial, const char *topic)
{
	bool is_denied = trial_read(trial, span_of(topic)) == ERR_TOPIC_AUTHORIZATION_FAILED;

	if (is_denied)
		fprintf(stderr,
		        "oncegate: message.id.scope = cluster needs the ACL Read on the topic %s\n",
		        log_escape(topic).text);
	else if (trial->conn)
		printf("; the topic %s may be read for its message IDs\n", log_escape(topic).text);
	return !is_denied;
}

static void warn_if_keys_repeat(const char *topic, struct span policy, int16_t error)
{
	if (error)
		log_warning("cannot tell whether %s is compacted, which message.id = key does not "
		            "suit: %s",
		            topic, error_name(error));
	if (policy_compacts(policy))
		log_warning(
		    "%s is compacted, so its keys are meant to repeat, and message.id = key "
		    "would drop every update within message.id.window",
		    topic);
}

static bool suits_filter(const char *topic, struct span policy, int16_t error)
{
	if (error == ERR_TOPIC_AUTHORIZATION_FAILED)
		fprintf(
		    stderr,
		    "oncegate: message.id.filter needs the ACL DescribeConfigs on the topic %s\n",
		    log_escape(topic).text);
	if (policy_compacts(policy))
		fprintf(
		    stderr,
		    "oncegate: message.id.filter is refused for %s: it is compacted, so an ID's "
		    "first record may be gone\n",
		    log_escape(topic).text);
	return error != ERR_TOPIC_AUTHORIZATION_FAILED && !policy_compacts(policy);
}

static bool check_policy(struct trial *trial, const char *topic, bool is_keyed, bool is_filtered)
{
	struct config_resource resource = policy_resource(span_of(topic));
	int16_t error = trial_send(trial, API_DESCRIBE_CONFIGS, DESCRIBE_CONFIGS_VERSION,
	                           &(struct describe_configs_request){{&resource, 1}});
	const struct describe_configs_response *response = trial->response;

	if (!response || response->resources.count != 1 || error == ERR_UNKNOWN_TOPIC_OR_PARTITION)
		return true;

	struct span policy = described_policy(response->resources.items);
	if (is_keyed)
		warn_if_keys_repeat(topic, policy, error);
	return !is_filtered || suits_filter(topic, policy, error);
}

static bool check_topic(struct trial *trial, const char *topic, bool follows)
{
	const struct topic_config *rules = config_topic(trial->upstream->config, topic);

	if (!rules)
		return true;

	bool is_keyed = rules->id.kind == ID_KEY, is_filtered = follows && rules->id_filter;
	bool ok = !follows || rules->id_scope != SCOPE_CLUSTER || check_read(trial, topic);
	return (!(is_keyed || is_filtered) || check_policy(trial, topic, is_keyed, is_filtered)) &&
	       ok;
}

static bool is_plain_name(const char *glob)
{
	return !strpbrk(glob, "*?[\\");
}

static bool has_section(const struct config *config, struct span topic)
{
	EACH(section, config->topics) {
		if (span_equal(span_of(section->section.name), topic))
			return true;
	}
	return false;
}

/* The list lacks the topics that the principal may not describe, so sections count by name too. */
static name_list list_topics(struct trial *trial)
{
	const struct config *config = trial->upstream->config;

	trial_send(trial, API_METADATA, METADATA_VERSION,
	           &(struct metadata_request){.topics.count = -1});

	const struct metadata_response *metadata =
	    trial->response ? trial->response : &(struct metadata_response){0};
	name_list names = {
	    xcalloc((size_t)metadata->topics.count + (size_t)config->topics.count, sizeof(char *))};

	EACH(section, config->topics) {
		if (is_plain_name(section->section.name))
			names.items[names.count++] = xstrdup(section->section.name);
	}
	EACH(topic, metadata->topics) {
		if (!has_section(config, topic->name))
			names.items[names.count++] = xspandup(topic->name);
	}
	return names;
}

bool check_ids(struct upstream *upstream, bool follows)
{
	struct trial trial;
	bool ok = true;

	trial_open(&trial, upstream, "the topics with message.id");

	name_list names = list_topics(&trial);
	EACH(name, names) {
		ok &= check_topic(&trial, *name, follows);
		free(*name);
	}
	free(names.items);
	return trial_close(&trial) && ok;
}
