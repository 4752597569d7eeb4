/*
 * A deterministic simulator. The production client (writer, history and journal) runs between model
 * apps and a model cluster, on a clock and a network that one seed decides.
 *
 *   app.c --connections--> proxy.c, around the production code --links--> cluster.c
 *   faults.c disturbs all three for a while; promises.c judges what is left.
 */
#ifndef TESTS_SIM_WRITES_SIM_H
#define TESTS_SIM_WRITES_SIM_H

#include "protocol/errors.h"
#include "proxy/core/produce/producer.h"
#include "tests/sim/engine.h"

#define LONG_LIVED_MAX 3
#define PROCESSES_MAX 6
#define APPS_MAX (LONG_LIVED_MAX + PROCESSES_MAX)
#define CLIENTS_MAX (LONG_LIVED_MAX + 1)
/* In a value, in place of an app: a writer that bypasses the proxy. */
#define OUTSIDER 255
/* In place of a value's number. */
#define TOMBSTONE RECORDS_MAX
#define KEYS_PER_APP 3
#define CHANGED_KEYS 2
#define ID_HEADER_NAME "id"
#define PRODUCER_IDS_MAX 256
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
	PAYLOAD_TOGGLE,  /* one key, switched on and off */
	PAYLOAD_EVENTS,  /* what pool.c has planned */
	PAYLOAD_CHANGES, /* what changes.c has planned */
};

struct change {
	int id;
	bool is_tombstone;
};

/* What the second process of a pair in a pool sends. */
enum repeat {
	REPEAT_ALL,
	REPEAT_MIDDLE,
	REPEAT_LAST_AFTER_OWN,
	REPEAT_LAST_AFTER_FRESH, /* its own event is stamped when it is made */
	REPEAT_LAST_MEANWHILE,   /* while the first is still connected */
	REPEAT_LAST_LATER,
	REPEAT_LAST_IN_POOL,
	REPEAT_LAST, /* which only correlation IDs tell from a retry */
	REPEAT_KINDS,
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
	int64_t connection; /* of its last attempt */
	int attempt_number; /* of that, among the app's */
	int rank, batch;    /* its place in the queue; the batch that it is sealed in, or 0 */
	bool poison;
	msec timestamp, not_before, first_sent, last_sent;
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
	int client; /* the ID of the first app that has its address and client.id */
	const struct style *style;
	enum payload_kind payload;
	enum match_level level;
	enum codec codec;
	bool keyed, backdated, fixed_timestamp;
	bool own_keys; /* no other writer has them */
	bool waits;    /* for each record's outcome, before it makes the next */
	bool sends_sets;
	int slice_max; /* brokers find a batch of more of its records too large */
	msec timeout, next_record_at, tick_at;
	int total, made, ranks, batches, attempts, requests;
	bool counts_on; /* its correlation IDs, from one connection to the next, and says so */
	struct app_record records[RECORDS_MAX];
	struct connection *connections[PARTITIONS_MAX];
	int connection_count;

	int values[RECORDS_MAX]; /* of its records, if they are planned */
	struct change changes[RECORDS_MAX];
	bool shares_ids;
	int pauses_before, restarts_before; /* a record, or 0 */
	int connections_made;

	/* Of a process in a pool. */
	msec start_delay, lingers; /* after its predecessor is done; and once it is itself */
	struct app *successor;
	bool done;

	/* What has happened to it that puts a promise out of reach; see promises.c. */
	bool lost_answer, close_unseen, retried_while_open, overtaken, dropped_unread;
	bool hung_up;        /* on a connection with a request open, or by a reset */
	bool retry_in_doubt; /* behind a balancer, a retry looked like a twin */
	bool key_unchecked, got_error;
	bool collided_in_doubt; /* with the outsider, in a batch that was sent before */
	bool write_refused, write_failed, abandoned;
	int newest_arrival[PARTITIONS_MAX];
};

struct request {
	struct connection *connection;
	int count, records[RECORDS_MAX], partitions[RECORDS_MAX];
	struct sink batches[PARTITIONS_MAX];
	msec sent_at, arrives;
	int correlation_id;
	bool given_up;
	bool is_first; /* for some partition, at the start of its connection */
	struct produce_op *op;
	struct produced_partition results[PARTITIONS_MAX];
	struct request *next_at_app, *next_at_proxy, *next_made;
};

struct connection {
	struct app *app;
	int64_t id;
	int first_correlation_id;
	bool app_closed;
	bool deaf;    /* answers are lost */
	bool severed; /* nothing more gets through, not even the close */
	bool reset;
	bool unread;       /* the proxy has stopped reading it, so that its close can hide */
	bool close_hidden; /* until the proxy probes it */
	bool probed;
	bool answer_dropped; /* the last one */
	msec closed_at, last_answer, last_answer_arrives;
	unsigned partitions_sent; /* a bit for each */
	msec up_clear_at, down_clear_at, last_read;
	struct request *awaited, *at_proxy;
	struct producer_source *source;
	struct connection *next_made;
};

