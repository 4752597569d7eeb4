#include "proxy/config/config.h"

#include <fnmatch.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "proxy/base/log.h"
#include "proxy/config/fleet.h"
#include "proxy/config/glob.h"
#include "proxy/config/groups.h"
#include "proxy/config/options.h"
#include "proxy/config/ports.h"
#include "proxy/config/security.h"
#include "proxy/config/sni.h"

#define AUTO_THREADS_MAX 8

struct config *config_new(void)
{
	struct config *config = xcalloc(1, sizeof(*config));

	config->refs = 1;
	options_set_defaults(SECTION_PROXY, &config->proxy.section);
	options_set_defaults(SECTION_CLUSTER, &config->cluster.section);
	options_set_defaults(SECTION_FLEET, &config->fleet.section);
	return config;
}

static void free_topics(struct config *config)
{
	if (config->borrows_topics)
		return;
	EACH(topic, config->topics)
		options_free(SECTION_TOPIC, &topic->section);
	free(config->topics.items);
}

void config_borrow_topics(struct config *config, const struct config *lender)
{
	free_topics(config);
	config->topics = lender->topics;
	config->borrows_topics = true;
}

void config_free(struct config *config)
{
	options_free(SECTION_PROXY, &config->proxy.section);
	options_free(SECTION_CLUSTER, &config->cluster.section);
	EACH(listener, config->listeners)
		options_free(SECTION_LISTENER, &listener->section);
	EACH(user, config->users) {
		options_free(SECTION_USER, &user->section);
		free(user->subject);
	}
	free_topics(config);
	EACH(group, config->groups)
		options_free(SECTION_GROUP, &group->section);
	options_free(SECTION_FLEET, &config->fleet.section);
	free(config->fleet.topic);
	free(config->principals.items);
	free(config->groups.items);
	free(config->users.items);
	free(config->listeners.items);
	free(config);
}

void config_print(const struct config *config, FILE *out)
{
	options_print(SECTION_PROXY, &config->proxy.section, out);
	options_print(SECTION_CLUSTER, &config->cluster.section, out);
	EACH(listener, config->listeners)
		options_print(SECTION_LISTENER, &listener->section, out);
	EACH(user, config->users)
		options_print(SECTION_USER, &user->section, out);
	EACH(topic, config->topics)
		options_print(SECTION_TOPIC, &topic->section, out);
	EACH(group, config->groups)
		options_print(SECTION_GROUP, &group->section, out);
	if (config_has_fleet(config))
		options_print(SECTION_FLEET, &config->fleet.section, out);
}

/* Finds or appends a named section in an array whose items each start with a struct section. */
static struct section *named_section(void *items_pointer, int32_t *count, size_t size,
                                     enum section_kind kind, const char *name)
{
	char *items;

	memcpy(&items, items_pointer, sizeof(items));
	for (size_t i = 0; i < (size_t)*count; i++) {
		struct section *section = (struct section *)(items + i * size);

		if (strcmp(section->name, name) == 0)
			return section;
	}
	items = must(reallocarray(items, (size_t)++ * count, size));
	memcpy(items_pointer, &items, sizeof(items));

	struct section *section = memset(items + (size_t)(*count - 1) * size, 0, size);
	section->name = xstrdup(name);
	options_set_defaults(kind, section);
	return section;
}

#define NAMED_SECTION(array, kind, name)                                                           \
	named_section(&(array).items, &(array).count, sizeof(*(array).items), kind, name)

struct section *config_section(struct config *config, enum section_kind kind, const char *name)
{
	if (kind == SECTION_LISTENER)
		return NAMED_SECTION(config->listeners, kind, name);
	if (kind == SECTION_USER)
		return NAMED_SECTION(config->users, kind, name);
	if (kind == SECTION_TOPIC)
		return NAMED_SECTION(config->topics, kind, name);
	if (kind == SECTION_GROUP)
		return NAMED_SECTION(config->groups, kind, name);
	if (kind == SECTION_FLEET)
		return &config->fleet.section;
	return kind == SECTION_PROXY ? &config->proxy.section : &config->cluster.section;
}

