#include "protocol/messages/produce.h"

/* clang-format off */
#define STRUCT struct produce_partition
static const struct schema produce_partition_schema = SCHEMA(
	{PARTITION(index)},
	{BYTES(records), .nullable = true});
#undef STRUCT

#define STRUCT struct produce_topic
static const struct schema produce_topic_schema = SCHEMA(
	{NAME(name), .before = 13},
	{TOPIC_ID(id), .since = 13},
	{ITEMS(partitions, produce_partition_schema)});
#undef STRUCT

#define STRUCT struct produce_request
const struct schema produce_request_schema = SCHEMA(
	{FIELD(transactional_id), .since = 3, .nullable = true},
	{FIELD(acks)},
	{FIELD(timeout_ms)},
	{ITEMS(topics, produce_topic_schema)});
#undef STRUCT

#define STRUCT struct record_error
static const struct schema record_error_schema = SCHEMA(
	{FIELD(index)},
	{FIELD(message), .nullable = true});
#undef STRUCT

#define STRUCT struct produced_partition
static const struct schema produced_partition_schema = SCHEMA(
	{PARTITION(index)},
	{ERROR(error)},
	{FIELD(base_offset), .absent = -1},
	{FIELD(log_append_time), .since = 2, .absent = -1},
	{FIELD(log_start_offset), .since = 5, .absent = -1},
	{ARRAY(record_errors, record_error_schema), .since = 8},
	{FIELD(error_message), .since = 8, .nullable = true});
#undef STRUCT

#define STRUCT struct produced_topic
static const struct schema produced_topic_schema = SCHEMA(
	{NAME(name), .before = 13},
	{TOPIC_ID(id), .since = 13},
	{ITEMS(partitions, produced_partition_schema)});
#undef STRUCT

#define STRUCT struct produce_response
const struct schema produce_response_schema = SCHEMA(
	{ITEMS(topics, produced_topic_schema)},
	{THROTTLE(throttle_ms), .since = 1});
#undef STRUCT

#define STRUCT struct init_producer_id_request
const struct schema init_producer_id_request_schema = SCHEMA(
	{NAME(transactional_id), .nullable = true},
	{FIELD(transaction_timeout_ms)},
	{FIELD(producer_id), .since = 3, .absent = -1},
	{FIELD(producer_epoch), .since = 3, .absent = -1});
#undef STRUCT

#define STRUCT struct init_producer_id_response
const struct schema init_producer_id_response_schema = SCHEMA(
	{FIELD(throttle_ms)},
	{ERROR(error)},
	{FIELD(producer_id)},
	{FIELD(producer_epoch)});
#undef STRUCT
/* clang-format on */

int16_t produce_request_acks(struct dialect dialect, struct cursor body)
{
	if (field_present(produce_request_schema.fields, dialect.version))
		cursor_nullable(&body, dialect.flexible
		                           ? wrapping_subtract((int64_t)cursor_uvarint(&body), 1)
		                           : cursor_int16(&body));

	int16_t acks = cursor_int16(&body);
	return (int16_t)(body.error ? ACKS_ALL : acks);
}
