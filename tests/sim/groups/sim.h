/*
 * Apps that consume, write and commit through two instances of the proxy.
 *
 *    world.c         sets the scene, and ends the seed
 *    faults.c        faults at random times; scenarios.c aims them at rare moments
 *    fleet.c         what is different if the instances are a fleet
 *    app.c           an app's life; copier.c and transformer.c are its two kinds of work
 *    consumer.c      its client library; connection.c turns its calls into bytes
 *    topics.c        the inputs and outputs in the model Kafka
 *    txn_thread.c    takes the place of librdkafka; transactions.c is the other end of that
 *    promises.c      the oracle; probes.c alone looks inside the proxy for it
 */
#ifndef TESTS_SIM_GROUPS_SIM_H
#define TESTS_SIM_GROUPS_SIM_H

#include "proxy/config/config.h"
#include "tests/sim/kafka/coordinator.h"

#define GROUP "group"
#define INPUT "in"
#define OUTPUT "out"
#define APPS_MAX 2
#define PROXIES 2
#define PARTITIONS_MAX 3
#define INPUTS_PER_PARTITION 20
#define HAND_MAX 12
#define NO_OFFSET (-1)

#define BACKOFF 100
#define HEARTBEAT_INTERVAL 700
#define SESSION_TIMEOUT (3 * SECOND)
#define COMMIT_DELAY_TIME (4 * SECOND)
#define TRANSACTION_TIMEOUT (12 * SECOND)
#define ANSWER_TIMEOUT (5 * SECOND)
/* Where commits are held. Under transactions it is the default. */
#define DELIVERY_TIMEOUT (7 * SECOND)
/* The manual's time for which outputs wait for their consumer. */
#define OUTPUTS_WAIT (10 * SECOND)

struct input_id {
	int partition, offset;
};

/* --- Apps --- */

/* An input that an app has polled. */
struct job {
	struct input_id input;
	msec timestamp; /* of its output, which a retry keeps */
	msec done_at;   /* for a transformer */
	int resumption; /* of its partition */
};

enum call_kind {
	CALL_FIND_COORDINATOR,
	CALL_JOIN,
	CALL_SYNC,
	CALL_HEARTBEAT,
	CALL_LEAVE,
	CALL_OFFSETS,
	CALL_COMMIT,
	CALL_LIST_OFFSETS,
	CALL_FETCH,
	CALL_PRODUCE,
	CALL_SEEK, /* a commit that is read back */
	CALL_KINDS,
};

/* A request, and then its response. */
struct call {
	enum call_kind kind;
	struct app *app;
	int life, consumer, epoch; /* of the app */
	int proxy, broker;

	int32_t correlation_id;
	const struct connection *connection;

	struct span member;
	int generation;
	int offsets[PARTITIONS_MAX]; /* NO_OFFSET for a partition that is left out */
	int ends[PARTITIONS_MAX];    /* of fetched records */
	bool out_of_range[PARTITIONS_MAX], assigned[PARTITIONS_MAX];
	struct job outputs[HAND_MAX];
	int output_count;
	int16_t error;
	struct call *next;
};

struct style {
	const char *name;
	const int16_t *versions; /* by call_kind */
	bool background; /* it rejoins while the app goes on with the records that it holds */
	bool cooperative;
	bool deaf_to_commits; /* only a Heartbeat makes it rejoin */
	bool checks_offsets;  /* it asks where the log begins before it uses a committed offset */
	bool
	    seeks_by_commit; /* it seeks and resets by committing an offset and reading that back */
};

enum style_name {
	STYLE_JAVA,
	STYLE_KAFKA_PYTHON,
	STYLE_COOPERATIVE_JAVA,
	STYLE_DEAF_COOPERATIVE,
	STYLE_LIBRDKAFKA,
	STYLE_COOPERATIVE_LIBRDKAFKA,
	STYLE_SARAMA,
	STYLE_KAFKAJS,
	STYLES,
};

/* Each of an app's connections can lead to another instance. */
enum route {
	ROUTE_GROUP,
	ROUTE_FETCH,
	ROUTE_PRODUCE,
	ROUTES,
};

struct connections {
	struct connection *bootstrap, *coordinator, *fetch[KAFKA_BROKERS], *produce;
	struct call *waiting; /* for FindCoordinator's answer */
	bool finding;
	bool producer_is_cut; /* by a fault, and no write has succeeded since */
	int32_t requests;
};

