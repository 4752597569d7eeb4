/*
 * The sequences of a client's own producer IDs. For an adopted producer the proxy takes the
 * broker's part: it knows a retry by its sequence, and refuses a batch whose predecessor has
 * failed.
 *
 * A batch is judged when its turn comes in the partition's queue. Its sequence counts from then on,
 * and stops counting if it fails. Across a restart its fingerprints stand for it, since they are
 * journalled and have the sequence hashed in.
 *
 * One rule differs from a broker's. A new connection may begin anywhere ahead, because another
 * instance may have served the producer meanwhile.
 */
#ifndef PROXY_CORE_PRODUCE_SEQUENCES_H
#define PROXY_CORE_PRODUCE_SEQUENCES_H

#include "proxy/base/table.h"
#include "proxy/core/record/record_set.h"

/* For one client; beyond that, those that were used longest ago are forgotten. */
#define SEQUENCE_STATES_MAX 65536
/* As on a broker. No client has more batches of one partition open. */
#define BATCHES_REMEMBERED 5

struct sequence_key {
	int64_t producer_id;
	struct topic_partition tp;
};

struct remembered_batch {
	int32_t sequence, count;
	bool is_stored;
};

/* One producer ID on one partition. */
struct sequence_state {
	bool is_adopted; /* if not, its batches pass through, and the rest is unused */
	bool has_begun;
	int16_t epoch;
	int32_t next;
	struct remembered_batch batches[BATCHES_REMEMBERED]; /* oldest first */
	int batch_count;
	int doubts; /* how many more batches may have been stored without this state's knowing */

	/* The client's newest connection, and the first batch that came on it. */
	int64_t connection;
	struct producer_seq first;

	unsigned open_batches;
	msec used_at;
	UT_hash_handle hh;
	struct sequence_key key;
};

/* Empty when zeroed. The state that was used longest ago comes first. */
struct sequences {
	struct sequence_state *states;
};

/* A batch of an adopted producer, until it has settled. */
struct adopted_batch {
	struct sequence_state *state; /* NULL for any other batch */
	struct producer_seq seq;
	int32_t count;
	int64_t connection;
	bool is_taken;    /* it has been judged to be the next */
	bool is_doubtful; /* its fingerprints have to show whether it is stored */
};

enum sequence_verdict {
	SEQUENCE_NEXT,
	SEQUENCE_STORED,
	SEQUENCE_OPEN, /* it repeats a batch that has not settled */
	SEQUENCE_OUT_OF_ORDER,
	SEQUENCE_OLD_EPOCH,
};

struct sequence_state *sequences_find(const struct sequences *sequences,
                                      const struct sequence_key *key);
/* Finds or adds the state. One that is there already stays adopted, or not. */
struct sequence_state *sequences_get(struct sequences *sequences, const struct sequence_key *key,
                                     bool is_adopted, msec now);
/* Forgets the states that were last used before that time. */
void sequences_expire(struct sequences *sequences, msec before);
void sequences_free(struct sequences *sequences);

/* adopted_batch_settled() must follow. */
struct adopted_batch sequences_take_batch(struct sequences *sequences,
                                          const struct topic_partition *tp,
                                          const struct batch *batch, int64_t connection, msec now);
/* Call this in the order of the queue, and again each time before the batch is sent. */
enum sequence_verdict adopted_batch_judge(struct adopted_batch *batch);
void adopted_batch_settled(struct adopted_batch *batch, bool is_stored);

#endif
