#include "proxy/config/groups.h"

#include <fnmatch.h>

#define WILDCARDS "*?[]\\"

/* What libraries call a producer that has not been given a name. */
static const char *const library_client_ids[] = {
    "",
    "rdkafka",
    "sarama",
    "kafkajs",
    "pykafka",
    "ruby-kafka",
    "kafka-node-client",
    "no-kafka-client",
    "producer-1",
    "kafka-python-producer-1",
    "aiokafka-producer-1",
};

/* With commit = delay they only say which writes a release waits for, and too many do no harm. */
static bool claims_outputs(const struct group_config *group)
{
	return group->commit == COMMIT_TRANSACTION || group->commit == COMMIT_TRACE;
}

static bool matches(const char *glob, const char *text)
{
	return fnmatch(glob, text, 0) == 0;
}

/* Two globs with wildcards are told apart only by how they begin or end. */
static bool may_overlap(const char *a, const char *b)
{
	size_t a_head = strcspn(a, WILDCARDS), b_head = strcspn(b, WILDCARDS);
	const char *a_end = a + strlen(a), *b_end = b + strlen(b);

	if (!a[a_head] || !b[b_head])
		return a[a_head] ? matches(a, b) : matches(b, a);
	while (!strchr(WILDCARDS, *--a_end) && !strchr(WILDCARDS, *--b_end)) {
		if (*a_end != *b_end)
			return false;
	}
	return strncmp(a, b, MIN(a_head, b_head)) == 0;
}

static const char *contested_output(const struct group_config *a, const struct group_config *b)
{
	if ((a->listener && b->listener && strcmp(a->listener, b->listener) != 0) ||
	    (a->producer_client_id && b->producer_client_id &&
	     !may_overlap(a->producer_client_id, b->producer_client_id)))
		return NULL;
	EACH(ours, a->outputs) {
		EACH(theirs, b->outputs) {
			if (may_overlap(*ours, *theirs))
				return *ours;
		}
	}
	return NULL;
}

static bool check_producer(const struct config *config, const struct group_config *group,
                           struct reason *why)
{
	if (claims_outputs(group) && !group->listener && !group->producer_client_id)
		return fail(why, "set producer.client.id or listener, or the writes of every app "
		                 "on a consumer's host would count as its outputs");
	for (size_t i = 0;
	     claims_outputs(group) && !group->listener && i < COUNT_OF(library_client_ids); i++) {
		if (matches(group->producer_client_id, library_client_ids[i]))
			return fail(why,
			            "producer.client.id matches \"%s\", which any app may have by "
			            "default; give this one its own client.id, or its own listener",
			            library_client_ids[i]);
	}
	EACH(listener, config->listeners) {
		if (!group->listener || strcmp(group->listener, listener->section.name) == 0)
			return true;
	}
	return fail(why, "there is no [listener %s]", group->listener);
}

static bool check_trace(const struct group_config *group, struct reason *why)
{
	if (!group->trace_id.kind)
		return fail(why, "commit = trace needs trace.id");
	EACH(output, group->outputs) {
		if (strpbrk(*output, WILDCARDS) || group->outputs.count > TRACED_OUTPUTS_MAX)
			return fail(why, "commit = trace takes up to %d outputs, and no globs",
			            TRACED_OUTPUTS_MAX);
	}
	return true;
}

bool group_check(const struct config *config, const struct group_config *group, struct reason *why)
{
	if (group->commit == INHERITED)
		return fail(why, "[group %s] needs \"commit\"", group->section.name);
	if (!claims_outputs(group))
		return check_producer(config, group, why);
	if (group->commit == COMMIT_TRACE && !check_trace(group, why))
		return false;
	if (group->outputs.count == 0)
		return fail(why, "[group %s] needs \"outputs\": the topics that its app writes",
		            group->section.name);
	EACH(output, group->outputs) {
		if (!(*output)[strspn(*output, "*?")])
			return fail(why,
			            "outputs = %s would sweep up every topic; name the app's own",
			            *output);
	}
	for (const struct group_config *other = config->groups.items; other < group; other++) {
		const char *output = claims_outputs(other) ? contested_output(group, other) : NULL;

		if (output)
			return fail(why,
			            "a write to %s could belong to group \"%s\" or \"%s\"; tell "
			            "them apart by producer.client.id or listener",
			            output, other->section.name, group->section.name);
	}
	return check_producer(config, group, why);
}

const struct group_config *group_named(const struct config *config, struct span name)
{
	EACH(group, config->groups) {
		if (group->commit != COMMIT_PLAIN && span_equal(span_of(group->section.name), name))
			return group;
	}
	return NULL;
}

bool group_may_write(const struct group_config *group, const char *client_id, const char *topic)
{
	if (group->producer_client_id && !matches(group->producer_client_id, client_id))
		return false;
	EACH(output, group->outputs) {
		if (!topic || matches(*output, topic))
			return true;
	}
	return group->outputs.count == 0;
}

const struct group_config *group_of_output(const struct config *config,
                                           const struct listener_config *listener,
                                           const char *client_id, const char *topic)
{
	EACH(group, config->groups) {
		if (claims_outputs(group) &&
		    (!group->listener || strcmp(group->listener, listener->section.name) == 0) &&
		    group_may_write(group, client_id, topic))
			return group;
	}
	return NULL;
}
