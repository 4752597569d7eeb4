/*
 * What the history knows of a client's connections: when each sent requests, how it ended, and what
 * it sent to each partition. lost_answer.c tells a retry from another process's equal record by
 * these facts.
 */
#ifndef PROXY_CORE_RETRY_HISTORY_CONN_H
#define PROXY_CORE_RETRY_HISTORY_CONN_H

#include "proxy/core/record/heap_size.h"
#include "proxy/core/retry/fingerprint.h"

/* No client gives up on a connection faster than this. */
#define SILENCE SECOND

enum close_kind {
	CLOSE_ORDERLY,
	CLOSE_RESET,
	/* A request was unanswered, TCP never confirmed an answer, or the proxy died. */
	CLOSE_BROKEN,
};

/* What TCP says of the last answer on a connection that is still open. */
enum tcp_ack {
	TCP_ACKED,
	TCP_ACK_AWAITED,
	TCP_ACK_OVERDUE,
};

/*
 * Some libraries go on counting their correlation IDs when they connect to a broker
 * again. So a connection that begins no higher than an earlier one ended is another producer's.
 */
struct correlation {
	bool counts_on; /* the client's library is known to do so */
	int32_t broker;
	int32_t first, last;
};

struct history_conn_setup {
	int64_t id; /* higher for a connection that was opened later */
	msec opened;
	enum tcp_ack (*tcp_ack)(void *owner, msec now); /* may be NULL */
	void *owner;
	struct correlation correlation;
};

/*
 * A time of SILENCE or more between two answers. A stalled broker holds up both the second answer
 * and the judging of a copy, which must go by what was true when it came.
 */
struct answer_pause {
	msec began, ended;
	bool was_overdue; /* TCP had not confirmed the first answer when the second left */
};

/* A connection, as long as it or one of its fingerprint sets lasts. */
struct history_conn {
	struct history *history;
	int64_t id;
	msec opened, last_request;
	msec first_answer, first_success; /* each NEVER until there is one */
	msec last_answer;
	struct answer_pause pause; /* the latest */
	/* The last pause between its requests during which the client opened another connection. */
	msec silent_since, resumed;

	bool ended;
	enum close_kind close;
	msec ended_at;
	bool close_may_hide; /* the proxy has long left its input unread */
	bool awaits_retry;   /* its close counts among the history's `closes` */

	enum tcp_ack (*tcp_ack)(void *owner, msec now);
	void *owner;
	enum tcp_ack last_ack;
	msec ack_read_at;

	struct correlation correlation;
	msec wall_offset; /* from the history's clock to the wall clock, at its last request */
	bool has_fine_timestamps;
	bool has_retried;  /* it has repeated a record of another connection */
	bool is_rerun;     /* it has sent again what a connection sent that did not fail */
	bool has_unjudged; /* a write of it has failed before it was compared with the history */
	/* The lowest newest_timestamp among its answered requests that had only new records. */
	int64_t oldest_answered_new;

	struct conn_partition *partitions;
	struct fingerprint_set *answered;
	size_t answered_records;
	unsigned open_sets, references;
};

/* What one connection has sent to one partition. It lasts as long as one of those sets. */
struct conn_partition {
	const struct history_partition *partition;
	unsigned sets;
	bool is_kept; /* see history_table_keep() */
	msec began;
	struct fingerprint last; /* a copy */
	bool awaits_first;       /* its next request counts as the first */

	/* Its requests that had only new records, and the oldest timestamp of any new record. */
	unsigned new_sets;
	int64_t oldest_new;
	/* The ID of a connection whose last record it has sent again, or 0. */
	int64_t repeats_end_of;
	UT_hash_handle hh;
};

#define CONN_PARTITION_SIZE heap_size(sizeof(struct conn_partition))

/* How often a client has lately closed connections in one way, with no retry after. */
struct closes {
	int count;
	msec last;
};

struct history_conn *history_conn_open(struct history *history,
                                       const struct history_conn_setup *setup, msec now);
/* Stands for all connections of earlier processes. The history owns it. */
struct history_conn *history_conn_before_restart(struct history *history);
/* Says that no answer can reach the client any more. Requests may still come. */
void history_conn_end(struct history_conn *conn, enum close_kind close, msec now);
void history_conn_release(struct history_conn *conn);
void history_conn_set_close_may_hide(struct history_conn *conn, bool may_hide);

/* For history.c, when a set has arrived on its connection. */
void history_conn_add_set(struct fingerprint_set *set);
void history_conn_add_slice(struct fingerprint_set *slice, const struct fingerprint_set *whole);
/* The fingerprint set, which was open, has had its answer or never will. */
void history_conn_note_answer(const struct fingerprint_set *set, bool error_left, msec now);
void history_conn_remove_set(struct fingerprint_set *set);

static inline bool history_conn_is_starting(const struct history_conn *conn, msec at)
{
	return at - conn->first_success < SILENCE;
}

enum tcp_ack history_conn_tcp_ack(struct history_conn *conn, msec now);
bool history_conn_was_silent(const struct history_conn *conn, msec at);
bool history_conn_is_other_producer(const struct history_conn *conn,
                                    const struct history_conn *old);
/* Whether the client is many short-lived processes, which all end as this connection did. */
bool history_conn_is_pooled(const struct history_conn *conn, msec now);
/* The same for a client that has lately closed its connections in either way. */
bool history_is_pool(const struct history *history, msec now);
/* A retry has followed the connection, whose close is then no sign of such processes. */
void history_conn_note_retry(struct history_conn *conn);

#endif
