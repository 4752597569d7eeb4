/*
 * A model of a Kafka cluster. It takes bytes from sockets, through protocol/'s schemas, and can
 * fail as a real one does. tests/e2e/test_model_broker.py plays the same scripts to both.
 *
 *    broker.c    connections, and the faults that strike them
 *    metadata.c  ApiVersions, Metadata, CreateTopics and DescribeConfigs; topics
 *    produce.c   Produce, InitProducerId and DescribeProducers, with the rules for sequences
 *    replicas.c  the high watermark, and changes of leader
 *    fetch.c     Fetch and ListOffsets
 *    transactions.c  markers, and what they hide from read_committed
 */
#ifndef TESTS_SIM_KAFKA_KAFKA_H
#define TESTS_SIM_KAFKA_KAFKA_H

#include "protocol/api.h"
#include "protocol/batch.h"
#include "protocol/errors.h"
#include "protocol/messages/discovery.h"
#include "protocol/messages/fetch.h"
#include "tests/sim/system/system.h"

#define KAFKA_BROKERS 2
#define KAFKA_PORT 9092
/* For the proxy's config file. */
#define KAFKA_CLUSTER_SECTION "[cluster]\nbootstrap.servers = 10.2.0.1:9092, 10.2.0.2:9092\n"
#define NO_BROKER (-1)

struct stored_batch {
	struct span bytes;
	int64_t offset, end, max_timestamp;
	msec replicated_at;
	int64_t producer_id;
	int16_t attributes;
	struct stored_batch *prev, *next;
};

struct kafka_partition {
	struct kafka_topic *topic;
	int index;
	int leader;
	bool lacks_replicas; /* fewer than min.insync.replicas are in sync */
	msec denied_until;   /* an ACL refuses writes */
	msec followers_stalled_until;
	int32_t leader_epoch;
	int64_t start, end, epoch_start;
	struct stored_batch *batches;
	struct stored_batch *unreplicated; /* the first above the high watermark, or NULL */
	struct producer_state *producers;
};

struct kafka_topic {
	const char *name;
	struct uuid id;
	size_t max_message_bytes;
	ARRAY_OF(struct kafka_partition) partitions;
	struct kafka_topic *next;
};

struct kafka_broker {
	int id;
	struct socket *listener; /* NULL while it is down */
	msec stalled_until;
	struct kafka_conn *conns;
};

/* A broker reads no further request from a connection until it has answered this one. */
struct kafka_request {
	struct kafka_broker *broker;
	struct kafka_conn *conn;
	struct socket *socket;
	struct request_header header;
	struct span frame;
	void *decoded;
	struct arena arena; /* for the response too */
	msec arrived;
	struct open_write *write;          /* of a Produce */
	struct kafka_request *prev, *next; /* for the handler that keeps it */
};

/* All may be NULL. */
struct kafka_hooks {
	/* Refuses a batch that is otherwise valid, with the error that it returns. */
	int16_t (*refuse)(const struct kafka_partition *partition, const struct batch *batch);
	void (*appended)(const struct kafka_partition *partition, const struct batch *batch,
	                 const struct record *record);
	/* The batch was appended or, with `is_repeat`, taken for the one at that offset. */
	void (*accepted)(const struct kafka_request *request,
	                 const struct kafka_partition *partition, const struct batch *batch,
	                 int64_t offset, bool is_repeat);
	void (*gave_producer_id)(const struct kafka_request *request, int64_t producer_id);
	/* A Fetch from that offset is answered without an error. */
	void (*served)(const struct kafka_request *request, const struct kafka_partition *partition,
	               int64_t offset, const struct fetched_partition *fetched);
};

struct kafka_tally {
	size_t requests, bytes_in, bytes_out;
};

struct kafka {
	struct kafka_hooks hooks;
	/* A workload may add handlers. Each must call kafka_answer() or kafka_drop(), some time. */
	void (*handlers[API_KEY_COUNT])(struct kafka_request *request);
	bool has_topic_ids, denies_reads;
	bool has_transactions, checks_leader_epochs;
	bool fetches_by_id; /* it offers the versions of Fetch that have no names */
	size_t request_max_bytes;
	msec replication_time; /* at most, unless followers stall; with 0 there is no tail */
	/* Percentages, while the faults last. */
	int connection_fault_rate, error_rate;

