/*
 * Encodes and decodes the bodies of journal items. An item has a heading, which names the producer
 * and the partition, and then fingerprint sets. A ring item has one set. The item of an in-flight
 * batch has one for each of its record sets, followed by the batch itself.
 */
#ifndef PROXY_CORE_PRODUCE_JOURNAL_CODEC_H
#define PROXY_CORE_PRODUCE_JOURNAL_CODEC_H

#include "proxy/core/produce/producer.h"

enum put_result {
	PUT_DONE,
	PUT_LATER,
	PUT_TOO_LARGE,
};

/* The functions that write do nothing for a producer without a journal. */
enum put_result journal_codec_put_batch(struct producer *producer,
                                        const struct partition_queue *queue,
                                        struct inflight_batch *inflight);
void journal_codec_release_batch(struct producer *producer, struct inflight_batch *inflight);
void journal_codec_append_fingerprints(struct producer *producer,
                                       struct fingerprint_set *fingerprints, msec now);
void journal_codec_set_acked(struct producer *producer, const struct fingerprint_set *fingerprints);
/*
 * Flags the connection's first records in the journal. If the next process sees them again, it
 * knows that a job is being rerun, and does not take its records for retries.
 */
void journal_codec_append_orderly_close(struct producer *producer, const struct history_conn *conn,
                                        msec now);

/* A decoded heading. Its spans point into the item's body. */
struct logged_item {
	struct span producer;
	struct topic_partition tp;
	int32_t set_count;
	struct cursor in; /* at the next fingerprint set, or at the batch after the last set */
};

struct logged_fingerprints {
	uint64_t serial;
	int32_t written;   /* how many of the batch's records are this set's */
	bool acknowledged; /* before the batch was sent, as with acks=0 */
	int32_t count;
};

/* Failures show in item->in. Each fingerprint set is followed by `count` entries. */
void journal_codec_read_item(struct span body, struct logged_item *item);
void journal_codec_read_fingerprints(struct logged_item *item,
                                     struct logged_fingerprints *fingerprints);
void journal_codec_read_entry(struct logged_item *item, struct fingerprint *entry,
                              struct moved_from *moved);
/* These check and skip one fingerprint set, or all. */
struct logged_fingerprints journal_codec_skip_set(struct logged_item *item);
void journal_codec_skip_sets(struct logged_item *item);

#endif
