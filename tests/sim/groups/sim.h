/*
 * The production gate between model apps and a model of Kafka's groups and transactions.
 *
 * The workloads are app.c's copier and transformer.c's app with a timer. promises.c is the oracle.
 * Only proxy.c knows of gates.
 *
 *   app.c --calls--> proxy.c, around a gate for each host and instance --> kafka.c
 */
#ifndef TESTS_SIM_GROUPS_SIM_H
#define TESTS_SIM_GROUPS_SIM_H

#include "protocol/errors.h"
#include "proxy/core/group/gate.h"
#include "tests/sim/engine.h"

#define OUTPUT "out"
#define APPS_MAX 2
#define PROXIES 2
#define PARTITIONS_MAX 3
#define INPUTS_PER_PARTITION 24
#define HAND_MAX 12
#define SESSION_TIMEOUT (3 * SECOND)
#define COMMIT_DELAY_TIME (4 * SECOND)
#define TRANSACTION_TIMEOUT (12 * SECOND)

struct input_id {
	int partition, offset;
};

enum call_kind {
	CALL_JOIN,
	CALL_SYNC,
	CALL_HEARTBEAT,
	CALL_LEAVE,
	CALL_OFFSETS,
	CALL_COMMIT,
	CALL_FETCH,
	CALL_PRODUCE,
};

/* A request, and then its response. */
struct call {
	enum call_kind kind;
	struct app *app;
	int life, consumer; /* of the app */
	struct link *link;
	int process; /* of the proxy, once it has arrived */
	msec arrived;
	bool answered, open_write, abandoned;

	int member, generation, epoch;
	int offsets[PARTITIONS_MAX]; /* -1 for a partition that is left out */
	int ends[PARTITIONS_MAX];    /* of fetched records */
	bool assigned[PARTITIONS_MAX];
	struct input_id outputs[HAND_MAX];
	int output_count;
	int16_t error;

	/* For the proxy. */
	bool linked, shows_timer, inexcusable, lost_a_partition;
	uint64_t closings;
	struct task task;
	struct offset_commit_request commit;
	struct commit_topic topic;
	struct commit_partition partitions[PARTITIONS_MAX];
	struct call *next_made;
};

struct style {
	const char *name;
	bool background; /* it rejoins while the app goes on with the records that it holds */
	bool cooperative;
	bool deaf_to_commits; /* only a Heartbeat makes it rejoin */
};

/* Each of an app's connections can lead to another instance. */
enum route {
	ROUTE_GROUP,
	ROUTE_FETCH,
	ROUTE_PRODUCE,
	ROUTES,
};

struct app {
	int id, host, life;
	int proxies[ROUTES];
	int consumer; /* rises when it makes a new one */
	bool wants_new_consumer;
	bool synced_on_first; /* so that instance knows one of its generations */
	int writes;           /* that are unanswered */
	bool running;
	msec frozen_until, work_at, heartbeat_at, fetch_at, join_at, tick_at;

	/* The library. */
	int member, generation;
	int epoch; /* rises when it gives up its partitions */
	bool must_join, joining, beating, fetching;
	bool owns[PARTITIONS_MAX];
	int positions[PARTITIONS_MAX]; /* -1 until it has asked for the committed offset */
	int buffer_from[PARTITIONS_MAX], buffer_to[PARTITIONS_MAX];

	/* The app. */
	struct input_id hand[HAND_MAX];
	int held, written, committed; /* counts in `hand` */
	bool waiting, must_commit;
	msec polled_at;

	/* A transformer keeps `hand` as a buffer instead. */
	msec done_at[HAND_MAX], commit_at;
};

struct transaction {
	int serial;
	bool open, in_doubt;
	int log_starts[PARTITIONS_MAX]; /* the inputs below these were deleted while it was open */
	bool topic_deleted;             /* and made again, with nothing committed */
	bool unavoidable;               /* no sign of a timer came before its offsets */
	int outputs[PARTITIONS_MAX][INPUTS_PER_PARTITION];
	int offsets[PARTITIONS_MAX]; /* pending, or -1 */
};

/* One host on one proxy. */
struct link {
	int proxy, host;
	bool exists;
	bool has_handle;
	msec id_lost_at, rewound_at;
	bool fetched_unseen;     /* an app has had records while the gate did not know it */
	uint64_t timer_shown_in; /* the gate's closings then, or 0 */
	struct gate gate;
	uint64_t synced_in; /* the gate's closings at its last SyncGroup */
	bool awake;
	msec step_at;
	msec last_sign; /* when one of its apps last acted as a member */
	msec abandoned_at;
	struct transaction transaction;
};

