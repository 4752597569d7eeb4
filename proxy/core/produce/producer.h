/*
 * A producer as the proxy knows it, over any number of connections. Like all that it is made of,
 * it does no I/O and reads no clock.
 *
 *   Produce request --> produce op --a partition write per partition--> queue --> history -->
 * journal --> broker answer          <-- produce op <------------------ outcomes
 * -------+-----------------------+
 *
 * The sender keeps going when a produce op times out or its connection closes.
 */
#ifndef PROXY_CORE_PRODUCE_PRODUCER_H
#define PROXY_CORE_PRODUCE_PRODUCER_H

#include "proxy/config/config.h"
#include "proxy/core/ids/id_index.h"
#include "proxy/core/produce/sender.h"
#include "proxy/core/retry/match.h"

#define PARTITIONS_PER_REQUEST_MAX 65536

struct partition_write;

/* What the operator should hear of. */
struct producer_reports {
	/* Records were not written, or may not have been. `topic` is whatever the client sent. */
	void (*failed)(void *self, struct span topic, int32_t partition,
	               const struct outcome *outcome);
	void (*degraded)(void *self, const struct topic_partition *tp, const char *why);
	/* `rule.match` is the one that matched. With `rule.observe` the records are written anyway.
	 */
	void (*absorbed)(void *self, const struct topic_partition *tp, struct retry_rules rule,
	                 const struct absorbed *absorbed);
	/* For each record set of a topic with message.id. */
	void (*identified)(void *self, const struct topic_partition *tp, bool observed,
	                   const struct id_counts *counts);
	/* For each partition write that succeeds, before its fingerprint set hears of it. This may
	 * be NULL.
	 */
	void (*stored)(void *self, const struct partition_write *write, msec now);
};

struct producer_setup {
	const struct config *config;
	const struct sender_io *io;
	const struct producer_reports *reports;
	void *self; /* for `io` and `reports` */
	struct span name;
	struct history_table *histories;
	struct journal *journal;   /* may be NULL */
	struct id_index *id_index; /* if a topic has message.id */
};

struct producer {
	struct producer_setup setup;
	struct sender sender;
	struct history history;
	size_t journal_blocks;
	bool closing;
	size_t backlog; /* bytes of requests that the sender still works on */
	unsigned sources;
};

struct producer_source_setup {
	const struct listener_config *listener;
	int64_t id; /* higher for a connection that was opened later */
	msec opened;
	void (*wake)(void *owner); /* a produce op has settled */
	void *owner;
	/* The gate that takes this connection's writes to a topic, or NULL. This may be NULL
	 * itself. */
	struct gate *(*gate_for)(void *owner, const char *topic, int16_t acks);
	enum tcp_ack (*tcp_ack)(void *owner, msec now); /* may be NULL */
	struct correlation correlation;
};

/* One connection of a client. */
struct producer_source {
	struct producer *producer;
	struct producer_source_setup setup;
	struct history_conn *conn; /* NULL once the source is closed */
	size_t backlog;
	uint64_t requests;
	unsigned ops;
	bool has_absorbed; /* for the owner to clear */
};

/* One Produce request. */
struct produce_op {
	struct producer_source *source;
	struct produce_response response;
	struct partition_write *writes;
	int32_t unsettled;
	size_t size, weight;
	msec deadline;
	bool concluded, released;
};

void producer_init(struct producer *producer, struct producer_setup setup);
/* All sources must be closed. In-flight batches that are still open stay in the journal. */
void producer_free(struct producer *producer, msec now);

struct producer_source *producer_source_open(struct producer *producer,
                                             const struct producer_source_setup *setup, msec now);
/* No answer can reach the client any more, though requests may still come. */
void producer_source_lose(struct producer_source *source, enum close_kind close, msec now);
/* Whether the connection may have closed unseen, behind input that the proxy has not read. */
void producer_source_set_close_may_hide(struct producer_source *source, bool may_hide);
/*
 * Its produce ops must have been released. It is freed when the last of them has settled. Without
 * producer_source_lose(), it counts as closed in good order after its last request.
 */
void producer_source_close(struct producer_source *source);
/* For each Produce request. */
void producer_source_note_correlation_id(struct producer_source *source, int32_t id);
/* Whether the connection should bring no more requests for now. */
bool producer_source_is_full(const struct producer_source *source);

/* `request` lies in `frame`, whose batches are stamped in place. Follow it with sender_step(). */
struct produce_op *produce_op_open(struct producer_source *source,
                                   const struct produce_request *request, struct buffer *frame,
                                   msec now, msec wall);
/* Whether all its records have settled, or answer.timeout has passed. */
bool produce_op_is_due(const struct produce_op *op, msec now);
/* Call this just before the answer leaves. The answer lasts until the produce op is released. */
struct produce_response *produce_op_conclude(struct produce_op *op, msec now);
/* Without produce_op_conclude(), this says that no answer will reach the client, or that it wants
 * none.
 */
void produce_op_release(struct produce_op *op, msec now);

#endif
