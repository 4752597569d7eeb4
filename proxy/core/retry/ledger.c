#include "proxy/core/retry/ledger.h"

#include <assert.h>
#include <utlist.h>

#include "proxy/core/retry/latest.h"

#define CLOCK_TOLERANCE (10 * MINUTE)
#define RECONNECT_LASTS SECOND
#define INDEX_IDLE (10 * SECOND)
/* An entry is charged for its place in the indexes from the start, so that a lookup always fits. */
#define INDEXED_ENTRY_SIZE (sizeof(struct entry) + sizeof(struct slot) + 2 * sizeof(struct slot *))

size_t run_size(int32_t count)
{
	return sizeof(struct run) + (size_t)count * INDEXED_ENTRY_SIZE;
}

/* --- Tracks --- */

struct track *ledger_track(const struct ledger *ledger, const struct topic_partition *tp)
{
	struct track *track;

	HASH_FIND(hh, ledger->tracks, tp, topic_partition_size(tp), track);
	return track;
}

static struct track *track_hold(struct ledger *ledger, const struct topic_partition *tp)
{
	struct track *track = ledger_track(ledger, tp);

	if (!track) {
		track = xcalloc(1, sizeof(*track));
		track->tp = *tp;
		track->seed =
		    XXH3_64bits_withSeed(tp->topic, strlen(tp->topic), ledger->shelf->seed);
		track->salt = XXH3_64bits(tp, topic_partition_size(tp));
		track->forgotten_offset = track->last_spent = OFFSET_UNKNOWN;
		memory_charge(POOL_TABLES, sizeof(*track));
		HASH_ADD(hh, ledger->tracks, tp, topic_partition_size(tp), track);
	}
	track->runs++;
	return track;
}

static void track_release(struct ledger *ledger, struct track *track)
{
	if (--track->runs > 0)
		return;
	latest_forget(track);
	if (track->open_check)
		DL_DELETE2(ledger->shelf->checked, track, check_prev, check_next);
	HASH_DEL(ledger->tracks, track);
	memory_refund(POOL_TABLES, sizeof(*track));
	free(track);
}

/* --- The indexes --- */

static void index_credits(struct run *run)
{
	run->credit_slots = xcalloc((size_t)run->count, sizeof(struct slot));
	for (int32_t i = 0; i < run->count; i++) {
		run->credit_slots[i].run = run;
		if (entry_awaits_retry(run, &run->entries[i]))
			index_add(&run->ledger->credits, &run->credit_slots[i],
			          credit_hash(run->track, &run->entries[i]));
	}
}

static void index_run(struct run *run)
{
	run->content_slots = xcalloc((size_t)run->count, sizeof(struct slot));
	for (int32_t i = 0; i < run->count; i++) {
		run->content_slots[i].run = run;
		if (!(run->entries[i].flags & ENTRY_GONE))
			index_add(&run->ledger->contents, &run->content_slots[i],
			          run->entries[i].content.low64);
	}
	if (run->answer == ANSWER_NEVER)
		index_credits(run);
}

static void unindex_entry(struct run *run, int32_t index)
{
	const struct entry *entry = &run->entries[index];

	if (run->content_slots)
		index_remove(&run->ledger->contents, &run->content_slots[index],
		             entry->content.low64);
	if (run->credit_slots)
		index_remove(&run->ledger->credits, &run->credit_slots[index],
		             credit_hash(run->track, entry));
}

static void free_slots(struct run *run)
{
	free(run->content_slots);
	free(run->credit_slots);
	run->content_slots = run->credit_slots = NULL;
}

static void drop_indexes(struct ledger *ledger)
{
	for (struct run *run = ledger->runs; run != ledger->first_unindexed; run = run->next)
		free_slots(run);
	ledger->first_unindexed = ledger->runs;
	index_free(&ledger->contents);
	index_free(&ledger->credits);
}

void ledger_index(struct ledger *ledger, msec now)
{
	ledger->last_lookup = now;
	if (ledger->entries >= ledger->contents.size * 4) {
		drop_indexes(ledger);
		index_init(&ledger->contents, ledger->entries / 2);
		index_init(&ledger->credits, ledger->entries / 2);
	}
	for (; ledger->first_unindexed; ledger->first_unindexed = ledger->first_unindexed->next)
		index_run(ledger->first_unindexed);
}

void ledger_tidy(struct ledger *ledger, msec now)
{
	if (ledger->contents.chains && now - ledger->last_lookup > INDEX_IDLE)
		drop_indexes(ledger);
}

/* --- Forgetting --- */

