/* How clients learn of the cluster: ApiVersions, Metadata, FindCoordinator and DescribeCluster. */
#ifndef PROTOCOL_MESSAGES_DISCOVERY_H
#define PROTOCOL_MESSAGES_DISCOVERY_H

#include "protocol/schema.h"

#define FIRST_WITH_SOFTWARE 3

struct api_versions_request {
	struct span software_name, software_version;
};

/* What a request of any version, even a later one, says of its client. Empty before version 3. */
struct api_versions_request api_versions_software(int16_t version, struct cursor body);

struct api_range {
	int16_t key, min, max;
};

struct api_versions_response {
	int16_t error;
	ARRAY_OF(struct api_range) apis;
	int32_t throttle_ms;
	struct span features;
};

struct node {
	int32_t id;
	struct span host;
	int32_t port;
};

struct metadata_name {
	struct uuid id;
	struct span name;
};

struct metadata_request {
	ARRAY_OF(struct metadata_name) topics;
	bool allow_auto_create;
	bool include_cluster_operations;
	bool include_topic_operations;
};

struct metadata_broker {
	struct node node;
	struct span rack;
};

struct metadata_partition {
	int16_t error;
	int32_t index;
	int32_t leader, leader_epoch;
	ARRAY_OF(int32_t) replicas, in_sync, offline;
};

struct metadata_topic {
	int16_t error;
	struct span name;
	struct uuid id;
	bool internal;
	ARRAY_OF(struct metadata_partition) partitions;
	int32_t operations;
};

struct metadata_response {
	int32_t throttle_ms;
	ARRAY_OF(struct metadata_broker) brokers;
	struct span cluster_id;
	int32_t controller;
	ARRAY_OF(struct metadata_topic) topics;
	int32_t operations;
	int16_t error;
};

struct find_coordinator_request {
	struct span key;
	int8_t key_type;
	ARRAY_OF(struct span) keys;
};

struct coordinator {
	struct span key;
	struct node node;
	int16_t error;
	struct span error_message;
};

struct find_coordinator_response {
	int32_t throttle_ms;
	struct coordinator only; /* up to version 3 */
	ARRAY_OF(struct coordinator) coordinators;
};

struct describe_cluster_request {
	bool include_operations;
	int8_t endpoint_type;
	bool include_fenced;
};

struct described_broker {
	struct node node;
	struct span rack;
	bool fenced;
};

struct describe_cluster_response {
	int32_t throttle_ms;
	int16_t error;
	struct span error_message;
	int8_t endpoint_type;
	struct span cluster_id;
	int32_t controller;
	ARRAY_OF(struct described_broker) brokers;
	int32_t operations;
};

/* Appends the `features` of a later answer as a broker gives them in version 3. */
void features_for_version_3(struct span features, struct sink *out);

extern const struct schema api_versions_request_schema, api_versions_response_schema;
extern const struct schema metadata_request_schema, metadata_response_schema;
extern const struct schema find_coordinator_request_schema, find_coordinator_response_schema;
extern const struct schema describe_cluster_request_schema, describe_cluster_response_schema;

#endif
