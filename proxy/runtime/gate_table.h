/* One worker's table of gates for one principal: finding them, draining them, and their status. */
#ifndef PROXY_RUNTIME_GATE_TABLE_H
#define PROXY_RUNTIME_GATE_TABLE_H

#include "protocol/messages/produce.h"
#include "proxy/cluster/upstream.h"
#include "proxy/runtime/gate_io.h"
#include "proxy/stats/snapshot.h"

/* Each link has a librdkafka handle, with a thread per broker. */
#define LINKS_PER_WORKER_MAX 512

struct gate_table {
	struct upstream *upstream;
	const char *instance; /* empty unless an earlier release has left one */
	/* Takes over a transaction thread's connection. Called on any thread. */
	void (*connected)(struct gate_table *gates, int fd, int32_t broker);
	struct open_writes (*open_writes)(struct gate_table *gates,
	                                  const struct group_config *group,
	                                  const struct in6_addr *ip);
	/* Whether the instance takes itself for that app's home in a fleet, without proof. */
	bool (*lacks_lease)(struct gate_table *gates, const struct in6_addr *ip, msec now);
	struct counters *counters; /* the worker's */
	struct gate_io *gate_ios;
	int count;
	msec drain_deadline; /* 0 until it drains */
};

/* NULL if there is none. A gate lasts until gate_is_unused() has been true for a while. */
struct gate *gate_table_find(const struct gate_table *gates, struct span group,
                             const struct in6_addr *ip);
/* Makes the gate if need be. NULL if there are too many, or the section cannot take that name. */
struct gate *gate_table_get(struct gate_table *gates, const struct group_config *section,
                            struct span group, const struct in6_addr *ip);
/* The next gate of that address after `gate`, or the first after NULL. */
struct gate *gate_table_next(const struct gate_table *gates, const struct gate *gate,
                             const struct in6_addr *ip);
/* The gate that a write has to pass, which is made if need be; or NULL. */
struct gate *gate_table_for_output(struct gate_table *gates, const struct in6_addr *ip,
                                   const struct listener_config *listener, const char *client_id,
                                   const char *topic);
/* Call this after each reload. */
void gate_table_renew(struct gate_table *gates);

/* Frees a gate whose transaction thread has ended. */
void gate_table_remove(struct gate_table *gates, struct gate_io *gate_io);

/* The link that uses that transactional ID, or NULL. */
struct gate_io *gate_table_find_id(const struct gate_table *gates, struct span transactional_id);
/* Tells links with commit = delay of their outputs, which do not pass through their gates. */
void gate_table_note_write(struct gate_table *gates, const struct in6_addr *ip,
                           struct span client_id, const struct produce_request *request);

void gate_table_drain(struct gate_table *gates, msec deadline);
/* Whether a drain still waits for a commit from that address. */
bool gate_table_awaits(const struct gate_table *gates, const struct in6_addr *ip);
void gate_table_connection_closed(struct gate_table *gates, int64_t connection);
bool gate_table_busy(const struct gate_table *gates);
void gate_table_snapshot(const struct gate_table *gates, struct snapshot *snapshot);

/*
 * Ends the transaction threads. False if one is stuck in a call, and so may still use the clients'
 * buffers.
 */
MUST_CHECK bool gate_table_stop(struct gate_table *gates);
/*
 * Call this only after gate_table_stop(), once the loop's messages are delivered and the clients
 * are gone.
 */
void gate_table_free(struct gate_table *gates);

#endif
