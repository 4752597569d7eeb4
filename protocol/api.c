#include "protocol/api.h"

#include "protocol/errors.h"
#include "protocol/messages/admin.h"
#include "protocol/messages/discovery.h"
#include "protocol/messages/fetch.h"
#include "protocol/messages/membership.h"
#include "protocol/messages/offsets.h"
#include "protocol/messages/produce.h"
#include "protocol/messages/routed.h"
#include "protocol/messages/sasl.h"
#include "protocol/messages/share.h"
#include "protocol/messages/topics.h"

#define NEVER INT16_MAX
#define ADMIN .is_admin = true
#define DESCRIBED(stem) &stem##_request_schema, &stem##_response_schema

#define FOR_GROUP(answer)                                                                          \
	&named_request_schema, &answer##_response_schema, .route = TO_GROUP_COORDINATOR
#define FOR_GROUPS(answer)                                                                         \
	&names_request_schema, &answer##_response_schema, .route = TO_GROUP_COORDINATOR
#define FOR_TXN(answer)                                                                            \
	&named_request_schema, &answer##_response_schema, .route = TO_TXN_COORDINATOR
#define UNREAD(answer, where) &unread_request_schema, &answer##_response_schema, .route = where

/*
 * A version belongs here only once someone has checked that its answer names no broker address,
 * or the proxy rewrites it. That is why DescribeQuorum 2 is left out.
 */
