/*
 * The workload of producers that retry.
 *
 *    app.c --connection.c--> the proxy, or two --> the model Kafka, with topic.c
 *
 * faults.c disturbs all three for a while, and promises.c judges what is left.
 */
#ifndef TESTS_SIM_WRITES_SIM_H
#define TESTS_SIM_WRITES_SIM_H

#include <string.h>

#include "protocol/messages/produce.h"
#include "proxy/config/config.h"
#include "tests/sim/kafka/kafka.h"

#define PROXIES_MAX 2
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

enum style_name {
	JAVA,
	JAVA_WITHOUT_RETRIES,
	LIBRDKAFKA,
	SARAMA,
	KAFKA_GO,
	OLD_KAFKA_GO,
	AIOKAFKA,
	PYKAFKA,
	KAFKAJS,
	KAFKA_NODE,
	NO_KAFKA,
	LUA,
	SCALA,
	STYLE_COUNT,
};

extern const struct style styles[STYLE_COUNT];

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
	bool own_keys;  /* no other writer has them */
	bool waits;     /* for each record's outcome, before it makes the next */
	bool bursts;    /* it seldom pauses between records */
	bool is_sticky; /* it fills one partition after the other */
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
	bool was_reset_idle;

	/* Of a process in a pool. */
	msec start_delay, lingers; /* after its predecessor is done; and once it is itself */
	struct app *successor;
	bool done;

	/* What has happened to it that puts a promise out of reach; see promises.c. */
	bool lost_answer, close_unseen, retried_while_open, overtaken, dropped_unread;
	bool hung_up;           /* on a connection with a request open, or by a reset */
	bool retry_in_doubt;    /* behind a balancer, a retry looked like a twin */
	bool retried_meanwhile; /* its old connection seemed to be at work still */
	bool close_missed; /* under back pressure, its retry came before the proxy looked again */
	bool got_error;
	bool collided;
	bool collided_in_doubt; /* with the outsider, in a batch that was sent before */
	bool write_refused, write_failed, abandoned;
	int newest_arrival[PARTITIONS_MAX];
};

struct request {
	struct connection *connection;
	int count, records[RECORDS_MAX], partitions[RECORDS_MAX];
	msec sent_at, arrives;
	int correlation_id, tag;
	bool is_first; /* for some partition, at the start of its connection */
	bool given_up, has_answer;
	/* What the proxy has done with it. */
	bool was_read, was_answered;
	struct produce_op *op;
	struct produced_partition results[PARTITIONS_MAX];
	struct request *next_awaited, *next_unanswered, *next_made;
};

struct connection {
	struct app *app;
	int64_t id;
	struct socket *socket;
	int greeting_id;
	bool deaf;    /* answers are lost */
	bool severed; /* nothing more gets through, not even the close */
	bool unread;  /* the app has stopped reading it */
	bool reset;
	msec opened;
	msec first_read, last_read, last_answer; /* by the proxy */
	unsigned partitions_sent;                /* a bit for each */
	struct request *awaited, *unanswered;    /* the second has those too that the app gave up */
	struct connection *next_made;
};

struct log_entry {
	struct record_bytes bytes;
	bool keyed;
	msec appended;
};

struct log {
	int length;
	struct log_entry entries[LOG_MAX];
};

/* The last two writers of one process that have used a producer ID. */
struct id_use {
	int process;
	const struct app *earlier, *last;
};

enum fault {
	RESTART_LEADER,
	STALL_BROKER,
	STALL_FOR_LONG,
	DENY_TOPIC,
	LACK_REPLICAS,
	BYPASS_PROXY,
	RECREATE_TOPIC,
	WIPE_CLUSTER,
	LOSE_ANSWERS, /* between broker and proxy */
	GIVE_ERRORS,
	RESET_CONNECTION,
	SILENCE_CONNECTION,
	DELAY_REQUESTS,
	KILL_PROXY,
	SPOIL_JOURNAL,
	DRAIN_PROXY,
	EXPIRE_PRODUCERS,
	FAULT_COUNT,
};

struct theme {
	const char *name;
	/* These change what was chosen at random. The second may be NULL. */
	void (*shape_world)(void);
	void (*shape_app)(struct app *app);
	int percent;             /* of seeds */
	int faults[FAULT_COUNT]; /* the percentage of its seeds that have each */
};

