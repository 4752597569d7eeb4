#include "protocol/messages/routed.h"

/* clang-format off */
/* --- What is kept --- */

static const struct schema topic_layout = LAYOUT(
	{WIRE(STRING, name)},
	{WIRE_ARRAY(partitions, int32_schema)});

#define STRUCT struct active_producer
static const struct schema active_producer_schema = SCHEMA(
	{FIELD(id)},
	{FIELD(epoch)},
	{FIELD(last_sequence)},
	{FIELD(last_timestamp)},
	{FIELD(coordinator_epoch)},
	{FIELD(transaction_start)});
#undef STRUCT

#define STRUCT struct active_producers
const struct schema active_producers_schema = BARE_SCHEMA({ARRAY(all, active_producer_schema)});
#undef STRUCT

static const struct schema transaction_layout = BARE_LAYOUT(
	{WIRE(STRING, state)},
	{WIRE(INT32, timeout_ms)},
	{WIRE(INT64, start_time)},
	{WIRE(INT64, producer_id)},
	{WIRE(INT16, producer_epoch)},
	{WIRE_ARRAY(topics, topic_layout)});
static const struct schema listed_transaction_layout = BARE_LAYOUT(
	{WIRE(INT64, producer_id)},
	{WIRE(STRING, state)});
static const struct schema listed_group_layout = BARE_LAYOUT(
	{WIRE(STRING, protocol_type)},
	{WIRE(STRING, state), .since = 4},
	{WIRE(STRING, type), .since = 5});

static const struct schema classic_member_layout = LAYOUT(
	{WIRE(STRING, id)},
	{WIRE(STRING, instance), .since = 4, .nullable = true},
	{WIRE(STRING, client_id)},
	{WIRE(STRING, client_host)},
	{WIRE(BYTES, metadata)},
	{WIRE(BYTES, assignment)});
static const struct schema classic_group_layout = BARE_LAYOUT(
	{WIRE(STRING, state)},
	{WIRE(STRING, protocol_type)},
	{WIRE(STRING, protocol)},
	{WIRE_ARRAY(members, classic_member_layout)},
	{WIRE(INT32, operations), .since = 3});

static const struct schema assigned_topic_layout = LAYOUT(
	{WIRE(UUID, id)},
	{WIRE(STRING, name)},
	{WIRE_ARRAY(partitions, int32_schema)});
static const struct schema assignment_layout = LAYOUT({WIRE_ARRAY(topics, assigned_topic_layout)});
static const struct schema consumer_member_layout = LAYOUT(
	{WIRE(STRING, id)},
	{WIRE(STRING, instance), .nullable = true},
	{WIRE(STRING, rack), .nullable = true},
	{WIRE(INT32, epoch)},
	{WIRE(STRING, client_id)},
	{WIRE(STRING, client_host)},
	{WIRE_ARRAY(topics, string_schema)},
	{WIRE(STRING, pattern), .nullable = true},
	{WIRE_STRUCT(assignment, assignment_layout)},
	{WIRE_STRUCT(target, assignment_layout)},
	{WIRE(INT8, type), .since = 1});
static const struct schema consumer_group_layout = BARE_LAYOUT(
	{WIRE(STRING, state)},
	{WIRE(INT32, epoch)},
	{WIRE(INT32, assignment_epoch)},
	{WIRE(STRING, assignor)},
	{WIRE_ARRAY(members, consumer_member_layout)},
	{WIRE(INT32, operations)});

static const struct schema share_member_layout = LAYOUT(
	{WIRE(STRING, id)},
	{WIRE(STRING, rack), .nullable = true},
	{WIRE(INT32, epoch)},
	{WIRE(STRING, client_id)},
	{WIRE(STRING, client_host)},
	{WIRE_ARRAY(topics, string_schema)},
	{WIRE_STRUCT(assignment, assignment_layout)});
static const struct schema share_group_layout = BARE_LAYOUT(
	{WIRE(STRING, state)},
	{WIRE(INT32, epoch)},
	{WIRE(INT32, assignment_epoch)},
	{WIRE(STRING, assignor)},
	{WIRE_ARRAY(members, share_member_layout)},
	{WIRE(INT32, operations)});

static const struct schema asked_topics_layout = BARE_LAYOUT(
	{WIRE_ARRAY(topics, topic_layout), .nullable = true});