static const struct api apis[API_KEY_COUNT] = {
    [API_PRODUCE] = {"Produce", 13, 9, DESCRIBED(produce), .modern_since = 3, TO_LEADER},
    [API_FETCH] = {"Fetch", 18, 12, DESCRIBED(fetch), .modern_since = 4, TO_LEADER},
    [API_LIST_OFFSETS] = {"ListOffsets", 11, 6, DESCRIBED(list_offsets), .modern_since = 1,
                          TO_LEADER},
    [API_METADATA] = {"Metadata", 13, 9, DESCRIBED(metadata)},
    [API_OFFSET_COMMIT] = {"OffsetCommit", 10, 8, DESCRIBED(offset_commit), .modern_since = 2,
                           TO_GROUP_COORDINATOR},
    [API_OFFSET_FETCH] = {"OffsetFetch", 10, 6, DESCRIBED(offset_fetch), .modern_since = 1,
                          TO_GROUP_COORDINATOR},
    [API_FIND_COORDINATOR] = {"FindCoordinator", 6, 3, DESCRIBED(find_coordinator)},
    [API_JOIN_GROUP] = {"JoinGroup", 9, 6, DESCRIBED(join_group), .modern_since = 2,
                        TO_GROUP_COORDINATOR},
    [API_HEARTBEAT] = {"Heartbeat", 4, 4, DESCRIBED(heartbeat), .route = TO_GROUP_COORDINATOR},
    [API_LEAVE_GROUP] = {"LeaveGroup", 5, 4, DESCRIBED(leave_group), .route = TO_GROUP_COORDINATOR},
    [API_SYNC_GROUP] = {"SyncGroup", 5, 4, DESCRIBED(sync_group), .route = TO_GROUP_COORDINATOR},
    [15] = {"DescribeGroups", 6, 5, FOR_GROUPS(describe_groups)},
    [16] = {"ListGroups", 5, 3, UNREAD(list_groups, TO_ALL_BROKERS)},
    [API_SASL_HANDSHAKE] = {"SaslHandshake", 1, NEVER, DESCRIBED(sasl_handshake)},
    [API_VERSIONS] = {"ApiVersions", 4, 3, DESCRIBED(api_versions)},
    [API_CREATE_TOPICS] = {"CreateTopics", 7, 5, DESCRIBED(create_topics), .modern_since = 2,
                           ADMIN},
    [API_DELETE_TOPICS] = {"DeleteTopics", 6, 4, DESCRIBED(delete_topics), .modern_since = 1,
                           ADMIN},
    [21] = {"DeleteRecords", 2, 2, DESCRIBED(delete_records), .route = TO_LEADER, ADMIN},
    [API_INIT_PRODUCER_ID] = {"InitProducerId", 5, 2, DESCRIBED(init_producer_id),
                              .route = TO_TXN_COORDINATOR},
    [API_OFFSET_FOR_LEADER_EPOCH] = {"OffsetForLeaderEpoch", 4, 4, DESCRIBED(epoch_end),
                                     .modern_since = 2, TO_LEADER},
    [24] = {"AddPartitionsToTxn", 3, 3, FOR_TXN(txn_offset_commit)},
    [API_ADD_OFFSETS_TO_TXN] = {"AddOffsetsToTxn", 4, 3, FOR_TXN(plain)},
    [API_END_TXN] = {"EndTxn", 5, 3, FOR_TXN(plain)},
    [27] = {"WriteTxnMarkers", 2, 1, .route = TO_NOWHERE, ADMIN},
    [API_TXN_OFFSET_COMMIT] = {"TxnOffsetCommit", 5, 3, DESCRIBED(txn_offset_commit),
                               .route = TO_GROUP_COORDINATOR},
    [29] = {"DescribeAcls", 3, 2},
    [30] = {"CreateAcls", 3, 2, ADMIN},
    [31] = {"DeleteAcls", 3, 2, ADMIN},
    [API_DESCRIBE_CONFIGS] = {"DescribeConfigs", 4, 4, DESCRIBED(describe_configs),
                              .modern_since = 1},
    [API_ALTER_CONFIGS] = {"AlterConfigs", 2, 2, DESCRIBED(alter_configs), ADMIN},
    [34] = {"AlterReplicaLogDirs", 2, 2, .route = TO_NOWHERE, ADMIN},
    [API_DESCRIBE_LOG_DIRS] = {"DescribeLogDirs", 5, 2, UNREAD(log_dirs, TO_NAMED_BROKER)},
    [API_SASL_AUTHENTICATE] = {"SaslAuthenticate", 2, 2, DESCRIBED(sasl_authenticate)},
    [37] = {"CreatePartitions", 3, 2, ADMIN},
    [42] = {"DeleteGroups", 3, 2, FOR_GROUPS(delete_groups), ADMIN},
    [43] = {"ElectLeaders", 2, 2, ADMIN},
    [API_INCREMENTAL_ALTER_CONFIGS] = {"IncrementalAlterConfigs", 1, 1,
                                       &incremental_configs_request_schema,
                                       &alter_configs_response_schema, ADMIN},
    [API_ALTER_REASSIGNMENTS] = {"AlterPartitionReassignments", 1, 0,
                                 UNREAD(reassign, TO_NAMED_BROKER), ADMIN},
    [46] = {"ListPartitionReassignments", 0, 0},
    [47] = {"OffsetDelete", 0, NEVER, FOR_GROUP(offset_delete), ADMIN},
    [48] = {"DescribeClientQuotas", 1, 1},
    [49] = {"AlterClientQuotas", 1, 1, ADMIN},
    [50] = {"DescribeUserScramCredentials", 0, 0},
    [51] = {"AlterUserScramCredentials", 0, 0, ADMIN},
    [55] = {"DescribeQuorum", 1, 0},
    [57] = {"UpdateFeatures", 2, 0, ADMIN},
    [API_DESCRIBE_CLUSTER] = {"DescribeCluster", 2, 0, DESCRIBED(describe_cluster)},
    [API_DESCRIBE_PRODUCERS] = {"DescribeProducers", 0, 0, DESCRIBED(describe_producers),
                                .route = TO_LEADER},
    [API_UNREGISTER_BROKER] = {"UnregisterBroker", 0, 0, UNREAD(unregister, TO_NAMED_BROKER),
                               ADMIN},
    [65] = {"DescribeTransactions", 0, 0, &names_request_schema,
            &describe_transactions_response_schema, .route = TO_TXN_COORDINATOR},
    [66] = {"ListTransactions", 2, 0, UNREAD(list_transactions, TO_ALL_BROKERS)},
    [API_CONSUMER_HEARTBEAT] = {"ConsumerGroupHeartbeat", 1, 0, DESCRIBED(consumer_heartbeat),
                                .route = TO_GROUP_COORDINATOR},
    [69] = {"ConsumerGroupDescribe", 1, 0, FOR_GROUPS(consumer_groups)},
    [71] = {"GetTelemetrySubscriptions", 0, 0},
    [72] = {"PushTelemetry", 0, 0},
    [74] = {"ListConfigResources", 1, 0},
    /* Clients fall back to Metadata, whose broker IDs the proxy replaces. */
    [75] = {"DescribeTopicPartitions", 0, 0, .route = TO_NOWHERE},
    [API_SHARE_HEARTBEAT] = {"ShareGroupHeartbeat", 1, 0, FOR_GROUP(consumer_heartbeat)},
    [77] = {"ShareGroupDescribe", 1, 0, FOR_GROUPS(share_groups)},
    [API_SHARE_FETCH] = {"ShareFetch", 2, 0, UNREAD(share_fetch, TO_NAMED_BROKER)},
    [API_SHARE_ACKNOWLEDGE] = {"ShareAcknowledge", 2, 0,
                               UNREAD(share_acknowledge, TO_NAMED_BROKER)},
    [88] = {"StreamsGroupHeartbeat", 0, 0, FOR_GROUP(plain)},
    [89] = {"StreamsGroupDescribe", 0, 0, FOR_GROUPS(streams_groups)},
    [90] = {"DescribeShareGroupOffsets", 1, 0, DESCRIBED(share_offsets),
            .route = TO_GROUP_COORDINATOR},
    [91] = {"AlterShareGroupOffsets", 0, 0, FOR_GROUP(plain), ADMIN},
    [92] = {"DeleteShareGroupOffsets", 0, 0, FOR_GROUP(plain), ADMIN},
};

