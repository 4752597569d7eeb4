/* A record set, which is the unit of work on the write path, and the outcome with which it ends. */
#ifndef PROXY_CORE_RECORD_RECORD_SET_H
#define PROXY_CORE_RECORD_RECORD_SET_H

#include <string.h>

#include "protocol/batch.h"
#include "protocol/messages/produce.h"
#include "proxy/base/memory.h"

#define TOPIC_MAX_LEN 249

struct group_config;

/* A partition. Its first topic_partition_size() bytes are a hash key. */
struct topic_partition {
	int32_t partition;
	char topic[TOPIC_MAX_LEN + 1];
};

/* False if no topic can have that name's length. */
static inline bool topic_partition_make(struct topic_partition *tp, struct span topic,
                                        int32_t partition)
{
	if (topic.len == 0 || topic.len > TOPIC_MAX_LEN)
		return false;
	tp->partition = partition;
	memcpy(tp->topic, topic.data, topic.len);
	tp->topic[topic.len] = '\0';
	return true;
}

static inline unsigned topic_partition_size(const struct topic_partition *tp)
{
	return (unsigned)(offsetof(struct topic_partition, topic) + strlen(tp->topic));
}

/* A validated batch of format 2. Whoever has the payload owns a reference on `buffer`. */
struct payload {
	struct buffer *buffer;
	uint8_t *bytes;
	size_t len;
};

/* Which replicas must have a record set before it counts as stored. */
enum durability {
	DURABILITY_ALL,
	DURABILITY_ALL_OR_LEADER, /* the leader will do while the partition lacks replicas */
	DURABILITY_LEADER,
};

/* The records that one request brought for one partition. They succeed or fail together. */
struct record_set {
	struct payload payload;
	int32_t count;
	int16_t attributes;
	size_t plain_len; /* of the records, uncompressed */
	bool outgrown;    /* the proxy's changes made it larger, so it may be split */
	bool alone;       /* it is never merged with another record set */
	bool in_batch;    /* it is part of its queue's in-flight batch */
	bool has_answer;  /* its client is told of a failure, and so can retry */
	bool patient;     /* a failure could lose it for good, so it sits out a brief one */
	bool is_recent;   /* its newest timestamp was, when it arrived; see window.h */
	enum durability durability;
	/* The group whose transaction takes these records. NULL if they go to the leader. */
	const struct group_config *txn_group;
	msec arrived;
	struct record_set *prev, *next;
};

/* How a record set ended. */
struct outcome {
	int16_t error;
	bool abandoned;   /* no broker has confirmed or refused it, so it may be in the log */
	bool leader_only; /* it is stored, but perhaps on no follower */
	int64_t base_offset, log_append_time, log_start_offset; /* each -1 if unknown */
	int32_t throttle_ms;
	struct span message;
	/* Their indexes count the records that were sent, from the one at `first_sent` on. */
	record_error_list record_errors;
	int32_t first_sent;
};

static inline struct outcome outcome_of(int16_t error)
{
	return (struct outcome){
	    .error = error, .base_offset = -1, .log_append_time = -1, .log_start_offset = -1};
}

/* False, with `payload` empty, if the sink had failed. */
MUST_CHECK bool payload_adopt(struct payload *payload, struct sink *batch);
struct payload payload_ref(const struct payload *payload);
void payload_unref(struct payload *payload);
struct batch payload_batch(const struct payload *payload);

/*
 * Both replace the record set's payload, and return false if memory has run out. The first takes
 * the records of `builder` and empties it; the second keeps only the wanted records.
 */
MUST_CHECK bool record_set_adopt(struct record_set *record_set, struct batch_builder *builder,
                                 enum codec codec);
MUST_CHECK bool record_set_select(struct record_set *record_set,
                                  bool (*wanted)(const void *context, int32_t index),
                                  const void *context);

/* Opens a reader on a batch that was checked on arrival. False if memory ran out. */
MUST_CHECK bool payload_open(const struct payload *payload, struct batch_reader *reader);

#endif
