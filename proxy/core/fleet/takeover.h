/*
 * Finds out what a client's earlier homes have stored in one partition, so that the new home
 * recognises its retries. A takeover does no I/O: the owner sends the request that its phase calls
 * for, and feeds it the response.
 *
 *    idle --> end --> describe --> find --> read --> idle
 *                        ^                   |
 *                        +-------------------+   the last batch is not replicated yet
 *
 * The leader says which sequence of the earlier homes it has stored last, and the log is read up to
 * that. Those homes can go on writing until this one's first batch has fenced them, so the check is
 * repeated before each judgement until then. The offsets before that batch are read last.
 */
#ifndef PROXY_CORE_FLEET_TAKEOVER_H
#define PROXY_CORE_FLEET_TAKEOVER_H

#include "protocol/messages/fetch.h"
#include "protocol/messages/routed.h"
#include "proxy/core/fleet/claims.h"
#include "proxy/core/fleet/recovered_batch.h"

#define TAKEOVER_BYTES_MAX (64 * MIB)

enum takeover_phase {
	TAKEOVER_IDLE,
	TAKEOVER_END,      /* ListOffsets, for the latest */
	TAKEOVER_DESCRIBE, /* DescribeProducers */
	TAKEOVER_FIND,     /* ListOffsets, for `finding` */
	TAKEOVER_READ,     /* Fetch from `to`, until the last batches have been seen */
	TAKEOVER_EXTEND,   /* Fetch from `position`, up to `from` */
	TAKEOVER_GAP,      /* Fetch from `to`, up to `fence` */
};

/* What all of a client's takeovers have in common. */
struct takeover_setup {
	struct predecessor predecessor;
	struct producer_seq own; /* the new home's first; its epochs are not the predecessor's */
	msec patience, retry_window;
};

/* The last batch of one earlier producer ID. A place is an epoch and a sequence in one number. */
struct last_batch {
	int64_t place, seen_place; /* each -1 if there is none */
	int64_t judged_place; /* a later batch has come too late for the records that are judged */
	int64_t timestamp;
};

struct takeover {
	const struct takeover_setup *setup;
	struct recovery_rules rules;
	enum takeover_phase phase;
	msec not_before;     /* for the phase's request */
	const char *failure; /* once set, nothing more is read */

	/* What the records that wait for the check call for. */
	bool by_content;
	int64_t oldest_timestamp;

	bool has_judged;
	struct last_batch last[FORMER_IDS_MAX];
	msec began_at, described_at, checked_at, deadline; /* of the latest check */
	int64_t end;
	int64_t described_end; /* below it, the earlier homes have nothing later than `last` */
	int64_t fence;         /* the offset of this home's first batch, or -1 */
	int64_t from, to;      /* the offsets that were read; -1 at first */
	int64_t covered_since; /* the timestamp that `from` was found for */
	int64_t finding, found, position;
	size_t bytes_read;

	/* For the owner to count and clear. */
	int64_t recovered_records, late_batches;
};

void takeover_init(struct takeover *takeover, const struct takeover_setup *setup,
                   const struct recovery_rules *rules);
/* Whether records like the set's could be absorbed for what the predecessor has stored. */
bool takeover_is_needed(const struct takeover_setup *setup, const struct fingerprint_set *set);
/* Whether the set may be judged now. If not, a check is under way. */
MUST_CHECK bool takeover_allows(struct takeover *takeover, const struct fingerprint_set *set,
                                msec now);
/* No record that was judged is on its way to the log. */
void takeover_note_nothing_to_write(struct takeover *takeover);
/* Whether an earlier home has stored a record whose answer may not have reached the client. */
bool takeover_has_unsettled(const struct takeover *takeover);
/* This home has stored a batch at that offset, which may be OFFSET_UNKNOWN. */
void takeover_note_stored(struct takeover *takeover, int64_t offset, msec now);

/* The timestamp or offset for the phase's request. */
int64_t takeover_argument(const struct takeover *takeover);
void takeover_take_offset(struct takeover *takeover, int64_t offset, msec now);
void takeover_take_producers(struct takeover *takeover, const struct active_producers *producers,
                             msec now);
void takeover_take_records(struct takeover *takeover, const struct fetched_partition *fetched,
                           msec now, msec wall);
void takeover_take_error(struct takeover *takeover, int16_t error, msec now);
/* Ends the check, since no record waits for it. Any open request must be cancelled. */
void takeover_pause(struct takeover *takeover);
/* Gives up if the check is past its deadline. Any open request must then be cancelled. */
void takeover_check_deadline(struct takeover *takeover, msec now);

#endif
