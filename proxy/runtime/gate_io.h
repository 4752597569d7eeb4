/* One gate's I/O: its transaction thread, its requests to the coordinator, and its log lines. */
#ifndef PROXY_RUNTIME_GATE_IO_H
#define PROXY_RUNTIME_GATE_IO_H

#include "proxy/core/group/gate.h"
#include "proxy/core/produce/sender.h"
#include "proxy/net/loop.h"
#include "proxy/stats/counters.h"

struct gate_table;

struct gate_io {
	struct gate gate;
	struct group_config group; /* its own copy of its section */
	struct gate_table *gates;
	struct in6_addr ip;
	char *transactional_id, *former_id; /* the second may be NULL */
	bool uses_former_id;
	struct txn_thread *txn_thread; /* started by the gate's first operation */
	bool retiring;                 /* its transaction thread has been told to stop */
	bool has_moved;   /* the app has another home now, or goes on under another section */
	bool is_outdated; /* a reload has changed or removed its section */
	struct group_totals *totals;
	struct coordinator_request *coordinator_request;
	struct timer timer;
	msec used_at;
	bool bypassed;
	enum ending ending;            /* of the current operation, or ENDING_COUNT */
	enum degraded_reason degraded; /* if that commits outputs alone, or DEGRADED_COUNT */
	msec operated_at;
	int16_t last_txn_key; /* of the operation's last request to the transaction coordinator */
	struct reason last_event;
	enum log_level last_level;
	bool lacks_outputs;          /* the log has said that no write matches */
	struct reason start_failure; /* why the operation under way has no thread; else empty */
	struct gate_io *prev, *next;
};

/* Once it has been unused for long enough, it calls gate_table_remove() on itself. */
struct gate_io *gate_io_new(struct gate_table *gates, const struct group_config *section,
                            struct span name, const struct in6_addr *ip);
void gate_io_free(struct gate_io *gate_io);
/*
 * Follows a reload. A gate that cannot do so by itself goes on as it was until the app can lose
 * nothing by its end. The app's next request then finds a new gate, or none.
 */
void gate_io_renew(struct gate_io *gate_io);
/* A commit has come, which makes those that an outdated gate holds needless. */
void gate_io_note_commit(struct gate_io *gate_io);

/* Calls gate_partition_unknown(), and reports what comes of it. */
MUST_CHECK bool gate_io_partition_unknown(struct gate_io *gate_io, struct span topic,
                                          int32_t partition);
/*
 * Queues in-flight batches for the gate's transaction. The sender is answered, and then `stepper`
 * is woken.
 */
void gate_io_deliver(struct gate *gate, struct sender *sender, struct timer *stepper,
                     const struct partition_queue *queues);
/* Warns, once for each link, of outputs that cannot join its transaction. */
void gate_io_note_bypass(struct gate *gate, const char *why);
/* The last event or, while nothing else is wrong, the warning that no write matches. */
struct reason gate_io_status(const struct gate_io *gate_io);

#endif
