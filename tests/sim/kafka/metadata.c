/* The cluster's topics, and the requests that tell of them and of the brokers. */
#include <utlist.h>

#include "protocol/messages/admin.h"
#include "protocol/messages/topics.h"
#include "tests/sim/kafka/kafka.h"

#define MAX_MESSAGE_BYTES 1048588
#define KAFKA_INVALID_PARTITIONS 37

struct socket_name kafka_address(int broker)
{
	return (struct socket_name){IP(10, 2, 0, 1) + (uint32_t)broker, KAFKA_PORT};
}

struct node kafka_node(int broker)
{
	static const char *const hosts[KAFKA_BROKERS] = {"10.2.0.1", "10.2.0.2"};

	return (struct node){broker, span_of(hosts[broker]), KAFKA_PORT};
}

struct kafka_topic *kafka_create_topic(const char *name, int partitions)
{
	struct kafka_topic *topic = world_alloc(sizeof(*topic));

	*topic = (struct kafka_topic){.name = name, .max_message_bytes = MAX_MESSAGE_BYTES};
	if (kafka.has_topic_ids)
		store_int32(topic->id.bytes, ++kafka.topics_made);
	topic->partitions.items = world_alloc((size_t)partitions * sizeof(struct kafka_partition));
	for (int i = 0; i < partitions; i++)
		APPEND(topic->partitions) = (struct kafka_partition){
		    .topic = topic,
		    .index = i,
		    .leader = random_below(&engine.brokers, KAFKA_BROKERS)};
	LL_APPEND(kafka.topics, topic);
	return topic;
}

void kafka_delete_topic(struct kafka_topic *topic)
{
	LL_DELETE(kafka.topics, topic);
	kafka_wake_fetches();
}

struct kafka_topic *kafka_find_topic(struct span name)
{
	struct kafka_topic *topic = kafka.topics;

	while (topic && !span_equal(span_of(topic->name), name))
		topic = topic->next;
	return topic;
}

struct span kafka_topic_name(struct uuid id)
{
	const struct kafka_topic *topic = kafka.topics;

	while (topic && !uuid_equal(topic->id, id))
		topic = topic->next;
	return topic ? span_of(topic->name) : (struct span){0};
}

struct kafka_partition *kafka_led_partition(const struct kafka_request *request, struct span name,
                                            int32_t index, int16_t *error)
{
	struct kafka_topic *topic = kafka_find_topic(name);

	if (!topic || index < 0 || index >= topic->partitions.count)
		*error = ERR_UNKNOWN_TOPIC_OR_PARTITION;
	else if (topic->partitions.items[index].leader != request->broker->id)
		*error = ERR_NOT_LEADER_OR_FOLLOWER;
	else
		return &topic->partitions.items[index];
	return NULL;
}

void kafka_handle_api_versions(struct kafka_request *request)
{
	struct api_versions_response response = {0};

	KAFKA_RESERVE(response.apis, API_KEY_COUNT, request);
	for (int key = 0; key < API_KEY_COUNT; key++) {
		const struct api *api = api_find((int16_t)key);

		if (kafka.handlers[key])
			APPEND(response.apis) =
			    (struct api_range){(int16_t)key, api->modern_since,
			                       (int16_t)(key == API_FETCH && !kafka.fetches_by_id
			                                     ? LAST_FETCH_WITH_NAMES
			                                     : api->max_version)};
	}
	kafka_answer(request, &response);
}

static struct metadata_topic describe(struct kafka_request *request, struct span name)
{
	static int32_t replicas[KAFKA_BROKERS] = {0, 1};
	const struct kafka_topic *topic = kafka_find_topic(name);
	struct metadata_topic described = {.name = name};

	if (!topic) {
		described.error = ERR_UNKNOWN_TOPIC_OR_PARTITION;
		return described;
	}
	described.id = topic->id;
	KAFKA_RESERVE(described.partitions, topic->partitions.count, request);
	EACH(partition, topic->partitions) {
		APPEND(described.partitions) = (struct metadata_partition){
		    .error = partition->leader == NO_BROKER ? ERR_LEADER_NOT_AVAILABLE : ERR_NONE,
		    .index = partition->index,
		    .leader = partition->leader,
		    .leader_epoch = partition->leader_epoch,
		    .replicas = {replicas, KAFKA_BROKERS},
		    .in_sync = {replicas, partition->lacks_replicas ? 1 : KAFKA_BROKERS}};
	}
	return described;
}

static struct metadata_topic describe_by_id(struct kafka_request *request, struct uuid id)
{
	struct span name = kafka_topic_name(id);

	return name.data ? describe(request, name)
	                 : (struct metadata_topic){.error = ERR_UNKNOWN_TOPIC_ID, .id = id};
}

void kafka_handle_metadata(struct kafka_request *request)
{
	const struct metadata_request *asked = request->decoded;
	struct metadata_response response = {.cluster_id = span_of("simulated")};
	const struct kafka_topic *each;
	int count;

	KAFKA_RESERVE(response.brokers, KAFKA_BROKERS, request);
	for (int id = 0; id < KAFKA_BROKERS; id++)
		APPEND(response.brokers).node = kafka_node(id);
	LL_COUNT(kafka.topics, each, count);
	KAFKA_RESERVE(response.topics, MAX(asked->topics.count, count), request);
	EACH(topic, asked->topics)
		APPEND(response.topics) = topic->name.data ? describe(request, topic->name)
		                                           : describe_by_id(request, topic->id);
	for (each = kafka.topics; each && asked->topics.count < 0; each = each->next)
		APPEND(response.topics) = describe(request, span_of(each->name));
	kafka_answer(request, &response);
}

static int16_t create(const struct new_topic *asked, bool validate_only)
{
	if (kafka_find_topic(asked->name))
		return ERR_TOPIC_ALREADY_EXISTS;
	if (asked->partitions == 0 || asked->partitions < -1)
		return KAFKA_INVALID_PARTITIONS;
	if (!validate_only)
		kafka_create_topic(
		    memcpy(world_alloc(asked->name.len + 1), asked->name.data, asked->name.len),
		    MAX(asked->partitions, 1));
	return ERR_NONE;
}

/* Any broker takes it, as under KRaft. Assignments and settings are ignored. */
void kafka_handle_create_topics(struct kafka_request *request)
{
	const struct create_topics_request *asked = request->decoded;
	struct create_topics_response response = {0};

	KAFKA_RESERVE(response.topics, asked->topics.count, request);
	EACH(topic, asked->topics)
		APPEND(response.topics) =
		    (struct created_topic){.name = topic->name,
		                           .error = create(topic, asked->validate_only),
		                           .partitions = topic->partitions,
		                           .replicas = KAFKA_BROKERS};
	kafka_answer(request, &response);
}

/* A topic has one setting, whatever is asked for. */
void kafka_handle_describe_configs(struct kafka_request *request)
{
	const struct describe_configs_request *asked = request->decoded;
	struct config_entry policy = {span_of("cleanup.policy"), span_of("delete")};
	struct describe_configs_response response = {0};

	KAFKA_RESERVE(response.resources, asked->resources.count, request);
	EACH(resource, asked->resources) {
		bool exists = kafka_find_topic(resource->name);

		APPEND(response.resources) = (struct described_resource){
		    .error = exists ? ERR_NONE : ERR_UNKNOWN_TOPIC_OR_PARTITION,
		    .type = resource->type,
		    .name = resource->name,
		    .entries = {&policy, exists}};
	}
	kafka_answer(request, &response);
}
