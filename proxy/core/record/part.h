/* What the modules of produce/ hand to each other. */
#ifndef PROXY_CORE_RECORD_PART_H
#define PROXY_CORE_RECORD_PART_H

#include <string.h>

#include "protocol/batch.h"
#include "proxy/base/memory.h"

#define TOPIC_MAX_LEN 249

/* A partition. Its first place_size() bytes are a hash key. */
struct place {
	int32_t partition;
	char topic[TOPIC_MAX_LEN + 1];
};

/* False if no topic can have that name's length. */
static inline bool place_make(struct place *place, struct span topic, int32_t partition)
{
	if (topic.len == 0 || topic.len > TOPIC_MAX_LEN)
		return false;
	place->partition = partition;
	memcpy(place->topic, topic.data, topic.len);
	place->topic[topic.len] = '\0';
	return true;
}

static inline unsigned place_size(const struct place *place)
{
	return (unsigned)(offsetof(struct place, topic) + strlen(place->topic));
}

/* A checked batch of format 2, inside a buffer on which the holder has a reference. */
struct payload {
	struct buffer *buffer;
	uint8_t *bytes;
	size_t len;
};

/* The records that one request brought for one partition. They succeed or fail together. */
struct part {
	struct payload payload;
	int32_t count;
	int16_t attributes;
	size_t plain_len; /* of the records, uncompressed */
	bool outgrown;    /* the proxy has made it larger than a broker would have seen it */
	bool alone;       /* it shares a batch with no other part */
	int32_t
	    detour; /* 0, or the negative ID of the outlet that takes it in place of the leader */
	msec arrived;
	struct part *prev, *next;
};

/* How a part ended. */
struct outcome {
	int16_t error;
	bool abandoned; /* after delivery.timeout; it may be in the log all the same */
	int64_t base_offset, log_append_time, log_start_offset; /* each -1 if unknown */
	int32_t throttle_ms;
	struct span message;
};

static inline struct outcome outcome_of(int16_t error)
{
	return (struct outcome){
	    .error = error, .base_offset = -1, .log_append_time = -1, .log_start_offset = -1};
}

/* False, with `payload` empty, if the sink had failed. */
MUST_CHECK bool payload_adopt(struct payload *payload, struct sink *batch);
struct payload payload_share(const struct payload *payload);
void payload_release(struct payload *payload);
struct batch payload_batch(const struct payload *payload);

/* These replace the part's payload, unless memory has run out. The first empties `builder`. */
MUST_CHECK bool part_adopt(struct part *part, struct batch_builder *builder, enum codec codec);
MUST_CHECK bool part_select(struct part *part, bool (*wanted)(const void *context, int32_t index),
                            const void *context);

/* Opens a reader on a batch that was checked on arrival. False if memory ran out. */
MUST_CHECK bool payload_open(const struct payload *payload, struct batch_reader *reader);

#endif
