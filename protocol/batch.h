/* Record batches: Kafka's message format 2. */
#ifndef PROTOCOL_BATCH_H
#define PROTOCOL_BATCH_H

#include "protocol/codec.h"
#include "protocol/crc32c.h"

#define BATCH_HEADER_SIZE 61
#define NO_TIMESTAMP (-1)
#define NO_PRODUCER_ID (-1)

enum {
	BATCH_CODEC_MASK = 0x07,
	BATCH_LOG_APPEND_TIME = 0x08,
	BATCH_TRANSACTIONAL = 0x10,
	BATCH_CONTROL = 0x20,
};

/* What a broker recognises a repeated batch by. */
struct producer_seq {
	int64_t producer_id;
	int16_t epoch;
	int32_t sequence;
};

#define NO_PRODUCER_SEQ ((struct producer_seq){NO_PRODUCER_ID, -1, -1})

struct batch {
	struct span bytes; /* all of it */
	int64_t base_offset;
	int32_t leader_epoch;
	uint32_t crc;
	int16_t attributes;
	int32_t last_offset_delta;
	int64_t first_timestamp, max_timestamp;
	struct producer_seq seq;
	int32_t count;
	struct span body; /* the records, compressed or not */
};

struct record {
	int64_t offset, timestamp;
	struct span key, value;
	struct span content; /* key, value and headers as format 2 encodes them; null in others */
	struct span headers; /* the end of that: their count, and each name and value */
	bool append_time;    /* the broker chose the timestamp */
};

/* The format of the first batch or message, which all formats keep in one place; or -1. */
int records_magic(struct span records);

/* Steps over a batch or message of any format. Null at the end, where a broker may have cut one. */
struct span records_next(struct cursor *in);

/*
 * The offset behind the last whole batch other than a marker, or -1. A message of an older format
 * does not say where it ends, and gives INT64_MAX.
 */
int64_t records_end_offset(struct span records);

/* Reads a header and steps over the batch. A failure leaves its reason in the cursor. */
MUST_CHECK bool batch_read(struct cursor *in, struct batch *batch);
/* The same for a batch that may lack its end. Its spans then have what is there. */
MUST_CHECK bool batch_read_start(struct span start, struct batch *batch);
bool batch_crc_ok(const struct batch *batch);
/* The end of the batch, which its CRC covers. */
struct checksummed batch_checksummed(const struct batch *batch);
enum codec batch_codec(const struct batch *batch);
/* The offset that follows the batch, even if compaction has taken its last records. */
int64_t batch_end_offset(const struct batch *batch);

/* Sets the producer ID, epoch and sequence, and a new CRC. The old CRC must have been checked. */
void batch_set_producer_seq(uint8_t *bytes, size_t len, struct producer_seq seq);

/* The sequence that follows `count` records; sequences wrap to 0 after INT32_MAX. */
int32_t sequence_after(int32_t sequence, int32_t count);

struct batch_reader {
	struct batch batch;
	struct sink inflated;
	struct cursor in; /* holds the reason if batch_reader_next() stopped early */
	int32_t left;
};

/* Call batch_reader_close() whatever this returns. */
MUST_CHECK enum inflated batch_reader_open(struct batch_reader *reader, const struct batch *batch,
                                           size_t limit);
/* The record's spans last until the reader is closed. */
bool batch_reader_next(struct batch_reader *reader, struct record *record);
void batch_reader_close(struct batch_reader *reader);

/* The value of the last header with that name. False if there is none. */
bool record_header(const struct record *record, struct span name, struct span *value);

/* Empty when zeroed. Records are numbered from 0, in the order in which they are added. */
struct batch_builder {
	struct sink out;
	int32_t count;
	int64_t first_timestamp, max_timestamp;
};

void batch_builder_add(struct batch_builder *builder, int64_t timestamp, struct span content);

/* For a record of a batch, with one more header at the end. */
void batch_builder_add_headed(struct batch_builder *builder, const struct record *record,
                              struct span name, struct span value);
/* For a record without headers. */
void batch_builder_add_plain(struct batch_builder *builder, int64_t timestamp, struct span key,
                             struct span value);
/* Reads what has been added. The reader needs no closing, and lasts until the builder changes. */
struct batch_reader batch_builder_reader(const struct batch_builder *builder);

/* Returns the batch, without a producer ID, in a sink that the caller owns. Empties the builder. */
struct sink batch_builder_finish(struct batch_builder *builder, enum codec codec);

/*
 * Writes the batch with only `count` of its records, as compaction does. `records` has those as
 * they were encoded, and uncompressed.
 */
void batch_write_remainder(const struct batch *batch, struct span records, int32_t count,
                           struct sink *out);
/* A batch without records, such as compaction leaves. It moves a consumer on to `end`. */
void batch_write_empty(int64_t offset, int64_t end, struct sink *out);

#endif
