/*
 * The workload of a fleet.
 *
 *    app.c --connection.c--> balancer.c --> two to five instances --> the model Kafka
 *
 *    world.c      sets the scene, and ends the seed
 *    instances.c  their settings, and who comes and goes
 *    themes.c     what kind of story a seed tells; faults.c has the faults for that
 *    traffic.c    notes what the instances ask of Kafka; probes.c alone looks inside them
 *    promises.c   the oracle; limits.c has the cases in which the design allows a duplicate
 *    scale.c      no seed, but a measurement of a large fleet
 */
#ifndef TESTS_SIM_FLEET_SIM_H
#define TESTS_SIM_FLEET_SIM_H

#include "protocol/messages/produce.h"
#include "proxy/core/fleet/formats.h"
#include "proxy/stats/counters.h"
#include "tests/sim/kafka/coordinator.h"

#define FLEET_TOPIC "oncegate-fleet-main"
#define INSTANCES_MAX 5 /* at a time */
#define LIVES_MAX 250
#define APPS_MAX 4
#define PARTITIONS_MAX 2
#define RECORDS_MAX 40
#define BATCH_MAX 4
#define COPIES_MAX 8
#define LOG_MAX 512
#define ANSWER_TIME 4 /* from a broker to an instance, at most */
#define PRODUCE_VERSION 7

#define APP_NETWORK IP(10, 0, 0, 0)
#define FLEET_NETWORK IP(10, 1, 0, 0)
#define KAFKA_NETWORK IP(10, 2, 0, 0)

/* The topics have these levels of retry.match. */
enum topic_name {
	BY_TIMESTAMP,
	BY_CONTENT,
	TOPICS,
};

/* --- Instances --- */

/* One run of an instance, from its start to its end. */
struct life {
	struct process *process;
	bool is_ready;    /* as it has logged */
	msec unlisted_at; /* the balancer sends it nothing from then until `relisted_at` */
	msec relisted_at;
	msec drained_at, ended_at, struck_at; /* or 0; the last for the first time */
	bool was_killed, has_vanished;
	bool has_lost_term;               /* with a write open */
	bool was_struck;                  /* by a fault other than a drain */
	msec degraded_at[DEGRADED_COUNT]; /* first; or 0 */
};

/* --- Apps --- */

enum app_kind {
	APP_RETRYING,   /* a retry has the same timestamp */
	APP_RESTAMPING, /* a retry has a new one */
	APP_NO_RETRIES,
	APP_NO_ACKS,
	APP_JOB,  /* it runs again and again, with the same records and timestamps */
	APP_POOL, /* short-lived processes, whose records differ only in their timestamps */
	APP_KINDS,
};

enum record_state {
	RECORD_QUEUED,
	RECORD_SENT,
	RECORD_ACKNOWLEDGED,
	RECORD_FAILED,
};

struct app_record {
	enum record_state state;
	int value, partition;
	msec timestamp, made_at, not_before, acknowledged_at;
	int64_t offset;
	const struct connection *connection; /* of its last attempt */
	bool got_error;
	bool has_been_read;      /* by any home */
	bool was_settled_unsent; /* a claim has covered its timestamp before that */
};

/* One request, with one batch. */
struct request {
	struct connection *connection;
	int partition, count, records[BATCH_MAX];
	int correlation_id, tag;
	msec sent_at;
	bool has_answer; /* the app has read it */

	/* What a home has done with it. */
	int reader; /* a life, or 0 */
	msec read_at, answered_at;
	bool has_succeeded;
	bool was_settled; /* by a claim, while its answer was on its way as far as the home knew */
	struct produce_op *op;
	struct request *next_awaited, *next;
};

struct connection {
	struct app *app;
	struct socket *socket;
	int id;
	int entry; /* the life that the balancer has chosen */
	msec opened_at, closed_at;
	bool has_had_answer;
	bool has_failed; /* it has not ended by the app's choice, with all its answers read */
	struct request *awaited;
	struct connection *next;
};

struct app {
	int id, host;
	enum app_kind kind;
	enum topic_name topic;
	int in_flight, connection_count;
	bool starts_slowly; /* a new connection sends one record, and waits for its answer */
	int run_length;     /* the records of one process */
	msec timeout, next_record_at, tick_at;
	int total, made, correlation_id;
	struct app_record records[RECORDS_MAX];
	struct connection *open[PARTITIONS_MAX];
	struct connection *connections; /* all that it has had, the newest first */
	struct request *requests;       /* likewise */

	/* What its homes have reported. */
	int late_batches;
	bool was_abandoned;
};

/* --- Kafka --- */

/* A broker has told a home which batches of an app's it has. */
struct check {
	const struct app *app;
	int life;
	msec at;
	const struct check *next;
};

/* A batch of an app's, as a broker took it. */
struct append {
	int life;
	struct producer_seq seq;
	int64_t offset;
	bool is_first_of_term; /* on its partition */
	msec at;
	const struct check *checks; /* of its partition until then, the newest first */
};

struct copy {
	const struct append *append;
	int64_t offset;
};

/* Where a record of an app's is in the end. */
struct copies {
	int count;
	struct copy items[COPIES_MAX];
};

/* --- The world --- */

