#include "proxy/runtime/term.h"

#include "protocol/errors.h"
#include "proxy/base/log.h"
#include "proxy/config/fleet.h"
#include "proxy/core/produce/partition_write.h"
#include "proxy/runtime/producer_table.h"

/* An ID that is not claimed yet costs duplicates only if the instance dies in that moment. */
#define NEW_ID_WAIT SECOND
/* Longer than from one step of a term to the next. */
#define UNCLAIMED_SHOWS (2 * SECOND)
#define RENEWAL_INTERVAL_MIN ((msec)250)
/* A client retries within this time of a connection's failure. */
#define RETRY_DUE MINUTE

static struct fleet *fleet_of(const struct term *term)
{
	return term->table->fleet_worker.fleet;
}

static struct sender *sender_of(const struct term *term)
{
	return &term->io->producer.sender;
}

static const struct shard_view *shard_of(const struct term *term)
{
	return &term->table->view->shards.items[term->shard];
}

static bool makes_claims(const struct term *term)
{
	return term->tenure > 0 && term->state <= TERM_OPEN;
}

static void wake(struct term *term)
{
	sender_wake_delayed(sender_of(term));
	producer_io_wake(&term->io->producer);
}

int term_table_shard(const struct term_table *table, uint32_t shard_hash)
{
	int32_t count = table->view ? table->view->shards.count : 0;

	return count > 0 ? (int)(shard_hash % (uint32_t)count) : NO_SHARD;
}

static int find_shard(const struct term *term)
{
	return term_table_shard(term->table, fleet_shard_hash(fleet_of(term), term->io->key));
}

struct term *term_new(struct term_table *table, struct producer_io *io)
{
	const struct config *config = io->table->upstream->config;
	struct term *term = xcalloc(1, sizeof(*term));

	*term = (struct term){.id = (int64_t)random_seed(), .table = table, .io = io};
	term->shard = find_shard(term);
	if (term->shard != NO_SHARD && shard_of(term)->role != SHARD_ELSEWHERE)
		term->tenure = shard_of(term)->tenure;
	term->state = term->tenure ? TERM_NEW : TERM_OPEN;
	term->claim = (struct claim){.client = fleet_client_hash(fleet_of(term), io->key),
	                             .term = term->id,
	                             .producer_id = NO_PRODUCER_ID};
	term->takeovers =
	    (struct takeover_table){.io = io,
	                            .setup = {.own = NO_PRODUCER_SEQ,
	                                      .patience = fleet_config_patience(&config->fleet),
	                                      .retry_window = config->proxy.retry_window}};
	memory_charge(POOL_TABLES, heap_size(sizeof(*term)));
	HASH_ADD(hh, table->terms, id, sizeof(term->id), term);
	return term;
}

void term_free(struct term *term)
{
	if (!term)
		return;
	takeover_table_clear(&term->takeovers);
	/* NOLINTNEXTLINE(clang-analyzer-*): it cannot know that the head has no prev */
	HASH_DEL(term->table->terms, term);
	memory_refund(POOL_TABLES, heap_size(sizeof(*term)));
	free(term);
}

/* --- The end of a term --- */

void term_withdraw_if_lost(struct term *term, msec now)
{
	struct outcome outcome = outcome_of(ERR_NOT_LEADER_OR_FOLLOWER);

	outcome.message = span_of("the client has another home now");
	if (term->state == TERM_LOST)
		sender_withdraw_all(sender_of(term), &outcome, now);
}

static void end(struct term *term, enum term_state state)
{
	if (term->state < TERM_MOVED)
		producer_table_set_aside(term->io);
	term->state = state;
	term->ended_at = clock_now();
	term->holds_until = 0;
	term_withdraw_if_lost(term, clock_now());
	if (state == TERM_LOST)
		takeover_table_clear(&term->takeovers);
	wake(term);
}

static bool is_awaited(const struct producer *producer)
{
	const struct produce_op *op = producer->ops;

	while (op && op->released)
		op = op->next;
	return op;
}

/* A client whose connection has failed sends its open writes to its new home. */
static bool may_finish(const struct term *term)
{
	const struct producer *producer = &term->io->producer;

	return !term->is_fenced && (producer->failed_at < term->ended_at || is_awaited(producer));
}

static bool is_claimed(const struct term *term)
{
	return term->state == TERM_OPEN && term->has_won && !term->holds_until;
}

static void follow_view(struct term *term)
{
	if (term->tenure == 0) {
		term->shard = find_shard(term);
		if (term->shard != NO_SHARD && shard_of(term)->role != SHARD_ELSEWHERE)
			end(term, TERM_MOVED);
	} else if (shard_of(term)->role == SHARD_ELSEWHERE ||
	           shard_of(term)->tenure != term->tenure) {
		/* Unclaimed, it would miss retries, and the next home would miss its writes. */
		bool has_moved = shard_of(term)->released == term->tenure && is_claimed(term);

		end(term, has_moved ? TERM_MOVED : TERM_LOST);
	} else if (shard_of(term)->role == SHARD_RELEASING) {
		producer_io_wake(&term->io->producer);
	}
}