struct log_entry {
	struct record_bytes bytes;
	bool keyed;
	msec appended;
};

struct producer_state {
	struct producer_seq last; /* its sequence is the next one expected */
	int64_t timestamp;
	int remembered;
	struct {
		int32_t sequence, count;
		int64_t offset, timestamp;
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
struct sim_request {
	struct app *app;
	int broker, process;
	bool over;
	msec sent_at;
	bool is_repeated[PARTITIONS_MAX];
	int64_t log_ends[PARTITIONS_MAX]; /* -1 where the proxy has not asked */
	int count;
	struct sink batches[PARTITIONS_MAX];
	struct produced_partition results[PARTITIONS_MAX];
	struct sim_request *next_made;
};

/* The last two writers of one process that have used a producer ID. */
struct id_use {
	int process;
	const struct app *earlier, *last;
};

struct world {
	int app_count, client_count, partition_count;
	struct app apps[APPS_MAX];
	enum repeat repeat;
	int own_partition; /* of the event that a pool's process has to itself */
	bool balanced;     /* a balancer ends TCP, so every close is an orderly one */
	bool may_read;     /* the proxy has the right to */
	bool bypassed;     /* the outsider has written */
	bool has_message_ids, has_topic_ids;
	msec wiped_at; /* 0 if it never was */
	uint8_t topic_id;
	const struct app *id_owners[PRODUCER_IDS_MAX]; /* since the last wipe */
	struct id_use id_uses[PRODUCER_IDS_MAX];

	/* Percentages, while the faults last. */
	int link_fault_rate, error_rate;
	msec stalled_until[BROKERS];
	int64_t next_producer_id, connections_made;
	int arrivals;
	bool crashed, state_expired;
	bool forgot; /* the proxy lost records from its journal or its memory */

	struct request *requests;
	struct connection *connections;
	struct sim_request *upstream_requests;
};

extern struct world world;
extern struct partition partitions[PARTITIONS_MAX];

/* What all seeds together have exercised. */
enum counted_event {
	EVENT_RECORDS,
	EVENT_BY_UNACKED,
	EVENT_BY_TIMESTAMP,
	EVENT_BY_CONTENT,
	EVENT_REPEATS_RECOGNISED,
	EVENT_CRASHES,
	EVENT_RESENT,
	EVENT_ABANDONED,
	EVENT_KEY_CHECKS,
	EVENT_HIDDEN_CLOSES,
	EVENT_POOLED,
	EVENT_BY_ID,
	EVENT_WIPES,
	EVENT_APPS,
	EVENT_APPS_EXACT,
	EVENT_COUNT,
};

/* world.c */
void world_run(void);

/* app.c */
void app_init(struct app *app, int id);
/* It has no records yet, and waits for app_start(). */
void app_init_process(struct app *app, int id, int client);
void app_start(struct app *app);
int app_value(const struct app *app, int record);
struct record app_record(const struct app *app, int value, struct record_bytes *bytes);
/* The bytes of a record that app_record() has made. */
struct record_bytes app_bytes_of(const struct record *record);
void app_answered(void *argument);   /* a request */
void app_sees_close(void *argument); /* a connection */
bool app_is_done(const struct app *app);

/* changes.c */
void changes_plan(struct app *app);

/* pool.c */
void pool_init(void);
int pool_partition(int value);
msec pool_timestamp(int value);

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
void proxy_upstream_answered(void *argument); /* a sim_request */
void proxy_upstream_failed(void *upstream);

/* cluster.c */
void cluster_init(void);
void cluster_receive(void *argument); /* a sim_request */
void cluster_restart(struct partition *partition);
void cluster_expire_state(void);
int64_t cluster_give_producer_id(const struct app *app);
/* Empties it, and has it count its producer IDs anew. The outsider may keep one from before. */
void cluster_wipe(void);
void cluster_append_outsider(struct partition *partition, uint8_t key);
/* As a consumer gets it. The record lies in `storage`, which the caller frees. */
struct record cluster_fetch(const struct partition *partition, int64_t offset,
                            struct batch_builder *storage);

/* faults.c */
void faults_plan(void);

/* promises.c */
void promises_check_append(int partition, const struct batch *batch, const struct record *record);
void promises_check_success(const struct app *app, int index);
void promises_check_producer_id(const struct sim_request *upstream, int64_t producer_id);
void promises_note_wipe(void);
void promises_note_crash(struct span journal);
void promises_check_app(const struct app *app);

#endif
