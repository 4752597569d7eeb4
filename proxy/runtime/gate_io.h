/* The I/O side of one worker's links: their table, their transaction threads, and their log lines.
 */
#ifndef PROXY_RUNTIME_GATE_IO_H
#define PROXY_RUNTIME_GATE_IO_H

#include "proxy/cluster/upstream.h"
#include "proxy/core/group/gate.h"
#include "proxy/core/produce/sender.h"
#include "proxy/stats/snapshot.h"

/* Each has a librdkafka handle, with a thread per broker. */
#define LINKS_PER_WORKER_MAX 512

/* The gates of one principal on one worker. */
struct gate_table {
	struct upstream *upstream;
	const char *instance; /* empty unless an earlier release has left one */
	/* Takes over a transaction thread's connection. Called on any thread. */
	void (*connected)(struct gate_table *gates, int fd, int32_t broker);
	struct open_writes (*open_writes)(struct gate_table *gates,
	                                  const struct group_config *group,
	                                  const struct in6_addr *ip);
	struct counters *counters; /* the worker's */
	struct gate_io *gate_ios;
	int count;
	msec drain_deadline; /* 0 until it drains */
};

/* NULL if there is none. A gate lasts until gate_is_unused() has been true for a while. */
struct gate *gate_table_find(const struct gate_table *gates, const struct group_config *group,
                             const struct in6_addr *ip);
/* Makes it if need be. NULL if there are too many. */
struct gate *gate_table_get(struct gate_table *gates, const struct group_config *group,
                            const struct in6_addr *ip);

/* Calls gate_partition_unknown() for the link with that ID. False if there is none. */
MUST_CHECK bool gate_table_partition_unknown(struct gate_table *gates, struct span transactional_id,
                                             struct span topic, int32_t partition);

void gate_table_drain(struct gate_table *gates, msec deadline);
/* Whether a drain still waits for a commit from that address. */
bool gate_table_awaits(const struct gate_table *gates, const struct in6_addr *ip);
bool gate_table_busy(const struct gate_table *gates);
void gate_table_snapshot(const struct gate_table *gates, struct snapshot *snapshot);

/* Ends the transaction threads. False if one is stuck in a call, and so may still use the clients'
 * buffers.
 */
MUST_CHECK bool gate_table_stop(struct gate_table *gates);
/* Only after that, once the loop's mail has been delivered and the clients are gone. */
void gate_table_free(struct gate_table *gates);

/* Queues in-flight batches for the gate's transaction. The sender is answered, and then `stepper`
 * is woken.
 */
void gate_io_deliver(struct gate *gate, struct sender *sender, struct timer *stepper,
                     const struct partition_queue *queues);
/* Warns, once for each link, of outputs that cannot join its transaction. */
void gate_io_note_bypass(struct gate *gate, const char *why);

#endif
