/*
 * A record set on its way through history, journal and writer. The order of those steps is what
 * makes a crash safe: a flight is journalled before it is sent, its fingerprint sets are noted
 * before it is released, and a fingerprint set is marked before its success leaves.
 */
#ifndef PROXY_CORE_PRODUCE_SHARE_H
#define PROXY_CORE_PRODUCE_SHARE_H

#include "proxy/core/produce/client.h"

struct share {
	struct record_set record_set;
	struct fingerprint_set
	    *fingerprints;     /* NULL once it is retired, or if the records were refused */
	struct ticket *ticket; /* NULL for one from the journal, which frees itself */
	struct span topic;
	int32_t partition;
	struct produced_partition *result;
	char *message;
	struct gate *gate;                /* if it is a link's output */
	const struct topic_config *rules; /* may be NULL */
	struct reservations *reservations;
	ARRAY_OF(uint64_t) traced;
	bool is_routed, identified, screened, settled;
	struct slices *slices; /* while it goes in slices */
	struct share *whole;   /* of a slice, whose result it shares */
	struct share *prev, *next;
};

extern const struct lane_hooks share_hooks;

/* May free the share. */
void share_settle(struct client *client, struct share *share, const struct outcome *written,
                  msec now);
/* The share's answer is about to leave or, without `delivered`, never will. */
void share_answered(struct client *client, struct share *share, bool delivered, msec now);

/* For the modules of a client alone. The last may free the share. */
bool origin_is_swamped(const struct origin *origin);
void origin_free_if_done(struct origin *origin);
struct share *ticket_add_share(struct ticket *ticket, struct span topic,
                               struct produced_partition *result);
void ticket_share_settled(struct share *share, const struct outcome *outcome);

#endif
