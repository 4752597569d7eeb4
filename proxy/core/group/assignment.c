#include "proxy/core/group/assignment.h"

#include "protocol/errors.h"

/* An app that rejoins this often, for this long, and never fetches here is fetching elsewhere. */
#define UNSEEN_REJOINS 5
#define UNSEEN_TIME (10 * SECOND)

struct input *assignment_find(const struct assignment *assignment, struct span topic,
                              int32_t partition)
{
	struct input *input = NULL;
	struct topic_partition tp;

	if (topic_partition_make(&tp, topic, partition))
		HASH_FIND(hh, assignment->table, &tp, topic_partition_size(&tp), input);
	return input;
}

static void reset(struct input *input)
{
	input->known = input->wanted = input->rewound = input->is_initial = false;
	input->is_replayed = false;
	input->position = input->delivered = input->proposed = input->sought = OFFSET_NONE;
	input->ahead.fetches = 0;
	offset_gaps_clear(&input->gaps);
}

struct input *assignment_get(struct assignment *assignment, struct span topic, int32_t partition)
{
	struct input *input = assignment_find(assignment, topic, partition);
	struct topic_partition tp;

	if (input || HASH_COUNT(assignment->table) >= INPUTS_MAX ||
	    !topic_partition_make(&tp, topic, partition))
		return input;
	input = xcalloc(1, sizeof(*input));
	memory_charge(POOL_TABLES, sizeof(*input));
	input->tp = tp;
	input->highest = NO_HIGHEST;
	input->began = OFFSET_NONE;
	reset(input);
	HASH_ADD(hh, assignment->table, tp, topic_partition_size(&tp), input);
	return input;
}

static void input_free(struct input *input)
{
	offset_gaps_clear(&input->gaps);
	memory_refund(POOL_TABLES, sizeof(*input));
	free(input);
}

void assignment_free(struct assignment *assignment)
{
	HASH_DESTROY(assignment->table, input_free);
}

void assignment_reset(struct assignment *assignment)
{
	struct input *input = assignment->table, *next;

	HASH_CLEAR(hh, assignment->table);
	for (; input; input = next) {
		next = input->hh.next;
		reset(input);
		if (input->owner || input->refused.count > 0 || input->ahead.generation > 0) {
			HASH_ADD(hh, assignment->table, tp, topic_partition_size(&input->tp),
			         input);
			continue;
		}
		input_free(input);
	}
}

void input_hand_over(struct input *input, const struct member *owner)
{
	if (input->owner != owner) {
		reset(input);
		input->highest = NO_HIGHEST;
		input->ahead.has_new_owner = true;
	}
	if (!owner)
		input->began = OFFSET_NONE;
	input->owner = owner;
	input->is_revoked = false;
	input->requests = (struct input_requests){.listed = {OFFSET_NONE, OFFSET_NONE}};
	input->wanted = owner && !input->known;
}

/* Every version of the consumer protocol's assignment begins with its version and this list. */
bool assignment_assign(struct assignment *assignment, const struct member *owner,
                       struct span encoded)
{
	struct cursor in = cursor_over(encoded);
	bool gains = false;

	cursor_int16(&in);
	for (int32_t topics = cursor_int32(&in); topics > 0 && !in.error; topics--) {
		struct span topic = cursor_nullable(&in, cursor_int16(&in));

		for (int32_t left = cursor_int32(&in);
		     left > 0 && cursor_left(&in) >= sizeof(int32_t); left--) {
			struct input *input = assignment_get(assignment, topic, cursor_int32(&in));

			if (input) {
				gains |= input->owner != owner;
				input_hand_over(input, owner);
				input->kept = true;
			}
		}
	}
	EACH_INPUT(input, assignment) {
		if (input->owner == owner && !input->kept)
			input_hand_over(input, NULL);
		input->kept = false;
	}
	return gains;
}

/* An app that reads from before the committed offset skips nothing either. */
static void check_rewound(struct input *input)
{
	input->rewound |=
	    input->known && input->position >= 0 && input->position <= input->committed;
	if (input->rewound)
		input->ahead = (struct input_ahead){0};
}