void term_table_follow_view(struct term_table *table)
{
	for (struct term *term = table->terms; term; term = term->hh.next) {
		if (term->state <= TERM_OPEN)
			follow_view(term);
	}
}

/* --- Claims --- */

static void ask(struct term *term, enum claim_kind kind, struct claim claim, msec now)
{
	struct claim_request *request = xcalloc(1, sizeof(*request));

	*request = (struct claim_request){
	    .worker = &term->table->fleet_worker,
	    .shard = term->shard,
	    .tenure = term->tenure,
	    .proposal = {.kind = kind, .has_won_before = term->has_won, .claim = claim}};
	term->asked_at = now;
	fleet_claim(request);
}

static void open_term(struct term *term, msec now)
{
	term->state = TERM_OPEN;
	term->opened_at = now;
	wake(term);
}

/* If the claim was slow, the term may have begun under an ID of its own, which it then keeps. */
static void take_first(struct term *term, const struct claim_request *request, msec now)
{
	const struct claim *claim = &request->proposal.claim;
	struct takeover_setup *setup = &term->takeovers.setup;

	setup->predecessor = request->proposal.predecessor;
	term->takeovers.found_unsettled = setup->predecessor.was_connected;
	term->claim.settled_until = setup->predecessor.settled_until;
	if (request->result == CLAIM_WON && term->state == TERM_CLAIMING) {
		setup->own = (struct producer_seq){claim->producer_id, claim->first_epoch};
		sender_set_epochs(
		    sender_of(term),
		    (struct assigned_id){claim->producer_id, claim->first_epoch, claim->end_epoch});
		log_info("%s goes on as producer ID %lld, from epoch %d",
		         producer_io_format(term->io).text, (long long)claim->producer_id,
		         claim->first_epoch);
	}
	open_term(term, now);
}

static void take_result(struct term *term, const struct claim_request *request, msec now)
{
	struct partition_queue_context *context = &sender_of(term)->context;
	const struct claim *claim = &request->proposal.claim;

	if (request->proposal.kind == CLAIM_FIRST) {
		take_first(term, request, now);
	} else if (request->result == CLAIM_NEEDS_ID) {
		if (context->assigned_id.producer_id == claim->producer_id)
			partition_queue_context_drop_id(context);
		term->claim.producer_id = NO_PRODUCER_ID;
	}
	if (request->result != CLAIM_WON)
		return;
	term->claim = *claim;
	term->has_won = true;
	term->won_at = now;
	if (term->replaced_at) {
		term->replaced_at = 0;
		wake(term);
	}
	if (term->holds_until && context->assigned_id.producer_id == claim->producer_id) {
		term->holds_until = 0;
		term->is_fenced = false;
		wake(term);
	}
}

void term_table_take_result(void *claim_request)
{
	struct claim_request *request = claim_request;
	const struct term_table *table =
	    CONTAINER_OF(request->worker, struct term_table, fleet_worker);
	struct term *term;

	HASH_FIND(hh, table->terms, &request->proposal.claim.term, sizeof(term->id), term);
	if (term && !request->is_notice)
		term->asked_at = 0;
	if (term && makes_claims(term) && request->result == CLAIM_LOST) {
		log_warning("%s: another instance has claimed it",
		            producer_io_format(term->io).text);
		end(term, TERM_LOST);
	} else if (term && makes_claims(term) && request->result != CLAIM_DROPPED) {
		take_result(term, request, clock_now());
		producer_io_wake(&term->io->producer);
	}
	free(request);
}

/* The last home's connections count as failed, and their client may not have noticed yet. */
static bool is_settled(const struct term *term, msec now)
{
	const struct producer *producer = &term->io->producer;
	msec failed_at =
	    MAX(producer->failed_at, term->takeovers.found_unsettled ? term->opened_at : 0);

	return producer->sources == 0 && !sender_busy(&producer->sender) &&
	       now - failed_at >= RETRY_DUE && history_unacked(&producer->history) == 0;
}

/*
 * The log does not show where a client's connections began and ended. So the claim tells the next
 * home which records have had their answers, or it would take a job's second run for a retry.
 */
static struct claim renewed_claim(const struct term *term, msec now)
{
	const struct producer *producer = &term->io->producer;
	struct claim claim = term->claim;

	claim.settled_until = MAX(claim.settled_until, producer->history.replaced_timestamp);
	claim.expects_no_retry = history_is_pool(&producer->history, now);
	if (!claim.expects_no_retry && is_settled(term, now)) {
		claim.settled_until = MAX(claim.settled_until, producer->history.newest_timestamp);
		claim.expects_no_retry = shard_of(term)->role == SHARD_RELEASING;
	}
	return claim;
}

