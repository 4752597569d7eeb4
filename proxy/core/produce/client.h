/*
 * A producer as the proxy knows it, over any number of connections. Like all that it is made of,
 * it does no I/O and reads no clock.
 *
 *   Produce request --> ticket --a share per partition--> queue --> history --> journal --> broker
 *   answer          <-- ticket <------------------ outcomes -------+-----------------------+
 *
 * The writer keeps going when a ticket times out or its connection closes.
 */
#ifndef PROXY_CORE_PRODUCE_CLIENT_H
#define PROXY_CORE_PRODUCE_CLIENT_H

#include "proxy/config/config.h"
#include "proxy/core/ids/id_index.h"
#include "proxy/core/produce/writer.h"
#include "proxy/core/retry/match.h"

#define PARTITIONS_PER_REQUEST_MAX 65536

struct share;

/* What the operator should hear of. */
struct client_reports {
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
	/* For each share that succeeds, before its fingerprint set hears of it. This may be NULL.
	 */
	void (*stored)(void *self, const struct share *share, msec now);
};

struct client_setup {
	const struct config *config;
	const struct writer_io *io;
	const struct client_reports *reports;
	void *self; /* for `io` and `reports` */
	struct span name;
	struct history_table *histories;
	struct journal *journal;   /* may be NULL */
	struct id_index *id_index; /* if a topic has message.id */
};

struct client {
	struct client_setup setup;
	struct writer writer;
	struct history history;
	size_t journal_blocks;
	bool closing;
	size_t backlog; /* bytes of requests that the writer still works on */
	unsigned origins;
};

struct origin_setup {
	const struct listener_config *listener;
	int64_t id; /* higher for a connection that was opened later */
	msec opened;
	void (*wake)(void *owner); /* a ticket has settled */
	void *owner;
	/* The gate that takes this connection's writes to a topic, or NULL. This may be NULL
	 * itself. */
	struct gate *(*gate_for)(void *owner, const char *topic, int16_t acks);
	enum tcp_ack (*tcp_ack)(void *owner, msec now); /* may be NULL */
	struct correlation correlation;
};

/* One connection of a client. */
struct origin {
	struct client *client;
	struct origin_setup setup;
	struct history_conn *conn; /* NULL once the origin is closed */
	size_t backlog;
	uint64_t requests;
	unsigned tickets;
	bool has_absorbed; /* for the owner to clear */
};

/* One Produce request. */
struct ticket {
	struct origin *origin;
	struct produce_response response;
	struct share *shares;
	int32_t unsettled;
	size_t size, weight;
	msec deadline;
	bool concluded, released;
};

void client_init(struct client *client, struct client_setup setup);
/* All origins must be closed. Flights that are still open stay in the journal. */
void client_free(struct client *client, msec now);

struct origin *origin_open(struct client *client, const struct origin_setup *setup, msec now);
/* No answer can reach the client any more, though requests may still come. */
void origin_lose(struct origin *origin, enum close_kind close, msec now);
/* Whether the connection may have closed unseen, behind input that the proxy has not read. */
void origin_set_close_may_hide(struct origin *origin, bool may_hide);
/*
 * Its tickets must have been released. It is freed when the last of them has settled. Without
 * origin_lose(), it counts as closed in good order after its last request.
 */
void origin_close(struct origin *origin);
/* For each Produce request. */
void origin_note_correlation_id(struct origin *origin, int32_t id);
/* Whether the connection should bring no more requests for now. */
bool origin_is_full(const struct origin *origin);

/* `request` lies in `frame`, whose batches are stamped in place. Follow it with writer_step(). */
struct ticket *ticket_open(struct origin *origin, const struct produce_request *request,
                           struct buffer *frame, msec now, msec wall);
/* Whether all its records have settled, or answer.timeout has passed. */
bool ticket_is_due(const struct ticket *ticket, msec now);
/* Call this just before the answer leaves. The answer lasts until the ticket is released. */
struct produce_response *ticket_conclude(struct ticket *ticket, msec now);
/* Without ticket_conclude(), this says that no answer will reach the client, or that it wants none.
 */
void ticket_release(struct ticket *ticket, msec now);

#endif
