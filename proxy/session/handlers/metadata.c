#include "proxy/session/handlers/metadata.h"

#include "protocol/messages/admin.h"
#include "protocol/messages/share.h"
#include "proxy/cluster/coordinator_cache.h"
#include "proxy/cluster/metadata_cache.h"
#include "proxy/cluster/topic_names.h"
#include "proxy/config/sni.h"
#include "proxy/routing/router.h"
#include "proxy/runtime/txn_thread.h"
#include "proxy/session/handlers/old_requests.h"
#include "proxy/session/handlers/refusals.h"
#include "proxy/session/session.h"

/* Broker settings whose values name brokers, controllers or ZooKeeper. */
static const char *const address_settings[] = {
    "advertised.host.name",
    "advertised.listeners",
    "advertised.port",
    "controller.quorum.bootstrap.servers",
    "controller.quorum.voters",
    "host.name",
    "listeners",
    "port",
    "zookeeper.connect",
};

/* A wildcard is of no use to a client, but the address that it reached us on is. */
static const char *advertised_host(struct session *session)
{
	const struct listener_config *listener = session->listener;

	if (listener->advertised_host)
		return listener->advertised_host;
	if (!listener->wildcard)
		return listener->listen.host;
	struct in6_addr ip = session_local_ip(session);
	session->local_host = ip_format(&ip);
	return session->local_host.text;
}

static struct brokers *brokers_of(const struct session *session)
{
	return &session->principal->brokers;
}

static struct span host_for(struct request *req, int32_t broker)
{
	struct sni_host host = sni_host_of(req->session->listener, broker);
	size_t len = strlen(host.text);

	return (struct span){memcpy(must(arena_alloc(&req->arena, len, 1)), host.text, len), len};
}

static void replace(struct request *req, struct node *node)
{
	struct session *session = req->session;
	const struct listener_config *listener = session->listener;

	if (node->id < 0) {
		*node = (struct node){.id = node->id, .host = span_of(""), .port = -1};
		return;
	}
	brokers_learn_node(brokers_of(session), node);
	if (session->internal) {
		char *host =
		    must(arena_alloc(&req->arena, 1, sizeof(TXN_THREAD_HOST "2147483647")));

		node->host = (struct span){(uint8_t *)host,
		                           (size_t)sprintf(host, TXN_THREAD_HOST "%d", node->id)};
		return;
	}
	node->host = listener->routing == ROUTING_SNI ? host_for(req, node->id)
	                                              : span_of(advertised_host(session));
	node->port = listeners_port_for(session_proxy(session)->listeners, listener, node->id);
	if (listener->advertised_port)
		node->port += (int32_t)listener->advertised_port - listener->listen.port;
	if (session_is_single(session))
		node->id = SINGLE_BROKER;
}

/*
 * A partition without a leader stays so, and clients then keep its records to themselves. The lists
 * of replicas keep their lengths, by which tools find the partitions that lack some.
 */
static void make_single(struct metadata_response *metadata)
{
	metadata->brokers.count = MIN(metadata->brokers.count, 1);
	EACH(broker, metadata->brokers)
		broker->rack = (struct span){0};
	metadata->controller = MIN(metadata->controller, SINGLE_BROKER);
	EACH(topic, metadata->topics) {
		EACH(partition, topic->partitions) {
			partition->leader = MIN(partition->leader, SINGLE_BROKER);
			EACH(replica, partition->replicas)
				*replica = SINGLE_BROKER;
			EACH(replica, partition->in_sync)
				*replica = SINGLE_BROKER;
			EACH(replica, partition->offline)
				*replica = SINGLE_BROKER;
		}
	}
}

static void edit_metadata(struct request *req, void *response)
{
	const struct metadata_request *request = req->decoded;
	struct upstream *upstream = &req->session->tenant->upstream;
	struct metadata_response *metadata = response;

	if (!brokers_learn_cluster(brokers_of(req->session), metadata)) {
		request_fail(req, "the broker belongs to another cluster");
		return;
	}
	metadata_cache_overhear(upstream->metadata_cache, metadata, request->topics.count > 0);
	if (request->topics.count > 0)
		topic_names_learn(upstream, metadata);
	if (session_is_single(req->session))
		make_single(metadata);
	EACH(broker, metadata->brokers)
		replace(req, &broker->node);
	request_answer(req, response);
}

void handle_metadata(struct request *req)
{
	forward_as_is(req, edit_metadata);
}

static void edit_coordinator(struct request *req, struct span key, struct coordinator *coordinator)
{
	const struct find_coordinator_request *request = req->decoded;

	if (session_is_single(req->session) && !coordinator->error && coordinator->node.id >= 0)
		coordinator_cache_learn(&req->session->tenant->upstream,
		                        (struct coordinator_key){request->key_type, key},
		                        coordinator->node.id);
	replace(req, &coordinator->node);
}

static void edit_coordinators(struct request *req, void *response)
{
	struct find_coordinator_response *found = response;

	edit_coordinator(req, ((const struct find_coordinator_request *)req->decoded)->key,
	                 &found->only);
	EACH(coordinator, found->coordinators)
		edit_coordinator(req, coordinator->key, coordinator);
	request_answer(req, response);
}

void handle_find_coordinator(struct request *req)
{
	forward_as_is(req, edit_coordinators);
}

static void edit_cluster(struct request *req, void *response)
{
	struct describe_cluster_response *cluster = response;

	if (session_is_single(req->session) && cluster->brokers.count > 0) {
		*cluster->brokers.items = (struct described_broker){cluster->brokers.items->node};
		cluster->brokers.count = 1;
		cluster->controller = SINGLE_BROKER;
	}
	EACH(broker, cluster->brokers)
		replace(req, &broker->node);
	request_answer(req, response);
}

void handle_describe_cluster(struct request *req)
{
	forward_as_is(req, edit_cluster);
}

static void edit_share_leaders(struct request *req, void *response)
{
	EACH(broker, ((struct share_response *)response)->brokers)
		replace(req, &broker->node);
	request_answer(req, response);
}

void handle_share_records(struct request *req)
{
	if (!refusals_of_share_group(req))
		forward_as_is(req, edit_share_leaders);
}

static bool names_addresses(struct span setting)
{
	for (size_t i = 0; i < COUNT_OF(address_settings); i++) {
		if (span_equal(setting, span_of(address_settings[i])))
			return true;
	}
	return false;
}

/* Addresses are hidden as Kafka hides a password, so that no tool writes an invented value back. */
static void edit_configs(struct request *req, void *response)
{
	struct describe_configs_response *configs = response;

	refusals_of_broker_configs(req, configs);
	EACH(resource, configs->resources) {
		EACH(entry, resource->entries) {
			entry->is_default = entry->source == CONFIG_SOURCE_DEFAULT;
			if (resource->type != RESOURCE_BROKER || !names_addresses(entry->name))
				continue;
			entry->sensitive = true;
			entry->value = (struct span){0};
			EACH(synonym, entry->synonyms)
				synonym->value = (struct span){0};
		}
	}
	request_answer(req, response);
}

void handle_describe_configs(struct request *req)
{
	old_request_forward_then(req, edit_configs);
}
