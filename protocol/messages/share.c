#include "protocol/messages/share.h"

/* clang-format off */
static const struct schema leader_layout = LAYOUT(
	{WIRE(INT32, id)},
	{WIRE(INT32, epoch)});

static const struct schema acquired_layout = LAYOUT(
	{WIRE(INT64, first_offset)},
	{WIRE(INT64, last_offset)},
	{WIRE(INT16, deliveries)});
static const struct schema fetched_partition_layout = LAYOUT(
	{WIRE(INT32, index)},
	{WIRE(INT16, error)},
	{WIRE(STRING, error_message), .nullable = true},
	{WIRE(INT16, acknowledge_error)},
	{WIRE(STRING, acknowledge_error_message), .nullable = true},
	{WIRE_STRUCT(leader, leader_layout)},
	{WIRE(BYTES, records), .nullable = true},
	{WIRE_ARRAY(acquired, acquired_layout)});
static const struct schema fetched_topic_layout = LAYOUT(
	{WIRE(UUID, id)},
	{WIRE_ARRAY(partitions, fetched_partition_layout)});
static const struct schema fetched_layout = BARE_LAYOUT({WIRE_ARRAY(topics, fetched_topic_layout)});

static const struct schema acknowledged_partition_layout = LAYOUT(
	{WIRE(INT32, index)},
	{WIRE(INT16, error)},
	{WIRE(STRING, error_message), .nullable = true},
	{WIRE_STRUCT(leader, leader_layout)});
static const struct schema acknowledged_topic_layout = LAYOUT(
	{WIRE(UUID, id)},
	{WIRE_ARRAY(partitions, acknowledged_partition_layout)});
static const struct schema acknowledged_layout = BARE_LAYOUT(
	{WIRE_ARRAY(topics, acknowledged_topic_layout)});

#define STRUCT struct metadata_broker
static const struct schema broker_schema = SCHEMA(
	{FIELD(node.id)},
	{FIELD(node.host)},
	{FIELD(node.port)},
	{FIELD(rack), .nullable = true});
#undef STRUCT

#define STRUCT struct share_response
const struct schema share_fetch_response_schema = SCHEMA(
	{FIELD(throttle_ms)},
	{ERROR(error)},
	{ERROR_MESSAGE(error_message)},
	{FIELD(lock_timeout_ms), .since = 1},
	{KEPT(topics, fetched_layout)},
	{ARRAY(brokers, broker_schema)});
const struct schema share_acknowledge_response_schema = SCHEMA(
	{FIELD(throttle_ms)},
	{ERROR(error)},
	{ERROR_MESSAGE(error_message)},
	{FIELD(lock_timeout_ms), .since = 2},
	{KEPT(topics, acknowledged_layout)},
	{ARRAY(brokers, broker_schema)});
#undef STRUCT
/* clang-format on */
