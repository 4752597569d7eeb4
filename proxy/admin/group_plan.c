#include "proxy/admin/group_plan.h"

#include "proxy/admin/contracts.h"
#include "proxy/config/groups.h"
#include "proxy/config/options.h"

/* What was seen is the least that an app needs, so the settings leave a margin. */
#define HOLD_FACTOR 4
#define SETTING_MAX HOUR
#define OUTPUT_PERCENT 90
#define NAME_IT "; if it is its own, name it and its outputs under commit = observe"

#define RESTART " Restart the app after the reload."
#define DELAY_PROMISE                                                                              \
	"A crash loses nothing if the app finishes each record within commit.delay of its "        \
	"commit. The work of that time is repeated." RESTART
#define TRACE_PROMISE "A crash loses nothing, and repeats the unfinished work." RESTART
#define TRANSACTION_PROMISE                                                                        \
	"A crash loses nothing. After the app's first commits it repeats nothing either, for "     \
	"readers with isolation.level=read_committed." RESTART

/* The sections that are set or suggested so far, which must not contest each other's outputs. */
struct planner {
	const struct advice *advice;
	struct config config; /* shallow; only its groups are its own */
	int32_t first_draft;
};

msec group_hold(const struct group_commits *group)
{
	return group->trace.traced > 0 ? MAX(group->longest_hold, group->trace.longest_wait)
	                               : group->longest_hold;
}

/* --- The evidence --- */

static struct group_plan *find(const struct advice *advice, struct span group)
{
	struct group_plan *plan;

	HASH_FIND(hh, advice->groups, group.data, (unsigned)group.len, plan);
	return plan;
}

const struct group_plan *group_plan_find(const struct advice *advice, struct span group)
{
	return find(advice, group);
}

static bool is_same_producer(const struct client_info *a, const struct client_info *b)
{
	return span_equal(client_key_id(a->name), client_key_id(b->name));
}

static bool share_input(const struct group_commits *a, const struct group_commits *b)
{
	EACH(ours, a->topics) {
		EACH(theirs, b->topics) {
			if (strcmp(*ours, *theirs) == 0)
				return true;
		}
	}
	return false;
}

/* The outputs of one reader of a topic fit the commits of any other. */
static bool has_rival(const struct advice *advice, const struct app *app)
{
	const struct client_info *producer = app->style.producer;

	EACH(other, advice->apps) {
		if (other == app || !other->group)
			continue;
		if (other->style.producer == producer ||
		    (!span_equal(other->group->name, app->group->name) &&
		     span_equal(client_key_host(other->client->name),
		                client_key_host(producer->name)) &&
		     share_input(other->group, app->group)))
			return true;
	}
	return false;
}

bool group_shares_producer(const struct advice *advice, const struct app *app)
{
	const struct group_config *own = group_section(advice->config, app->group->name);

	EACH(section, advice->config->groups) {
		if (section != own && section->producer_client_id && app->style.producer &&
		    section_names_producer(section, app->style.producer))
			return true;
	}
	return false;
}

static bool differ_in_library(const struct client_info *a, const struct client_info *b)
{
	return a->library.is_stated && b->library.is_stated &&
	       !library_equal(&a->library, &b->library);
}

/* A topic with fewer records may get some that no rewind would bring back. */
static bool is_output(const struct topic_writes *writes, const struct pairing *pairing)
{
	return writes->records * 100 >= pairing->inputs * OUTPUT_PERCENT;
}

static bool has_output(const struct commit_style *style)
{
	const struct topic_writes *writes = style->producer->topics;

	while (writes && !is_output(writes, style->pairing))
		writes = writes->next;
	return writes;
}

static bool has_named_outputs(const struct advice *advice, const struct app *app)
{
	return app->style.is_named &&
	       group_section(advice->config, app->group->name)->outputs.count > 0;
}

