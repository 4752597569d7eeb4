#include "protocol/messages/membership.h"

/* clang-format off */
#define STRUCT struct group_protocol
static const struct schema group_protocol_schema = SCHEMA(
	{FIELD(name)},
	{BYTES(metadata)});
#undef STRUCT

#define STRUCT struct join_group_request
const struct schema join_group_request_schema = SCHEMA(
	{NAME(group)},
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

#define STRUCT struct member_assignment
static const struct schema member_assignment_schema = SCHEMA(
	{FIELD(member)},
	{BYTES(assignment)});
#undef STRUCT

#define STRUCT struct sync_group_request
const struct schema sync_group_request_schema = SCHEMA(
	{NAME(group)},
	{FIELD(generation)},
	{FIELD(member)},
	{FIELD(instance), .since = 3, .nullable = true},
	{FIELD(protocol_type), .since = 5, .nullable = true},
	{FIELD(protocol), .since = 5, .nullable = true},
	{ARRAY(assignments, member_assignment_schema)});
#undef STRUCT

#define STRUCT struct sync_group_response
const struct schema sync_group_response_schema = SCHEMA(
	{FIELD(throttle_ms), .since = 1},
	{ERROR(error)},
	{FIELD(protocol_type), .since = 5, .nullable = true},
	{FIELD(protocol), .since = 5, .nullable = true},
	{BYTES(assignment)});
#undef STRUCT

#define STRUCT struct heartbeat_request
const struct schema heartbeat_request_schema = SCHEMA(
	{NAME(group)},
	{FIELD(generation)},
	{FIELD(member)},
	{FIELD(instance), .since = 3, .nullable = true});
#undef STRUCT

#define STRUCT struct heartbeat_response
const struct schema heartbeat_response_schema = SCHEMA(
	{FIELD(throttle_ms), .since = 1},
	{ERROR(error)});
#undef STRUCT

#define STRUCT struct leaving_member
static const struct schema leaving_member_schema = SCHEMA(
	{FIELD(id)},
	{FIELD(instance), .nullable = true},
	{FIELD(reason), .since = 5, .nullable = true});
#undef STRUCT

#define STRUCT struct leave_group_request
const struct schema leave_group_request_schema = SCHEMA(
	{NAME(group)},
	{FIELD(member), .before = 3},
	{ARRAY(members, leaving_member_schema), .since = 3});
#undef STRUCT

#define STRUCT struct left_member
static const struct schema left_member_schema = SCHEMA(
	{FIELD(id)},
	{FIELD(instance), .nullable = true},
	{ERROR(error)});
#undef STRUCT

#define STRUCT struct leave_group_response
const struct schema leave_group_response_schema = SCHEMA(
	{FIELD(throttle_ms), .since = 1},
	{ERROR(error)},
	{ARRAY(members, left_member_schema), .since = 3});
#undef STRUCT

#define STRUCT struct owned_topic
static const struct schema owned_topic_schema = SCHEMA(
	{FIELD(id)},
	{ARRAY(partitions, int32_schema)});
#undef STRUCT

#define STRUCT struct consumer_heartbeat_request
const struct schema consumer_heartbeat_request_schema = SCHEMA(
	{NAME(group)},
	{FIELD(member)},
	{FIELD(epoch)},
	{FIELD(instance), .nullable = true},
	{FIELD(rack), .nullable = true},
	{FIELD(rebalance_timeout_ms)},
	{ARRAY(topics, string_schema), .nullable = true},
	{FIELD(pattern), .since = 1, .nullable = true},
	{FIELD(assignor), .nullable = true},
	{ARRAY(owned, owned_topic_schema), .nullable = true});
#undef STRUCT

static const struct schema assigned_topic_layout = LAYOUT(
	{WIRE(UUID, id)},
	{WIRE_ARRAY(partitions, int32_schema)});
static const struct schema assigned_layout = LAYOUT(
	{WIRE_ARRAY(topics, assigned_topic_layout)});
static const struct schema assignment_layout = BARE_LAYOUT(
	{WIRE_STRUCT(assignment, assigned_layout), .nullable = true});

#define STRUCT struct consumer_heartbeat_response
const struct schema consumer_heartbeat_response_schema = SCHEMA(
	{FIELD(throttle_ms)},
	{ERROR(error)},
	{ERROR_MESSAGE(error_message)},
	{FIELD(member), .nullable = true},
	{FIELD(epoch)},
	{FIELD(interval_ms)},
	{KEPT(assignment, assignment_layout)});
#undef STRUCT
/* clang-format on */

bool consumer_assignment_read(struct span encoded, struct arena *arena, owned_topic_list *topics)
{
	static const struct field list = {
	    .name = "topics", .type = FIELD_ARRAY, .element = &owned_topic_schema};
	static const struct schema schema = {.size = sizeof(*topics), .fields = &list, .count = 1};
	struct cursor in = cursor_over(encoded);

	*topics = (owned_topic_list){.count = -1};
	if (encoded.len > 0 && cursor_int8(&in) >= 0)
		schema_read(&schema, (struct dialect){.flexible = true}, &in, arena, topics);
	return !in.error;
}
