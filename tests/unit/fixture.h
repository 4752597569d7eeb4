/* A test fixture: one producer between scripted connections and a scripted broker. */
#ifndef TESTS_UNIT_FIXTURE_H
#define TESTS_UNIT_FIXTURE_H

#include "protocol/errors.h"
#include "proxy/core/produce/journal_recovery.h"
#include "proxy/core/produce/shedder.h"
#include "tests/unit/support.h"

#define FIXTURE_PARTITIONS 4
#define FIXTURE_BROKERS 3
#define FIRST_PRODUCER_ID 100
#define THIS_BOOT "first boot"

struct sent {
	int32_t broker;
	struct producer_seq seq;
	int64_t max_timestamp;
	enum codec codec;
	struct words words;
	char id_headers[4][40]; /* the header "id" of its first records */
};

struct fixture {
	struct config *config;
	struct producer producer;
	struct producer_source *source;
	struct history_table histories;
	struct journal journal;
	_Alignas(uint64_t) uint8_t image[JOURNAL_MIN_SIZE];
	struct id_index id_index;
	_Alignas(uint64_t) uint8_t ids[2 * 4096];
	int64_t sources_opened;
	msec now;

	/* How the next request is made. */
	int32_t partition;
	int16_t acks;
	int8_t format;
	int64_t timestamp;
	enum codec codec;

	/* How the cluster behaves. */
	int32_t leaders[FIXTURE_PARTITIONS];
	int16_t topic_error, producer_id_error;
	int32_t throttle_ms;
	struct uuid topic_id;
	bool topic_id_is_late;
	bool is_missing;
	bool takes_more; /* further rounds behind one that is in flight */
	struct shedder shedder;
	int64_t log_append_time, log_end[FIXTURE_PARTITIONS];

	/* What the producer did. */
	const struct partition_queue *in_flight[FIXTURE_BROKERS];
	struct sent last;
	bool wants_producer_id;
	int requests, producer_ids, failures, abandoned, degraded;
	int absorbed[MATCH_LEVELS];
	enum journal_condition condition;
	struct recovered recovered;
	char log[1024]; /* the words of all partitions, as far as they fit */
};

extern struct fixture fixture;

void fixture_start(void);
void fixture_stop(void);
void configure(enum section_kind kind, const char *name, const char *key, const char *value);

/* The images of the journal and the IDs stay. No produce op may be open. */
void kill_process(void);
void start_process(const char *boot);
void restart(void);

struct producer_source *new_source(void);
/* Replaces fixture.source. */
void reconnect(void);

/* Queues a request on fixture.source, as batch_of() builds it. Nothing is sent until a step. */
struct produce_op *enqueue(const char *words);
void step(void);
/* Both of those. */
struct produce_op *produce(const char *words);
/* The same with acks=0. */
void send_and_forget(const char *words);
void wait_for(msec duration);

/* The broker of fixture.last answers all it was sent. ERR_NETWORK_EXCEPTION disconnects. */
void answer(int16_t error);
/* Likewise for the oldest of several requests. */
void answer_in_part(int16_t error);
/* Answers, and lets any back-off pass. */
void answer_and_wait(int16_t error);

/* Gives the produce op's answer, which must be due, to the client. */
struct produced_partition reply(struct produce_op *op);

/* The broker stores all that there is to write. */
void settle_all(void);
/* A request that is stored and answered; and one whose connection closes before the answer. */
struct produced_partition write_and_reply(const char *words);
void write_unanswered(const char *words);

#define assert_log(expected) cr_assert_str_eq(fixture.log, expected)

#define assert_sent(expected_words, expected_epoch, expected_sequence)                             \
	do {                                                                                       \
		cr_assert_not_null(fixture.in_flight[fixture.last.broker]);                        \
		cr_assert_str_eq(fixture.last.words.text, expected_words);                         \
		cr_assert_eq(fixture.last.seq.epoch, expected_epoch);                              \
		cr_assert_eq(fixture.last.seq.sequence, expected_sequence);                        \
	} while (0)

#define assert_idle() cr_assert_not(sender_busy(&fixture.producer.sender))

#endif
