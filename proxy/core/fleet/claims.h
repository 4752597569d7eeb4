/*
 * Who writes for each client of one shard, and under which producer ID and epochs, as the shard's
 * log shows it.
 *
 * A claim wins if it names the offset of the client's claim just before it. Its writer has then
 * seen all earlier ones, and has chosen epochs above theirs. So two homes never share an epoch, in
 * which a broker would drop one's batch as a repeat of the other's. A reader that cannot check this
 * for the last winner takes a new producer ID.
 */
#ifndef PROXY_CORE_FLEET_CLAIMS_H
#define PROXY_CORE_FLEET_CLAIMS_H

#include "proxy/base/clock.h"
#include "proxy/base/table.h"
#include "proxy/core/fleet/formats.h"

#define EPOCHS_PER_TERM 256
#define CLAIM_RENEWAL (10 * MINUTE)
/* Older claims are ignored. A client that writes has at least two that are younger. */
#define CLAIM_LIFETIME (3 * CLAIM_RENEWAL)
#define FORMER_IDS_MAX 4

/* What a new home needs to know of a client's earlier ones. */
struct predecessor {
	int64_t producer_ids[FORMER_IDS_MAX]; /* newest first */
	int id_count;
	int64_t settled_until;
	bool expects_no_retry;
	bool was_connected; /* the last claim has settled nothing, so the client was at work */
};

struct claimed_client {
	struct claim winner;
	int64_t winner_offset, last_offset;
	bool is_checked;   /* the claim before the winner has been seen, or there was none */
	int16_t end_epoch; /* of all claims to the winner's producer ID, lost ones too */
	struct predecessor predecessor;
	msec claimed_at; /* by the wall clock */
	void *owner;     /* for the table's user; NULL once another term has won */
	UT_hash_handle hh;
};

/* It is empty when zeroed. */
struct claim_table {
	struct claimed_client *clients; /* the longest unclaimed first */
};

void claim_table_clear(struct claim_table *table);
struct claimed_client *claim_table_find(const struct claim_table *table, struct uuid client);

MUST_CHECK bool claim_read(struct span bytes, struct claim *claim, struct reason *why);
/* Feed it the shard's claims in order, with their records' offsets and timestamps. */
void claim_table_add(struct claim_table *table, const struct claim *claim, int64_t offset,
                     msec claimed_at);
/* Forgets what is too old. If memory is short, it forgets the oldest down to `kept` clients. */
void claim_table_tidy(struct claim_table *table, unsigned kept, msec wall);

enum claim_kind {
	CLAIM_FIRST,   /* of a term, which would like its predecessor's producer ID */
	CLAIM_NEW_ID,  /* for a producer ID that the cluster has given to this term */
	CLAIM_RENEWED, /* for the ID and epochs that the term has won before */
};

enum claim_result {
	CLAIM_OPEN, /* it is to be appended */
	CLAIM_WON,
	CLAIM_NEEDS_ID, /* the term may go on, but only under a new producer ID */
	CLAIM_LOST,     /* another term has followed this one */
	CLAIM_DROPPED,  /* the shard has left this instance */
};

/* A claim that a term wants to win. */
struct proposal {
	enum claim_kind kind;
	bool has_won_before;
	struct claim claim;
	bool was_appended;              /* or may have been */
	struct predecessor predecessor; /* is filled in for CLAIM_FIRST */
};

/*
 * Completes the claim for the next append, or says what has become of it. Call it again after each
 * append, once the table has been read to its end.
 */
enum claim_result claim_table_judge(const struct claim_table *table, struct proposal *proposal);

#endif
