#include "proxy/core/fleet/claims.h"

#include "proxy/base/memory.h"
#include "proxy/core/record/heap_size.h"

#define CLIENT_SIZE heap_size(sizeof(struct claimed_client))
#define NO_CLAIM (-1)

static void client_free(struct claimed_client *client)
{
	memory_refund(POOL_TABLES, CLIENT_SIZE);
	free(client);
}

void claim_table_clear(struct claim_table *table)
{
	HASH_DESTROY(table->clients, client_free);
}

struct claimed_client *claim_table_find(const struct claim_table *table, struct uuid client)
{
	struct claimed_client *found;

	HASH_FIND(hh, table->clients, &client, sizeof(client), found);
	return found;
}

bool claim_read(struct span bytes, struct claim *claim, struct reason *why)
{
	if (!fleet_message_read(&claim_schema, bytes, NULL, claim, why))
		return false;
	return (claim->producer_id >= 0 && claim->first_epoch >= 0 &&
	        claim->first_epoch < claim->end_epoch) ||
	       fail(why, "it has no producer ID, or no epochs");
}

static bool has_id(const struct predecessor *predecessor, int64_t producer_id)
{
	for (int i = 0; i < predecessor->id_count; i++) {
		if (predecessor->producer_ids[i] == producer_id)
			return true;
	}
	return false;
}

static void set_winner(struct claimed_client *client, const struct claim *claim, int64_t offset)
{
	struct predecessor *predecessor = &client->predecessor;

	if (claim->term != client->winner.term)
		client->owner = NULL;
	if (!has_id(predecessor, claim->producer_id)) {
		memmove(predecessor->producer_ids + 1, predecessor->producer_ids,
		        (FORMER_IDS_MAX - 1) * sizeof(claim->producer_id));
		predecessor->producer_ids[0] = claim->producer_id;
		predecessor->id_count = MIN(predecessor->id_count + 1, FORMER_IDS_MAX);
		client->end_epoch = 0;
	}
	predecessor->was_connected =
	    !claim->expects_no_retry && claim->settled_until <= predecessor->settled_until;
	predecessor->settled_until = claim->settled_until;
	predecessor->expects_no_retry = claim->expects_no_retry;
	client->winner = *claim;
	client->winner_offset = offset;
	client->is_checked = claim->previous == client->last_offset;
}

void claim_table_add(struct claim_table *table, const struct claim *claim, int64_t offset,
                     msec claimed_at)
{
	struct claimed_client *client = claim_table_find(table, claim->client);

	if (client) {
		HASH_DEL(table->clients, client);
	} else {
		client = xcalloc(1, sizeof(*client));
		client->last_offset = NO_CLAIM;
		memory_charge(POOL_TABLES, CLIENT_SIZE);
	}
	if (client->last_offset == NO_CLAIM || claim->previous == client->last_offset)
		set_winner(client, claim, offset);
	if (claim->producer_id == client->winner.producer_id)
		client->end_epoch = (int16_t)MAX(client->end_epoch, claim->end_epoch);
	client->last_offset = offset;
	client->claimed_at = claimed_at;
	HASH_ADD(hh, table->clients, winner.client, sizeof(claim->client), client);
}

void claim_table_tidy(struct claim_table *table, unsigned kept, msec wall)
{
	unsigned count = HASH_COUNT(table->clients);
	struct claimed_client *client, *next;

	HASH_ITER(hh, table->clients, client, next) {
		if (client->claimed_at >= wall - CLAIM_LIFETIME &&
		    (count <= kept || memory_has_room(POOL_TABLES, 0)))
			return;
		/* NOLINTNEXTLINE(clang-analyzer-*): it cannot know that the head has no prev */
		HASH_DEL(table->clients, client);
		client_free(client);
		count--;
	}
}

static enum claim_result inherit(const struct claimed_client *client, struct proposal *proposal)
{
	struct claim *claim = &proposal->claim;

	if (!client)
		return CLAIM_NEEDS_ID;
	proposal->predecessor = client->predecessor;
	if (!client->is_checked || client->end_epoch > INT16_MAX - EPOCHS_PER_TERM)
		return CLAIM_NEEDS_ID;
	claim->producer_id = client->winner.producer_id;
	claim->first_epoch = client->end_epoch;
	claim->end_epoch = (int16_t)(client->end_epoch + EPOCHS_PER_TERM);
	claim->settled_until = client->winner.settled_until;
	return CLAIM_OPEN;
}

static bool is_followed(const struct claimed_client *client, const struct proposal *proposal)
{
	const struct claim *claim = &proposal->claim;

	return client && client->winner.term != claim->term && proposal->kind != CLAIM_FIRST &&
	       (proposal->has_won_before || has_id(&client->predecessor, claim->producer_id));
}

enum claim_result claim_table_judge(const struct claim_table *table, struct proposal *proposal)
{
	struct claim *claim = &proposal->claim;
	const struct claimed_client *client = claim_table_find(table, claim->client);
	bool is_winner = client && client->winner.term == claim->term && client->is_checked;

	/* The winner may be an earlier attempt, with other epochs than the last. */
	if (is_winner && proposal->was_appended && client->winner_offset > claim->previous &&
	    (proposal->kind == CLAIM_FIRST || client->winner.producer_id == claim->producer_id)) {
		*claim = client->winner;
		return CLAIM_WON;
	}
	if (is_followed(client, proposal))
		return CLAIM_LOST;
	claim->previous = client ? client->last_offset : NO_CLAIM;
	if (proposal->kind == CLAIM_FIRST)
		return inherit(client, proposal);
	return proposal->kind == CLAIM_RENEWED && !is_winner ? CLAIM_NEEDS_ID : CLAIM_OPEN;
}
