/* The I/O side of one worker's links: their table, their transactors, and their log lines. */
#ifndef PROXY_RUNTIME_KEEPER_H
#define PROXY_RUNTIME_KEEPER_H

#include "proxy/cluster/upstream.h"
#include "proxy/core/group/gate.h"
#include "proxy/core/produce/sender.h"
#include "proxy/stats/snapshot.h"

/* Each has a librdkafka handle, with a thread per broker. */
#define LINKS_PER_WORKER_MAX 512

/* The keepers of one principal on one worker. */
struct gatehouse {
	struct upstream *upstream;
	const char *instance; /* empty unless an earlier release has left one */
	/* Takes over a transactor's connection. Called on any thread. */
	void (*connected)(struct gatehouse *house, int fd, int32_t broker);
	struct open_writes (*open_writes)(struct gatehouse *house, const struct group_config *group,
	                                  const struct in6_addr *ip);
	struct counters *counters; /* the worker's */
	struct keeper *keepers;
	int count;
	msec drain_deadline; /* 0 until it drains */
};

/* NULL if there is none. A gate lasts until gate_is_unused() has been true for a while. */
struct gate *gatehouse_find(const struct gatehouse *house, const struct group_config *group,
                            const struct in6_addr *ip);
/* Makes it if need be. NULL if there are too many. */
struct gate *gatehouse_get(struct gatehouse *house, const struct group_config *group,
                           const struct in6_addr *ip);

void gatehouse_drain(struct gatehouse *house, msec deadline);
/* Whether a drain still waits for a commit from that address. */
bool gatehouse_awaits(const struct gatehouse *house, const struct in6_addr *ip);
bool gatehouse_busy(const struct gatehouse *house);
void gatehouse_survey(const struct gatehouse *house, struct snapshot *snapshot);

/* Ends the transactors. False if one is stuck in a call, and so may still use the clients' buffers.
 */
MUST_CHECK bool gatehouse_stop(struct gatehouse *house);
/* Only after that, once the loop's mail has been delivered and the clients are gone. */
void gatehouse_free(struct gatehouse *house);

/* Queues in-flight batches for the gate's transaction. The sender is answered, and then `stepper`
 * is woken.
 */
void keeper_deliver(struct gate *gate, struct sender *sender, struct timer *stepper,
                    int32_t broker_queue, const struct partition_queue *queues);
/* Warns, once for each link, of outputs that cannot join its transaction. */
void keeper_note_bypass(struct gate *gate, const char *why);

#endif