enum fault {
	DRAIN_INSTANCE,
	ADD_INSTANCE,
	KILL_INSTANCE,
	LOSE_HOST,
	FREEZE_INSTANCE,
	CUT_FROM_KAFKA,
	CUT_FROM_PEERS,
	RESET_AND_KILL, /* the first app's connection at a write, and its home a little later */
	STALL_BROKER,
	STALL_CLUSTER,
	KILL_BROKER,
	MOVE_LEADER,
	FAIL_COORDINATOR,
	RESET_CONNECTION,
	SPEND_EPOCHS,
	FAULT_COUNT,
};

struct theme {
	const char *name;
	int percent; /* of seeds */
	int least_faults, most_faults;
	int weights[FAULT_COUNT];
	/* The percentages of faults of an instance that come with these. */
	int lost_answers, late_batch, late_claim, slow_followers;
	int unreliable_brokers; /* the percentage of its seeds */
	bool has_slow_pool;     /* the first app is a pool whose processes are slow to retry */
	bool is_planned;        /* nothing fails */
	bool is_timed;          /* writes must resume in time */
	bool keeps_homes;       /* no shard may change its home once the fleet has formed */
};

struct world {
	const struct theme *theme;
	msec session_timeout;
	const char *settings; /* of [proxy] */
	int threads, descriptor_limit, partition_count;
	bool balanced; /* the balancer ends TCP, so every close is an orderly one */
	struct kafka_topic *topics[TOPICS];

	int life_count;
	struct life lives[LIVES_MAX + 1]; /* by the process's `life` */
	int app_count;
	struct app apps[APPS_MAX];
	int connections_made, requests_made;

	int struck[FAULT_COUNT];
	msec struck_at;     /* by the last fault of an instance */
	msec quiet_at;      /* when the last fault ends */
	bool kafka_is_slow; /* or has been, by some fault */
	bool is_over;
};

extern struct world world;

enum counted_event {
	EVENT_RECORDS,
	EVENT_RELAYED,
	EVENT_CLAIMS,
	EVENT_RECOVERED,
	EVENT_TRUNCATED,
	EVENT_KILLS,
	EVENT_DRAINS,
	EVENT_TIMED,
	EVENT_RERUNS,
	EVENT_NO_SIGN,
	EVENT_LATE_BATCH,
	EVENT_HIDDEN,
	EVENT_FENCED,
	EVENT_SETTLED,
	EVENT_DEGRADED,
	EVENT_COUNT,
};

/* world.c */
void world_start_kafka(void);

/* instances.c */
/* Starts one on a new host. */
void instance_add(void);
void instance_start(struct process *process);
void instance_drain(int number);
/* Whether it runs, and is not to stop. */
bool instance_serves(int life);
int instances_serving(void);
void instances_stop(void);

/* balancer.c */
void balancer_init(void);
/* The next life in turn, or 0 if it knows of none that is ready. */
int balancer_choose(void);
/* Its health checks take a while to notice that. */
void balancer_note_outage(int number, msec until);

/* app.c */
void app_init(struct app *app, int id);
void app_answered(struct request *request, const struct produced_partition *result);
void app_close(struct connection *connection, bool has_failed);
bool app_is_done(const struct app *app);
bool app_retries(const struct app *app);
msec app_timestamp(void);
struct span app_client_id(const struct app *app);
/* NULL if that is no app's. */
struct app *app_named(struct span client_id);

/* connection.c */
/* NULL if the balancer has no instance. */
struct connection *connection_open(struct app *app);
void connection_send(struct request *request);
/* Completes the request with one batch. Empties the builder. */
void connection_write(struct socket *socket, const struct request_header *header,
                      struct batch_builder *builder, const struct kafka_partition *partition,
                      struct produce_request body);
/* Returns the correlation ID, or -1 if that is no answer for one partition. */
int32_t connection_read_answer(struct span frame, struct produced_partition *result);

/* themes.c */
const struct theme *theme_choose(void);

/* faults.c */
void faults_plan(void);
/* For each write; `app` is NULL for claims. Returns how long the broker is to keep it waiting. */
msec faults_note_write(int life, struct kafka_partition *partition, const struct app *app);
int16_t faults_refuse(const struct app *app, int partition);
/* Where a term begins in its range of epochs, so that a few errors can spend the rest. */
int16_t faults_first_epoch(const struct app *app, int16_t first, int16_t end);

/* traffic.c */
void traffic_init(void);
/* That home has had an answer to DescribeProducers for the app. */
void traffic_note_checked(const struct app *app, int life, int partition);
const struct append *traffic_append_at(const struct kafka_partition *partition, int64_t offset);

/* promises.c */
void promises_init(void);
/* For each batch that reaches its leader. */
void promises_check_batch(const struct app *app, int life, struct producer_seq seq);
/* For each round of batches that a home sends, unless it only finishes after a move. */
void promises_check_lease(const struct app *app, int life, struct producer_seq seq);
/* For a request that has had an error, or will have no answer. */
void promises_check_failure(const struct request *request);
void promises_judge(void);

/* limits.c */
bool limits_allow_duplicate(const struct app *app, int value, const struct copies *copies);
bool limits_allow_absorbed_rerun(const struct app *app, int index);
/* For two records of the app, in the order in which it has made them, and their first copies. */
bool limits_allow_overtaking(const struct app *app, int index, const struct append *earlier,
                             int other, const struct append *later);
bool limits_allow_stale_home(const struct app *app, int life);
bool limits_allow_degraded(int reason);

/* scale.c */
void scale_measure(int count, char **numbers);

#endif