static const char *obstacle_of(const struct advice *advice, const struct group_plan *plan,
                               const struct app *app)
{
	const struct client_info *producer = app->style.producer;

	if (transaction_obstacle(app))
		return transaction_obstacle(app);
	if (plan->sample && !is_same_producer(plan->sample->style.producer, producer))
		return "its members' producers have different client.ids";
	if (group_shares_producer(advice, app))
		return "another section names its producer";
	if (!has_output(&app->style) && !has_named_outputs(advice, app))
		return "no topic has an output for each input; name its outputs under commit = "
		       "observe";
	if (app->style.is_named)
		return NULL;
	if (producer->is_incomplete || app->group->has_more_topics)
		return "not all its topics are known";
	if (has_rival(advice, app))
		return "that producer may be another consumer's" NAME_IT;
	if (differ_in_library(app->client, producer))
		return "that producer has another library" NAME_IT;
	if (library_has_default_id(client_key_id(producer->name)))
		return "its producer has a default client.id, and so needs a listener of its own";
	return is_plain_name(client_key_id(producer->name))
	           ? NULL
	           : "its producer's client.id is no plain name";
}

static void add_member(struct advice *advice, const struct app *app)
{
	struct group_plan *plan = find(advice, app->group->name);
	enum commit_kind kind = app->style.kind;

	if (!plan) {
		plan = xcalloc(1, sizeof(*plan));
		plan->name = app->group->name;
		HASH_ADD_KEYPTR(hh, advice->groups, plan->name.data, (unsigned)plan->name.len,
		                plan);
	}
	plan->is_left_alone |=
	    kind == COMMITS_IN_TRANSACTIONS || app->group->kind == GROUP_OF_STREAMS;
	plan->longest_hold = MAX(plan->longest_hold, group_hold(app->group));
	plan->oldest_input = MAX(plan->oldest_input, app->group->trace.oldest_open_age);
	if (kind == COMMITS_UNKNOWN)
		return;
	plan->members++;
	plan->risking += kind == COMMITS_ON_TIMER || kind == COMMITS_AHEAD;
	plan->tracing += app->trace == CONTRACT_KEPT;
	if (kind != COMMITS_AFTER_FLUSH)
		return;
	plan->obstacle = plan->obstacle ? plan->obstacle : obstacle_of(advice, plan, app);
	plan->flushing++;
	plan->sample = app;
}

/* --- The choice --- */

static void set(struct group_config *draft, const char *key, const char *value)
{
	suggestion_set(SECTION_GROUP, &draft->section, key, "%s", value);
}

static void set_above_hold(struct group_config *draft, const char *key, msec today, msec hold)
{
	msec wanted = MAX(today, MIN(HOLD_FACTOR * hold, SETTING_MAX));

	suggestion_set(SECTION_GROUP, &draft->section, key, "%llds",
	               (long long)((wanted + SECOND - 1) / SECOND));
}

static void name_producer(struct group_config *draft, const struct commit_style *style)
{
	char *client_id = xspandup(client_key_id(style->producer->name));
	struct sink outputs = {0};

	for (const struct topic_writes *writes = style->producer->topics; writes;
	     writes = writes->next) {
		if (!is_output(writes, style->pairing))
			continue;
		if (outputs.len > 0)
			sink_int8(&outputs, ',');
		sink_put(&outputs, writes->name.data, writes->name.len);
	}
	sink_int8(&outputs, 0);
	if (draft->outputs.count == 0)
		set(draft, "outputs", must(outputs.failed ? NULL : outputs.data));
	if (!draft->producer_client_id && !draft->listener && is_plain_name(span_of(client_id)))
		set(draft, "producer.client.id", client_id);
	sink_free(&outputs);
	free(client_id);
}

static const char *fill_in(struct group_config *draft, const struct group_plan *plan, int commit)
{
	set(draft, "commit", commit_names[commit]);
	if (commit != COMMIT_TRANSACTION) {
		set_above_hold(draft, "commit.delay", draft->delay,
		               MAX(plan->longest_hold, plan->oldest_input));
		return commit == COMMIT_TRACE ? TRACE_PROMISE : DELAY_PROMISE;
	}
	name_producer(draft, &plan->sample->style);
	set_above_hold(draft, "rewind.quiet", draft->rewind_quiet, plan->longest_hold);
	return TRANSACTION_PROMISE;
}

