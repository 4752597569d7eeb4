#include "proxy/commands/probe.h"

#include <signal.h>
#include <stdlib.h>

#include "protocol/errors.h"
#include "protocol/messages/admin.h"
#include "proxy/base/log.h"
#include "proxy/cluster/broker_conn.h"

#define METADATA_VERSION 8
#define DESCRIBE_CONFIGS_VERSION 1

struct probe {
	struct principal principal;
	struct upstream upstream;
	struct broker_request broker_request;
	struct broker_conn *broker_conn;
	int attempts;
	bool ok;
	char *cluster; /* that the first principal has found */
};

static void print_ports(const struct probe *probe, int32_t broker)
{
	const struct config *config = probe->upstream.config;

	EACH(listener, config->listeners) {
		int port = listener_broker_port(listener, broker);

		if (&config->principals.items[listener->principal] != probe->principal.config)
			continue;
		if (port < 0)
			printf(";     has no port on listener %s; give it one in broker.ports\n",
			       listener->section.name);
		else
			printf(";     is served on %s by listener %s\n",
			       address_format(listener->listen.host, port).text,
			       listener->section.name);
	}
}

static void print_cluster(struct probe *probe, const struct metadata_response *metadata)
{
	char *cluster = xspandup(metadata->cluster_id);
	const char *name = probe->upstream.name;

	printf("; cluster %s is reached%s%s\n", log_escape(cluster).text, *name ? " as " : "",
	       name);
	EACH(broker, metadata->brokers) {
		char *host = xspandup(broker->node.host);

		printf(";   broker %d at %s\n", broker->node.id,
		       log_escape(address_format(host, broker->node.port).text).text);
		print_ports(probe, broker->node.id);
		free(host);
	}
	probe->cluster = probe->cluster ? probe->cluster : xstrdup(cluster);
	probe->ok = strcmp(cluster, probe->cluster) == 0;
	if (!probe->ok)
		fputs(
		    "oncegate: the listeners lead to different clusters; run one proxy for each\n",
		    stderr);
	free(cluster);
}

static void finish(struct probe *probe)
{
	broker_conn_close(probe->broker_conn);
	loop_stop(probe->upstream.loop);
}

static void on_policies(struct broker_request *broker_request, struct buffer *frame,
                        struct cursor *body)
{
	struct describe_configs_response response;
	struct arena arena = {0};

	if (!response_read(broker_request->key, broker_request->version, body, &arena, &response))
		response.resources.count = 0;
	EACH(topic, response.resources) {
		char *name = xspandup(topic->name);

		if (topic->error)
			log_warning("cannot tell whether %s is compacted, which message.id = key "
			            "does not suit: %s",
			            name, error_name(topic->error));
		EACH(entry, topic->entries) {
			if (entry->value.data && memmem(entry->value.data, entry->value.len,
			                                "compact", strlen("compact")))
				log_warning("%s is compacted, so its keys are meant to repeat, and "
				            "message.id = key would drop every update within "
				            "message.id.window",
				            name);
		}
		free(name);
	}
	arena_free(&arena);
	finish(CONTAINER_OF(broker_request, struct probe, broker_request));
}

static bool is_keyed_by_id(const struct config *config, struct span topic)
{
	char *name = xspandup(topic);
	const struct topic_config *rules = config_topic(config, name);

	free(name);
	return rules && rules->id.kind == ID_KEY;
}

static void check_topics(struct probe *probe, const struct metadata_response *metadata)
{
	struct describe_configs_request request = {
	    {xcalloc((size_t)metadata->topics.count, sizeof(struct config_resource))}};
	struct span policy = span_of("cleanup.policy");

	EACH(topic, metadata->topics) {
		if (is_keyed_by_id(probe->upstream.config, topic->name))
			request.resources.items[request.resources.count++] =
			    (struct config_resource){RESOURCE_TOPIC, topic->name, {&policy, 1}};
	}
	probe->broker_request =
	    (struct broker_request){API_DESCRIBE_CONFIGS, DESCRIBE_CONFIGS_VERSION,
	                            .impatient = true, .answered = on_policies};
	if (request.resources.count > 0)
		broker_conn_send(probe->broker_conn, &probe->broker_request, span_of(OWN_CLIENT_ID),
		                 &request);
	else
		finish(probe);
	free(request.resources.items);
}

static void on_metadata(struct broker_request *broker_request, struct buffer *frame,
                        struct cursor *body)
{
	struct probe *probe = CONTAINER_OF(broker_request, struct probe, broker_request);
	struct metadata_response metadata;
	struct arena arena = {0};

	if (response_read(broker_request->key, broker_request->version, body, &arena, &metadata)) {
		print_cluster(probe, &metadata);
		check_topics(probe, &metadata);
	} else {
		broker_conn_abort(probe->broker_conn, "its Metadata answer is malformed");
	}
	arena_free(&arena);
}

static void attempt(struct probe *probe);

static void on_failed(void *self, struct broker_conn *broker_conn, const char *why)
{
	struct probe *probe = self;

	fprintf(stderr, "oncegate: listener %s cannot reach Kafka: %s\n",
	        probe->principal.config->listener->section.name, log_escape(why).text);
	if (probe->attempts < probe->principal.config->access.bootstrap.count &&
	    !broker_conn_was_refused(broker_conn))
		attempt(probe);
	else
		loop_stop(probe->upstream.loop);
}

static void attempt(struct probe *probe)
{
	probe->attempts++;
	probe->broker_request = (struct broker_request){API_METADATA, METADATA_VERSION,
	                                                .impatient = true, .answered = on_metadata};
	probe->broker_conn = broker_conn_open(&probe->upstream, ANY_ADDRESS,
	                                      (struct broker_conn_owner){on_failed, probe});
	broker_conn_send(
	    probe->broker_conn, &probe->broker_request, span_of(OWN_CLIENT_ID),
	    &(struct metadata_request){.topics.count = probe->upstream.config->has_ids ? -1 : 0});
}

bool probe_cluster(const struct config *config)
{
	struct probe probe = {0};
	struct loop loop = {0};
	struct reason why;
	bool ok = true;

	if (!loop_init(&loop, config->proxy.resolv_conf, &why)) {
		fprintf(stderr, "oncegate: %s\n", why.text);
		return false;
	}
	signal(SIGPIPE, SIG_IGN);

	struct hasher *hasher = hasher_new();
	EACH(principal, config->principals) {
		probe = (struct probe){{principal}, .cluster = probe.cluster};
		brokers_init(&probe.principal.brokers, &principal->access.bootstrap,
		             (struct brokers_events){0});
		probe.upstream = upstream_of(&probe.principal, config, &loop, hasher);
		attempt(&probe);
		loop_run(&loop);
		brokers_free(&probe.principal.brokers);
		ok &= probe.ok;
	}
	hasher_free(hasher);
	loop_free(&loop);
	free(probe.cluster);
	return ok;
}
