#include "proxy/config/groups.h"

#include <fnmatch.h>
#include <stdlib.h>

#include "proxy/config/options.h"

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

bool group_is_glob(const struct group_config *group)
{
	return !group->is_copy && strpbrk(group->section.name, "*?");
}

bool group_makes_links(const struct group_config *group)
{
	return group->commit != COMMIT_PLAIN && group->commit != COMMIT_OBSERVE;
}

/* --- The group's name in other keys --- */

/* The caller frees the result. With `is_literal`, wildcards in the name match only themselves. */
static char *expand(const char *pattern, const char *name, bool is_literal)
{
	struct sink out = {0};

	for (const char *mark; (mark = strstr(pattern, GROUP_MARK));
	     pattern = mark + strlen(GROUP_MARK)) {
		sink_put(&out, pattern, (size_t)(mark - pattern));
		for (const char *letter = name; *letter; letter++) {
			if (is_literal && strchr(WILDCARDS, *letter))
				sink_int8(&out, '\\');
			sink_put(&out, letter, 1);
		}
	}
	sink_put(&out, pattern, strlen(pattern) + 1);
	return must(out.failed ? NULL : out.data);
}

/* A glob for all that the pattern can match, in any of the section's groups. */
static char *widen(const struct group_config *group, const char *pattern)
{
	return expand(pattern, group->section.name, !group_is_glob(group));
}

static bool matches_in(const struct group_config *group, const char *pattern, const char *text)
{
	char *glob = !group->is_copy && strstr(pattern, GROUP_MARK) ? widen(group, pattern) : NULL;
	bool found = matches(glob ? glob : pattern, text);

	free(glob);
	return found;
}

/* Whether a text that matches the pattern shows which group it is of. */
static bool names_group(const char *pattern)
{
	const char *mark = pattern ? strstr(pattern, GROUP_MARK) : NULL;

	return mark && !strstr(mark + 1, GROUP_MARK) && !strpbrk(pattern, WILDCARDS);
}

/* The part of `text` that stands where such a pattern has the mark; or nothing. */
static struct span name_in(const char *pattern, const char *text)
{
	size_t head = (size_t)(strstr(pattern, GROUP_MARK) - pattern), len = strlen(text);
	const char *tail = pattern + head + strlen(GROUP_MARK);

	if (len <= head + strlen(tail) || strncmp(pattern, text, head) != 0 ||
	    strcmp(tail, text + len - strlen(tail)) != 0)
		return (struct span){0};
	return (struct span){(const uint8_t *)text + head, len - head - strlen(tail)};
}

/* --- Checks --- */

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

static bool may_overlap_in(const struct group_config *a, const char *of_a,
                           const struct group_config *b, const char *of_b)
{
	/* A text has one name in such a pattern, and a name has one section. */
	if (names_group(of_a) && strcmp(of_a, of_b) == 0)
		return false;

	char *first = widen(a, of_a), *second = widen(b, of_b);
	bool overlap = may_overlap(first, second);

	free(first);
	free(second);
	return overlap;
}

static const char *contested_output(const struct group_config *a, const struct group_config *b)
{
	if ((a->listener && b->listener && strcmp(a->listener, b->listener) != 0) ||
	    (a->producer_client_id && b->producer_client_id &&
	     !may_overlap_in(a, a->producer_client_id, b, b->producer_client_id)))
		return NULL;
	EACH(ours, a->outputs) {
		EACH(theirs, b->outputs) {
			if (may_overlap_in(a, *ours, b, *theirs))
				return *ours;
		}
	}
	return NULL;
}

/* Outputs can come before their consumer, so the write itself has to show its group. */
static bool check_glob(const struct group_config *group, struct reason *why)
{
	if (!group_is_glob(group) || names_group(group->producer_client_id) ||
	    (group->outputs.count == 1 && names_group(*group->outputs.items)))
		return true;
	return fail(why,
	            "[group %s] matches many groups, so a write has to show which is its own: "
	            "put " GROUP_MARK
	            ", once and without wildcards, into producer.client.id or the only output",
	            group->section.name);
}

