/*
 * One worker's part of the inventory: the clients that it has seen, what each speaks, how it is
 * protected, and what has been learned about it. Clients with one key have a row for each library.
 */
#ifndef PROXY_STATS_CLIENTS_H
#define PROXY_STATS_CLIENTS_H

#include "proxy/core/record/client_key.h"
#include "proxy/stats/counters.h"
#include "proxy/stats/group_commits.h"
#include "proxy/stats/topic_writes.h"

/* Further libraries share the last row. */
#define LIBRARIES_PER_CLIENT_MAX 8
#define TOPICS_PER_CLIENT_MAX 64
#define GROUPS_PER_CLIENT_MAX 16

/* Values below RULE_COUNT stand for the rule with that number. */
enum protection {
	PROTECTION_BROKER_RETRIES = RULE_COUNT,
	PROTECTION_OBSERVE,
	PROTECTION_TRANSACTION,
	PROTECTION_OWN,
	PROTECTION_DEGRADED,
	PROTECTION_COUNT,
};

struct client_info {
	struct client_table *table; /* NULL in a copy */
	int64_t connections, refs;
	msec seen_at, fetch_answered_at;
	uint8_t formats, acks;          /* a bit for each magic, and each acks + 1 */
	unsigned protections;           /* a bit for each enum protection */
	bool outdated;                  /* `protections` is from before a reload */
	int64_t records, duplicates[2]; /* absorbed, and observed */
	struct topic_writes *topics;
	struct group_commits *groups;
	bool has_transactions;            /* of its own */
	bool is_incomplete;               /* some of its topics or groups have found no room */
	uint16_t versions[API_KEY_COUNT]; /* a bit for each version sent, up to 15 */
	struct library library;
	const struct listener_config *listener; /* of its last connection */
	uint64_t serial;                        /* unique in the process */
	size_t size;
	struct span
	    name; /* the client key; its bytes follow the struct, and then the row's number */

	/* A copy has none of these. */
	struct activity activity;
	UT_hash_handle hh;
	struct client_info *prev, *next; /* in the idle list, while `refs` is 0 */
};

struct client_table {
	struct client_info *infos;
	struct client_info *idle;    /* without references, oldest first */
	struct client_info unlisted; /* stands for all for which there is no room */
	size_t size, size_limit;
	bool learns;
	struct sample_table samples;
	struct activity_table *activity; /* shared by all workers */
};

const char *protection_name(enum protection protection);

void client_table_init(struct client_table *table, const struct proxy_config *config,
                       struct activity_table *activity);
void client_table_free(struct client_table *table);
/*
 * Finds or adds the row, and takes a reference to it. An unknown library joins a row whose library
 * is unknown or guessed, since a guess needs a write.
 */
struct client_info *client_table_ref(struct client_table *table, struct span name,
                                     const struct library *library);
/* Any row of that client, or `unlisted`. It takes no reference. */
struct client_info *client_table_find(struct client_table *table, struct span name);
/* Forgets the clients that have been gone for a week. */
void client_table_tidy(struct client_table *table, msec now);
/* After a reload: each client's next write replaces its recorded protections. */
void client_table_outdate(struct client_table *table);

/* For a row that has a reference already. */
struct client_info *client_info_ref(struct client_info *info);
void client_info_unref(struct client_info *info);

/* These add it if it is new. NULL if there is no room, or the proxy does not learn. */
struct topic_writes *client_info_topic(struct client_info *info, struct span topic);
struct group_commits *client_info_group(struct client_info *info, struct span group);
/* Whether there is room to learn more. Call client_info_resize() for what has been added. */
bool client_info_may_grow(struct client_info *info);
void client_info_resize(struct client_info *info, size_t before, size_t after);

void client_info_note_request(struct client_info *info, const struct request_header *header,
                              msec now);
void client_info_note_produce(struct client_info *info, const struct produce_request *request);
void client_info_note_protection(struct client_info *info, enum protection protection);
/* The bits of `protections`, less the timestamp rule where it cannot help. */
unsigned client_info_protections(const struct client_info *info);
/* A bit for each version of that API that it has sent, and that Kafka 4 refuses. */
unsigned client_info_refused_versions(const struct client_info *info, int16_t key);
unsigned client_info_refused_formats(const struct client_info *info);
bool client_info_needs_proxy(const struct client_info *info);

/* The copy belongs to no table. */
struct client_info *client_info_copy(const struct client_info *info, msec now);
void client_info_free(struct client_info *info);

#endif
