#include "proxy/session/handlers/metadata.h"

#include <sys/socket.h>

#include "protocol/messages/admin.h"
#include "proxy/cluster/metadata_cache.h"
#include "proxy/runtime/txn_thread.h"
#include "proxy/session/handlers/old_requests.h"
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
	struct sockaddr_in6 local = {0};
	socklen_t len = sizeof(local);

	if (listener->advertised_host)
		return listener->advertised_host;
	if (!listener->wildcard)
		return listener->listen.host;
	getsockname(session->stream.transport.fd, (struct sockaddr *)&local, &len);
	struct endpoint endpoint = endpoint_of((struct sockaddr *)&local);
	session->local_host = ip_format(&endpoint.ip);
	return session->local_host.text;
}

static struct brokers *brokers_of(const struct session *session)
{
	return &session->principal->brokers;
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
	node->host = span_of(advertised_host(session));
	node->port = listeners_port_for(session_proxy(session)->listeners, listener, node->id);
	if (listener->advertised_port)
		node->port += (int32_t)listener->advertised_port - listener->listen.port;
}

static void edit_metadata(struct request *req, void *response)
{
	const struct metadata_request *request = req->decoded;
	struct metadata_response *metadata = response;

	if (!brokers_learn_cluster(brokers_of(req->session), metadata)) {
		request_fail(req, "the broker belongs to another cluster");
		return;
	}
	metadata_cache_overhear(req->session->tenant->upstream.metadata_cache, metadata,
	                        request->topics.count > 0);
	EACH(broker, metadata->brokers)
		replace(req, &broker->node);
	request_answer(req, response);
}

void handle_metadata(struct request *req)
{
	forward_as_is(req, edit_metadata);
}

static void edit_coordinators(struct request *req, void *response)
{
	struct find_coordinator_response *found = response;

	replace(req, &found->only.node);
	EACH(coordinator, found->coordinators)
		replace(req, &coordinator->node);
	request_answer(req, response);
}

void handle_find_coordinator(struct request *req)
{
	forward_as_is(req, edit_coordinators);
}

static void edit_cluster(struct request *req, void *response)
{
	struct describe_cluster_response *cluster = response;

	EACH(broker, cluster->brokers)
		replace(req, &broker->node);
	request_answer(req, response);
}

void handle_describe_cluster(struct request *req)
{
	forward_as_is(req, edit_cluster);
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