static bool check_producer(const struct config *config, const struct group_config *group,
                           struct reason *why)
{
	if (claims_outputs(group) && !group->listener && !group->producer_client_id)
		return fail(why, "set producer.client.id or listener, or the writes of every app "
		                 "on a consumer's host would count as its outputs");
	for (size_t i = 0;
	     claims_outputs(group) && !group->listener && i < COUNT_OF(library_client_ids); i++) {
		if (matches_in(group, group->producer_client_id, library_client_ids[i]))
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
	if (group->commit == COMMIT_OBSERVE && !config->proxy.learns)
		return fail(why, "commit = observe needs learn = true in [proxy]");
	if (group->commit == COMMIT_OBSERVE && group->trace_id.kind && !check_trace(group, why))
		return false;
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
	return check_glob(group, why) && check_producer(config, group, why);
}

/* --- Finding --- */

static const struct group_config *find_section(const struct config *config, struct span name)
{
	const struct group_config *found = NULL;
	char *text = NULL;

	EACH(group, config->groups) {
		if (span_equal(span_of(group->section.name), name))
			return group;
	}
	EACH(group, config->groups) {
		if (found || name.len == 0 || !group_is_glob(group))
			continue;
		text = text ? text : xspandup(name);
		found = matches(group->section.name, text) ? group : NULL;
	}
	free(text);
	return found;
}

const struct group_config *group_section(const struct config *config, struct span name)
{
	return find_section(config_latest(config), name);
}

const struct group_config *group_observed(const struct config *config, struct span name)
{
	const struct group_config *group = group_section(config, name);

	return group && group->commit == COMMIT_OBSERVE ? group : NULL;
}

const struct group_config *group_named(const struct config *config, struct span name)
{
	const struct group_config *group = group_section(config, name);

	return group && group_makes_links(group) ? group : NULL;
}

bool group_may_write(const struct group_config *group, const char *client_id, const char *topic)
{
	if (group->producer_client_id && !matches_in(group, group->producer_client_id, client_id))
		return false;
	EACH(output, group->outputs) {
		if (!topic || matches_in(group, *output, topic))
			return true;
	}
	return group->outputs.count == 0;
}

bool group_names_producer(const struct group_config *group, const struct listener_config *listener,
                          const char *client_id, const char *topic)
{
	return (!group->listener || strcmp(group->listener, listener->section.name) == 0) &&
	       group_may_write(group, client_id, topic);
}

unsigned group_outputs_of(const struct group_config *group, const char *topic)
{
	unsigned outputs = group->outputs.count == 0;

	for (int32_t i = 0; i < MIN(group->outputs.count, TRACED_OUTPUTS_MAX); i++)
		outputs |= (unsigned)matches_in(group, group->outputs.items[i], topic) << i;
	return outputs;
}

bool group_claims(const struct group_config *group, const struct listener_config *listener,
                  const char *client_id, const char *topic)
{
	return claims_outputs(group) && group_names_producer(group, listener, client_id, topic);
}

/* The write must match with one and the same name in all keys. */
static bool glob_claims(const struct config *config, const struct group_config *glob,
                        const char *client_id, const char *topic, struct span *name)
{
	char text[GROUP_NAME_MAX + 1];
	struct group_config one = *glob;

	*name = names_group(glob->producer_client_id) ? name_in(glob->producer_client_id, client_id)
	                                              : name_in(*glob->outputs.items, topic);
	if (!group_takes_name(glob, *name) || find_section(config, *name) != glob)
		return false;
	snprintf(text, sizeof(text), "%.*s", SPAN_ARGS(*name));
	one.section.name = text;
	return group_may_write(&one, client_id, topic);
}

const struct group_config *group_of_output(const struct config *config,
                                           const struct listener_config *listener,
                                           const char *client_id, const char *topic,
                                           struct span *name)
{
	config = config_latest(config);
	EACH(group, config->groups) {
		if (!group_claims(group, listener, client_id, topic))
			continue;
		*name = span_of(group->section.name);
		if (!group_is_glob(group) || glob_claims(config, group, client_id, topic, name))
			return group;
	}
	return NULL;
}

/* --- A link's copy --- */

bool group_takes_name(const struct group_config *section, struct span name)
{
	return !group_is_glob(section) ||
	       (name.len > 0 && name.len <= GROUP_NAME_MAX && !memchr(name.data, 0, name.len));
}

static void fill_in_name(char **pattern, const char *name)
{
	char *expanded = expand(*pattern, name, true);

	free(*pattern);
	*pattern = expanded;
}

void group_copy(struct group_config *copy, const struct group_config *section, struct span name)
{
	*copy = (struct group_config){.section.name = xspandup(name), .is_copy = true};
	options_copy(SECTION_GROUP, &copy->section, &section->section);
	EACH(output, copy->outputs)
		fill_in_name(output, copy->section.name);
	if (copy->producer_client_id)
		fill_in_name(&copy->producer_client_id, copy->section.name);
}

bool group_update(struct group_config *copy, const struct group_config *section)
{
	struct group_config fresh, updated = *copy;

	group_copy(&fresh, section, span_of(copy->section.name));
	updated.delay = fresh.delay;
	updated.on_leave = fresh.on_leave;
	updated.rewind_quiet = fresh.rewind_quiet;

	bool is_same = !options_differ(SECTION_GROUP, &updated.section, &fresh.section, true);
	if (is_same)
		*copy = updated;
	group_free(&fresh);
	return is_same;
}

void group_free(struct group_config *copy)
{
	options_free(SECTION_GROUP, &copy->section);
}
