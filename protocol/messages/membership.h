/* The classic group protocol, and the consumer protocol of KIP-848. */
#ifndef PROTOCOL_MESSAGES_MEMBERSHIP_H
#define PROTOCOL_MESSAGES_MEMBERSHIP_H

#include "protocol/schema.h"

struct group_protocol {
	struct span name;
	struct span metadata;
};

struct join_group_request {
	struct span group;
	int32_t session_timeout_ms;
	int32_t rebalance_timeout_ms;
	struct span member;
	struct span instance;
	struct span protocol_type;
	ARRAY_OF(struct group_protocol) protocols;
	struct span reason;
};

struct joined_member {
	struct span id;
	struct span instance;
	struct span metadata;
};

struct join_group_response {
	int32_t throttle_ms;
	int16_t error;
	int32_t generation;
	struct span protocol_type;
	struct span protocol;
	struct span leader;
	bool skip_assignment;
	struct span member;
	ARRAY_OF(struct joined_member) members;
};

struct member_assignment {
	struct span member;
	struct span assignment;
};

struct sync_group_request {
	struct span group;
	int32_t generation;
	struct span member;
	struct span instance;
	struct span protocol_type;
	struct span protocol;
	ARRAY_OF(struct member_assignment) assignments;
};

struct sync_group_response {
	int32_t throttle_ms;
	int16_t error;
	struct span protocol_type;
	struct span protocol;
	struct span assignment;
};

struct heartbeat_request {
	struct span group;
	int32_t generation;
	struct span member;
	struct span instance;
};

struct heartbeat_response {
	int32_t throttle_ms;
	int16_t error;
};

struct leaving_member {
	struct span id;
	struct span instance;
	struct span reason;
};

struct leave_group_request {
	struct span group;
	struct span member;
	ARRAY_OF(struct leaving_member) members;
};

struct left_member {
	struct span id;
	struct span instance;
	int16_t error;
};

struct leave_group_response {
	int32_t throttle_ms;
	int16_t error;
	ARRAY_OF(struct left_member) members;
};

struct owned_topic {
	struct uuid id;
	ARRAY_OF(int32_t) partitions;
};

typedef ARRAY_OF(struct owned_topic) owned_topic_list;

/* In a request, these stand in place of a member's epoch. A static member leaves with -2. */
#define EPOCH_TO_JOIN 0
#define EPOCH_TO_LEAVE (-1)

struct consumer_heartbeat_request {
	struct span group;
	struct span member;
	int32_t epoch;
	struct span instance;
	struct span rack;
	int32_t rebalance_timeout_ms;
	ARRAY_OF(struct span) topics;
	struct span pattern;
	struct span assignor;
	owned_topic_list owned; /* null if it has not changed */
};

struct consumer_heartbeat_response {
	int32_t throttle_ms;
	int16_t error;
	struct span error_message;
	struct span member;
	int32_t epoch;
	int32_t interval_ms;
	struct span assignment;
};

/* Decodes a response's assignment. If that is null, and so has not changed, the count is -1. */
MUST_CHECK bool consumer_assignment_read(struct span encoded, struct arena *arena,
                                         owned_topic_list *topics);

extern const struct schema join_group_request_schema, join_group_response_schema;
extern const struct schema sync_group_request_schema, sync_group_response_schema;
extern const struct schema heartbeat_request_schema, heartbeat_response_schema;
extern const struct schema leave_group_request_schema, leave_group_response_schema;
extern const struct schema consumer_heartbeat_request_schema, consumer_heartbeat_response_schema;

#endif
