/*
 * Checksums and hashes the batches of a large request while the rest of it is still arriving, so
 * that little is left to do after its last byte.
 *
 * A precheck decides nothing. It stops at whatever it cannot read, and validate.c goes on from
 * there and gives the verdict.
 */
#ifndef PROXY_CORE_PRODUCE_PRECHECK_H
#define PROXY_CORE_PRODUCE_PRECHECK_H

#include "protocol/api.h"
#include "proxy/core/retry/history.h"

/* How far a batch has been checked. Zeroed, it stands at the batch's start. */
struct precheck {
	size_t position; /* of the batch in its frame */
	size_t summed;   /* how many of the bytes under the batch's CRC `crc` covers */
	uint32_t crc;
	int32_t records; /* that have their fingerprints */
	size_t records_len;
	bool has_undated;
	struct fingerprint_set *fingerprints; /* owned, and not opened */
	size_t total_size;                    /* of it and those before it */
	struct precheck *prev, *next;
};

/* A request of any API, of whose frame only the start has come. */
struct arrival {
	struct history_conn *conn;
	struct span start;
	size_t frame_len;
	msec now;
};

/* `*prechecks` is in the frame's order. It must be dropped before another frame begins. */
void prechecks_advance(struct precheck **prechecks, const struct arrival *arrival);
/* Hands over the precheck for that batch, or else a zeroed one. Batches must come in order. */
struct precheck prechecks_take(struct precheck **prechecks, size_t position,
                               const struct topic_partition *tp);
void prechecks_drop(struct precheck **prechecks);

/* These two take in what is new of `batch`, which may lack its end. */
void precheck_sum(struct precheck *precheck, const struct batch *batch);
/* `reader` must be at the first record. It is left behind the last, or has an error. */
void precheck_hash(struct precheck *precheck, struct batch_reader *reader, uint64_t salt);

#endif
