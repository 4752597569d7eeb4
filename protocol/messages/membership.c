#include "protocol/messages/membership.h"

/* clang-format off */
#define STRUCT struct group_protocol
static const struct schema group_protocol_schema = SCHEMA(
	{FIELD(name)},
	{BYTES(metadata)});
#undef STRUCT

#define STRUCT struct join_group_request
const struct schema join_group_request_schema = SCHEMA(
	{FIELD(group)},
	{FIELD(session_timeout_ms)},
	{FIELD(rebalance_timeout_ms), .since = 1, .absent = -1},
	{FIELD(member)},
	{FIELD(instance), .since = 5, .nullable = true},
	{FIELD(protocol_type)},
	{ARRAY(protocols, group_protocol_schema)},
	{FIELD(reason), .since = 8, .nullable = true});
#undef STRUCT

#define STRUCT struct joined_member
static const struct schema joined_member_schema = SCHEMA(
	{FIELD(id)},
	{FIELD(instance), .since = 5, .nullable = true},
	{BYTES(metadata)});
#undef STRUCT

#define STRUCT struct join_group_response
const struct schema join_group_response_schema = SCHEMA(
	{FIELD(throttle_ms), .since = 2},
	{ERROR(error)},
	{FIELD(generation)},
	{FIELD(protocol_type), .since = 7, .nullable = true},
	{FIELD(protocol), .nullable = true},
	{FIELD(leader)},
	{FIELD(skip_assignment), .since = 9},
	{FIELD(member)},
	{ARRAY(members, joined_member_schema)});
#undef STRUCT
/* clang-format on */