static const struct topic_config *find_topic(const struct config *config, const char *topic)
{
	EACH(section, config->topics) {
		if (fnmatch(section->section.name, topic, 0) == 0)
			return section;
	}
	return NULL;
}

const struct topic_config *config_topic(const struct config *config, const char *topic)
{
	return find_topic(config_latest(config), topic);
}

struct retry_rules config_retry_rules(const struct config *config,
                                      const struct listener_config *listener, const char *topic)
{
	const struct topic_config *own = config_topic(config, topic);

	listener = listener_latest(config, listener);
	int match = own && own->retry_match != INHERITED ? own->retry_match : listener->retry_match;
	int dedup = own && own->dedup != INHERITED ? own->dedup : listener->dedup;

	return (struct retry_rules){(enum match_level)match, dedup == DEDUP_OBSERVE};
}

bool config_keeps_acks(const struct config *config, const struct listener_config *listener,
                       const char *topic)
{
	const struct topic_config *own = config_topic(config, topic);

	if (own && own->acks != INHERITED)
		return own->acks == ACKS_OF_CLIENT;
	return listener_latest(config, listener)->acks == ACKS_OF_CLIENT;
}

const struct principal_config *config_principal(const struct config *config, const char *name)
{
	EACH(principal, config->principals) {
		if (strcmp(principal->name, name) == 0)
			return principal;
	}
	return NULL;
}

const struct user_config *config_user(const struct config *config,
                                      const struct listener_config *listener, const char *name)
{
	EACH(user, config->users) {
		if ((strcmp(user->section.name, name) == 0 || strcmp(user->subject, name) == 0) &&
		    (!user->listener || strcmp(user->listener, listener->section.name) == 0))
			return user;
	}
	return NULL;
}

int listener_broker_port(const struct listener_config *listener, int32_t broker)
{
	int64_t port = (int64_t)listener->listen.port + 1 + broker;

	if (listener->routing != ROUTING_PORTS)
		return listener->listen.port;
	EACH(mapped, listener->broker_ports) {
		if (mapped->broker == broker)
			return mapped->port;
	}
	EACH(mapped, listener->broker_ports) {
		if (mapped->port == port)
			return -1;
	}
	return broker >= 0 && port <= UINT16_MAX ? (int)port : -1;
}

struct address_text listener_bootstrap(const struct listener_config *listener)
{
	int port =
	    listener->advertised_port ? (int)listener->advertised_port : listener->listen.port;

	if (listener->routing == ROUTING_SNI)
		return address_format(sni_host_of(listener, SNI_BOOTSTRAP).text, port);
	if (listener->advertised_host)
		return address_format(listener->advertised_host, port);
	return address_format(listener->wildcard ? "THIS-HOST" : listener->listen.host, port);
}

/* The count is cached, so that a reload sees no change when the CPU affinity has changed. */
static int64_t automatic_threads(void)
{
	static int64_t found;
	cpu_set_t allowed;

	if (!found)
		found = sched_getaffinity(0, sizeof(allowed), &allowed) == 0
		            ? MIN(CPU_COUNT(&allowed), AUTO_THREADS_MAX)
		            : 1;
	return found;
}

static char *default_state_dir(void)
{
	const char *state = getenv("XDG_STATE_HOME"), *home = getenv("HOME");

	if (state && *state)
		return xasprintf("%s/oncegate", state);
	return home && *home ? xasprintf("%s/.local/state/oncegate", home) : NULL;
}

static bool finish_proxy(struct proxy_config *proxy, struct reason *why)
{
	if (proxy->threads == 0)
		proxy->threads = automatic_threads();
	/* A request must fit beside others in the half of the memory that requests get. */
	proxy->request_max_bytes = MIN(proxy->request_max_bytes, proxy->memory_limit / 4);
	proxy->batch_max_bytes = MIN(proxy->batch_max_bytes, proxy->memory_limit / 4);
	if (!proxy->state_dir && !(proxy->state_dir = default_state_dir()))
		return fail(why, "HOME is not set, so give --state-dir or set state.dir");
	return true;
}

