/*
 * The proxy's state for one client that produces, across all its connections. Nothing in
 * core/produce/ does I/O or reads a clock.
 *
 *    Produce request --> produce_op --> a partition_write for each partition
 *                            ^                          |
 *                            |                          v
 *                         outcome                partition_queue
 *                            |                          |
 *                         broker <-- journal <-- removal of duplicates
 *
 * The sender keeps going when a produce op times out or its connection closes.
 */
#ifndef PROXY_CORE_PRODUCE_PRODUCER_H
#define PROXY_CORE_PRODUCE_PRODUCER_H

#include "proxy/config/config.h"
#include "proxy/core/ids/id_index.h"
#include "proxy/core/produce/precheck.h"
#include "proxy/core/produce/sender.h"
#include "proxy/core/produce/sequences.h"
#include "proxy/core/retry/match.h"

#define PARTITIONS_PER_REQUEST_MAX 65536

struct partition_write;
struct client_info;
struct shedder;

/* Events for the log and the metrics. */
struct producer_reports {
	/* Records were not written, or may not have been. `topic` is whatever the client sent. */
	void (*failed)(void *self, struct span topic, int32_t partition,
	               const struct outcome *outcome);
	void (*degraded)(void *self, const struct topic_partition *tp, const char *why);
	/* `rule.match` is the rule that matched. With `rule.observe` the records are written. */
	void (*absorbed)(void *self, const struct partition_write *write, struct retry_rules rule,
	                 const struct absorbed *absorbed);
	/* The same for an adopted producer. */
	void (*resent)(void *self, const struct partition_write *write, int32_t count);
	/* For each record set of a topic with message.id. */
	void (*identified)(void *self, const struct partition_write *write,
	                   const struct id_counts *counts);
	/* For each write that succeeds, before its fingerprint set is updated. May be NULL. */
	void (*stored)(void *self, const struct partition_write *write, msec now);
	void (*source_freed)(struct client_info *client); /* only for a source that has one */
};

struct producer_setup {
	const struct config *config;
	const struct sender_io *io;
	const struct producer_reports *reports;
	void *self;       /* for `io` and `reports` */
	struct span name; /* the client key */
	struct history_table *histories;
	struct journal *journal;   /* may be NULL */
	struct id_index *id_index; /* if a topic has message.id */
	/* Has the sender woken when the follower has read more. */
	void (*await_ids)(void *self);
	struct shedder *shedder; /* may be NULL */
	/*
	 * False while the history may lack what the client's last home wrote. It is asked again
	 * before absorbed records count as done. May be NULL.
	 */
	bool (*may_judge)(void *self, const struct partition_write *write, msec now);
};

struct producer {
	struct producer_setup setup;
	struct sender sender;
	struct history history;
	struct sequences sequences;
	size_t journal_blocks;
	bool closing;
	struct produce_op *ops; /* oldest first */
	size_t backlog;         /* the memory that they take */
	unsigned sources;
	msec failed_at; /* when a connection last ended other than in good order; or 0 */

	/* These belong to the shedder. */
	bool is_stuck; /* it had a stuck queue at the shedder's last step */
	struct producer *prev, *next;
};

struct producer_source_setup {
	const struct listener_config *listener;
	int64_t id; /* higher for a connection that was opened later */
	msec opened;
	void (*wake)(void *owner); /* a produce op is due */
	void *owner;
	/* Returns the gate for this connection's writes to a topic, or NULL. May be NULL. */
	struct gate *(*gate_for)(void *owner, const char *topic, int16_t acks);
	enum tcp_ack (*tcp_ack)(void *owner, msec now); /* may be NULL */
	struct correlation correlation;
	/* A write with acks=0 names a partition that does not exist. May be NULL. */
	void (*has_stale_metadata)(void *owner);
	struct client_info *client; /* for the reports, whose `source_freed` gets it back */
};

/* One of the client's connections, as the producer sees it. */
struct producer_source {
	struct producer *producer;
	struct producer_source_setup setup;
	struct history_conn *conn;  /* NULL once the source is closed */
	struct precheck *prechecks; /* of its next request; the owner advances and drops them */
	size_t backlog;
	uint64_t requests;
	unsigned ops;
	bool sends_acks_0; /* in its last request */
	msec rests_until;  /* after a refusal, the owner should read nothing more until then */
	bool has_absorbed; /* for the owner to clear */
};

/* One Produce request of the client. It is freed once it is both settled and released. */
struct produce_op {
	struct producer_source *source;
	struct produce_response response;
	struct partition_write *writes;
	int32_t unsettled;
	int32_t awaited; /* unsettled writes that have had no early answer */
	size_t size;     /* of its own allocations */
	/* What it adds to the backlogs: until it has settled, and until it is freed. */
	size_t payload_weight, weight;
	msec deadline;
	bool concluded, released;
	bool has_refusal; /* for lack of memory */
	bool is_stuck;    /* from the start, as far as the shedder can tell */
	struct produce_op *prev, *next;
};

void producer_init(struct producer *producer, struct producer_setup setup);
/* All sources must be closed. In-flight batches that are still open stay in the journal. */
void producer_free(struct producer *producer, msec now);

struct producer_source *producer_source_open(struct producer *producer,
                                             const struct producer_source_setup *setup, msec now);
/* No response can reach the client any more, though requests may still come. */
void producer_source_lose(struct producer_source *source, enum close_kind close, msec now);
/* Whether the connection may have closed unseen, behind input that the proxy has not read. */
void producer_source_set_close_may_hide(struct producer_source *source, bool may_hide);
/*
 * The source's produce ops must have been released; it is freed when the last of them has settled.
 * Without an earlier producer_source_lose(), the close counts as orderly, at the time of the last
 * request.
 */
void producer_source_close(struct producer_source *source);
/* Call this for each Produce request. */
void producer_source_note_correlation_id(struct producer_source *source, int32_t id);
/* Whether the connection should bring no more requests for now. */
bool producer_source_is_full(const struct producer_source *source);
/* The same for all connections. A request takes many times its own size once it is opened. */
bool producers_are_full(void);

/*
 * `request` points into `frame`, whose batches get their producer ID and sequence in place. Call
 * sender_step() afterwards.
 */
struct produce_op *produce_op_open(struct producer_source *source,
                                   const struct produce_request *request, struct buffer *frame,
                                   msec now, msec wall);
/* Whether all its writes have their answers, or answer.timeout has passed. */
bool produce_op_is_due(const struct produce_op *op, msec now);
/* Call this just before the response is sent. The response lasts until the op is released. */
struct produce_response *produce_op_conclude(struct produce_op *op, msec now);
/* An op that is released without produce_op_conclude() counts as never answered. */
void produce_op_release(struct produce_op *op, msec now);

#endif
