/* The librdkafka calls of a transactor. All block, and all are for its thread alone. */
#ifndef PROXY_RUNTIME_HANDLE_H
#define PROXY_RUNTIME_HANDLE_H

#include <librdkafka/rdkafka.h>
#include <stdatomic.h>

#include "proxy/runtime/transactor.h"

struct handle {
	struct transactor_setup setup;
	const char *id;    /* the transactional ID in use, or NULL to write plainly */
	rd_kafka_t *kafka; /* NULL until it is opened, and after anything that leaves it in doubt */
	struct handle_topic *topics;
	bool in_transaction;
	bool fenced, unauthorized; /* what the last failure was */
	bool former_id_ended;      /* no transaction is open under the setup's former ID */
	atomic_uint connections;
	struct reason why; /* of the last failure */
};

struct handle_offsets {
	rd_kafka_topic_partition_list_t *list; /* NULL for none */
	rd_kafka_consumer_group_metadata_t *member;
};

/* After a failure, the transaction is aborted, or is left for whoever next takes the ID to end. */
enum operated handle_take_id(struct handle *handle);
enum operated handle_produce(struct handle *handle, consignment_list *consignments);
enum operated handle_commit(struct handle *handle, const struct handle_offsets *offsets);
enum operated handle_abort(struct handle *handle);
/* Serves librdkafka's queue of events, which would grow otherwise. */
void handle_poll(struct handle *handle);
void handle_close(struct handle *handle);

/* These two are for any thread. */
struct handle_offsets handle_offsets_new(const struct offset_commit_request *commit);
void handle_offsets_free(struct handle_offsets *offsets);

#endif