const struct api *api_find(int16_t key)
{
	return key >= 0 && key < API_KEY_COUNT && apis[key].name ? &apis[key] : NULL;
}

struct dialect api_dialect(int16_t key, int16_t version)
{
	return (struct dialect){version, version >= apis[key].flexible_since};
}

void request_header_read(struct cursor *in, struct request_header *header)
{
	header->key = cursor_int16(in);
	header->version = cursor_int16(in);
	header->correlation_id = cursor_int32(in);
	header->client_id = cursor_nullable(in, cursor_int16(in));

	const struct api *api = api_find(header->key);
	if (api && header->version <= api->max_version && header->version >= api->flexible_since)
		cursor_skip_tags(in);
}

void request_header_write(const struct request_header *header, struct sink *out)
{
	sink_int16(out, header->key);
	sink_int16(out, header->version);
	sink_int32(out, header->correlation_id);
	sink_int16(out, (int16_t)span_length(header->client_id));
	sink_put(out, header->client_id.data, header->client_id.len);
	if (api_dialect(header->key, header->version).flexible)
		sink_uvarint(out, 0);
}

/* A client reads the answer to ApiVersions before it knows what the broker speaks. */
static bool response_header_has_tags(int16_t key, int16_t version)
{
	return key != API_VERSIONS && api_dialect(key, version).flexible;
}

int32_t response_header_read(struct cursor *in, int16_t key, int16_t version)
{
	int32_t correlation_id = cursor_int32(in);

	if (response_header_has_tags(key, version))
		cursor_skip_tags(in);
	return correlation_id;
}

void response_header_write(const struct request_header *request, struct sink *out)
{
	sink_int32(out, request->correlation_id);
	if (response_header_has_tags(request->key, request->version))
		sink_uvarint(out, 0);
}

/* Bytes after a body are ignored, as brokers ignore them. */
bool request_read(int16_t key, int16_t version, struct cursor *in, struct arena *arena,
                  void *request)
{
	schema_read(apis[key].request, api_dialect(key, version), in, arena, request);
	return !in->error;
}

bool response_read(int16_t key, int16_t version, struct cursor *in, struct arena *arena,
                   void *response)
{
	schema_read(apis[key].response, api_dialect(key, version), in, arena, response);
	return !in->error;
}

static void age_error(int16_t *error, void *context)
{
	*error = error_for_old_clients(*error);
}

void response_age_errors(int16_t key, int16_t version, void *response)
{
	if (version < apis[key].modern_since)
		schema_visit_errors(apis[key].response, response, age_error, NULL);
}

void request_write(const struct request_header *header, const void *request, struct sink *out,
                   struct gaps *gaps)
{
	request_header_write(header, out);
	schema_write(apis[header->key].request, api_dialect(header->key, header->version), request,
	             out, gaps);
}

void response_write(const struct request_header *request, const void *response, struct sink *out)
{
	response_header_write(request, out);
	schema_write(apis[request->key].response, api_dialect(request->key, request->version),
	             response, out, NULL);
}