/* Returns whether the run has any. */
static bool count_credits(struct run *run, int sign)
{
	size_t before = run->track->credits;

	for (int32_t i = 0; run->judged && run->answer == ANSWER_NEVER && i < run->count; i++) {
		if (entry_awaits_retry(run, &run->entries[i]))
			run->track->credits += (size_t)sign;
	}
	return run->track->credits != before;
}

static void unpublish(struct run *run)
{
	struct ledger *ledger = run->ledger;
	struct track *track = run->track;

	if (count_credits(run, -1))
		latest_forget(track);
	/* The entries have long left the cache, and as a rule need not come back. */
	for (int32_t i = 0; (run->content_slots || !run->keyless) && i < run->count; i++) {
		const struct entry *entry = &run->entries[i];

		unindex_entry(run, i);
		if (entry->key && !(entry->flags & ENTRY_GONE) && !entry_is_credit(run, entry))
			track->forgotten_offset =
			    MAX(track->forgotten_offset, latest_position(entry));
	}
	if (!run->keyless && run->live > 0)
		track->forgotten_timestamp = MAX(track->forgotten_timestamp, run->newest_timestamp);
	free_slots(run);
	if (ledger->first_unindexed == run)
		ledger->first_unindexed = run->next;
	ledger->entries -= (size_t)run->count;
	DL_DELETE(ledger->runs, run);
	DL_DELETE2(track->judged, run, track_prev, track_next);
}

static void unshelve(struct run *run)
{
	struct shelf *shelf = run->ledger->shelf;

	if (run->answer == ANSWER_SUCCESS) {
		DL_DELETE2(shelf->answered, run, shelf_prev, shelf_next);
		DL_DELETE2(run->contact->answered, run, contact_prev, contact_next);
		run->contact->answered_records -= (size_t)run->count;
	} else {
		DL_DELETE2(shelf->unanswered, run, shelf_prev, shelf_next);
	}
	shelf->size -= run_size(run->count);
}

void run_discard(struct run *run)
{
	if (run->judged)
		unpublish(run);
	if (run->retired)
		unshelve(run);
	memory_refund(run->retired ? POOL_TABLES : POOL_REQUESTS, run_size(run->count));
	contact_remove_run(run);
	track_release(run->ledger, run->track);
	contact_release(run->contact);
	free(run->sources);
	free(run);
}

static void drop_entry(struct run *run, int32_t index)
{
	struct entry *entry = &run->entries[index];

	if (entry->flags & ENTRY_GONE)
		return;
	if (run->judged && entry_awaits_retry(run, entry))
		run->track->credits--;
	unindex_entry(run, index);
	entry->flags |= ENTRY_GONE;
	run->live--;
}

void run_drop_entry(struct run *run, int32_t index)
{
	drop_entry(run, index);
	if (run->retired && run->live == 0)
		run_discard(run);
}

static void drop_stored(struct run *run)
{
	for (int32_t i = 0; i < run->count; i++) {
		if (run->entries[i].offset != OFFSET_PENDING)
			drop_entry(run, i);
	}
}

/* The runs stay, empty, until their time is up. Records that were absorbed are not written. */
void ledger_forget_stored(struct ledger *ledger, const struct topic_partition *tp)
{
	struct track *track = ledger_track(ledger, tp);

	if (!track)
		return;
	for (struct run *run = track->judged; run; run = run->track_next)
		drop_stored(run);
	if (track->judging)
		drop_stored(track->judging);
	latest_forget(track);
	track->forgotten_offset = track->last_spent = OFFSET_UNKNOWN;
}

static bool shelf_is_over(const struct shelf *shelf)
{
	return shelf->size > shelf->fair_size &&
	       !memory_has_room(POOL_TABLES, memory_size(POOL_TABLES) / 8);
}

/* Returns how many records went for lack of room. */
static uint64_t tidy_list(struct shelf *shelf, struct run *oldest, msec now)
{
	uint64_t evicted = 0;

	while (oldest && (now - oldest->retired_at > shelf->window || shelf_is_over(shelf))) {
		struct run *next = oldest->shelf_next;

		if (now - oldest->retired_at <= shelf->window)
			evicted += (uint64_t)oldest->live;
		run_discard(oldest);
		oldest = next;
	}
	return evicted;
}

/* A credit is nearly sure to be asked for, and an answered record nearly sure not to be. */
void shelf_tidy(struct shelf *shelf, msec now)
{
	shelf->evicted_answered += tidy_list(shelf, shelf->answered, now);
	shelf->evicted_credits += tidy_list(shelf, shelf->unanswered, now);
}

void shelf_init(struct shelf *shelf, const struct proxy_config *config, uint64_t seed)
{
	*shelf = (struct shelf){.window = config->retry_window,
	                        .seed = seed,
	                        .fair_size =
	                            memory_size(POOL_TABLES) / 2 / (size_t)MAX(config->threads, 1)};
}