static bool has_news(const struct term *term, const struct claim *claim)
{
	return claim->producer_id != NO_PRODUCER_ID &&
	       (claim->settled_until != term->claim.settled_until ||
	        claim->expects_no_retry != term->claim.expects_no_retry);
}

static msec renew(struct term *term, msec now)
{
	int64_t producer_id = sender_of(term)->context.assigned_id.producer_id;
	struct claim claim = renewed_claim(term, now);
	bool is_urgent = term->table->is_draining || shard_of(term)->role == SHARD_RELEASING ||
	                 term->replaced_at;
	bool is_old = now - term->won_at >= CLAIM_RENEWAL && term->io->producer.history.sets &&
	              claim.producer_id != NO_PRODUCER_ID;

	if (producer_id != NO_PRODUCER_ID && producer_id != claim.producer_id) {
		claim.producer_id = producer_id;
		claim.first_epoch = 0;
		claim.end_epoch = EPOCHS_PER_TERM;
		ask(term, CLAIM_NEW_ID, claim, now);
	} else if (has_news(term, &claim) && now < term->next_renewal && !is_urgent) {
		return term->next_renewal;
	} else if (has_news(term, &claim) || is_old) {
		term->next_renewal = now + RENEWAL_INTERVAL_MIN;
		ask(term, CLAIM_RENEWED, claim, now);
	}
	return NEVER;
}

static msec await_first_claim(struct term *term, msec now)
{
	msec deadline = term->opened_at + term->takeovers.setup.patience;

	if (now < deadline)
		return deadline;
	log_warning("%s: its claim has not gone through in time, so a retry of what its last home "
	            "wrote is written again",
	            producer_io_format(term->io).text);
	counters_degraded(term->io->table->counters, DEGRADED_TAKEOVER_INCOMPLETE,
	                  now + DEGRADED_LASTS);
	open_term(term, now);
	return NEVER;
}

msec term_step(struct term *term, msec now)
{
	struct takeover_setup *setup = &term->takeovers.setup;

	if (term->state == TERM_MOVED && !may_finish(term))
		end(term, TERM_LOST);
	if (term->holds_until && now >= term->holds_until)
		counters_degraded(term->io->table->counters, DEGRADED_FLEET_UNREACHABLE,
		                  now + UNCLAIMED_SHOWS);
	if (term->state == TERM_CLAIMING)
		return await_first_claim(term, now);
	if (setup->predecessor.id_count > 0 && now - term->opened_at > setup->retry_window)
		takeover_table_clear(&term->takeovers);
	return term->state == TERM_OPEN && term->tenure && !term->asked_at ? renew(term, now)
	                                                                   : NEVER;
}

bool term_is_busy(const struct term *term, msec now)
{
	if (!makes_claims(term) || term->asked_at)
		return makes_claims(term) && now - term->asked_at < NEW_ID_WAIT;

	struct claim claim = renewed_claim(term, now);
	return has_news(term, &claim);
}

/* --- The producer's questions --- */

/*
 * A record that has taken the place of an unacknowledged one may be no retry. The real retry must
 * then be written, by the next home too, which would find the original in the log. So the claim
 * settles the original before the success leaves.
 */
static bool may_absorb(struct term *term, msec now)
{
	if (!makes_claims(term) ||
	    term->io->producer.history.replaced_timestamp <= term->claim.settled_until)
		return true;
	if (!term->replaced_at)
		term->replaced_at = now;
	return now - term->replaced_at >= term->takeovers.setup.patience;
}

bool term_may_judge(struct term *term, const struct partition_write *write, msec now)
{
	if (write->fingerprints->judged)
		return write->fingerprints->absorbed == 0 || may_absorb(term, now);
	if (term->state == TERM_NEW) {
		term->state = TERM_CLAIMING;
		term->opened_at = now;
		ask(term, CLAIM_FIRST, term->claim, now);
	}
	return term->state != TERM_CLAIMING && takeover_table_allows(&term->takeovers, write, now);
}

bool term_may_send(const struct term *term, msec now)
{
	if (term->state == TERM_MOVED)
		return may_finish(term);
	return !makes_claims(term) ||
	       (now >= term->holds_until && fleet_has_lease(fleet_of(term), term->shard, now));
}

/* After error 47, the claim is also how the term finds out whether it has been followed. */
void term_note_new_id(struct term *term, msec now)
{
	struct assigned_id id = {sender_of(term)->context.assigned_id.producer_id, 0,
	                         EPOCHS_PER_TERM};

	if (!makes_claims(term))
		return;
	sender_set_epochs(sender_of(term), id);
	term->holds_until = now + (term->is_fenced ? term->takeovers.setup.patience : NEW_ID_WAIT);
}

void term_note_fenced(struct term *term)
{
	term->is_fenced = true;
}

void term_note_stored(struct term *term, const struct partition_write *write, msec now)
{
	if (write->deduped && write->queue)
		takeover_table_note_stored(&term->takeovers, write->queue, now);
}
