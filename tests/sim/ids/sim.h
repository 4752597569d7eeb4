/*
 * The workload of message IDs that follow the log. Instances that know nothing of each other serve
 * one topic with message.id.scope = cluster and the filter. All writers replay one script.
 *
 *    script.c          the messages, and their records as bytes
 *    topic.c           the oracle's copy of each log that the topic has had
 *    writer.c          writers through an instance, and past all of them
 *    consumer.c        consumers that rewind, and at the end read everything
 *    write_promises.c  what may be absorbed, and what must be
 *    read_promises.c   what may be hidden, and what must be
 *    idempotent.c      an adopted producer on a topic of its own, and its promises
 */
#ifndef TESTS_SIM_IDS_SIM_H
#define TESTS_SIM_IDS_SIM_H

#include "protocol/messages/produce.h"
#include "tests/sim/client.h"
#include "tests/sim/kafka/kafka.h"

#define TOPIC "orders"
#define STAMPED_TOPIC "stamped"
#define ID_HEADER_NAME "id"
#define INSTANCES_MAX 3
#define PARTITIONS_MAX 3
#define WRITERS_MAX 4
#define CONSUMERS_MAX 3
#define MESSAGES_MAX 40
#define KEYS_MAX 6
#define LOG_MAX 2048
/* The index keeps times to the second. */
#define WINDOW_SLACK (2 * SECOND)
#define NO_KEY 0
#define NO_ID 0
#define PRODUCE_VERSION 7
/* A client closes its connection after that. */
#define CLIENT_TIMEOUT (8 * SECOND)

struct instance {
	struct process *process;
	struct follower *follower; /* NULL until it has started */
	/* When it last said that it wrote records unchecked; and when it was degraded or down. */
	msec unchecked_at, degraded_at;
};

/* One line of the script. Records of the same message are copies of each other. */
struct message_plan {
	uint8_t number; /* from 1; a record's value */
	uint8_t id, key;
	bool is_tombstone;
};

/* A writer's record. A retry sends it again, while a replay makes another. */
struct sent_record {
	const struct message_plan *message;
	struct writer *writer;
	int serial, partition;
	msec made_at;
	struct log_entry *original; /* a copy that was acknowledged by then, or NULL */
};

struct log_entry {
	const struct sent_record *record; /* NULL for a marker */
	const struct stored_batch *batch;
	int64_t offset, timestamp;
	msec committed_at; /* 0 until then */
	msec lost_at;      /* by truncation, or with its topic; 0 until then */
	msec expired_at;   /* by retention; likewise */
	struct log_entry *next;
};

/* Only grows. A truncation makes another, which shares the first entries. */
struct log {
	int64_t length;
	struct log_entry *entries[LOG_MAX];
};

/* A broker's answer to a consumer's Fetch, before the proxy had it. */
struct view {
	const struct log *log;
	int64_t start, watermark; /* of the log */
	int64_t from, to;         /* of the records */
	msec at;
	struct view *earlier;
};

/* One partition of a consumer. */
struct reading {
	struct consumer *consumer;
	int partition;
	int leader; /* as far as the consumer knows */
	int64_t position;
	msec moved_at;
	int64_t asked; /* in its last Fetch */
	msec asked_since;
	struct view *views; /* the newest first */
	bool is_at_end;
	const struct message_plan *last_of_key[KEYS_MAX + 1]; /* since it last sought */
};

struct consumer {
	struct instance *instance;
	struct client clients[KAFKA_BROKERS];
	int16_t version;
	int8_t isolation;
	bool gets_only_committed; /* by its own wish, or the listener's */
	int32_t max_bytes;
	int turn;
	bool is_in_last_pass, is_done;
	struct reading readings[PARTITIONS_MAX];
};

#define RECORDS_PER_WRITE 5

struct writer {
	struct instance *instance; /* NULL if it bypasses the proxy */
	struct client client;
	bool is_transactional, is_idempotent;
	enum codec codec;
	int64_t producer_id;
	int32_t sequences[PARTITIONS_MAX];
	int next;         /* in the script */
	int txn_began_at; /* likewise; or -1 */
	bool is_done;

	/* Its open write. */
	struct sent_record *records[RECORDS_PER_WRITE];
	int record_count;
	struct sink batches[PARTITIONS_MAX];
};

/* What makes the proxy write a key's repeats, by the manual. */
struct key_state {
	bool is_marked;
	bool has_writer[WRITERS_MAX];
};

struct world {
	struct instance instances[INSTANCES_MAX];
	struct writer writers[WRITERS_MAX];
	struct consumer consumers[CONSUMERS_MAX];
	int instance_count, writer_count, consumer_count, partition_count;
	bool listeners_read_committed;
	msec window;