struct world {
	const struct theme *theme;
	int cut_rate;        /* the percentage of requests at which their connection fails */
	int append_cut_rate; /* and of appended records */
	int restart_rate;    /* and of stored batches, at which their leader restarts */
	int refusal_rate;    /* and of batches, that get error 19 */
	bool loses_state;    /* a leader then forgets even the producers that have just written */
	bool checks_copies;  /* which of a record's copies its offset names */
	int outsider_writes;
	bool kills_between_processes, stalls_last_request; /* of a pool */
	int app_count, client_count, partition_count;
	struct app apps[APPS_MAX];
	enum repeat repeat;
	int own_partition; /* of the event that a pool's process has to itself */
	bool balanced;     /* a balancer ends TCP, so every close is an orderly one */
	bool has_message_ids, has_pool, short_of_memory;
	size_t padding; /* of each request */
	int proxy_count;
	struct process *proxies[PROXIES_MAX];
	struct kafka_topic *topic;
	msec quiet_at; /* when the last fault ends */
	int64_t connections_made;
	int requests_made, arrivals;
	struct request *requests;
	struct connection *connections;

	/* What has happened that puts a promise out of reach; see promises.c. */
	msec deleted_at, wiped_at; /* 0 if never */
	bool bypassed;             /* the outsider has written */
	bool crashed, restarted, state_expired, key_unchecked;
	bool forgot; /* the proxy lost records from its journal or its memory */
	const struct app *id_owners[PRODUCER_IDS_MAX]; /* since the last wipe */
	struct id_use id_uses[PRODUCER_IDS_MAX];

	/* The journal's ring, as of its last item. */
	size_t ring_at, ring_used;
	bool ring_wrapped, spoils_journal;
};

extern struct world world;
extern struct log logs[PARTITIONS_MAX];

/* What all seeds together have exercised. */
enum counted_event {
	EVENT_RECORDS,
	EVENT_BY_UNACKED,
	EVENT_BY_TIMESTAMP,
	EVENT_BY_CONTENT,
	EVENT_BY_ID,
	EVENT_REPEATS_RECOGNISED,
	EVENT_CRASHES,
	EVENT_DRAINS,
	EVENT_RESENT,
	EVENT_ABANDONED,
	EVENT_KEYS_UNREAD,
	EVENT_POOLED,
	EVENT_DELETIONS,
	EVENT_APPS,
	EVENT_APPS_EXACT,
	EVENT_IN_WINDOW,
	EVENT_PROBES,
	EVENT_COUNT,
};

/* world.c */
struct span client_id_of(int client);
struct app *app_named(struct span client_id);
int port_of(int client);

/* app.c */
void app_init(struct app *app, int id);
/* It has no records yet, and waits for app_start(). */
void app_init_process(struct app *app, int id, int client);
void app_start(struct app *app);
int app_value(const struct app *app, int record);
struct record app_record(const struct app *app, int value, struct record_bytes *bytes);
/* The bytes of a record that app_record() has made. */
struct record_bytes app_bytes_of(const struct record *record);
void app_answered(struct request *request);
void app_close(struct connection *connection);
bool app_is_done(const struct app *app);

/* changes.c */
void changes_plan(struct app *app);

/* pool.c */
void pool_init(void);
int pool_partition(int value);
msec pool_timestamp(int value);

/* connection.c */
struct connection *connection_open(struct app *app);
void connection_send(struct request *request, const struct sink batches[PARTITIONS_MAX]);
void request_take_results(struct request *request, const struct produce_response *response);

/* topic.c */
void topic_create(void *unused);
void topic_delete(void);
void topic_append_outsider(int partition, uint8_t key, struct producer_seq seq);

/* themes.c */
const struct theme *theme_choose(void);

/* faults.c */
void faults_plan(void);
void faults_note_request(struct connection *connection);
void faults_note_answer(struct connection *connection);
void faults_note_append(const struct app *app, int value);
bool faults_refuse_batch(int partition, const struct batch *batch);
void faults_note_batch(const struct kafka_request *request);
void faults_restart_proxy(struct process *proxy, bool killed);

/* promises.c */
void promises_check_append(int partition, const struct batch *batch, const struct record *record);
void promises_check_success(const struct app *app, int index);
void promises_check_producer_id(const struct kafka_request *request, int64_t producer_id);
void promises_judge(void);

/* limits.c */
void limits_note_read(struct request *request);
void limits_note_close(const struct connection *connection);
void limits_note_deletion(void);
void limits_note_wipe(void);
void limits_note_restart(const struct process *proxy, bool killed);
bool limits_has_lost_answer(const struct app *app);
/* Once the run is over. */
void limits_note_requests(void);

#endif
