/*
 * A broker checks a request's rights before anything else. So a request that cannot succeed, sent
 * to any broker, shows whether the right is there.
 */
#include "proxy/commands/check_fleet.h"

#include "protocol/errors.h"
#include "protocol/messages/fetch.h"
#include "protocol/messages/membership.h"
#include "protocol/messages/produce.h"
#include "proxy/base/log.h"
#include "proxy/fleet/fleet_topic.h"

struct trial {
	struct upstream *upstream;
	struct broker_conn *conn; /* NULL once it has failed */
	struct broker_request request;
	int16_t error; /* the last in the answer */
};

static void note_error(int16_t *error, void *trial)
{
	((struct trial *)trial)->error = *error;
}

static void on_answer(struct broker_request *request, struct buffer *frame, struct cursor *body)
{
	struct trial *trial = CONTAINER_OF(request, struct trial, request);
	const struct schema *schema = api_find(request->key)->response;
	struct arena arena = {0};
	void *response = must(arena_alloc(&arena, 1, schema->size));

	if (response_read(request->key, request->version, body, &arena, response)) {
		trial->error = ERR_NONE;
		schema_visit_errors(schema, response, note_error, trial);
		loop_stop(trial->upstream->loop);
	} else {
		broker_conn_abort(trial->conn, "its answer is malformed");
	}
	arena_free(&arena);
}

static void on_failed(void *self, struct broker_conn *conn, const char *why)
{
	struct trial *trial = self;

	fprintf(stderr, "oncegate: the fleet's rights cannot be tried: %s\n", log_escape(why).text);
	trial->conn = NULL;
	loop_stop(trial->upstream->loop);
}

static int16_t try_request(struct trial *trial, int16_t key, int16_t version, const void *body)
{
	trial->error = ERR_NETWORK_EXCEPTION;
	if (!trial->conn)
		return trial->error;
	trial->request = (struct broker_request){
	    .key = key, .version = version, .has_timeout = true, .answered = on_answer};
	broker_conn_send(trial->conn, &trial->request, span_of(OWN_CLIENT_ID), body);
	loop_run(trial->upstream->loop);
	return trial->error;
}

static bool try_topic(struct trial *trial, const struct fleet_config *fleet)
{
	struct metadata_name name = {.name = span_of(fleet->topic)};
	struct new_topic room;
	struct create_topics_request creation = fleet_topic_creation(fleet, &room);
	int16_t error = try_request(trial, API_METADATA, 8, &(struct metadata_request){{&name, 1}});

	if (error != ERR_UNKNOWN_TOPIC_OR_PARTITION && error != ERR_TOPIC_AUTHORIZATION_FAILED) {
		if (trial->conn)
			printf("; the fleet's topic %s exists\n", fleet->topic);
		return true;
	}
	creation.validate_only = true;
	error = try_request(trial, API_CREATE_TOPICS, 4, &creation);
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
	struct fetch_partition fetched = {.leader_epoch = -1, .log_start_offset = -1};
	struct fetch_topic read = {.name = name, .partitions = {&fetched, 1}};
	struct fetch_request fetch = {
	    .replica = -1, .session_epoch = NO_FETCH_SESSION, .topics = {&read, 1}};
	struct produce_topic written = {name,
	                                {&(struct produce_partition){.records = span_of("")}, 1}};
	struct produce_request produce = {.acks = ACKS_LEADER, .topics = {&written, 1}};
	struct heartbeat_request heartbeat = {.group = name, .member = span_of("check")};
	bool ok = is_allowed(try_request(trial, API_FETCH, 10, &fetch), "Read on the topic", fleet);

	ok &= is_allowed(try_request(trial, API_PRODUCE, 8, &produce), "Write on the topic", fleet);
	ok &= is_allowed(try_request(trial, API_HEARTBEAT, 1, &heartbeat), "Read on the group",
	                 fleet);
	if (!ok)
		fprintf(stderr, "oncegate: to give the fleet its rights, run\n  %s\n",
		        fleet_acl_command(fleet, trial->upstream->username).text);
	else if (trial->conn)
		puts("; the fleet may read and write its topic, and join its group");
	return ok;
}

bool check_fleet(struct upstream *upstream)
{
	struct trial trial = {.upstream = upstream};

	trial.conn = broker_conn_open(
	    upstream, ANY_ADDRESS,
	    (struct broker_conn_owner){.failed = on_failed, .self = &trial, .for_client = true});

	bool ok = try_topic(&trial, &upstream->config->fleet);
	ok = try_rights(&trial, &upstream->config->fleet) && ok && trial.conn;
	broker_conn_close(trial.conn);
	return ok;
}