struct world {
	const struct style *style;
	struct group_config config;
	int app_count, partition_count;
	bool one_host;
	bool has_timer;        /* the apps are transformers */
	int ahead_percent;     /* how often a copier polls again before it commits */
	msec outage_until;     /* the group's coordinator is out of reach */
	bool ratio_fits;       /* by chance, so the other rules have to do without it */
	bool misjudged;        /* a gate has taken an app that keeps the contract to commit ahead */
	bool lost_a_partition; /* the coordinator has refused an offset for that reason */
	bool splits;           /* an app's connections move between the instances */
	bool second_lacks_group; /* the second instance has no [group] section */
	bool starts_at_latest;
	bool leaves_are_lost; /* those that the proxy sends */
	int hand_size, commit_every;
	struct input_id refused_output;
	int filter_percent, id_count; /* of a transformer's inputs */
	msec writes_stall_until;
	int fault_rate;

	struct app apps[APPS_MAX];
	struct link links[PROXIES][APPS_MAX];
	int processes[PROXIES];
	bool running[PROXIES];
	bool may_duplicate;
	struct call *calls;
};

extern struct world world;

static inline bool holds_commits(void)
{
	return world.config.commit != COMMIT_TRANSACTION;
}

static inline bool commits_ahead(void)
{
	return world.has_timer || world.ahead_percent > 0;
}

static inline bool commits_ahead_under_transactions(void)
{
	return commits_ahead() && !holds_commits();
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
	EVENT_EXACT,
	EVENT_DELAYED,
	EVENT_TRACED,
	EVENT_ID_LOST,
	EVENT_TIMERS,
	EVENT_SPLITS,
	EVENT_AHEAD,
	EVENT_INPUTS_GONE,
	EVENT_COUNT,
};

/* world.c */
struct call *call_new(enum call_kind kind, struct link *link);

/* app.c */
void app_start(void *argument); /* an app */
void app_stop(struct app *app, bool cleanly);
/* Sends some of its connections, or its next consumer, to another instance. */
void app_split(struct app *app);
bool app_is_idle(const struct app *app);
void app_answered(void *argument); /* a call */
struct call *app_call(struct app *app, enum call_kind kind);
bool app_is_time(struct app *app, msec at);
/* Hands over the partition's next record, if the library has it. */
bool app_take(struct app *app, int partition, struct input_id *input);

/* transformer.c */
void transformer_work(struct app *app);
void transformer_commit(struct app *app);
void transformer_acknowledged(struct app *app, const struct call *call);
struct span transformer_id(struct input_id input, uint8_t *room);

/* proxy.c */
void proxy_start(void *argument); /* a link, for its proxy */
void proxy_kill(int proxy);
void proxy_drain(int proxy);
void proxy_receive(void *argument); /* a call */
void proxy_joined(struct call *call);
void proxy_after_event(void);

/* kafka.c */
void kafka_init(void);
void kafka_join(struct call *call);
/* For SyncGroup and Heartbeat. */
int16_t kafka_check(struct call *call);
void kafka_leave(int member);
bool kafka_is_member(int member, int generation);
int kafka_log_end(int partition);
int kafka_committed(int partition);
/* False while a transaction has one pending. */
bool kafka_stable_offset(int partition, int *offset);
void kafka_commit(int partition, int offset, bool unavoidable);
void kafka_end_transaction(struct transaction *transaction, bool commit);
/*
 * Deletes some inputs of an open transaction, or their topic. Only its abort is made to feel that.
 */
void kafka_delete_inputs(struct transaction *transaction);
/* For an abort that the proxy has chosen. */
void kafka_abort_transaction(struct transaction *transaction);
/* Ends it against the will of its proxy. It commits only if it was in doubt. */
void kafka_fail_transaction(struct transaction *transaction);
/* The links of one host share a transactional ID. */
void kafka_take_id(struct link *link);
bool kafka_has_id(const struct link *link);
bool kafka_all_done(void);

/* promises.c */
void promises_init(void);
void promises_note_start(int partition, int offset);
void promises_note_stray(int partition);
void promises_note_visible(struct input_id input, int copies);
void promises_note_read(const struct app *app, struct input_id input);
void promises_note_acknowledged(const struct app *app, struct input_id input);
void promises_note_struck(struct input_id input);
/* A proxy has chosen to abort an output whose input no longer exists. */
void promises_note_irreplaceable(struct input_id input);
void promises_note_crash(void);
/* An `unavoidable` commit is one that nothing could have told a proxy to hold back. */
void promises_note_commit(int partition, int offset, bool unavoidable);
/* For an input that needs no output. */
void promises_excuse(struct input_id input);
/* No limit of the manual's excuses the loss of this one. */
void promises_insist_on(struct input_id input);
void promises_judge(void);

#endif