	struct message_plan script[MESSAGES_MAX];
	int script_length;
	struct key_state keys[KEYS_MAX + 1];

	struct kafka_topic *topic; /* the latest, which may be deleted */
	msec created_at;
	struct log *logs[PARTITIONS_MAX];
	struct log_entry *entries; /* of all logs, the newest first */

	msec quiet_at;     /* when the last fault ends */
	msec cut_at;       /* when the topic was last deleted or made, or lost visible records */
	bool is_disturbed; /* by more than retention */
	bool has_lost;     /* records other than by retention, or their order */
	bool has_retention, has_truncations;
	bool writers_are_done;
};

extern struct world world;

enum counted_event {
	EVENT_STORED,
	EVENT_ABSORBED,
	EVENT_HELD_TO_ABSORB,
	EVENT_DELIVERED,
	EVENT_HIDDEN,
	EVENT_HIDDEN_FROM_OLD,
	EVENT_HELD_TO_DELIVER,
	EVENT_SAME_BYTES,
	EVENT_KEYS_COMPARED,
	EVENT_REWINDS,
	EVENT_COMMITS,
	EVENT_ABORTS,
	EVENT_RETENTION,
	EVENT_TRUNCATIONS,
	EVENT_ELECTIONS,
	EVENT_DELETIONS,
	EVENT_KILLS,
	EVENT_LOST_DISKS,
	EVENT_DEGRADED,
	EVENT_ADOPTED,
	EVENT_ADOPTED_RETRIES,
	EVENT_OUT_OF_ORDER,
	EVENT_COUNT,
};

/* world.c */
struct instance *some_instance(void);
/* Gives the client a name, and the address of that instance. */
void client_init(struct client *client, void *owner, const struct instance *instance);
void client_hang_up(void *client);
/* Closes the connection if the call is not over in time. */
void call_set_timeout(struct call *call);
/* Sends the batches that are not empty, each to the partition of its index. */
struct call *client_produce(struct client *client, const char *topic, const struct sink *batches,
                            int count, void (*answered)(struct call *, void *));

/* script.c */
void script_init(void);
struct sent_record *script_make_record(struct writer *writer, const struct message_plan *message);
void script_add_record(struct batch_builder *builder, const struct sent_record *record);
struct sent_record *script_find_record(const struct record *record);
/* Also for a record of the formats that have no headers. */
bool script_matches(const struct log_entry *entry, const struct record *record);

/* topic.c */
void topic_create(void *unused);
void topic_delete(void);
bool topic_exists(void);
struct kafka_partition *topic_partition(int index);
/* Call these after the model has cut the log at its end, or at its start. */
void topic_note_truncation(int partition);
void topic_note_retention(int partition);
/* The marker that ends the entry's transaction, if that lies below `end`; or NULL. */
const struct log_entry *log_marker_of(const struct log *log, const struct log_entry *entry,
                                      int64_t end);
/* Whether the log's first `end` entries show that the record is committed. */
bool log_has_committed(const struct log *log, const struct log_entry *entry, int64_t end);
bool entry_is_transactional(const struct log_entry *entry);
/* Whether it is a record of that message. */
bool entry_is_of(const struct log_entry *entry, const struct message_plan *message);

/* writer.c */
void writer_start(struct writer *writer);
/* Appends some messages out of turn, or an earlier batch byte for byte. */
void writer_refill(int partition);

/* consumer.c */
void consumer_start(struct consumer *consumer);
void consumer_served(const struct kafka_request *request, const struct kafka_partition *partition,
                     int64_t offset, const struct fetched_partition *fetched);

/* write_promises.c */
void promises_note_made(struct sent_record *record);
void promises_note_failed(const struct sent_record *record);
/* Call this before the entry is in the log. */
void promises_check_append(const struct log_entry *entry);
void promises_check_acknowledged(const struct sent_record *record);

/* read_promises.c */
void promises_check_batch(const struct reading *reading, const struct batch *batch);
/* Returns the record's message, or NULL if it breaks a promise. */
const struct message_plan *promises_check_delivered(const struct reading *reading,
                                                    const struct record *record);
/* The consumer goes from its position to `end` without a record. */
void promises_check_skipped(const struct reading *reading, int64_t end);
void promises_check_keys(const struct reading *reading);

/* idempotent.c */
void idempotent_start(void);
void idempotent_appended(const struct record *record);
/* The instance loses track of the batches that are open now, so they may be stored twice. */
void idempotent_excuse(const struct instance *instance);
bool idempotent_is_done(void);

/* faults.c */
void faults_plan(void);
void faults_restart_instance(struct process *process, bool killed);

/* probes.c */
struct instance *instance_of(const struct process *process);
/* Brings `degraded_at` up to date. */
void probes_look_at(struct instance *instance);

#endif
