/*
 * A deterministic simulator. The production client (writer, ledger and journal) runs between model
 * apps and a model cluster, on a clock and a network that one seed decides.
 *
 *   app.c --connections--> proxy.c, around the production code --links--> cluster.c
 *   faults.c disturbs all three for a while; promises.c judges what is left.
 */
#ifndef TESTS_SIM_WRITES_SIM_H
#define TESTS_SIM_WRITES_SIM_H

#include "protocol/errors.h"
#include "proxy/produce/client.h"
#include "tests/sim/stage.h"

#define APPS_MAX 3
#define PARTITIONS_MAX 3
#define BROKERS 2
#define RECORDS_MAX 48
#define LOG_MAX 8192
#define TOPIC "topic"

/* How a kind of client library retries. */
struct style {
	const char *name;
	int in_flight;
	int retries;
	bool no_acks;
	bool undated, restamps;
	bool rebuilds;            /* a retry is regrouped with newer records */
	bool reverses, goes_last; /* where failed records return to the queue */
	bool repartitions;
	bool keeps_connection; /* after its own timeout */
	bool never_times_out;
};

enum payload_kind {
	PAYLOAD_UNIQUE,
	PAYLOAD_CONSTANT,
	PAYLOAD_TOGGLE, /* one key, switched on and off */
};

enum record_state {
	RECORD_QUEUED,
	RECORD_SENT,
	RECORD_ACKNOWLEDGED,
	RECORD_FAILED,
};

struct app_record {
	enum record_state state;
	int partition, attempts;
	int rank, batch; /* its place in the queue; the batch that it is sealed in, or 0 */
	bool poison;
	msec timestamp, not_before;
	int64_t offset;
	int arrival; /* counts first arrivals at the proxy; 0 before that */
	bool journalled;
	int copies;
};

struct record_bytes {
	uint8_t key, value[3];
};

struct app {
	int id;
	const struct style *style;
	enum payload_kind payload;
	enum match_level level;
	enum codec codec;
	bool keyed, backdated, fixed_timestamp;
	bool sends_sets;
	int slice_max; /* brokers find a batch of more of its records too large */
	msec timeout, next_record_at, tick_at;
	int total, made, ranks, batches;
	struct app_record records[RECORDS_MAX];
	struct connection *connections[PARTITIONS_MAX];
	int connection_count;

	/* What has happened to it that puts a promise out of reach; see promises.c. */
	bool lost_answer, close_unseen, retried_while_open, overtaken, dropped_unread;
	bool write_refused, write_failed, abandoned;
	int newest_arrival[PARTITIONS_MAX];
};

struct request {
	struct connection *connection;
	int count, records[RECORDS_MAX], partitions[RECORDS_MAX];
	struct sink batches[PARTITIONS_MAX];
	msec sent_at, arrives;
	bool given_up;
	struct ticket *ticket;
	struct produced_partition results[PARTITIONS_MAX];
	struct request *next_at_app, *next_at_proxy, *next_made;
};

struct connection {
	struct app *app;
	int64_t id;
	bool app_closed;
	bool deaf;    /* answers are lost */
	bool severed; /* nothing more gets through, not even the close */
	msec up_clear_at, down_clear_at, last_read;
	struct request *awaited, *at_proxy;
	struct origin *origin;
	struct connection *next_made;
};

struct log_entry {
	struct app *app;
	int value; /* the record's number, if the payload is unique */
};

struct producer_state {
	struct stamp last; /* its sequence is the next one expected */
	int64_t timestamp;
	int remembered;
	struct {
		int32_t sequence, count;
		int64_t offset;
	} batches[5];
};

struct partition {
	int leader; /* -1 for none */
	msec denied_until;
	int length, producer_count;
	struct log_entry log[LOG_MAX];
	struct producer_state producers[256];
};

/* A Produce request on its way between proxy and broker. */
struct shipment {
	struct app *app;
	int broker, process;
	bool over;
	int count;
	struct sink batches[PARTITIONS_MAX];
	struct produced_partition results[PARTITIONS_MAX];
	struct shipment *next_made;
};

struct world {
	int app_count, partition_count;
	struct app apps[APPS_MAX];

	/* Percentages, while the faults last. */
	int link_fault_rate, error_rate;
	msec stalled_until[BROKERS];
	int64_t next_producer_id, connections_made;
	int arrivals;
	bool crashed, state_expired;
	bool forgot; /* the proxy lost records from its journal or its memory */

	struct request *requests;
	struct connection *connections;
	struct shipment *shipments;
};

extern struct world world;
extern struct partition partitions[PARTITIONS_MAX];

/* What all seeds together have exercised. */
enum tally {
	TALLY_RECORDS,
	TALLY_BY_CREDIT,
	TALLY_BY_TIMESTAMP,
	TALLY_BY_CONTENT,
	TALLY_REPEATS_RECOGNISED,
	TALLY_CRASHES,
	TALLY_RESENT,
	TALLY_ABANDONED,
	TALLY_APPS,
	TALLY_APPS_EXACT,
	TALLY_COUNT,
};

/* world.c */
void world_run(void);

/* app.c */
void app_init(struct app *app, int id);
int app_value(const struct app *app, int record);
struct record app_record(const struct app *app, int value, struct record_bytes *bytes);
void app_answered(void *argument);   /* a request */
void app_sees_close(void *argument); /* a connection */
bool app_is_done(const struct app *app);

/* proxy.c */
void proxy_configure(void);
void proxy_start(void *unused);
/* Kills it now or, with `writes`, after that many more writes to the journal. */
void proxy_kill(int writes, bool spoil_journal);
/* Withdraws a kill that is still waiting for its writes. */
void proxy_spare(void *unused);
void proxy_after_event(void);
void proxy_finish(void);
void proxy_accept(void *argument);            /* a connection */
void proxy_request(void *argument);           /* a request */
void proxy_sees_close(void *argument);        /* a connection */
void proxy_shipment_answered(void *argument); /* a shipment */
void proxy_shipment_failed(void *shipment);

/* cluster.c */
void cluster_init(void);
void cluster_receive(void *argument); /* a shipment */
void cluster_restart(struct partition *partition);
void cluster_expire_state(void);

/* faults.c */
void faults_plan(void);

/* promises.c */
void promises_check_append(int partition, const struct batch *batch, const struct record *record,
                           struct log_entry entry);
void promises_note_crash(struct span journal);
void promises_check_app(const struct app *app);

#endif
