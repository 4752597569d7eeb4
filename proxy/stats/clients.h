/* One worker's table of the clients it has seen: what each speaks, and how it is protected. */
#ifndef PROXY_STATS_CLIENTS_H
#define PROXY_STATS_CLIENTS_H

#include "protocol/api.h"
#include "protocol/messages/produce.h"
#include "proxy/core/record/client_key.h"
#include "proxy/stats/counters.h"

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
	uint16_t versions[API_KEY_COUNT]; /* a bit for each version sent, up to 15 */
	uint8_t formats, acks;            /* a bit for each magic, and each acks + 1 */
	unsigned protections;             /* a bit for each enum protection */
	bool outdated;                    /* `protections` is from before a reload */
	int64_t records, duplicates[2];   /* absorbed, and observed */
	int64_t connections, refs;
	msec seen_at;
	struct span name; /* the client key; its bytes follow the struct */
	UT_hash_handle hh;
	struct client_info *prev, *next; /* in the idle list, while `refs` is 0 */
};

struct client_table {
	struct client_info *infos;
	struct client_info *idle;    /* without references, oldest first */
	struct client_info unlisted; /* stands for all for which there is no room */
	size_t size, size_limit;
};

const char *protection_name(enum protection protection);

void client_table_init(struct client_table *table, const struct proxy_config *config);
void client_table_free(struct client_table *table);
/* Finds or adds the client, and takes a reference to it. */
struct client_info *client_table_ref(struct client_table *table, struct span name);
void client_table_unref(struct client_table *table, struct client_info *info);
/* Forgets the clients that have been gone for a week. */
void client_table_tidy(struct client_table *table, msec now);
/* After a reload: each client's next write replaces its recorded protections. */
void client_table_outdate(struct client_table *table);

void client_info_note_request(struct client_info *info, const struct request_header *header,
                              msec now);
void client_info_note_produce(struct client_info *info, const struct produce_request *request);
void client_info_note_protection(struct client_info *info, enum protection protection);
/* A bit for each version of that API that it has sent, and that Kafka 4 refuses. */
unsigned client_info_refused_versions(const struct client_info *info, int16_t key);
unsigned client_info_refused_formats(const struct client_info *info);
bool client_info_needs_proxy(const struct client_info *info);
/* In one allocation, which the caller frees. */
struct client_info *client_info_copy(const struct client_info *info);

#endif
