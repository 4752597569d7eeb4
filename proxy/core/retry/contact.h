/*
 * What the ledger knows of a client's connections: when each spoke, how it ended, and what it
 * carried to each partition. lost_answer.c tells retries from twins by these facts.
 */
#ifndef PROXY_CORE_RETRY_CONTACT_H
#define PROXY_CORE_RETRY_CONTACT_H

#include "proxy/base/table.h"
#include "proxy/core/retry/run.h"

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
	bool counts_on; /* the client's library is known to */
	int32_t broker;
	int32_t first, last;
};

struct contact_setup {
	int64_t id; /* higher for a connection that was opened later */
	msec opened;
	enum tcp_ack (*tcp_ack)(void *owner, msec now); /* may be NULL */
	void *owner;
	struct correlation correlation;
};

/* A connection, as long as it or one of its runs lasts. */
struct contact {
	struct ledger *ledger;
	int64_t id;
	msec opened, last_request;
	msec first_answer, first_success; /* each NEVER until there is one */
	msec last_answer;
	/* The last silence in which the client connected anew. */
	msec silent_since, resumed;

	bool ended;
	enum close_kind close;
	msec ended_at;
	bool close_may_hide; /* the proxy has long left its input unread */
	bool awaits_retry;   /* its close counts among the ledger's `closes` */

	enum tcp_ack (*tcp_ack)(void *owner, msec now);
	void *owner;
	enum tcp_ack last_ack;
	msec asked_for_ack;

	struct correlation correlation;
	msec wall_offset; /* from the ledger's clock to the wall clock, at its last request */
	bool has_fine_timestamps;
	bool has_retried; /* what another connection had sent */
	bool is_rerun;    /* it has sent again what a connection that closed in good order sent */
	/* Its answered requests that had only new records: the oldest of their last timestamps. */
	int64_t oldest_answered_new;

	struct carried *carried;
	struct run *answered;
	size_t answered_records;
	unsigned open_runs, references;
};

/* What one connection has carried to one partition, as long as one of those runs lasts. */
struct carried {
	const struct track *track;
	unsigned runs;
	msec began;
	struct entry last; /* a copy */
	bool awaits_first; /* its next request counts as the first */

	/* Its requests that had only new records, and the oldest timestamp of any new record. */
	unsigned new_runs;
	int64_t oldest_new;
	int64_t repeats_end_of; /* the ID of a contact whose last record it has sent again, or 0 */
	UT_hash_handle hh;
};

/* How often a client has lately closed connections in one way, with no retry after. */
struct closes {
	int count;
	msec last;
};

struct contact *contact_open(struct ledger *ledger, const struct contact_setup *setup, msec now);
/* Stands for all connections of earlier processes. The ledger owns it. */
struct contact *contact_before_restart(struct ledger *ledger);
/* Says that no answer can reach the client any more. Requests may still come. */
void contact_end(struct contact *contact, enum close_kind close, msec now);
void contact_release(struct contact *contact);
void contact_set_close_may_hide(struct contact *contact, bool may_hide);

/* For ledger.c: a run has come on its contact, or is about to be freed. */
void contact_add_run(struct run *run);
void contact_add_slice(struct run *slice, const struct run *whole);
/* The run, which was open, has had its answer or never will. */
void contact_note_answer(const struct run *run, bool error_left, msec now);
void contact_remove_run(struct run *run);

static inline bool contact_is_starting(const struct contact *contact, msec at)
{
	return at - contact->first_success < SILENCE;
}

enum tcp_ack contact_tcp_ack(struct contact *contact, msec now);
bool contact_was_silent(const struct contact *contact, msec at);
bool contact_is_other_producer(const struct contact *contact, const struct contact *old);
/* Whether the client is many short-lived processes, which all end as this contact did. */
bool contact_is_pooled(const struct contact *contact, msec now);
/* A retry has followed the contact, whose close is then no sign of such processes. */
void contact_note_retry(struct contact *contact);

#endif
