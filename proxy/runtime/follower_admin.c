/* The follower's requests that any broker answers: which topics exist, and which are compacted. */
#include "protocol/messages/admin.h"
#include "proxy/core/record/record_set.h"
#include "proxy/runtime/follower_internal.h"

#define METADATA_VERSION 8
#define DESCRIBE_CONFIGS_VERSION 1
#define REQUEST_INTERVAL ((msec)100)
#define REQUEST_TIMEOUT (2 * SECOND)

static void take_topics(struct follower *follower, const struct metadata_response *metadata,
                        msec now)
{
	struct topic_partition tp;

	EACH(topic, metadata->topics) {
		if (topic_partition_make(&tp, topic->name, 0))
			followed_topic_get(follower, tp.topic, now);
	}
	follower->admin.wants_topics = false;
}

static void take_policies(struct follower *follower,
                          const struct describe_configs_response *response, msec now)
{
	EACH(resource, response->resources) {
		struct followed_topic *topic = followed_topic_find(follower, resource->name);

		if (topic)
			followed_topic_take_policy(topic, described_policy(resource),
			                           resource->error, now);
	}
	follower->admin.wants_policies = false;
}

static void on_answer(struct broker_request *request, struct buffer *frame, struct cursor *body)
{
	struct follower *follower = CONTAINER_OF(request, struct follower, admin.request);
	union {
		struct metadata_response metadata;
		struct describe_configs_response configs;
	} response;
	struct arena arena = {0};

	if (!response_read(request->key, request->version, body, &arena, &response))
		broker_conn_abort(follower->admin.conn, "its answer is malformed");
	else if (request->key == API_METADATA)
		take_topics(follower, &response.metadata, clock_now());
	else
		take_policies(follower, &response.configs, clock_now());
	follower->admin.in_flight = false;
	timer_fire_now(&follower->timer);
	arena_free(&arena);
}

static void on_conn_failed(void *self, struct broker_conn *conn, const char *why)
{
	struct follower *follower = self;

	follower->admin.conn = NULL;
	follower->admin.in_flight = false;
	timer_fire_now(&follower->timer);
}

static void send_body(struct follower *follower, int16_t key, int16_t version, const void *body)
{
	struct follower_admin *admin = &follower->admin;

	if (!admin->conn)
		admin->conn = broker_conn_open(
		    &follower->upstream, ANY_BROKER,
		    (struct broker_conn_owner){.failed = on_conn_failed, .self = follower});
	admin->in_flight = true;
	admin->request =
	    (struct broker_request){.key = key,
	                            .version = version,
	                            .has_timeout = true,
	                            .timeout = key == API_METADATA ? 0 : REQUEST_TIMEOUT,
	                            .answered = on_answer};
	broker_conn_send(admin->conn, &admin->request, span_of(OWN_CLIENT_ID), body);
}

static void request_policies(struct follower *follower)
{
	struct describe_configs_request request = {
	    {xcalloc(HASH_COUNT(follower->topics) + 1, sizeof(struct config_resource))}};

	for (const struct followed_topic *topic = follower->topics; topic; topic = topic->hh.next) {
		if (topic->seed && topic->rules->id_filter)
			request.resources.items[request.resources.count++] =
			    policy_resource(span_of(topic->name));
	}
	send_body(follower, API_DESCRIBE_CONFIGS, DESCRIBE_CONFIGS_VERSION, &request);
	free(request.resources.items);
}

void follower_admin_step(struct follower *follower, msec now)
{
	struct follower_admin *admin = &follower->admin;

	if (admin->in_flight || (!admin->wants_topics && !admin->wants_policies))
		return;
	if (now < admin->not_before) {
		timer_set(&follower->timer, admin->not_before);
		return;
	}
	admin->not_before = now + REQUEST_INTERVAL;
	if (admin->wants_topics)
		send_body(follower, API_METADATA, METADATA_VERSION,
		          &(struct metadata_request){.topics.count = -1});
	else
		request_policies(follower);
}
