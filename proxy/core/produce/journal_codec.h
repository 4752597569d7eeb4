/* Writes a client's in-flight batches and fingerprint sets to the journal, and brings them back
 * after a restart. */
#ifndef PROXY_CORE_PRODUCE_JOURNAL_CODEC_H
#define PROXY_CORE_PRODUCE_JOURNAL_CODEC_H

#include "proxy/core/produce/producer.h"

enum put_result {
	PUT_DONE,
	PUT_LATER,
	PUT_TOO_LARGE,
};

/* These do nothing for a client without a journal. */
enum put_result journal_codec_put_batch(struct producer *producer, struct partition_queue *queue);
void journal_codec_release_batch(struct producer *producer, struct partition_queue *queue);
void journal_codec_append_fingerprints(struct producer *producer,
                                       struct fingerprint_set *fingerprints, msec now);
void journal_codec_set_acked(struct producer *producer, const struct fingerprint_set *fingerprints);
/* Flags the connection's first records, by which the next process knows a job that fingerprint sets
 * again. */
void journal_codec_append_orderly_close(struct producer *producer, const struct history_conn *conn,
                                        msec now);

/* What a journal item says. Its spans lie in the item. */
struct logged_item {
	struct span producer;
	struct topic_partition tp;
	int32_t set_count;
	struct cursor in; /* at the first fingerprint set; after the last, at a flight's batch */
};

struct logged_fingerprints {
	uint64_t serial;
	int32_t written;   /* how many records it has in its flight */
	bool acknowledged; /* in a flight, by acks=0 */
	int32_t count;
};

/* Failures show in item->in. Each fingerprint set is followed by `count` entries. */
void journal_codec_read_item(struct span body, struct logged_item *item);
void journal_codec_read_fingerprints(struct logged_item *item,
                                     struct logged_fingerprints *fingerprints);
void journal_codec_read_entry(struct logged_item *item, struct fingerprint *entry,
                              struct moved_from *moved);
/* Reads all fingerprint sets through, which checks them. Returns how many records they have in the
 * flight. */
int64_t journal_codec_skip_sets(struct logged_item *item);

#endif
