#include "proxy/commands/check_connect.h"

#include <signal.h>
#include <stdlib.h>

#include "proxy/auth/certificates.h"
#include "proxy/base/log.h"
#include "proxy/cluster/broker_conn.h"
#include "proxy/commands/check_fleet.h"
#include "proxy/commands/check_ids.h"
#include "proxy/config/sni.h"

#define METADATA_VERSION 8

struct check {
	struct principal principal;
	struct upstream upstream;
	struct broker_request broker_request;
	struct broker_conn *broker_conn;
	int attempts;
	bool ok;
	char *cluster; /* that the first principal has found */
};

static void print_ports(const struct check *check, int32_t broker)
{
	const struct config *config = check->upstream.config;

	EACH(listener, config->listeners) {
		int port = listener_broker_port(listener, broker);

		if (&config->principals.items[listener->principal] != check->principal.config)
			continue;
		if (port < 0)
			printf(";     has no port on listener %s; give it one in broker.ports, or "
			       "use --routing single\n",
			       listener->section.name);
		else
			printf(";     is served on %s by listener %s\n",
			       address_format(listener->routing == ROUTING_SNI
			                          ? sni_host_of(listener, broker).text
			                          : listener->listen.host,
			                      port)
			           .text,
			       listener->section.name);
		if (listener->routing == ROUTING_SNI &&
		    !certificates_cover(listener->tls_context, sni_host_of(listener, broker).text))
			printf(";     whose certificate does not cover that name\n");
	}
}

static void print_cluster(struct check *check, const struct metadata_response *metadata)
{
	char *cluster = xspandup(metadata->cluster_id);
	const char *name = check->upstream.name;

	printf("; cluster %s is reached%s%s\n", log_escape(cluster).text, *name ? " as " : "",
	       name);
	EACH(broker, metadata->brokers) {
		char *host = xspandup(broker->node.host);

		printf(";   broker %d at %s\n", broker->node.id,
		       log_escape(address_format(host, broker->node.port).text).text);
		print_ports(check, broker->node.id);
		free(host);
	}
	check->cluster = check->cluster ? check->cluster : xstrdup(cluster);
	check->ok = strcmp(cluster, check->cluster) == 0;
	if (!check->ok)
		fputs(
		    "oncegate: the listeners lead to different clusters; run one proxy for each\n",
		    stderr);
	free(cluster);
}

static void finish(struct check *check)
{
	broker_conn_close(check->broker_conn);
	loop_stop(check->upstream.loop);
}

static void on_metadata(struct broker_request *broker_request, struct buffer *frame,
                        struct cursor *body)
{
	struct check *check = CONTAINER_OF(broker_request, struct check, broker_request);
	struct metadata_response metadata;
	struct arena arena = {0};

	if (response_read(broker_request->key, broker_request->version, body, &arena, &metadata)) {
		print_cluster(check, &metadata);
		finish(check);
	} else {
		broker_conn_abort(check->broker_conn, "its Metadata answer is malformed");
	}
	arena_free(&arena);
}

static void attempt(struct check *check);

static void on_failed(void *self, struct broker_conn *broker_conn, const char *why)
{
	struct check *check = self;

	fprintf(stderr, "oncegate: %s %s cannot reach Kafka: %s\n",
	        principal_kind(check->principal.config), check->principal.config->section->name,
	        log_escape(why).text);
	if (check->attempts < check->principal.config->access.bootstrap.count &&
	    !broker_conn_was_refused(broker_conn))
		attempt(check);
	else
		loop_stop(check->upstream.loop);
}

static void attempt(struct check *check)
{
	check->attempts++;
	check->broker_request = (struct broker_request){.key = API_METADATA,
	                                                .version = METADATA_VERSION,
	                                                .has_timeout = true,
	                                                .answered = on_metadata};
	check->broker_conn =
	    broker_conn_open(&check->upstream, ANY_ADDRESS,
	                     (struct broker_conn_owner){.failed = on_failed, .self = check});
	broker_conn_send(check->broker_conn, &check->broker_request, span_of(OWN_CLIENT_ID),
	                 &(struct metadata_request){0});
}

bool check_connect(const struct config *config)
{
	struct check check = {0};
	struct loop loop = {0};
	struct reason why;
	bool ok = true;

	if (!loop_init(&loop, config->proxy.resolv_conf, &why)) {
		fprintf(stderr, "oncegate: %s\n", why.text);
		return false;
	}
	signal(SIGPIPE, SIG_IGN);

	struct hasher *hasher = hasher_new(&why);
	if (!hasher) {
		fprintf(stderr, "oncegate: %s\n", why.text);
		loop_free(&loop);
		return false;
	}
	EACH(principal, config->principals) {
		check = (struct check){.principal.config = principal, .cluster = check.cluster};
		brokers_init(&check.principal.brokers, &principal->access.bootstrap,
		             (struct brokers_events){0});
		check.principal.issuer = issuer_new(principal, config->proxy.request_timeout);
		check.upstream = upstream_of(&check.principal, config, &loop, hasher);
		attempt(&check);
		loop_run(&loop);
		if (check.ok && config->has_ids)
			check.ok =
			    check_ids(&check.upstream, principal == config->principals.items);
		if (check.ok && config_has_fleet(config) && principal == config->principals.items)
			check.ok = check_fleet(&check.upstream);
		issuer_stop(check.principal.issuer);
		issuer_free(check.principal.issuer);
		brokers_free(&check.principal.brokers);
		ok &= check.ok;
	}
	hasher_free(hasher);
	loop_free(&loop);
	free(check.cluster);
	return ok;
}
