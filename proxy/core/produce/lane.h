/*
 * One client's way into one partition: a queue of record sets, and at most one batch, the flight,
 * that a broker may have seen. The rules that keep records from being lost or repeated are in
 * lane.c.
 */
#ifndef PROXY_CORE_PRODUCE_LANE_H
#define PROXY_CORE_PRODUCE_LANE_H

#include "proxy/base/table.h"
#include "proxy/core/journal/journal.h"
#include "proxy/core/produce/producer_ids.h"
#include "proxy/core/record/record_set.h"

/* Just under Kafka's default max.message.bytes. */
#define MERGE_BYTES ((size_t)1000000)

struct flight {
	struct payload payload; /* none on a detour, where the record sets go as they are */
	size_t len;
	struct record_set *record_sets;
	int32_t set_count, count;
	bool has_seq;    /* its bytes are final, and must go again as they are */
	bool unknown;    /* some attempt under this sequence may have been stored */
	bool journalled; /* the journal has it under this sequence */
	bool inherited; /* from an earlier process; its record sets have no payloads of their own */
	struct journal_slot slot;
	msec newest_arrival, sent_at;
	int failures;
	int64_t log_end; /* before its first attempt under this sequence; 0 if unknown */
};

/* The producer ID from which a writer's lanes take their sequences. */
struct identity {
	int64_t producer_id;
	/* Higher than the epoch of any lane that was dropped, whose sequences are forgotten. */
	int16_t first_epoch;
};

enum screening {
	SCREEN_WRITE, /* perhaps with fewer records than it had */
	SCREEN_WAIT,
	SCREEN_DONE, /* nothing of it needs writing */
};

struct lane;

struct lane_hooks {
	/* Sees record sets in order, just before they would join a flight, and perhaps more than
	 * once. */
	enum screening (*screen)(void *owner, struct record_set *record_set, msec now);
	/* Journals a flight that has a new sequence. False if that has to wait. */
	bool (*slot)(void *owner, struct lane *lane);
	/* The flight will not go again under that sequence. If it was stored, its record sets have
	 * settled.
	 */
	void (*release)(void *owner, struct lane *lane);
	/* The lane is done with the record set. This may put record sets at the front of the same
	 * lane. */
	void (*settled)(void *owner, struct record_set *record_set, const struct outcome *outcome,
	                msec now);
	/* The partition takes no producer ID, so retries can repeat records there. */
	void (*degraded)(void *owner, const struct topic_partition *tp);
	/*
	 * The topic's ID has changed, so what was stored in the partition is gone. This comes
	 * before the lane screens another record set. It may be NULL.
	 */
	void (*recreated)(void *owner, const struct topic_partition *tp);
};

/* What a writer's lanes have in common. */
struct lane_context {
	struct identity identity;
	msec delivery_timeout;
	const struct lane_hooks *hooks;
	void *owner;
	struct producer_ids *producer_ids; /* shared with other writers; may be NULL */
};

struct lane {
	struct lane_context *context;
	struct record_set *queue;
	int32_t queued_sets;
	size_t queued_bytes;
	struct flight flight;
	struct producer_seq seq; /* of the flight, or else of the next one */
	bool seq_is_inherited;   /* an earlier process chose it, and may have gone on further */
	bool plain;              /* the topic's format has no producer IDs */

	/* What it knows of its partition. */
	struct uuid topic_id; /* zero if unknown */
	bool create_time;     /* an append was answered without a log append time */
	int64_t next_offset;  /* after its last batch */
	msec log_end_at;      /* when it was last told the log's end */
	msec doubted_at;      /* when it last had a reason to think the topic new */

	bool nearby; /* its last round trip was short */

	/* Limits of a merge, lowered when one is refused. */
	int32_t merge_sets;
	size_t merge_bytes;

	/* The rest belongs to the writer. */
	struct lane **list, *prev, *next;
	msec not_before, wake_at, idle_since;
	int32_t refill_sets;
	int16_t last_error;   /* for the operator */
	bool awaits_topic_id; /* likewise */
	UT_hash_handle hh;
	struct topic_partition tp;
};

/* The lanes keep the sequences of their flights, and take a new producer ID for the next ones. */
void identity_drop(struct lane_context *context);

void lane_init(struct lane *lane, struct lane_context *context, const struct topic_partition *tp);
/* For a lane without work that is about to be freed. */
void lane_retire(struct lane *lane);

/* Gives a new lane the unsettled flight of an earlier process, to send ahead of all else. */
void lane_inherit(struct lane *lane, const struct flight *flight, struct producer_seq seq);

/* Takes the ID that the topic has now. Not for a lane whose flight is on the wire. */
void lane_set_topic_id(struct lane *lane, struct uuid topic_id);
/* Takes the answer to the question of collision_needs_log_end(). */
void lane_set_log_end(struct lane *lane, int64_t log_end, msec now);

void lane_append(struct lane *lane, struct record_set *record_set);
void lane_prepend(struct lane *lane, struct record_set *record_set);
bool lane_has_work(const struct lane *lane);

/* Abandons what is past delivery.timeout. Not for a lane whose flight is on the wire. */
void lane_expire(struct lane *lane, msec now);
/* Fails all its work, which no broker would take. Not for a lane whose flight is on the wire. */
void lane_fail(struct lane *lane, const struct outcome *outcome, msec now);

/* Settles record sets at the front that need no broker. True if something can be sent now. */
bool lane_screen(struct lane *lane, msec now);

/* The record set that is next to go, and its detour. The lane must have work. */
const struct record_set *lane_front(const struct lane *lane);
int32_t lane_detour(const struct lane *lane);
/* Whether lane_prepare() would sequence with a producer ID that the lane has not used yet. */
bool lane_takes_identity(const struct lane *lane);
/* Whether lane_prepare() would need a producer ID that the writer does not have. */
bool lane_needs_identity(const struct lane *lane);
/* Makes the flight ready to send. False if that has to wait. */
MUST_CHECK bool lane_prepare(struct lane *lane, msec now);

/*
 * Takes the broker's answer; a broken link is ERR_NETWORK_EXCEPTION. True if it must go again.
 * A success that speaks of another producer's batch becomes ERR_DUPLICATE_SEQUENCE_NUMBER.
 */
bool lane_answered(struct lane *lane, struct outcome *answer, msec now);

bool error_is_permanent(int16_t error);

#endif