	struct kafka_broker brokers[KAFKA_BROKERS];
	struct kafka_topic *topics;
	int topics_made;
	int64_t last_producer_id;
	struct kafka_tally tallies[API_KEY_COUNT];
	struct kafka_request *waiting_fetches, *waiting_writes;
};

extern struct kafka kafka;

/* broker.c */
void kafka_init(void);
/* Adds the handlers that only a fleet needs: CreateTopics and DescribeProducers. */
void kafka_serve_fleets(void);
void kafka_start_broker(void *argument);
void kafka_stop_broker(struct kafka_broker *broker);
/* Each frees the request. The second closes its connection if `closes`. */
void kafka_answer(struct kafka_request *request, const void *response);
void kafka_drop(struct kafka_request *request, bool closes);
int kafka_connections(void);
bool kafka_fault_strikes(int percent);
/* Makes an array of a response, with zeroed room for that many items. */
#define KAFKA_RESERVE(array, n, request)                                                           \
	must(ARRAY_RESERVE(array, n, &(request)->arena) ? (request) : NULL)
#define APPEND(array) ((array).items[(array).count++])

/* metadata.c */
struct socket_name kafka_address(int broker);
struct node kafka_node(int broker);
struct kafka_topic *kafka_create_topic(const char *name, int partitions);
/* The topic's memory stays, so that a workload can still look at its log. */
void kafka_delete_topic(struct kafka_topic *topic);
struct kafka_topic *kafka_find_topic(struct span name);
/* Null if no topic has that ID. */
struct span kafka_topic_name(struct uuid id);
/* Returns the partition if the request's broker leads it. Else sets `error`. */
struct kafka_partition *kafka_led_partition(const struct kafka_request *request, struct span name,
                                            int32_t index, int16_t *error);
void kafka_handle_api_versions(struct kafka_request *request);
void kafka_handle_metadata(struct kafka_request *request);
void kafka_handle_create_topics(struct kafka_request *request);
void kafka_handle_describe_configs(struct kafka_request *request);

/* produce.c */
/* Appends a batch as a client that bypasses the proxy would. Returns its error. */
int16_t kafka_append(struct kafka_partition *partition, struct span batch);
/* The same without any check. */
void kafka_store(struct kafka_partition *partition, struct span batch);
/* What a restart of its leader does to the state of the partition's producers. */
void kafka_forget_producers(struct kafka_partition *partition);
/* Makes that state anew from the log. */
void kafka_rebuild_producers(struct kafka_partition *partition);
/* Answers the writes that no longer wait for replicas. */
void kafka_wake_writes(void);
void kafka_handle_produce(struct kafka_request *request);
void kafka_handle_init_producer_id(struct kafka_request *request);
void kafka_handle_describe_producers(struct kafka_request *request);

/* replicas.c */
int64_t kafka_high_watermark(const struct kafka_partition *partition);
/* For the batch that has just been appended. */
void kafka_replicate(struct kafka_partition *partition, struct stored_batch *batch);
/* A clean election; `leader` may be NO_BROKER. Returns how many records of the tail are lost. */
int64_t kafka_elect(struct kafka_partition *partition, int leader);
/* An unclean one. The new leader has only the batches that begin below `end`. */
void kafka_elect_unclean(struct kafka_partition *partition, int leader, int64_t end);

/* transactions.c */
/* Makes a batch part of that producer's transaction. */
void kafka_make_transactional(struct sink *batch, int64_t producer_id);
void kafka_write_marker(struct kafka_partition *partition, int64_t producer_id, bool commits);
bool kafka_marker_commits(const struct record *marker);
int64_t kafka_last_stable_offset(const struct kafka_partition *partition);
/* Lists the aborted transactions that reach into the records, which begin at `offset`. */
void kafka_list_aborted(struct kafka_request *request, const struct kafka_partition *partition,
                        int64_t offset, struct fetched_partition *fetched);

/* fetch.c */
void kafka_handle_fetch(struct kafka_request *request);
void kafka_handle_list_offsets(struct kafka_request *request);
/* Answers the waiting fetches that now have records. */
void kafka_wake_fetches(void);

#endif
