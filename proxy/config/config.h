/*
 * The settings. A config is built whole, checked, and never changed afterwards. Nothing is global:
 * code reads the config that it was handed.
 */
#ifndef PROXY_CONFIG_CONFIG_H
#define PROXY_CONFIG_CONFIG_H

#include <stdio.h>

#include "protocol/schema.h"
#include "proxy/base/clock.h"
#include "proxy/net/address.h"

/* What every kind of section starts with. */
struct section {
	char *name;     /* the word after the kind, if it takes one */
	int line;       /* 0 if it is not in the file */
	uint64_t given; /* a bit for each of its rows in the option table */
};

struct broker_port {
	int32_t broker;
	uint16_t port;
};

typedef ARRAY_OF(struct address) address_list;
typedef ARRAY_OF(struct broker_port) port_map;
typedef ARRAY_OF(char *) name_list;

enum match_level {
	MATCH_UNACKNOWLEDGED,
	MATCH_TIMESTAMP,
	MATCH_CONTENT,
	MATCH_LEVELS,
};

enum {
	DEDUP_ON,
	DEDUP_OBSERVE,
};

struct retry_rules {
	enum match_level match;
	bool observe;
};

/* A choice that a [topic] leaves to the listener. */
#define INHERITED (-1)

struct proxy_config {
	struct section section;
	char *state_dir;
	char *resolv_conf;
	int64_t threads; /* 0 for one per processor */
	int64_t memory_limit;
	int64_t request_max_bytes, batch_max_bytes;
	int64_t max_connections;
	msec request_timeout, answer_timeout, delivery_timeout, drain_timeout;
	msec retry_window;
	int journal;
	int64_t journal_size;
	int log_level;
};

struct cluster_config {
	struct section section;
	address_list bootstrap;
};

struct listener_config {
	struct section section;
	struct address listen;
	bool wildcard;
	char *advertised_host;
	int64_t advertised_port;
	port_map broker_ports;
	int retry_match, dedup;
	int isolation;
};

struct topic_config {
	struct section section;
	int retry_match, dedup;
};

enum {
	COMMIT_PLAIN,
	COMMIT_TRANSACTION,
};

struct group_config {
	struct section section;
	int commit;
	name_list outputs;
	char *listener, *producer_client_id; /* either may be NULL */
	msec transaction_timeout, rewind_quiet;
	char *transactional_id_prefix;
};

struct config {
	struct proxy_config proxy;
	struct cluster_config cluster;
	ARRAY_OF(struct listener_config) listeners;
	ARRAY_OF(struct topic_config) topics;
	ARRAY_OF(struct group_config) groups;
	bool has_links; /* some group's commits are not plain */
};

enum section_kind {
	SECTION_PROXY,
	SECTION_CLUSTER,
	SECTION_LISTENER,
	SECTION_TOPIC,
	SECTION_GROUP,
	SECTION_KINDS,
};

struct config *config_new(void);
void config_free(struct config *config);
void config_print(const struct config *config, FILE *out);

/* Returns the section, with defaults, adding it if it is new. Earlier results become invalid. */
struct section *config_section(struct config *config, enum section_kind kind, const char *name);

/* Fills in what depends on other settings, and checks those that must agree. `file` may be NULL. */
MUST_CHECK bool config_finish(struct config *config, const char *file, struct reason *why);

struct retry_rules config_retry_rules(const struct config *config,
                                      const struct listener_config *listener, const char *topic);
extern const char *const match_level_names[];

/* The port on which the listener serves a broker, or -1 if there can be none. */
int listener_broker_port(const struct listener_config *listener, int32_t broker);

#endif