struct consumed_partition {
	bool owned, needs_reset;
	int position;  /* NO_OFFSET until it has asked where to resume */
	int unchecked; /* the committed offset while it asks where the log begins, or NO_OFFSET */
	int sought;    /* what it is to commit and read back, or NO_OFFSET */
	int buffer_from, buffer_to;
	int resumptions;
	int counted; /* where it resumed, plus the records finished since */
};

/* The client library. */
struct consumer {
	int serial;
	struct span member;
	int generation;
	int epoch; /* rises when it gives up all its partitions */
	bool must_join, joining, awaits_join, beating, fetching[KAFKA_BROKERS];
	enum call_kind next_step; /* of a join, or CALL_KINDS while one is under way */
	msec heartbeat_at, fetch_at, step_at;
	struct member_assignment assignments[8]; /* that it makes as the leader */
	int assignment_count;
	const struct call *seek; /* that has succeeded, and is not read back yet */
	struct consumed_partition partitions[PARTITIONS_MAX];
};

struct app {
	int id, host, life;
	int proxies[ROUTES];
	bool running, has_polled, wants_new_consumer;
	int proxy_starts; /* of the instance with its group, when it last had an assignment there */
	bool synced_on_first; /* so that instance knows one of its generations */
	int writes;           /* that are unanswered, or wait for a retry */
	msec frozen_until, tick_at;
	struct connections connections;
	struct consumer consumer;

	struct job hand[HAND_MAX];
	int held;

	/* A copier. */
	int written, committed; /* counts in `hand` */
	bool waiting, must_commit;
	bool has_rejoined; /* since it polled */
	msec polled_at, work_at;
	msec active_at; /* of its last poll, or of the answer to a write or commit that was sent */

	/* A transformer. */
	msec commit_at;
};

/* --- Transactions --- */

struct transaction {
	int64_t producer_id;
	struct link *link;
	bool open, in_doubt, is_committing;
	bool is_orphan;   /* its process has ended */
	bool unavoidable; /* no sign of a timer came before its offsets */
	int outputs[PARTITIONS_MAX][INPUTS_PER_PARTITION];
	int gone_below[PARTITIONS_MAX]; /* these inputs were deleted while its gate was open */
	struct transaction *next;
};

/* One host on one proxy. */
struct link {
	int proxy, host;
	bool has_id;
	msec id_lost_at;
};

/* What the oracle makes of a job that a link has given to librdkafka. */
struct verdict {
	bool unavoidable; /* a commit that nothing could have told the proxy to hold back */
	bool inexcusable; /* the proxy knew that its outputs might never be written again */
};

/* --- The world --- */

/* Where in an app's work a scenario can strike. */
enum moment {
	MOMENT_RESUMED,
	MOMENT_POLLED,
	MOMENT_SENT,
	MOMENT_WROTE,
	MOMENT_COMMITTED,
	MOMENT_EXPELLED,
	MOMENT_JOINING,
	MOMENT_GAVE_UP,
};

struct world {
	/* The settings. */
	int commit;
	msec rewind_quiet, drain_timeout;
	bool has_journal, is_fleet;
	bool second_lacks_group; /* the second instance has no [group] section */

	/* The apps. */
	const struct style *style;
	int app_count, partition_count;
	bool one_host, has_backlog, starts_at_latest;
	bool has_static_members, has_sought, leaves_without_commit;
	bool splits;           /* an app's connections move between the instances */
	bool keeps_timestamps; /* an output has its input's, so a replay is the same to the byte */
	int hand_size, commit_every;
	int ahead_percent;        /* how often a copier polls again before it commits */
	bool has_no_offsets;      /* at the start; else half of the partitions have one */
	bool polls_lazily;        /* a copier sleeps between polls, and does not wait inside them */
	bool drops_stale_commits; /* a rebalance makes a copier skip the commit of what it holds */
	msec least_work;          /* for each step of a copier's, or a transformer's slow input */
	bool has_timer;           /* the apps are transformers */
	bool commits_by_count;
	int filter_percent, slow_percent, id_count; /* of a transformer's inputs */

