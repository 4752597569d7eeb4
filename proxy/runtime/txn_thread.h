/*
 * A transactional librdkafka producer, on a thread of its own because its calls block. It does one
 * job at a time. It reaches brokers through socket pairs that end in the proxy's own sessions, so
 * it needs no credentials or name server, and no other process can use its way in.
 */
#ifndef PROXY_RUNTIME_TXN_THREAD_H
#define PROXY_RUNTIME_TXN_THREAD_H

#include "proxy/core/group/gate.h"
#include "proxy/net/loop.h"

/* Metadata responses on the thread's connections give broker N this host name, followed by N. */
#define TXN_THREAD_HOST "broker-"

/* Batches for one partition. They must not change or go until the job is done. */
struct txn_batch {
	const struct topic_partition *tp;
	const struct record_set *record_sets;

	int16_t error;
	int32_t delivered;
	int64_t base_offset, log_append_time; /* each -1 if unknown */
};

typedef ARRAY_OF(struct txn_batch) txn_batch_list;

struct txn_thread_setup {
	struct loop *loop;
	const char *transactional_id, *client_id;
	const char *former_id; /* what an earlier release called this link, or NULL */
	msec transaction_timeout, request_timeout;
	/* Takes over a connection to a broker, or to ANY_BROKER. Called on any thread. */
	void (*connected)(void *owner, int fd, int32_t broker);
	/*
	 * Called on the loop's thread. `why` is empty unless the job failed, or took `former_id`
	 * for lack of the right to the other.
	 */
	void (*done)(void *owner, enum operated result, const char *why);
	void *owner;
};

/* NULL, with the reason in `why`, if the system has no thread to give. */
struct txn_thread *txn_thread_new(struct txn_thread_setup setup, struct reason *why);
/* Tells the thread to end once it has no job. */
void txn_thread_stop(struct txn_thread *txn_thread);
/* False, with nothing freed, if the thread is still in a call after `patience`. */
MUST_CHECK bool txn_thread_free(struct txn_thread *txn_thread, msec patience);

void txn_thread_take_id(struct txn_thread *txn_thread);
/* `operation` is OPERATION_PRODUCE or OPERATION_PRODUCE_PLAINLY. */
void txn_thread_produce(struct txn_thread *txn_thread, enum operation operation,
                        txn_batch_list *batches);
/* Copies what it needs of `commit`, which is NULL to commit the outputs alone. */
void txn_thread_commit(struct txn_thread *txn_thread, const struct offset_commit_request *commit);
void txn_thread_abort(struct txn_thread *txn_thread);
/* Fills in the offsets. The list must not change or go until the job is done. */
void txn_thread_list_offsets(struct txn_thread *txn_thread, log_start_list *log_starts);

#endif
