/*
 * The workload of clients that share a proxy. Some bring trouble (troubles.c), or write what a
 * broker refuses (refusals.c). A healthy one (healthy.c) must be served meanwhile, the heap must
 * stay near memory.limit, and afterwards nothing may be left.
 */
#ifndef TESTS_SIM_OUTAGES_SIM_H
#define TESTS_SIM_OUTAGES_SIM_H

#include "protocol/messages/fetch.h"
#include "protocol/messages/produce.h"
#include "tests/sim/client.h"
#include "tests/sim/kafka/kafka.h"

#define PROXY_IP IP(10, 1, 0, 1)
#define HEALTHY "healthy"
#define HEALTHY_PARTITIONS 8
/* A topic of one partition, with more to read than a socket holds. */
#define BACKLOG "backlog"
#define BACKLOG_BYTES ((int32_t)MIB)

struct world {
	struct process *proxy;
	struct client *clients;
	int client_count, records_made;
	msec patience;          /* how long the healthy client may have to wait */
	bool refuses_newcomers; /* the proxy is right to, for lack of descriptors */
	int copies[8192];       /* in the log, by serial */
};

extern struct world world;

enum counted_event {
	EVENT_SERVED,
	EVENT_REFUSALS,
	EVENT_STUCK_WRITES,
	EVENT_STALLED_PEERS,
	EVENT_DEAF_CONSUMERS,
	EVENT_IDLE_CLIENTS,
	EVENT_WIDE_PRODUCERS,
	EVENT_BURSTS,
	EVENT_COUNT,
};

/* client.c */
struct client *client_new(void);

/* One record of that size for each of the partitions. All have the call's serial. */
struct write {
	const char *topic;
	int partition, partitions;
	size_t size;
	bool is_poison; /* a broker answers it with error -1 */
};

struct call *client_produce(struct client *client, struct write write,
                            void (*answered)(struct call *, void *));
/* Reads the backlog from its start, and so must be on the port of its leader. */
struct call *client_fetch(struct client *client, int16_t version,
                          void (*answered)(struct call *, void *));
struct client *client_new_consumer(void);
/* The first error in a Produce response, or that of a network if there is none. */
int16_t produce_error(const struct produce_response *response);

/* topics.c */
void topics_init(void);
struct sink topics_make_batch(int serial, struct write write);

/* healthy.c */
void healthy_start(void);
/* Sends a write to the healthy topic, which must succeed and be stored once. */
void healthy_write(struct client *client, int partition, size_t size, msec patience);
/* Breaks a promise unless the call is over in that time. */
void healthy_expect_within(struct call *call, msec patience);

/* troubles.c and refusals.c */
void troubles_plan(void);
void refusals_begin(void *unused);

#endif