void input_learn_committed(struct input *input, int64_t offset)
{
	input->known = true;
	input->committed = input->highest = MAX(offset, OFFSET_NONE);
	input->rewound = false;
	check_rewound(input);
}

void input_fetched(struct input *input, int64_t offset)
{
	input->position = offset;
	input->refused.count = 0;
	input->wanted = !input->known;
	check_rewound(input);
}

void assignment_copy_highest(struct assignment *copy, const struct assignment *assignment)
{
	EACH_INPUT(input, assignment) {
		if (!input->owner || input->highest == NO_HIGHEST)
			continue;

		struct input *entry =
		    assignment_get(copy, span_of(input->tp.topic), input->tp.partition);
		if (entry)
			entry->highest = input->highest;
	}
}

void assignment_want_all(struct assignment *assignment)
{
	EACH_INPUT(input, assignment)
		input->wanted = true;
}

/* Until a partition is rewound, the app may be working on records that it had prefetched. */
static bool has_uncommitted(const struct input *input)
{
	return input->owner && (!input->rewound || input->delivered > input->committed);
}

void assignment_copy_uncommitted(struct assignment *copy, const struct assignment *assignment)
{
	EACH_INPUT(input, assignment) {
		if (has_uncommitted(input) && input->known && input->committed >= 0)
			assignment_get(copy, span_of(input->tp.topic), input->tp.partition);
	}
}

bool assignment_all_committed(const struct assignment *assignment)
{
	EACH_INPUT(input, assignment) {
		if (has_uncommitted(input))
			return false;
	}
	return true;
}

bool assignment_is_replayed(const struct assignment *assignment)
{
	EACH_INPUT(input, assignment) {
		if (input->is_replayed)
			return true;
	}
	return false;
}

/* A commit that goes back, or absurdly far, gets a count that no number of outputs will match. */
int64_t input_propose(struct input *input, int64_t offset)
{
	int64_t from = MAX(input->committed, 0);

	input->proposed = offset;
	input->highest = MAX(input->highest, offset);
	input->is_initial = false;
	if (offset < from)
		return INT32_MAX;

	int64_t records = offset - from - offset_gaps_take(&input->gaps, from, offset);
	return MIN(records, INT32_MAX);
}

static bool would_move(const struct input *input, int64_t offset)
{
	return input->known && offset > input->committed;
}

void input_refused(struct input *input, int64_t offset, int32_t generation, msec now)
{
	if (!would_move(input, offset))
		return;
	if (input->refused.count == 0)
		input->refused.since = now;
	input->refused.count += input->refused.count == 0 || generation > input->refused.generation;
	input->refused.offset = offset;
	input->refused.generation = generation;
}

/*
 * An app that is still working on records from before the refusal commits ever higher offsets, so a
 * lower or equal offset shows a rewind. The exception is a partition without a committed offset,
 * where Java commits its first position without having fetched.
 */
bool input_is_read_elsewhere(const struct input *input, int64_t offset, int32_t generation,
                             msec now)
{
	bool went_back = input->committed >= 0 && offset <= input->refused.offset;
	bool went_on =
	    input->refused.count >= UNSEEN_REJOINS && now - input->refused.since >= UNSEEN_TIME;

	return would_move(input, offset) && input->refused.count > 0 &&
	       generation > input->refused.generation && (went_back || went_on);
}

bool assignment_all_fetched(const struct assignment *assignment, int32_t generation)
{
	EACH_INPUT(input, assignment) {
		if (input->owner && input->owner->generation == generation && input->position < 0)
			return false;
	}
	return true;
}

/*
 * A position below the initial commit shows that the commit was made for another consumer with the
 * same client.id.
 */
static bool needs_initial_commit(const struct input *input)
{
	bool lacks_offset = input->committed == OFFSET_NONE ||
	                    (input->is_initial && input->position < input->committed);

	return input->owner && input->known &&
	       (input->sought >= 0 || (input->position >= 0 && lacks_offset));
}

bool input_has_rewind_offset(const struct input *input)
{
	return input->known && input->committed >= 0 && !needs_initial_commit(input);
}