static bool check_topic(const struct config *config, const struct topic_config *topic,
                        struct reason *why)
{
	const struct option_row *window = option_find(SECTION_TOPIC, "message.id.window", why);

	if (topic->id.kind && topic->id_scope == INHERITED && config_has_fleet(config))
		return fail(why, "in a fleet, set message.id.scope = cluster, or instance if each "
		                 "instance need know only the message IDs that it has written");
	if (topic->id_filter && topic->id_scope != SCOPE_CLUSTER)
		return fail(why,
		            "message.id.filter needs message.id and message.id.scope = cluster");
	if (!topic->id.kind && topic->id_scope != INHERITED)
		return fail(why, "message.id.scope has no effect without message.id");
	return topic->id.kind || option_is_default(window, &topic->section) ||
	       fail(why, "message.id.window has no effect without message.id");
}

static bool blame(const char *file, const struct section *section, struct reason *why)
{
	if (file && section->line > 0)
		return fail(why, "%s:%d: %s", file, section->line, why->text);
	return file ? fail(why, "%s: %s", file, why->text) : false;
}

bool config_finish(struct config *config, const char *file, struct reason *why)
{
	config->file = file;
	if (config->listeners.count == 0)
		config_section(config, SECTION_LISTENER, "default");
	if (config->cluster.access.bootstrap.count == 0) {
		fail(why,
		     "no brokers: give --brokers HOST:PORT, or bootstrap.servers in [cluster]");
		return blame(file, &config->cluster.section, why);
	}
	if (!finish_proxy(&config->proxy, why))
		return blame(file, &config->proxy.section, why);
	if (config->fleet.section.line > 0 && !fleet_config_finish(config, why))
		return blame(file, &config->fleet.section, why);
	config->principals.items =
	    xcalloc((size_t)config->listeners.count + (size_t)config->users.count,
	            sizeof(*config->principals.items));
	EACH(listener, config->listeners) {
		const struct section *blamed = &listener->section;

		listener->index = (int)(listener - config->listeners.items);
		listener->origin = listener;
		listener->wildcard = host_is_wildcard(listener->listen.host);
		if (!ports_check(config, listener, why) || !sni_check(listener, why) ||
		    !security_finish(config, listener, &blamed, why))
			return blame(file, blamed, why);
	}
	EACH(user, config->users) {
		if (!security_finish_user(config, user, why))
			return blame(file, &user->section, why);
	}
	config->fleet.listener.principal_name = config->principals.items->name;
	EACH(topic, config->topics) {
		config->has_ids |= topic->id.kind != ID_NONE;
		config->has_stamps |= topic->id_header != NULL;
		config->has_cluster_ids |= topic->id_scope == SCOPE_CLUSTER;
		config->has_id_filter |= topic->id_filter;
		if (!check_topic(config, topic, why))
			return blame(file, &topic->section, why);
	}
	EACH(group, config->groups) {
		bool observes = group->commit == COMMIT_OBSERVE;

		config->has_links |= group_makes_links(group);
		config->has_observed |= observes;
		config->has_observed_traces |= observes && group->trace_id.kind;
		if (!group_check(config, group, why))
			return blame(file, &group->section, why);
	}
	return true;
}

void config_warn_at(const struct config *config, const struct section *section, struct reason *why)
{
	blame(config->file, section, why);
	log_write(NULL, LOG_WARNING, "%s", why->text);
}

static void warn_if_hidden(const struct config *config, const struct section *topic)
{
	const struct topic_config *earlier = config->topics.items;
	struct reason why;

	while (&earlier->section != topic && !glob_covers(earlier->section.name, topic->name))
		earlier++;
	if (&earlier->section == topic)
		return;
	fail(&why,
	     "[topic %s] has no effect, since [topic %s] on line %d matches first; move it above "
	     "that",
	     topic->name, earlier->section.name, earlier->section.line);
	config_warn_at(config, topic, &why);
}

void config_warn(const struct config *config)
{
	ports_warn(config);
	EACH(topic, config->topics)
		warn_if_hidden(config, &topic->section);
}