	/* The faults. */
	const struct scenario *scenario; /* may be NULL */
	int step, moments_left;          /* before that step of the scenario */
	msec struck_at;
	int fault_rate;
	bool leaves_fail; /* those with which the proxy expels a member */
	struct input_id refused_output;
	bool inputs_deleted;
	bool needs_no_rewind; /* no fault is to come that could make the present members rejoin */
	msec topic_deleted_at, inputs_pause_until;

	struct app apps[APPS_MAX];
	struct process *proxies[PROXIES];
	msec started_at[PROXIES], drained_at[PROXIES], silent_until[PROXIES];
	int homes[APPS_MAX]; /* by host, in a fleet */
	struct link links[PROXIES][APPS_MAX];
	struct kafka_group *group;
	struct kafka_topic *input, *output;
	int input_leaders[PARTITIONS_MAX], output_leader;
	struct transaction *transactions;
	bool has_had_gate[APPS_MAX]; /* by host */
	bool may_duplicate, is_over;
};

extern struct world world;
extern const struct style styles[STYLES];

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are declared names */
#define EACH_PARTITION(p) for (int p = 0; (p) < world.partition_count; (p)++)
#define EACH_INPUT_ID(input)                                                                       \
	for (struct input_id input = {0}; (input).partition < world.partition_count;               \
	     (input).partition += ++(input).offset / INPUTS_PER_PARTITION,                         \
	                     (input).offset %= INPUTS_PER_PARTITION)
/* NOLINTEND(bugprone-macro-parentheses) */

static inline bool holds_commits(void)
{
	return world.commit != COMMIT_TRANSACTION;
}

static inline bool commits_ahead(void)
{
	return world.has_timer || world.ahead_percent > 0;
}

static inline bool has_group(int proxy)
{
	return proxy == 0 || !world.second_lacks_group;
}

static inline struct link *link_of(const struct app *app, enum route route)
{
	return &world.links[app->proxies[route]][app->host];
}

enum counted_event {
	EVENT_INPUTS,
	EVENT_COMMITS,
	EVENT_ABORTS,
	EVENT_REFUSED,
	EVENT_FENCED,
	EVENT_IN_DOUBT,
	EVENT_INITIAL,
	EVENT_ALONE,
	EVENT_PLAIN,
	EVENT_CRASHES,
	EVENT_DRAINS,
	EVENT_EXACT,
	EVENT_DELAYED,
	EVENT_TRACED,
	EVENT_ABANDONED,
	EVENT_ID_LOST,
	EVENT_TIMERS,
	EVENT_SPLITS,
	EVENT_AHEAD,
	EVENT_INPUTS_GONE,
	EVENT_SCENARIOS,
	EVENT_COUNT,
};

/* world.c. These choose a kind of app, for a scene whose other settings are drawn. */
void world_use_style(enum style_name name);
void world_use_timers(int commit);
void world_commit_ahead(void);
void world_split_apps(bool second_lacks_group);
/* Starts the instance if this is its first use. */
void world_need_proxy(int proxy);

/* faults.c. Those that take a `void *` take an app. */
void faults_plan(void);
void faults_restart_proxy(struct process *proxy, bool killed);
void fault_kill_app(void *app);
void fault_close_app(void *app);
void fault_rejoin(void *argument);
void fault_kill_proxy(void *app);
void fault_seek_back(void *argument);
void fault_drain_proxy(void *app);
void fault_freeze(struct app *app, msec duration);
void fault_lose_coordinator(msec duration);
void fault_lose_leader(struct kafka_partition *partition, msec duration);

/* fleet.c */
void fleet_choose(void);
/* For the config file. Empty if there is no fleet, and valid until the next call. */
const char *fleet_section(int proxy);
void fleet_prepare_kafka(void);
int fleet_choose_entry(void);
void fleet_note_gate(const struct link *link);
void fleet_note_home(const struct link *link);
/* It takes an app. */
void fleet_lose_home(void *argument);

/* scenarios.c */
void scenario_choose(void);
void scenario_reach(struct app *app, enum moment moment);

/* app.c. An `argument` is an app, except that app_answered() takes a call. */
void app_start(void *argument);
void app_stop(struct app *app, bool cleanly);
void app_act(struct app *app);
/* Whether the moment has come. If not, the app is woken for it. */
bool app_is_time(struct app *app, msec at);
struct call *app_new_call(struct app *app, enum call_kind kind);
void app_answered(void *argument);
/* Sends some of its connections, or its next consumer, to another instance. */
void app_split(void *argument);
void app_replace_consumer(struct app *app);
bool app_is_idle(const struct app *app);

