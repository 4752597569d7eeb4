/* Writes a client's flights and fingerprint sets to the journal, and brings them back after a
 * restart. */
#ifndef PROXY_CORE_PRODUCE_LOGBOOK_H
#define PROXY_CORE_PRODUCE_LOGBOOK_H

#include "proxy/core/produce/client.h"

enum logged {
	LOGGED,
	LOGGED_NOT_YET,
	LOGGED_TOO_LARGE,
};

/* These do nothing for a client without a journal. */
enum logged logbook_hold_flight(struct client *client, struct lane *lane);
void logbook_release_flight(struct client *client, struct lane *lane);
void logbook_note_fingerprints(struct client *client, struct fingerprint_set *fingerprints,
                               msec now);
void logbook_mark_fingerprints(struct client *client, const struct fingerprint_set *fingerprints);
/* Flags the connection's first records, by which the next process knows a job that fingerprint sets
 * again. */
void logbook_note_orderly_close(struct client *client, const struct history_conn *conn, msec now);

/* What a journal item says. Its spans lie in the item. */
struct logged_item {
	struct span client;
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
void logbook_read_item(struct span body, struct logged_item *item);
void logbook_read_fingerprints(struct logged_item *item, struct logged_fingerprints *fingerprints);
void logbook_read_entry(struct logged_item *item, struct fingerprint *entry,
                        struct moved_from *moved);
/* Reads all fingerprint sets through, which checks them. Returns how many records they have in the
 * flight. */
int64_t logbook_skip_sets(struct logged_item *item);

#endif
