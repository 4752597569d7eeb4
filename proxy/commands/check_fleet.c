#include "proxy/commands/check_fleet.h"

#include "protocol/errors.h"
#include "protocol/messages/membership.h"
#include "protocol/messages/produce.h"
#include "proxy/commands/trial.h"
#include "proxy/fleet/fleet_topic.h"

static bool try_topic(struct trial *trial, const struct fleet_config *fleet)
{
	struct metadata_name name = {.name = span_of(fleet->topic)};
	struct new_topic room;
	struct create_topics_request creation = fleet_topic_creation(fleet, &room);
	int16_t error = trial_send(trial, API_METADATA, 8, &(struct metadata_request){{&name, 1}});

	if (error != ERR_UNKNOWN_TOPIC_OR_PARTITION && error != ERR_TOPIC_AUTHORIZATION_FAILED) {
		if (trial->conn)
			printf("; the fleet's topic %s exists\n", fleet->topic);
		return true;
	}
	creation.validate_only = true;
	error = trial_send(trial, API_CREATE_TOPICS, 4, &creation);
	if (!error)
		printf("; the fleet's topic %s will be created\n", fleet->topic);
	else if (trial->conn)
		fprintf(stderr,
		        "oncegate: the fleet can neither see nor create its topic: error %d (%s); "
		        "if it is missing, run\n  %s\n",
		        error, error_name(error), fleet_topic_command(fleet).text);
	return !error;
}

static bool is_allowed(int16_t error, const char *right, const struct fleet_config *fleet)
{
	bool is_denied =
	    error == ERR_TOPIC_AUTHORIZATION_FAILED || error == ERR_GROUP_AUTHORIZATION_FAILED;

	if (is_denied)
		fprintf(stderr, "oncegate: the fleet lacks the ACL %s %s\n", right, fleet->topic);
	return !is_denied;
}

static bool try_rights(struct trial *trial, const struct fleet_config *fleet)
{
	struct span name = span_of(fleet->topic);
	struct produce_topic written = {name,
	                                {&(struct produce_partition){.records = span_of("")}, 1}};
	struct produce_request produce = {.acks = ACKS_LEADER, .topics = {&written, 1}};
	struct heartbeat_request heartbeat = {.group = name, .member = span_of("check")};
	bool ok = is_allowed(trial_read(trial, name), "Read on the topic", fleet);

	ok &= is_allowed(trial_send(trial, API_PRODUCE, 8, &produce), "Write on the topic", fleet);
	ok &=
	    is_allowed(trial_send(trial, API_HEARTBEAT, 1, &heartbeat), "Read on the group", fleet);
	if (!ok)
		fprintf(stderr, "oncegate: to give the fleet its rights, run\n  %s\n",
		        fleet_acl_command(fleet, trial->upstream->username).text);
	else if (trial->conn)
		puts("; the fleet may read and write its topic, and join its group");
	return ok;
}

bool check_fleet(struct upstream *upstream)
{
	struct trial trial;

	trial_open(&trial, upstream, "the fleet's rights");

	bool ok = try_topic(&trial, &upstream->config->fleet);
	ok = try_rights(&trial, &upstream->config->fleet) && ok;
	return trial_close(&trial) && ok;
}
