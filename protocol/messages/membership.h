/* The classic group protocol. */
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

extern const struct schema join_group_request_schema, join_group_response_schema;

#endif