/* A broker accepts a topic that is named more than once, so each partition gets its own entry. */
bool assignment_offset_fetch(struct assignment *assignment, struct offset_fetch_request *request,
                             struct arena *arena)
{
	EACH_INPUT(input, assignment) {
		if (!input->wanted)
			continue;
		if (!request->topics.items)
			must(ARRAY_RESERVE(request->topics, HASH_COUNT(assignment->table), arena)
			         ? arena
			         : NULL);
		request->topics.items[request->topics.count++] =
		    (struct asked_topic){span_of(input->tp.topic), {&input->tp.partition, 1}};
		input->wanted = false;
	}
	return request->topics.count > 0;
}

void commit_add(struct offset_commit_request *request, const struct member *member,
                const struct topic_partition *tp, int64_t offset, struct span metadata, size_t most,
                struct arena *arena)
{
	struct commit_partition *partition = must(arena_alloc(arena, 1, sizeof(*partition)));
	bool is_manual = member->kind == MEMBER_MANUAL;

	if (!request->topics.items)
		must(ARRAY_RESERVE(request->topics, most, arena) ? arena : NULL);
	request->member = is_manual ? span_of("") : member->id;
	request->generation = is_manual ? NO_GENERATION : member->generation;
	*partition = (struct commit_partition){.index = tp->partition,
	                                       .offset = offset,
	                                       .leader_epoch = -1,
	                                       .timestamp = -1,
	                                       .metadata = metadata};
	request->topics.items[request->topics.count++] =
	    (struct commit_topic){span_of(tp->topic), {partition, 1}};
}

int16_t commit_error(const struct offset_commit_response *response)
{
	int16_t error = response ? ERR_NONE : ERR_COORDINATOR_NOT_AVAILABLE;

	for (int32_t i = 0; response && i < response->topics.count; i++) {
		EACH(result, response->topics.items[i].partitions) {
			if (result->error)
				error = result->error;
		}
	}
	return error;
}

/*
 * Java keeps records that it fetched while the link did not know it, as after a freeze. It then
 * resumes at the offset that it has looked up, and fetches only what lies behind those records.
 */
static int64_t first_position(const struct input *input)
{
	const int64_t *listed = input->requests.listed;
	bool has_prefetched = input->owner->has_past && listed[0] >= 0 &&
	                      listed[0] < input->position && listed[1] != input->position;

	if (input->owner->kind == MEMBER_MANUAL && input->began >= 0)
		return MIN(input->began, input->position);
	return has_prefetched ? listed[0] : input->position;
}

bool assignment_initial_commit(struct assignment *assignment, struct offset_commit_request *request,
                               struct arena *arena)
{
	const struct member *owner = NULL;

	EACH_INPUT(input, assignment) {
		if (!needs_initial_commit(input) || input->owner->generation == NO_GENERATION ||
		    (owner && input->owner != owner) || input->began == BEGAN_UNSEEN)
			continue;
		owner = input->owner;
		input->proposed = input->sought >= 0 ? input->sought : first_position(input);
		commit_add(request, owner, &input->tp, input->proposed, span_of(""),
		           HASH_COUNT(assignment->table), arena);
	}
	return owner;
}

int16_t assignment_learn(struct assignment *assignment,
                         const struct offset_fetch_response *response)
{
	if (!response)
		return ERR_COORDINATOR_NOT_AVAILABLE;

	int16_t error = response->error;
	EACH(topic, response->topics) {
		EACH(partition, topic->partitions) {
			struct input *input =
			    assignment_find(assignment, topic->name, partition->index);

			if (partition->error)
				error = partition->error;
			else if (input && !input->known && !response->error)
				input_learn_committed(input, partition->offset);
		}
	}
	return error;
}

int16_t assignment_initial_committed(struct assignment *assignment,
                                     const struct offset_commit_response *response)
{
	int16_t error = commit_error(response);

	EACH_INPUT(input, assignment) {
		if (input->proposed < 0)
			continue;
		input_learn_committed(input, input->proposed);
		input->is_initial = true;
		input->proposed = input->sought = OFFSET_NONE;
		if (error)
			reset(input);
	}
	return error;
}

void assignment_committed(struct assignment *assignment)
{
	EACH_INPUT(input, assignment) {
		if (input->proposed >= 0)
			input->committed = input->proposed;
		input->is_replayed &= input->proposed < 0;
		input->proposed = OFFSET_NONE;
	}
}
