#include "proxy/core/group/manual.h"

#include "proxy/core/group/gate_internal.h"
#include "proxy/core/group/held_commits.h"

/* Any but NO_GENERATION, which would say that the member has to rejoin. */
#define MANUAL_GENERATION 0
#define NO_CONNECTION (-1)

struct member *manual_find(const struct gate *gate, struct span client_id)
{
	struct member *member = members_find(&gate->members, client_id);

	return member && member->kind == MEMBER_MANUAL ? member : NULL;
}

static struct member *hear(struct gate *gate, struct span client_id, int64_t connection, msec now)
{
	struct member_ref ref = {
	    .member = client_id, .client_id = client_id, .connection = connection};
	struct member *member = gate_note_member(gate, &ref, now);

	member->kind = MEMBER_MANUAL;
	member->generation = MANUAL_GENERATION;
	return member;
}

static bool has_manual_owner(const struct input *input)
{
	return input->owner && input->owner->kind == MEMBER_MANUAL;
}

/* A tool may have moved the offset on the brokers while the app was stopped. */
static void refresh_committed(struct gate *gate, struct input *input)
{
	input->known = false;
	input->wanted = true;
	gate->ops->wake(gate->self);
}

/* A known member keeps its connection: only the process that made a commit may read it back. */
void manual_offset_fetched(struct gate *gate, const struct member_ref *ref, struct span topic,
                           const struct committed_partition *committed, msec now)
{
	bool needs_rewind = held_commits_check_abandoned(gate, now); /* which can free inputs */
	struct input *input = assignment_get(&gate->assignment, topic, committed->index);

	if (!input || (input->owner && !has_manual_owner(input)))
		return;

	const struct member *member = manual_find(gate, ref->client_id);
	member = hear(gate, ref->client_id, member ? member->connection : ref->connection, now);
	/* A process that begins now is rewound by its first Fetch, which the gate must not miss. */
	if (needs_rewind && committed->offset >= 0 && !input->known) {
		input_hand_over(input, member);
		input_learn_committed(input, committed->offset);
	}
	if (input->owner && input->known && input->committed != committed->offset)
		refresh_committed(gate, input);
}

static void follow_owner(struct gate *gate, struct input *input, int64_t offset, msec now)
{
	struct committed_partition last = {.index = input->tp.partition};

	if (!held_commits_last(gate->held_commits, span_of(input->tp.topic), &last))
		return;
	if (offset < last.offset) {
		held_commits_forget_input(gate->held_commits, input, now);
		refresh_committed(gate, input);
	} else if (input->owner->connection != NO_CONNECTION) {
		held_commits_make_due(gate, input, now);
	}
}

void manual_connection_closed(struct gate *gate, int64_t connection)
{
	for (struct member *member = gate->members.first; member; member = member->next) {
		if (member->kind == MEMBER_MANUAL && member->connection == connection)
			member->connection = NO_CONNECTION;
	}
}

void manual_fetching(struct gate *gate, struct span client_id, struct span topic,
                     const struct fetch_partition *partition, msec now)
{
	const struct member *member = manual_find(gate, client_id);
	struct input *input =
	    member ? assignment_find(&gate->assignment, topic, partition->index) : NULL;

	if (!input)
		return;
	hear(gate, client_id, member->connection, now);
	if (input->owner == member)
		follow_owner(gate, input, partition->offset, now);
	else if (!input->owner && (input->began < 0 || partition->offset < input->began))
		input->began = partition->offset;
}

bool manual_is_commit(const struct gate *gate, const struct offset_commit_request *commit)
{
	return commit->generation < 0 && gate->config->commit == COMMIT_DELAY;
}

/*
 * A subscriber's first position is committed at its first Fetch. Here that waits for a commit,
 * since until then the client may be a tool that only looks at the group's offsets and its topic.
 */
static void claim(struct input *input, const struct member *member)
{
	input_hand_over(input, member);
	if (input->began >= 0)
		input_fetched(input, input->began);
	else
		input->began = BEGAN_UNSEEN;
}

void manual_commits(struct gate *gate, const struct member_ref *ref,
                    const struct offset_commit_request *commit, msec now)
{
	const struct member *member = hear(gate, ref->client_id, ref->connection, now);

	EACH(topic, commit->topics) {
		EACH(partition, topic->partitions) {
			struct input *input =
			    partition->offset < 0
			        ? NULL
			        : assignment_get(&gate->assignment, topic->name, partition->index);

			if (input && !input->owner)
				claim(input, member);
			/* The app has come back under another client.id. */
			else if (input && has_manual_owner(input))
				input->owner = member;
		}
	}
}
