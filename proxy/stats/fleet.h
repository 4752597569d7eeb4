/* One worker's inventory of clients: what each speaks, and what the proxy does for it. */
#ifndef PROXY_STATS_FLEET_H
#define PROXY_STATS_FLEET_H

#include "protocol/api.h"
#include "protocol/messages/produce.h"
#include "proxy/core/record/client_key.h"
#include "proxy/stats/tally.h"

/* The first RULE_COUNT are the rules. */
enum protection {
	PROTECTION_BROKER_RETRIES = RULE_COUNT,
	PROTECTION_OBSERVE,
	PROTECTION_TRANSACTION,
	PROTECTION_OWN,
	PROTECTION_DEGRADED,
	PROTECTION_COUNT,
};

struct profile {
	uint16_t
	    versions[API_KEY_COUNT];    /* a bit for each that it has sent; the last is for 15 up */
	uint8_t formats, acks;          /* likewise, by magic and by acks + 1 */
	unsigned protections;           /* likewise */
	bool outdated;                  /* those are from before a reload */
	int64_t records, duplicates[2]; /* absorbed, and observed */
	int64_t connections, holders;
	msec seen_at;
	struct span name; /* a client's; its bytes follow the struct */
	UT_hash_handle hh;
	struct profile *prev, *next; /* while nobody holds it */
};

struct fleet {
	struct profile *profiles;
	struct profile *idle;    /* the one that was let go first comes first */
	struct profile unlisted; /* stands for all for which there is no room */
	size_t size, size_limit;
};

const char *protection_name(enum protection protection);

void fleet_init(struct fleet *fleet, const struct proxy_config *config);
void fleet_free(struct fleet *fleet);
/* Finds or adds the client, and keeps it until it is released. */
struct profile *fleet_hold(struct fleet *fleet, struct span name);
void fleet_release(struct fleet *fleet, struct profile *profile);
/* Forgets those that have been gone for a week. */
void fleet_tidy(struct fleet *fleet, msec now);
/* Has each client's next write show anew what protects it. */
void fleet_outdate(struct fleet *fleet);

void profile_note_request(struct profile *profile, const struct request_header *header, msec now);
void profile_note_produce(struct profile *profile, const struct produce_request *request);
void profile_note_protection(struct profile *profile, enum protection protection);
/* A bit for each version of that API that it has sent, and that Kafka 4 refuses. */
unsigned profile_refused_versions(const struct profile *profile, int16_t key);
unsigned profile_refused_formats(const struct profile *profile);
bool profile_needs_proxy(const struct profile *profile);
/* In one allocation, which the caller frees. */
struct profile *profile_copy(const struct profile *profile);

#endif
