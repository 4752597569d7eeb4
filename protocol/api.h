/* The APIs and versions that oncegate knows to be safe to carry, and their frame headers. */
#ifndef PROTOCOL_API_H
#define PROTOCOL_API_H

#include "protocol/schema.h"

enum {
	API_PRODUCE = 0,
	API_FETCH = 1,
	API_LIST_OFFSETS = 2,
	API_METADATA = 3,
	API_OFFSET_COMMIT = 8,
	API_OFFSET_FETCH = 9,
	API_FIND_COORDINATOR = 10,
	API_JOIN_GROUP = 11,
	API_HEARTBEAT = 12,
	API_LEAVE_GROUP = 13,
	API_SYNC_GROUP = 14,
	API_SASL_HANDSHAKE = 17,
	API_VERSIONS = 18,
	API_CREATE_TOPICS = 19,
	API_DELETE_TOPICS = 20,
	API_INIT_PRODUCER_ID = 22,
	API_OFFSET_FOR_LEADER_EPOCH = 23,
	API_ADD_OFFSETS_TO_TXN = 25,
	API_END_TXN = 26,
	API_TXN_OFFSET_COMMIT = 28,
	API_DESCRIBE_CONFIGS = 32,
	API_ALTER_CONFIGS = 33,
	API_DESCRIBE_LOG_DIRS = 35,
	API_SASL_AUTHENTICATE = 36,
	API_INCREMENTAL_ALTER_CONFIGS = 44,
	API_ALTER_REASSIGNMENTS = 45,
	API_DESCRIBE_CLUSTER = 60,
	API_DESCRIBE_PRODUCERS = 61,
	API_UNREGISTER_BROKER = 64,
	API_CONSUMER_HEARTBEAT = 68,
	API_SHARE_HEARTBEAT = 76,
	API_SHARE_FETCH = 78,
	API_SHARE_ACKNOWLEDGE = 79,
	API_KEY_COUNT = 93,
};

/* Where a request must go, if its client takes the proxy for the only broker. */
enum api_route {
	TO_ANY_BROKER,
	TO_LEADER,
	TO_GROUP_COORDINATOR,
	TO_TXN_COORDINATOR,
	TO_ALL_BROKERS,
	TO_NAMED_BROKER, /* it needs a real broker's ID, and is refused */
	TO_NOWHERE,      /* it is not offered */
};

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): rows leave out the last fields */
struct api {
	const char *name;
	int16_t max_version;
	int16_t flexible_since;
	/* NULL where oncegate never looks inside. */
	const struct schema *request, *response;
	/* Some release of Kafka 4 refuses the versions below this, and oncegate translates them. */
	int16_t modern_since;
	enum api_route route;
	bool is_admin; /* it changes the cluster, or what belongs to other clients */
};

/* NULL for a key that is not on the list. */
const struct api *api_find(int16_t key);
struct dialect api_dialect(int16_t key, int16_t version);

/* Frames in this header are without their four-byte length. */
struct request_header {
	int16_t key, version;
	int32_t correlation_id;
	struct span client_id;
};

/* Leaves the cursor at the body if the key and version are on the list. */
void request_header_read(struct cursor *in, struct request_header *header);
void request_header_write(const struct request_header *header, struct sink *out);

/* Returns the correlation ID. */
int32_t response_header_read(struct cursor *in, int16_t key, int16_t version);
void response_header_write(const struct request_header *request, struct sink *out);

/* Bodies. A failed read leaves its reason in the cursor. */
MUST_CHECK bool request_read(int16_t key, int16_t version, struct cursor *in, struct arena *arena,
                             void *request);
MUST_CHECK bool response_read(int16_t key, int16_t version, struct cursor *in, struct arena *arena,
                              void *response);

/* Replaces error codes that a version below `modern_since` does not know. */
void response_age_errors(int16_t key, int16_t version, void *response);

/* Header and body. */
void request_write(const struct request_header *header, const void *request, struct sink *out,
                   struct gaps *gaps);
void response_write(const struct request_header *request, const void *response, struct sink *out);

#endif
