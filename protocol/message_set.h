/*
 * Message sets: Kafka's formats 0 and 1. A set is a row of messages, each with its own offset,
 * length and CRC. A compressed message is a wrapper, whose value is another set.
 */
#ifndef PROTOCOL_MESSAGE_SET_H
#define PROTOCOL_MESSAGE_SET_H

#include "protocol/batch.h"

struct message {
	int8_t magic;
	enum codec codec;
	struct record record;
};

struct set_reader {
	struct cursor in;    /* holds the reason if set_reader_next() stopped early */
	bool too_large;      /* that reason is the limit */
	size_t limit, spent; /* on all wrappers, decompressed */
	size_t largest; /* of the outer messages, which is what a broker's size limit applies to */
	enum codec codec; /* of the last wrapper */

	struct message wrapper;
	struct sink inflated;
	struct cursor inner;
	int64_t inner_base;
};

void set_reader_open(struct set_reader *reader, struct span set, size_t limit);
/* Checks CRCs and opens wrappers. The record's spans last until the next call. */
bool set_reader_next(struct set_reader *reader, struct record *record);
void set_reader_close(struct set_reader *reader);

/* With its offset and length. Headers have no place in a message, nor a timestamp in format 0. */
size_t message_size(int8_t magic, const struct record *record);
void message_write(int8_t magic, const struct record *record, struct sink *out);
/* The same, alone in a gzip wrapper. */
void message_write_gzipped(int8_t magic, const struct record *record, struct sink *out);

#endif
