/* The librdkafka calls of a transaction thread. All block, and all are for its thread alone. */
#ifndef PROXY_RUNTIME_TXN_RDKAFKA_H
#define PROXY_RUNTIME_TXN_RDKAFKA_H

#include <librdkafka/rdkafka.h>
#include <stdatomic.h>

#include "proxy/runtime/txn_thread.h"

struct txn_rdkafka {
	struct txn_thread_setup setup;
	const char *id;    /* the transactional ID in use, or NULL to write plainly */
	rd_kafka_t *kafka; /* NULL until it is opened, and after anything that leaves it in doubt */
	struct txn_rdkafka_topic *topics;
	bool in_transaction;
	bool fenced, unauthorized; /* what the last failure was */
	bool former_id_ended;      /* no transaction is open under the setup's former ID */
	atomic_uint connections;
	struct reason why; /* of the last failure */
};

struct txn_rdkafka_offsets {
	rd_kafka_topic_partition_list_t *list; /* NULL for none */
	rd_kafka_consumer_group_metadata_t *member;
};

/* After a failure, the transaction is aborted, or is left for whoever next takes the ID to end. */
enum operated txn_rdkafka_take_id(struct txn_rdkafka *client);
enum operated txn_rdkafka_produce(struct txn_rdkafka *client, txn_batch_list *batches);
enum operated txn_rdkafka_commit(struct txn_rdkafka *client,
                                 const struct txn_rdkafka_offsets *offsets);
enum operated txn_rdkafka_abort(struct txn_rdkafka *client);
/* If this one fails, the transaction stays open. */
enum operated txn_rdkafka_list_offsets(struct txn_rdkafka *client, log_start_list *log_starts);
/* Serves librdkafka's queue of events, which would grow otherwise. */
void txn_rdkafka_poll(struct txn_rdkafka *client);
void txn_rdkafka_close(struct txn_rdkafka *client);

/* These two are for any thread. */
struct txn_rdkafka_offsets txn_rdkafka_offsets_new(const struct offset_commit_request *commit);
void txn_rdkafka_offsets_free(struct txn_rdkafka_offsets *offsets);

#endif