void ledger_init(struct ledger *ledger, struct shelf *shelf)
{
	*ledger = (struct ledger){.shelf = shelf};
	DL_APPEND(shelf->ledgers, ledger);
}

size_t ledger_credits(const struct ledger *ledger)
{
	size_t credits = 0;

	for (const struct track *track = ledger->tracks; track; track = track->hh.next)
		credits += track->credits;
	return credits;
}

void ledger_free(struct ledger *ledger)
{
	struct run *run, *next;

	drop_indexes(ledger);
	DL_FOREACH_SAFE(ledger->runs, run, next)
		run_discard(run);
	if (ledger->before_restart)
		contact_release(ledger->before_restart);
	assert(!ledger->tracks);
	DL_DELETE(ledger->shelf->ledgers, ledger);
}

/* --- The life of a run --- */

struct run *run_new(struct ledger *ledger, struct contact *contact,
                    const struct topic_partition *tp, int32_t count, msec now)
{
	struct run *run = must(malloc(sizeof(*run) + (size_t)count * sizeof(struct entry)));

	*run = (struct run){.ledger = ledger,
	                    .track = track_hold(ledger, tp),
	                    .contact = contact ? contact : contact_before_restart(ledger),
	                    .count = count,
	                    .live = count,
	                    .arrived = now,
	                    .refused_at = NEVER,
	                    .oldest_timestamp = INT64_MAX};
	run->contact->references++;
	memory_charge(POOL_REQUESTS, run_size(count));
	return run;
}

void run_record(struct run *run, int32_t index, const struct record *record, uint64_t salt)
{
	run->salt = salt;
	run->keyless = (index == 0 || run->keyless) && !record->key.data;
	run->entries[index] = entry_of(record, run->track->seed ^ salt);
}

/* A timestamp tells two records apart only if it is fine, and not one that the app made up. */
static void mark_dated(struct run *run, msec wall)
{
	struct contact *contact = run->contact;
	int64_t oldest = INT64_MAX, newest = 0;

	for (int32_t i = 0; i < run->count; i++) {
		int64_t timestamp = run->entries[i].timestamp;

		if (timestamp > wall - CLOCK_TOLERANCE && timestamp < wall + CLOCK_TOLERANCE) {
			run->entries[i].flags |= ENTRY_DATED;
			oldest = MIN(oldest, timestamp);
			newest = MAX(newest, timestamp);
			contact->has_fine_timestamps =
			    contact->has_fine_timestamps || timestamp % SECOND != 0;
		}
	}
	run->oldest_timestamp = oldest;
	run->newest_timestamp = newest;
	for (int32_t i = 0; i < run->count && !contact->has_fine_timestamps; i++)
		run->entries[i].flags = 0;
}

void run_open(struct run *run, struct retry_rules rules, int16_t acks, msec wall)
{
	struct ledger *ledger = run->ledger;

	run->rules = rules;
	run->contact->wall_offset = wall - run->arrived;
	run->checks_before = ledger->shelf->checks;
	if (run->track->last_queued)
		run->track->last_queued->follower = run;
	run->track->last_queued = run;
	if (acks == 0)
		run->answer = ANSWER_SUCCESS;
	else
		mark_dated(run, wall);
	contact_add_run(run);
	ledger->newest_timestamp = MAX(ledger->newest_timestamp, run->newest_timestamp);
	if (run->arrived - ledger->last_connect < RECONNECT_LASTS)
		ledger->doubted_timestamp = ledger->newest_timestamp;
}

static void note_timestamps(struct track *track, const struct run *run)
{
	if (run->contact->id == track->newest_contact) {
		track->newest_timestamp = MAX(track->newest_timestamp, run->newest_timestamp);
	} else if (run->newest_timestamp > track->newest_timestamp) {
		track->runner_up_timestamp = track->newest_timestamp;
		track->newest_timestamp = run->newest_timestamp;
		track->newest_contact = run->contact->id;
	} else {
		track->runner_up_timestamp = MAX(track->runner_up_timestamp, run->newest_timestamp);
	}
}

int64_t run_doubted_timestamp(const struct run *run)
{
	const struct track *track = run->track;
	int64_t elsewhere = track->newest_contact == run->contact->id ? track->runner_up_timestamp
	                                                              : track->newest_timestamp;

	return MIN(elsewhere, run->ledger->doubted_timestamp);
}

