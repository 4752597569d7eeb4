/*
 * A term is the time for which this instance is one client's home. It belongs to the client's
 * producer, whose judgements wait for the term's first claim and for its takeovers, and whose
 * batches wait for the shard's lease.
 *
 *    new --> claiming --> open --> moved --> lost
 *
 * Any state can end in either of the last two. A moved term finishes its open writes, since their
 * clients still wait for them here. A lost term fails them, since their retries are going to
 * another home. Both still write what has acks=0. The client's next write here gets a new producer.
 */
#ifndef PROXY_RUNTIME_TERM_H
#define PROXY_RUNTIME_TERM_H

#include "proxy/fleet/view.h"
#include "proxy/runtime/takeover_io.h"

#define NO_SHARD (-1)

enum term_state {
	TERM_NEW,
	TERM_CLAIMING,
	TERM_OPEN,
	TERM_MOVED,
	TERM_LOST,
};

/* One worker's terms, and its view of the fleet. */
struct term_table {
	struct fleet_worker fleet_worker;
	struct fleet_view *view; /* NULL until the first */
	struct term *terms;
	bool is_draining;
};

struct term {
	int64_t id;
	struct term_table *table;
	struct producer_io *io;
	enum term_state state;
	int shard;
	unsigned tenure; /* 0 if the client is served without its shard, and so without claims */
	msec opened_at, ended_at;

	struct claim claim; /* the last that has won; without a producer ID if there is none */
	bool has_won, is_fenced;
	msec asked_at; /* for the claim that is under way; or 0 */
	msec won_at, next_renewal;
	msec holds_until; /* a new producer ID is not used before then, unless it is claimed */
	msec replaced_at; /* since when an absorbed record waits for a claim; or 0 */
	struct takeover_table takeovers;
	UT_hash_handle hh;
};

/* NO_SHARD while there is no map. */
int term_table_shard(const struct term_table *table, uint32_t shard_hash);
/* Ends the terms whose shards have left. Call it for each new view. */
void term_table_follow_view(struct term_table *table);
/* The `take_result` callback of its fleet_worker. */
void term_table_take_result(void *claim_request);

struct term *term_new(struct term_table *table, struct producer_io *io);
/* Accepts NULL. */
void term_free(struct term *term);
/* Returns when to call it again if nothing else happens. */
msec term_step(struct term *term, msec now);

MUST_CHECK bool term_may_judge(struct term *term, const struct partition_write *write, msec now);
/* For each step of the sender, since a failed transaction returns its batches later. */
void term_withdraw_if_lost(struct term *term, msec now);
MUST_CHECK bool term_may_send(const struct term *term, msec now);
/* The sender has just been given a producer ID by the cluster. */
void term_note_new_id(struct term *term, msec now);
/* A broker has answered with error 47. */
void term_note_fenced(struct term *term);
void term_note_stored(struct term *term, const struct partition_write *write, msec now);
/* Whether it has something to tell the client's next home, and is worth waiting for. */
bool term_is_busy(const struct term *term, msec now);

#endif