/* It takes the place of its own section, which must not count as another's claim on its outputs. */
static void retire_section(struct planner *planner, const char *name)
{
	EACH(section, planner->config.groups) {
		if (strcmp(section->section.name, name) == 0)
			section->commit = COMMIT_PLAIN;
	}
}

/* False, with the reason in the suggestion, if the proxy would refuse that section. */
static bool suggest(struct planner *planner, struct group_plan *plan, int commit)
{
	const struct config *config = planner->advice->config;
	const struct group_config *today = group_section(config, plan->name);
	struct group_config *draft = &planner->config.groups.items[planner->config.groups.count];
	struct reason why;

	suggestion_begin_group(draft, config, plan->name);
	retire_section(planner, draft->section.name);

	const char *promise = fill_in(draft, plan, commit);
	if (!group_check(&planner->config, draft, &why)) {
		options_free(SECTION_GROUP, &draft->section);
		return fail(&plan->suggestion.reason, "commit = %s is not suggested: %s.",
		            commit_names[commit], why.text);
	}
	planner->config.groups.count++;
	suggestion_finish(&plan->suggestion, SECTION_GROUP, &draft->section,
	                  today ? &today->section : NULL, promise);
	return true;
}

static void protect(struct planner *planner, struct group_plan *plan)
{
	if (plan->risking > 0) {
		if (plan->tracing < plan->members || !suggest(planner, plan, COMMIT_TRACE))
			suggest(planner, plan, COMMIT_DELAY);
	} else if (plan->flushing > 0 && plan->flushing < plan->members) {
		fail(&plan->suggestion.reason,
		     "commit = transaction is not suggested: not all members "
		     "of the group are seen to flush before they commit.");
	} else if (plan->obstacle) {
		fail(&plan->suggestion.reason, "commit = transaction is not suggested: %s.",
		     plan->obstacle);
	} else if (plan->flushing > 0) {
		fail(&plan->suggestion.reason,
		     "Make sure that this producer is the app's own, that all it writes to "
		     "`outputs` comes from its inputs, and that "
		     "auto-commit is off. Otherwise records are lost.");
		suggest(planner, plan, COMMIT_TRANSACTION);
	}
}

static void choose(struct planner *planner, struct group_plan *plan)
{
	const struct group_config *link = group_named(planner->advice->config, plan->name);

	if (!is_plain_name(plan->name))
		fail(&plan->suggestion.reason,
		     "No section is suggested, since its group.id is no plain name.");
	else if (!link)
		protect(planner, plan);
	else if (link->commit == COMMIT_TRANSACTION && plan->risking > 0)
		suggest(planner, plan, COMMIT_DELAY);
	else if (link->commit != COMMIT_TRANSACTION && plan->longest_hold > link->delay &&
	         link->delay < SETTING_MAX)
		suggest(planner, plan, link->commit);
}

void group_plans_make(struct advice *advice)
{
	const struct config *config = advice->config;
	struct planner planner = {
	    advice, {.proxy = config->proxy, .listeners = config->listeners}, config->groups.count};

	EACH(app, advice->apps) {
		if (app->group)
			add_member(advice, app);
	}
	planner.config.groups.items = xcalloc(
	    (size_t)config->groups.count + HASH_COUNT(advice->groups), sizeof(struct group_config));
	EACH(section, config->groups)
		planner.config.groups.items[planner.config.groups.count++] = *section;
	for (struct group_plan *plan = advice->groups; plan; plan = plan->hh.next) {
		if (!plan->is_left_alone)
			choose(&planner, plan);
		else if (plan->risking > 0)
			fail(&plan->suggestion.reason,
			     "No section is suggested, since some client of the group has "
			     "transactions of its own, or is a Kafka Streams app.");
	}
	for (int32_t i = planner.first_draft; i < planner.config.groups.count; i++)
		options_free(SECTION_GROUP, &planner.config.groups.items[i].section);
	free(planner.config.groups.items);
}

void group_plan_free(struct group_plan *plan)
{
	lines_free(&plan->suggestion.lines);
	free(plan);
}