void run_publish(struct run *run)
{
	struct ledger *ledger = run->ledger;

	run->judged = true;
	if (run->track->judging == run)
		run->track->judging = NULL;
	if (run->track->last_queued == run)
		run->track->last_queued = NULL;
	run->decided = run->count;
	DL_APPEND(ledger->runs, run);
	DL_APPEND2(run->track->judged, run, track_prev, track_next);
	if (!ledger->first_unindexed)
		ledger->first_unindexed = run;
	ledger->entries += (size_t)run->count;
	ledger->newest_timestamp = MAX(ledger->newest_timestamp, run->newest_timestamp);
	note_timestamps(run->track, run);
	/* Only the entries say whether a run from the journal has repeats. */
	run->track->has_repeats |= run->contact == ledger->before_restart;
	count_credits(run, +1);
}

void run_skip_entry(struct run *run, int32_t index)
{
	drop_entry(run, index);
	run->absorbed++;
	run->entries[index].flags |= ENTRY_ABSORBED;
	run->entries[index].offset = OFFSET_UNKNOWN;
}

struct run *run_copy_pending(const struct run *run, int32_t from, int32_t count)
{
	struct run *copy = run_new(run->ledger, run->contact, &run->track->tp, count, run->arrived);

	copy->answer = run->answer;
	copy->salt = run->salt;
	copy->refused_at = run->refused_at;
	copy->newest_timestamp = run->newest_timestamp;
	for (int32_t i = 0; i < count; from++) {
		if (run->entries[from].offset != OFFSET_PENDING)
			continue;
		copy->entries[i] = run->entries[from];
		copy->entries[i++].flags &= (uint8_t)~ENTRY_MOVED;
	}
	contact_add_slice(copy, run);
	run_publish(copy);
	return copy;
}

int32_t run_drop_pending(struct run *run, int32_t from, int32_t count)
{
	for (; count > 0; from++) {
		if (run->entries[from].offset == OFFSET_PENDING) {
			drop_entry(run, from);
			count--;
		}
	}
	latest_forget(run->track);
	return from;
}

void run_stored(struct run *run, int64_t base_offset)
{
	bool wrote = false;

	for (int32_t i = 0; i < run->count; i++) {
		if (run->entries[i].offset != OFFSET_PENDING)
			continue;
		run->entries[i].offset = base_offset < 0 ? OFFSET_UNKNOWN : base_offset++;
		wrote = true;
	}
	run->settled = true;
	if (wrote && (run->answer == ANSWER_NEVER || run->track->has_repeats))
		latest_forget(run->track);
}

/* What it took over from earlier runs is in the log all the same, and stays known. */
void run_failed(struct run *run)
{
	for (int32_t i = 0; i < run->count; i++) {
		if (run->entries[i].offset == OFFSET_PENDING)
			drop_entry(run, i);
	}
	if (!run->judged)
		run_publish(run);
	run->settled = true;
	latest_forget(run->track);
}

int64_t run_base_offset(const struct run *run)
{
	int64_t base = run->entries[0].offset;

	for (int32_t i = 1; i < run->count && base >= 0; i++) {
		if (run->entries[i].offset != wrapping_add(base, i))
			return OFFSET_UNKNOWN;
	}
	return base;
}

void run_answered(struct run *run, enum answer_state answer, bool error_left, msec now)
{
	if (run->answer != ANSWER_OPEN)
		return;
	run->answer = answer;
	contact_note_answer(run, error_left, now);
	if (answer == ANSWER_SUCCESS)
		return;
	if (error_left)
		run->refused_at = now;
	if (count_credits(run, +1))
		latest_forget(run->track);
	if (run->content_slots)
		index_credits(run);
}

static void trim_contact(struct contact *contact)
{
	size_t kept = contact->answered_records;
	struct run *run, *next;

	DL_FOREACH_SAFE2(contact->answered, run, next, contact_next) {
		kept -= (size_t)run->count;
		if (kept < ANSWERED_PER_CONTACT)
			return;
		run_discard(run);
	}
}

void run_retire(struct run *run, msec now)
{
	struct shelf *shelf = run->ledger->shelf;
	struct contact *contact = run->contact;

	assert(run->settled && run->answer != ANSWER_OPEN);
	if (run->live == 0) {
		run_discard(run);
		return;
	}
	run->retired = true;
	run->retired_at = now;
	free(run->sources);
	run->sources = NULL;
	memory_refund(POOL_REQUESTS, run_size(run->count));
	memory_charge(POOL_TABLES, run_size(run->count));
	shelf->size += run_size(run->count);
	if (run->answer == ANSWER_SUCCESS) {
		DL_APPEND2(shelf->answered, run, shelf_prev, shelf_next);
		DL_APPEND2(contact->answered, run, contact_prev, contact_next);
		contact->answered_records += (size_t)run->count;
	} else {
		DL_APPEND2(shelf->unanswered, run, shelf_prev, shelf_next);
	}
	if (contact != run->ledger->before_restart)
		trim_contact(contact);
	shelf_tidy(shelf, now);
}