static const struct schema share_partition_layout = LAYOUT(
	{WIRE(INT32, index)},
	{WIRE(INT64, start_offset)},
	{WIRE(INT32, leader_epoch)},
	{WIRE(INT64, lag), .since = 1},
	{WIRE(INT16, error)},
	{WIRE(STRING, error_message), .nullable = true});
static const struct schema share_topic_layout = LAYOUT(
	{WIRE(STRING, name)},
	{WIRE(UUID, id)},
	{WIRE_ARRAY(partitions, share_partition_layout)});
static const struct schema share_topics_layout = BARE_LAYOUT({WIRE_ARRAY(topics, share_topic_layout)});

static const struct schema pair_layout = LAYOUT(
	{WIRE(STRING, key)},
	{WIRE(STRING, value)});
static const struct schema internal_topic_layout = LAYOUT(
	{WIRE(STRING, name)},
	{WIRE(INT32, partitions)},
	{WIRE(INT16, replicas)},
	{WIRE_ARRAY(settings, pair_layout)});
static const struct schema subtopology_layout = LAYOUT(
	{WIRE(STRING, id)},
	{WIRE_ARRAY(sources, string_schema)},
	{WIRE_ARRAY(repartition_sinks, string_schema)},
	{WIRE_ARRAY(changelogs, internal_topic_layout)},
	{WIRE_ARRAY(repartition_sources, internal_topic_layout)});
static const struct schema topology_layout = LAYOUT(
	{WIRE(INT32, epoch)},
	{WIRE_ARRAY(subtopologies, subtopology_layout), .nullable = true});
static const struct schema endpoint_layout = LAYOUT(
	{WIRE(STRING, host)},
	{WIRE(INT16, port)});
static const struct schema task_offset_layout = LAYOUT(
	{WIRE(STRING, subtopology)},
	{WIRE(INT32, partition)},
	{WIRE(INT64, offset)});
static const struct schema tasks_layout = LAYOUT(
	{WIRE_ARRAY(active, topic_layout)},
	{WIRE_ARRAY(standby, topic_layout)},
	{WIRE_ARRAY(warming_up, topic_layout)});
static const struct schema streams_member_layout = LAYOUT(
	{WIRE(STRING, id)},
	{WIRE(INT32, epoch)},
	{WIRE(STRING, instance), .nullable = true},
	{WIRE(STRING, rack), .nullable = true},
	{WIRE(STRING, client_id)},
	{WIRE(STRING, client_host)},
	{WIRE(INT32, topology_epoch)},
	{WIRE(STRING, process)},
	{WIRE_STRUCT(endpoint, endpoint_layout), .nullable = true},
	{WIRE_ARRAY(tags, pair_layout)},
	{WIRE_ARRAY(offsets, task_offset_layout)},
	{WIRE_ARRAY(end_offsets, task_offset_layout)},
	{WIRE_STRUCT(assignment, tasks_layout)},
	{WIRE_STRUCT(target, tasks_layout)},
	{WIRE(BOOL, is_classic)});
static const struct schema streams_group_layout = BARE_LAYOUT(
	{WIRE(STRING, state)},
	{WIRE(INT32, epoch)},
	{WIRE(INT32, assignment_epoch)},
	{WIRE_STRUCT(topology, topology_layout), .nullable = true},
	{WIRE_ARRAY(members, streams_member_layout)},
	{WIRE(INT32, operations)});

static const struct schema timeout_layout = BARE_LAYOUT({WIRE(INT32, timeout_ms)});
static const struct schema filters_layout = BARE_LAYOUT({WIRE_ARRAY(unknown, string_schema)});

/* --- Partitions, topics, groups and transactions --- */

#define STRUCT struct routed_entry
static const struct schema cut_partition_schema = SCHEMA(
	{PARTITION(index)},
	{FIELD(offset)});
static const struct schema cut_topic_schema = SCHEMA(
	{NAME(name)},
	{ITEMS(partitions, cut_partition_schema)});
static const struct schema cut_result_schema = SCHEMA(
	{PARTITION(index)},
	{FIELD(offset), .absent = -1},
	{ERROR(error)});
static const struct schema cut_results_schema = SCHEMA(
	{NAME(name)},
	{ITEMS(partitions, cut_result_schema)});

static const struct schema indexed_topic_schema = SCHEMA(
	{NAME(name)},
	{ITEMS(indexes, partition_schema)});
