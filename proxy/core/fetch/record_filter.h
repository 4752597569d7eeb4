/*
 * Turns what a broker sent for one partition into what one consumer may see. Transaction markers
 * and aborted records are left out, and for an old consumer records become plain messages.
 */
#ifndef PROXY_CORE_FETCH_RECORD_FILTER_H
#define PROXY_CORE_FETCH_RECORD_FILTER_H

#include "protocol/batch.h"
#include "protocol/messages/fetch.h"

#define FORMAT_BATCHES 2

/* What becomes of a first message that is larger than the room. */
enum oversize {
	OVERSIZE_WAITS,
	OVERSIZE_PASSES,
	OVERSIZE_IS_CUT, /* which tells a consumer of Fetch 0 to 2 to raise its limit */
};

struct record_filter {
	int8_t format;
	size_t room; /* for messages; batches have been measured by the broker */
	enum oversize oversize;
	size_t inflate_limit;
	/* If this is set, it gets each record, and nothing is delivered. */
	void (*visit)(void *visitor, const struct record *record);
	void *visitor;

	/* The consumer's offset. If nothing is delivered, it is moved past all that was skipped. */
	int64_t offset;
	size_t delivered; /* bytes appended to the output */
	bool full;
	const char *complaint; /* set with every error */
};

/* Returns a Kafka error only if nothing can be delivered. It sorts and modifies `from->aborted`. */
int16_t record_filter_run(struct record_filter *filter, struct fetched_partition *from,
                          struct sink *out);

/* Calls `visit` for each batch, up to the first message of an older format. It opens none. */
void record_filter_visit_batches(const struct fetched_partition *fetched,
                                 void (*visit)(void *visitor, const struct batch *batch,
                                               bool is_hidden),
                                 void *visitor);

#endif