/* consumer.c */
void consumer_init(struct app *app);
void consumer_join(struct app *app);
void consumer_beat(struct app *app);
/* For a style that seeks by commit. */
void consumer_seek(struct app *app, int partition, int offset);
void consumer_fetch(struct app *app);
/* Hands over the partition's next record, if the library has it. */
bool consumer_take(struct app *app, int partition, struct job *job);
void consumer_answered(struct app *app, const struct call *call);
void consumer_take_error(struct app *app, const struct call *call);
bool is_retriable(int16_t error);

/* copier.c and transformer.c */
void copier_work(struct app *app);
void copier_answered(struct app *app, const struct call *call);
void transformer_work(struct app *app);
void transformer_commit(struct app *app);
void transformer_answered(struct app *app, struct call *call);

/* connection.c */
/* app_answered() follows. A broken connection gives the error NETWORK_EXCEPTION. */
void connection_send(struct call *call);
/* With `at_once` they are cut. Else each is closed when it has had its answers. */
void connections_close(struct app *app, bool at_once);
void connections_close_consumer(struct app *app);
bool connections_have_coordinator(const struct app *app);
void connections_excuse_held_up(const struct app *app, bool has_moved);
void connection_cut_one(void *app);
struct socket_name proxy_address(int proxy, int broker);

/* messages.c */
int16_t call_key(const struct call *call);
void call_write(const struct call *call, struct sink *out);
/* False if the frame is no answer to it. */
bool call_read(struct call *call, struct span frame);

/* topics.c */
void topics_init(void);
void topics_add_inputs(void);
/* Those of a transaction are in the log at once, and count when it commits. It may be NULL. */
void topics_add_outputs(struct span batch, struct transaction *transaction);
struct sink topics_make_batch(const struct job *jobs, int count);
struct input_id topics_input_of(const struct record *record);
bool is_refused_output(struct input_id input);
int topics_committed(int partition);
void topics_trim(int partition, int start);
/* It comes back after `absence`, and stays empty. */
void topics_delete_input(msec absence);

/* transactions.c */
void transactions_init(void);
/* Fences whoever had it. */
void transactions_take_id(struct link *link, const char *name);
struct transaction *transaction_begin(struct link *link);
void transaction_end(struct transaction *transaction, bool commits);
/* For an abort that the proxy has chosen. */
void transaction_abort(struct transaction *transaction);
/* Ends it against the will of its proxy. It commits only if it was in doubt. May be NULL. */
void transaction_fail(void *argument);
void transactions_note_end(int proxy);
void transactions_note_deletion(int partition, int start);

/* probes.c */
void probes_init(void);
void probes_note_end(int proxy);
/* For each job of librdkafka's, with an `enum operation`. */
struct verdict probes_judge_job(void *gate_io, int operation);
void probes_note_fenced(const struct link *link, const void *gate_io);
/* For records that an app gets. Returns whether the gate knew of them. */
bool probes_note_records(const struct link *link, int partition, int end);
struct link *probes_link_of(void *gate_io);
bool probes_gate_is_open(const struct link *link);
bool probes_has_held_commits(const struct link *link);

/* promises.c */
void promises_init(void);
void promises_note_start(int partition, int offset);
void promises_note_records(const struct call *call, int partition);
void promises_note_visible(struct input_id input, int copies);
void promises_note_read(const struct app *app, struct input_id input);
void promises_note_answer(const struct call *call);
void promises_check_read_back(const struct call *seek, const struct call *read);
void promises_note_given_up(const struct call *call);
void promises_note_struck(struct input_id input);
/* A proxy has chosen to abort an output whose input no longer exists. */
void promises_note_irreplaceable(struct input_id input);
void promises_note_deleted(struct input_id input);
void promises_note_crash(void);
void promises_note_takeover(void);
void promises_note_end(int proxy);
/* An `unavoidable` commit is one that nothing could have told a proxy to hold back. */
void promises_note_commit(int partition, int offset, bool unavoidable);
/* For an input that needs no output. */
void promises_excuse(struct input_id input);
/* No limit of the manual's excuses the loss of this one. */
void promises_insist_on(struct input_id input);
void promises_note_misjudged(void);
bool promises_all_committed(void);
void promises_judge(void);

#endif
