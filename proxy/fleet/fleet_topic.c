#include "proxy/fleet/fleet_topic.h"

#include "protocol/errors.h"
#include "proxy/base/log.h"
#include "proxy/core/fleet/formats.h"

#define METADATA_VERSION 10
/* The first version in which -1 stands for the cluster's default replication. */
#define CREATE_TOPICS_VERSION 4
#define CREATION_TIMEOUT (5 * SECOND)
#define RETRY_DELAY ((msec)100)
#define RETRY_AFTER_TROUBLE SECOND
#define COMPLAINT_INTERVAL MINUTE

/* Compaction, or an unclean election, would take claims away that a home has relied on. */
static const char *const settings[][2] = {
    {"cleanup.policy", "delete"},
    {"retention.ms", "7200000"},
    {"segment.ms", "3600000"},
    {"unclean.leader.election.enable", "false"},
};

struct create_topics_request fleet_topic_creation(const struct fleet_config *fleet,
                                                  struct new_topic *room)
{
	static struct topic_setting spans[COUNT_OF(settings)];

	for (size_t i = 0; i < COUNT_OF(settings); i++)
		spans[i] = (struct topic_setting){span_of(settings[i][0]), span_of(settings[i][1])};
	*room = (struct new_topic){.name = span_of(fleet->topic),
	                           .partitions = NEW_TOPIC_SHARDS,
	                           .replicas = -1,
	                           .settings = {spans, COUNT_OF(spans)}};
	return (struct create_topics_request){.topics = {room, 1},
	                                      .timeout_ms = (int32_t)CREATION_TIMEOUT};
}

struct reason fleet_topic_command(const struct fleet_config *fleet)
{
	struct reason command;

	fail(&command,
	     "kafka-topics.sh --bootstrap-server BROKER --create --topic %s --partitions %d",
	     fleet->topic, NEW_TOPIC_SHARDS);
	for (size_t i = 0; i < COUNT_OF(settings); i++)
		fail(&command, "%s --config %s=%s", command.text, settings[i][0], settings[i][1]);
	return command;
}

struct reason fleet_acl_command(const struct fleet_config *fleet, const char *user)
{
	struct reason command;

	fail(
	    &command,
	    "kafka-acls.sh --bootstrap-server BROKER --add --allow-principal User:%.80s --producer "
	    "--consumer --topic %s --group %s",
	    user ? user : "NAME", fleet->topic, fleet->topic);
	return command;
}

static const struct fleet_config *fleet_of(const struct fleet_topic *topic)
{
	return &topic->upstream->config->fleet;
}

static void try_again(struct fleet_topic *topic, msec delay)
{
	fleet_topic_close(topic);
	topic->next_try = clock_now() + delay;
	timer_fire_now(topic->timer);
}

static void complain(struct fleet_topic *topic, const char *what, int16_t error,
                     struct span message)
{
	const struct fleet_config *fleet = fleet_of(topic);
	msec now = clock_now();

	fail(&topic->trouble, "cannot %s the topic %s: error %d (%s)%s%.*s", what, fleet->topic,
	     error, error_name(error), message.len ? ": " : "", SPAN_ARGS(message));
	try_again(topic, RETRY_AFTER_TROUBLE);
	if (now - topic->complained_at < COMPLAINT_INTERVAL)
		return;
	topic->complained_at = now;
	log_error("the fleet %s", topic->trouble.text);
	log_error("to create the fleet's topic: %s", fleet_topic_command(fleet).text);
	log_error("to let the fleet use it: %s",
	          fleet_acl_command(fleet, topic->upstream->username).text);
}

static void send_request(struct fleet_topic *topic, int16_t key, int16_t version, const void *body);

static void take_creation(struct fleet_topic *topic, const struct created_topic *created)
{
	if (!created->error)
		log_notice("created the fleet's topic %s", fleet_of(topic)->topic);
	if (!created->error || created->error == ERR_TOPIC_ALREADY_EXISTS ||
	    created->error == ERR_REQUEST_TIMED_OUT)
		try_again(topic, RETRY_DELAY);
	else
		complain(topic, "create", created->error, created->error_message);
}

static void take_metadata(struct fleet_topic *topic, const struct metadata_topic *found)
{
	struct new_topic room;
	struct create_topics_request creation = fleet_topic_creation(fleet_of(topic), &room);

	if (found->error == ERR_UNKNOWN_TOPIC_OR_PARTITION) {
		room.partitions = topic->partitions ? topic->partitions : room.partitions;
		send_request(topic, API_CREATE_TOPICS, CREATE_TOPICS_VERSION, &creation);
	} else if (found->error && found->error != ERR_LEADER_NOT_AVAILABLE) {
		complain(topic, "see", found->error, (struct span){0});
	} else if (found->partitions.count == 0) {
		try_again(topic, RETRY_DELAY);
	} else {
		topic->partitions = MIN(found->partitions.count, SHARDS_MAX);
		topic->id = found->id;
		topic->is_wanted = false;
		topic->trouble = (struct reason){""};
		try_again(topic, RETRY_AFTER_TROUBLE);
	}
}

static void on_answer(struct broker_request *request, struct buffer *frame, struct cursor *body)
{
	struct fleet_topic *topic = CONTAINER_OF(request, struct fleet_topic, request);
	union {
		struct metadata_response metadata;
		struct create_topics_response creation;
	} response;
	struct arena arena = {0};
	bool ok = response_read(request->key, request->version, body, &arena, &response);

	if (ok && request->key == API_METADATA && response.metadata.topics.count == 1)
		take_metadata(topic, response.metadata.topics.items);
	else if (ok && request->key == API_CREATE_TOPICS && response.creation.topics.count == 1)
		take_creation(topic, response.creation.topics.items);
	else
		broker_conn_abort(topic->conn, "its answer is malformed");
	arena_free(&arena);
}

static void send_request(struct fleet_topic *topic, int16_t key, int16_t version, const void *body)
{
	topic->request = (struct broker_request){
	    .key = key, .version = version, .has_timeout = true, .answered = on_answer};
	broker_conn_send(topic->conn, &topic->request, span_of(OWN_CLIENT_ID), body);
}

static void on_conn_failed(void *self, struct broker_conn *conn, const char *why)
{
	struct fleet_topic *topic = self;

	topic->conn = NULL;
	fail(&topic->trouble, "cannot look for the topic %s: %s", fleet_of(topic)->topic, why);
	try_again(topic, RETRY_DELAY);
}

msec fleet_topic_step(struct fleet_topic *topic, msec now)
{
	struct metadata_name name = {.name = span_of(fleet_of(topic)->topic)};

	if (!topic->is_wanted || topic->conn)
		return NEVER;
	if (now < topic->next_try)
		return topic->next_try;
	topic->conn =
	    broker_conn_open(topic->upstream, ANY_BROKER,
	                     (struct broker_conn_owner){.failed = on_conn_failed, .self = topic});
	send_request(topic, API_METADATA, METADATA_VERSION,
	             &(struct metadata_request){.topics = {&name, 1}});
	return NEVER;
}

void fleet_topic_close(struct fleet_topic *topic)
{
	broker_conn_close(topic->conn);
	topic->conn = NULL;
}