static const struct schema producers_partition_schema = SCHEMA(
	{PARTITION(index)},
	{ERROR(error)},
	{FIELD(error_message), .nullable = true},
	{KEPT(details, active_producers_schema)});
static const struct schema producers_topic_schema = SCHEMA(
	{NAME(name)},
	{ITEMS(partitions, producers_partition_schema)});

#define DESCRIBED_GROUP(layout, first_with_message) SCHEMA( \
	{ERROR(error)}, \
	{FIELD(error_message), .since = (first_with_message), .nullable = true}, \
	{NAME(name)}, \
	{KEPT(details, layout)})
static const struct schema classic_group_schema = DESCRIBED_GROUP(classic_group_layout, 6);
static const struct schema consumer_group_schema = DESCRIBED_GROUP(consumer_group_layout, 0);
static const struct schema share_group_schema = DESCRIBED_GROUP(share_group_layout, 0);
static const struct schema streams_group_schema = DESCRIBED_GROUP(streams_group_layout, 0);

static const struct schema deleted_group_schema = SCHEMA(
	{NAME(name)},
	{ERROR(error)},
	{FIELD(error_message), .since = 3, .nullable = true});
static const struct schema listed_group_schema = SCHEMA(
	{NAME(name)},
	{KEPT(details, listed_group_layout)});
static const struct schema asked_share_group_schema = SCHEMA(
	{NAME(name)},
	{KEPT(details, asked_topics_layout)});
static const struct schema share_group_offsets_schema = SCHEMA(
	{NAME(name)},
	{KEPT(details, share_topics_layout)},
	{ERROR(error)},
	{FIELD(error_message), .nullable = true});

static const struct schema transaction_schema = SCHEMA(
	{ERROR(error)},
	{NAME(name)},
	{KEPT(details, transaction_layout)});
static const struct schema listed_transaction_schema = SCHEMA(
	{NAME(name)},
	{KEPT(details, listed_transaction_layout)});
#undef STRUCT

/* --- Messages --- */

#define STRUCT struct routed_message
#define RESULTS(each) SCHEMA({THROTTLE(throttle_ms)}, {ITEMS(entries, each)})

const struct schema unread_request_schema = SCHEMA({REST(details)});
const struct schema named_request_schema = SCHEMA({NAME(name)}, {REST(details)});
const struct schema names_request_schema = SCHEMA({ITEMS(names, name_schema)}, {REST(details)});
const struct schema plain_response_schema = SCHEMA(
	{FIELD(throttle_ms)},
	{ERROR(error)},
	{REST(details)});
const struct schema offset_delete_response_schema = SCHEMA({ERROR(error)}, {REST(details)});

const struct schema delete_records_request_schema = SCHEMA(
	{ITEMS(entries, cut_topic_schema)},
	{KEPT(details, timeout_layout)});
const struct schema delete_records_response_schema = RESULTS(cut_results_schema);
const struct schema describe_producers_request_schema = SCHEMA(
	{ITEMS(entries, indexed_topic_schema)});
const struct schema describe_producers_response_schema = RESULTS(producers_topic_schema);
const struct schema share_offsets_request_schema = SCHEMA(
	{ITEMS(entries, asked_share_group_schema)});
const struct schema share_offsets_response_schema = RESULTS(share_group_offsets_schema);

const struct schema describe_groups_response_schema = SCHEMA(
	{THROTTLE(throttle_ms), .since = 1},
	{ITEMS(entries, classic_group_schema)});
const struct schema consumer_groups_response_schema = RESULTS(consumer_group_schema);
const struct schema share_groups_response_schema = RESULTS(share_group_schema);
const struct schema streams_groups_response_schema = RESULTS(streams_group_schema);
const struct schema delete_groups_response_schema = RESULTS(deleted_group_schema);
const struct schema describe_transactions_response_schema = RESULTS(transaction_schema);

const struct schema list_groups_response_schema = SCHEMA(
	{THROTTLE(throttle_ms), .since = 1},
	{ERROR(error)},
	{ITEMS(entries, listed_group_schema)});
const struct schema list_transactions_response_schema = SCHEMA(
	{THROTTLE(throttle_ms)},
	{ERROR(error)},
	{KEPT(details, filters_layout)},
	{ITEMS(entries, listed_transaction_schema)});
#undef STRUCT
/* clang-format on */
