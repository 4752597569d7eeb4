#include "proxy/core/produce/sequences.h"

#include "proxy/core/record/heap_size.h"

#define STATE_SIZE heap_size(sizeof(struct sequence_state))
/* A client keeps this many states even when memory is short. */
#define STATES_GUARANTEED 1024

/* --- The table --- */

static unsigned key_size(const struct sequence_key *key)
{
	return offsetof(struct sequence_key, tp) + topic_partition_size(&key->tp);
}

struct sequence_state *sequences_find(const struct sequences *sequences,
                                      const struct sequence_key *key)
{
	struct sequence_state *state;

	HASH_FIND(hh, sequences->states, key, key_size(key), state);
	return state;
}

static void state_free(struct sequence_state *state)
{
	memory_refund(POOL_TABLES, STATE_SIZE);
	free(state);
}

static void unlist(struct sequences *sequences, struct sequence_state *state)
{
	/* NOLINTNEXTLINE(clang-analyzer-*): it cannot know that the head has no prev */
	HASH_DEL(sequences->states, state);
}

static bool is_crowded(const struct sequences *sequences)
{
	unsigned count = HASH_COUNT(sequences->states);

	return count >= SEQUENCE_STATES_MAX ||
	       (count >= STATES_GUARANTEED && !memory_has_room(POOL_TABLES, 0));
}

void sequences_expire(struct sequences *sequences, msec before)
{
	struct sequence_state *state, *next;

	HASH_ITER(hh, sequences->states, state, next) {
		if (state->used_at >= before && !is_crowded(sequences))
			return;
		if (state->open_batches == 0) {
			unlist(sequences, state);
			state_free(state);
		}
	}
}

struct sequence_state *sequences_get(struct sequences *sequences, const struct sequence_key *key,
                                     bool is_adopted, msec now)
{
	struct sequence_state *state = sequences_find(sequences, key);

	if (state && now - state->used_at < SECOND)
		return state;
	if (state) {
		unlist(sequences, state);
	} else {
		state = xcalloc(1, sizeof(*state));
		*state = (struct sequence_state){.is_adopted = is_adopted, .key = *key};
		memory_charge(POOL_TABLES, STATE_SIZE);
	}
	state->used_at = now;
	HASH_ADD(hh, sequences->states, key, key_size(key), state);
	return state;
}

void sequences_free(struct sequences *sequences)
{
	HASH_DESTROY(sequences->states, state_free);
}

/* --- Batches --- */

/* Sequences wrap, so "before" means by less than half their range. */
static bool is_before(int32_t a, int32_t b)
{
	uint32_t distance = ((uint32_t)b - (uint32_t)a) & INT32_MAX;

	return distance > 0 && distance <= INT32_MAX / 2;
}

static void begin_at(struct sequence_state *state, struct producer_seq seq)
{
	state->has_begun = true;
	state->epoch = seq.epoch;
	state->next = seq.sequence;
	state->batch_count = 0;
}

struct adopted_batch sequences_take_batch(struct sequences *sequences,
                                          const struct topic_partition *tp,
                                          const struct batch *batch, int64_t connection, msec now)
{
	struct sequence_key key = {batch->seq.producer_id, *tp};
	struct sequence_state *state = sequences_get(sequences, &key, true, now);

	if (!state->has_begun || connection > state->connection) {
		state->connection = connection;
		state->first = batch->seq;
	}
	if (!state->has_begun) {
		begin_at(state, batch->seq);
		state->doubts = BATCHES_REMEMBERED;
	}
	state->open_batches++;
	return (struct adopted_batch){state, batch->seq, batch->count, connection};
}

static struct remembered_batch *find_batch(const struct adopted_batch *batch)
{
	struct sequence_state *state = batch->state;

	for (int i = 0; batch->seq.epoch == state->epoch && i < state->batch_count; i++) {
		if (state->batches[i].sequence == batch->seq.sequence &&
		    state->batches[i].count == batch->count)
			return &state->batches[i];
	}
	return NULL;
}

/* A client begins a connection with its oldest open batch. */
static bool resumes_ahead(const struct adopted_batch *batch)
{
	const struct sequence_state *state = batch->state;

	return batch->connection == state->connection && batch->seq.epoch == state->first.epoch &&
	       batch->seq.sequence == state->first.sequence &&
	       (batch->seq.epoch > state->epoch || is_before(state->next, batch->seq.sequence));
}

static void take(struct adopted_batch *batch)
{
	struct sequence_state *state = batch->state;

	if (state->batch_count == BATCHES_REMEMBERED)
		memmove(state->batches, state->batches + 1,
		        (size_t)--state->batch_count * sizeof(*state->batches));
	state->batches[state->batch_count++] =
	    (struct remembered_batch){batch->seq.sequence, batch->count};
	state->next = sequence_after(batch->seq.sequence, batch->count);
	batch->is_taken = true;
	batch->is_doubtful = state->doubts > 0;
	state->doubts -= batch->is_doubtful;
}

/* Whether no earlier batch has failed since this one was taken. */
static bool still_counts(const struct adopted_batch *batch)
{
	return batch->seq.epoch != batch->state->epoch ||
	       is_before(batch->seq.sequence, batch->state->next);
}

enum sequence_verdict adopted_batch_judge(struct adopted_batch *batch)
{
	struct sequence_state *state = batch->state;
	const struct remembered_batch *original = find_batch(batch);

	if (batch->is_taken)
		return still_counts(batch) ? SEQUENCE_NEXT : SEQUENCE_OUT_OF_ORDER;
	if (batch->seq.epoch < state->epoch)
		return SEQUENCE_OLD_EPOCH;
	if (original)
		return original->is_stored ? SEQUENCE_STORED : SEQUENCE_OPEN;
	if (resumes_ahead(batch) || (batch->seq.epoch > state->epoch && batch->seq.sequence == 0))
		begin_at(state, batch->seq);
	if (batch->seq.epoch != state->epoch || batch->seq.sequence != state->next)
		return SEQUENCE_OUT_OF_ORDER;
	take(batch);
	return SEQUENCE_NEXT;
}

/* A batch that was split may be stored in part, which its fingerprints show. */
static void take_back(const struct adopted_batch *batch)
{
	struct sequence_state *state = batch->state;

	state->next = batch->seq.sequence;
	state->doubts = BATCHES_REMEMBERED;
	while (state->batch_count > 0 &&
	       !is_before(state->batches[state->batch_count - 1].sequence, state->next))
		state->batch_count--;
}

void adopted_batch_settled(struct adopted_batch *batch, bool is_stored)
{
	struct sequence_state *state = batch->state;

	if (!state)
		return;

	struct remembered_batch *own = batch->is_taken ? find_batch(batch) : NULL;
	if (own && is_stored)
		own->is_stored = true;
	if (batch->is_taken && !is_stored && batch->seq.epoch == state->epoch &&
	    still_counts(batch))
		take_back(batch);
	state->open_batches--;
	batch->state = NULL;
}
