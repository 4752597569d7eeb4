#include "proxy/admin/topic_plan.h"

#include "proxy/config/options.h"

/* One or two may be retries of a connection's first request. */
#define TWIN_CONNS_MIN 3
#define HEADER "header:"

#define TRIAL_PROMISE                                                                              \
	"Nothing is dropped during this trial, so all retries are written. Run advise again once " \
	"the app has been through its usual work."
#define FIRST_ID " The first message.id needs a restart of the proxy."
#define CONTENT_PROMISE "Retries are written once, and so is any other repeat within retry.window."
#define ID_PROMISE "Each ID is written once within message.id.window."
#define DEFAULT_PROMISE "Deliberate repeats are written. A lost answer can leave a duplicate."

bool topic_writes_have_twins(const struct topic_writes *writes)
{
	return writes->twin_conns >= TWIN_CONNS_MIN && writes->rules.match == MATCH_TIMESTAMP &&
	       !writes->rules.has_ids;
}

/* --- The evidence --- */

static struct topic_plan *find(const struct advice *advice, struct span topic)
{
	struct topic_plan *plan;

	HASH_FIND(hh, advice->topics, topic.data, (unsigned)topic.len, plan);
	return plan;
}

const struct topic_plan *topic_plan_find(const struct advice *advice, struct span topic)
{
	return find(advice, topic);
}

static const struct id_candidate *unique_header(const struct topic_writes *writes)
{
	for (int32_t i = 0; writes && i < writes->ids.count; i++) {
		const struct id_candidate *candidate = &writes->ids.items[i];

		if (id_candidate_is_unique(candidate) &&
		    is_plain_name(span_of(candidate->source)) &&
		    strncmp(candidate->source, HEADER, strlen(HEADER)) == 0)
			return candidate;
	}
	return NULL;
}

static bool follows_candidate(const struct topic_writes *writes, const char *prefix,
                              const char *name)
{
	for (int32_t i = 0; i < writes->ids.count; i++) {
		const char *source = writes->ids.items[i].source;

		if (strncmp(source, prefix, strlen(prefix)) == 0 &&
		    strcmp(source + strlen(prefix), name) == 0)
			return true;
	}
	return false;
}

/* The ID index compares only values, and so cannot tell a replay from a heartbeat or another key.
 */
static bool observed_only_copies(const struct topic_writes *writes, const struct id_source *id)
{
	if (writes->observed_under_rules <= writes->retries + writes->replays)
		return true;
	return !writes->rules.has_own_id &&
	       (id->kind == ID_KEY ||
	        (id->kind == ID_HEADER && follows_candidate(writes, HEADER, id->name)));
}

/* What a client has written under earlier settings is no part of the trial of today's. */
static void add_rules(const struct advice *advice, struct topic_plan *plan,
                      const struct client_info *client, const struct topic_writes *writes)
{
	const struct topic_config *topic = config_topic(advice->config, plan->topic);
	struct id_source id = topic ? topic->id : (struct id_source){ID_NONE};
	struct retry_rules today =
	    config_retry_rules(advice->config, client->listener, plan->topic);
	const struct write_rules *rules = &writes->rules;
	bool has_content = today.match == MATCH_CONTENT && !rules->has_own_id;

	plan->observed += writes->observed;
	if (!has_content && !id.kind)
		return;
	plan->has_content |= has_content;
	plan->has_ids |= id.kind != ID_NONE;
	plan->has_trial |= today.observe;
	plan->has_rule_in_force |= !today.observe;
	if (!rules->observes || rules->id != id_source_hash(&id) ||
	    (!rules->has_own_id && rules->match != today.match))
		return;
	plan->trial_records += writes->records_under_rules;
	plan->trial_drops += writes->observed_under_rules;
	plan->differing_ids += writes->differing_ids;
	plan->missing_ids += writes->missing_ids;
	plan->has_doubtful_copies |= id.kind && !observed_only_copies(writes, &id);
}

static void add_writer(struct advice *advice, const struct client_info *client,
                       const struct topic_writes *writes)
{
	struct topic_plan *plan = find(advice, writes->name);

	if (!plan) {
		plan = xcalloc(1, sizeof(*plan));
		plan->topic = (const char *)writes->name.data;
		HASH_ADD_KEYPTR(hh, advice->topics, plan->topic, (unsigned)writes->name.len, plan);
	}
	add_rules(advice, plan, client, writes);
	if (!plan->busiest || writes->records > plan->busiest->records)
		plan->busiest = writes;
	if (writes->rules.has_own_id)
		return;
	plan->compared += writes->compared;
	plan->repeats += writes->repeats;
	plan->replays += writes->replays;
	plan->has_repeats |= topic_writes_repeat(writes);
	plan->has_frequent_repeat |= writes->has_frequent_repeat;
	plan->has_twins |= topic_writes_have_twins(writes);
	plan->needs_more |= timestamps_are_weak(topic_writes_timestamps(writes, &client->library));
}

static void check_header(struct advice *advice, const struct client_info *client,
                         const struct topic_writes *writes)
{
	struct topic_plan *plan = find(advice, writes->name);
	const struct id_candidate *header = unique_header(plan->busiest);

	plan->lacks_header |= !header || !follows_candidate(writes, "", header->source);
}

static void visit_writers(struct advice *advice,
                          void (*visit)(struct advice *, const struct client_info *,
                                        const struct topic_writes *))
{
	EACH(client, advice->inventory.rows) {
		for (const struct topic_writes *each = (*client)->topics; each; each = each->next)
			visit(advice, *client, each);
	}
}

/* A client for which the inventory has no room shows only in the topic's metrics. */
static bool has_unexplained_repeats(const struct advice *advice, const struct topic_plan *plan)
{
	const struct topic_counters *counters =
	    counters_find_topic(&advice->view->collection->total, span_of(plan->topic));
	int64_t observed = 0;

	for (int rule = 0; counters && rule < RULE_COUNT; rule++)
		observed += counters->totals.duplicates[true][rule];
	return observed > plan->observed;
}

/* --- The choice --- */

/* Each of the three values may be NULL, which leaves its key as it is. */
static void suggest(const struct advice *advice, struct topic_plan *plan, const char *match,
                    const char *id, const char *dedup, const char *promise)
{
	const struct topic_config *today = config_topic(advice->config, plan->topic);
	struct topic_config draft;

	suggestion_begin_topic(&draft, advice->config, plan->topic);
	if (match)
		suggestion_set(SECTION_TOPIC, &draft.section, "retry.match", "%s", match);
	if (dedup)
		suggestion_set(SECTION_TOPIC, &draft.section, "dedup", "%s", dedup);
	if (id)
		suggestion_set(SECTION_TOPIC, &draft.section, "message.id", "%s", id);
	if (id && config_has_fleet(advice->config))
		suggestion_set(SECTION_TOPIC, &draft.section, "message.id.scope", "cluster");
	if (!today || options_differ(SECTION_TOPIC, &draft.section, &today->section, true))
		suggestion_finish(&plan->suggestion, SECTION_TOPIC, &draft.section,
		                  today ? &today->section : NULL, promise);
	options_free(SECTION_TOPIC, &draft.section);
}

static void end_trial(const struct advice *advice, struct topic_plan *plan)
{
	struct reason *reason = &plan->suggestion.reason;
	long long records = plan->trial_records;

	if (plan->has_content && plan->has_repeats) {
		fail(reason,
		     "The trial of retry.match = content on %s has failed: it would drop "
		     "records that are no retries.",
		     plan->topic);
		suggest(advice, plan, "timestamp", NULL, plan->has_ids ? NULL : "on",
		        DEFAULT_PROMISE);
	} else if (plan->has_ids && (plan->differing_ids > 0 || plan->repeats > 0)) {
		fail(reason,
		     "The trial of message.id on %s has failed: it would drop records that are "
		     "no replays. Remove that key.",
		     plan->topic);
	} else if (has_unexplained_repeats(advice, plan)) {
		fail(reason,
		     "The trial on %s has found repeats from clients that are not listed here.",
		     plan->topic);
	} else if (plan->has_doubtful_copies) {
		fail(reason,
		     "The trial on %s would have dropped %lld records, and the proxy cannot tell "
		     "that all were replays. If they were, set dedup = on.",
		     plan->topic, (long long)plan->trial_drops);
	} else if (plan->missing_ids > 0 && records - plan->missing_ids < SUGGESTION_RECORDS_MIN) {
		fail(reason,
		     "In the trial on %s, %lld of %lld records had no message ID. Check its name.",
		     plan->topic, (long long)plan->missing_ids, records);
	} else if (records < SUGGESTION_RECORDS_MIN) {
		fail(reason,
		     "Too little evidence: the trial on %s has had %lld of the %d records that "
		     "it needs.",
		     plan->topic, records, SUGGESTION_RECORDS_MIN);
	} else {
		fail(reason,
		     "In %lld records on %s, the trial would have dropped %lld, and only %s.",
		     records, plan->topic, (long long)plan->trial_drops,
		     plan->has_ids ? "exact copies" : "retries");
		suggest(advice, plan, NULL, NULL, "on",
		        plan->has_ids ? ID_PROMISE : CONTENT_PROMISE);
	}
}

static void begin_trial(const struct advice *advice, struct topic_plan *plan)
{
	const struct id_candidate *header =
	    plan->lacks_header ? NULL : unique_header(plan->busiest);
	struct reason *reason = &plan->suggestion.reason;

	if (plan->replays > 0 && plan->repeats == 0 && header) {
		fail(reason,
		     "Every record of %s has had a %s, with %lld different values and never one "
		     "on two different records. Make sure that it names an event.",
		     plan->topic, header->source, (long long)header->distinct);
		suggest(advice, plan, NULL, header->source, "observe",
		        advice->config->has_ids ? TRIAL_PROMISE : TRIAL_PROMISE FIRST_ID);
	} else if (plan->has_twins) {
		suggest(advice, plan, "unacknowledged", NULL, NULL, DEFAULT_PROMISE);
	} else if (plan->has_repeats) {
		fail(reason,
		     "retry.match = content is not advised for %s, since its records repeat. If "
		     "each event has an ID, message.id can tell them apart.",
		     plan->topic);
	} else if (plan->needs_more && plan->compared < SUGGESTION_RECORDS_MIN) {
		fail(reason,
		     "Too little evidence to advise retry.match = content for %s: %lld of %d "
		     "records have been compared.",
		     plan->topic, (long long)plan->compared, SUGGESTION_RECORDS_MIN);
	} else if (plan->needs_more) {
		fail(reason,
		     "Among %lld records of %s that were compared, only retries had an earlier "
		     "one's content.",
		     (long long)plan->compared, plan->topic);
		suggest(advice, plan, "content", NULL, "observe", TRIAL_PROMISE);
	}
}

static void choose(const struct advice *advice, struct topic_plan *plan)
{
	if (plan->has_trial)
		end_trial(advice, plan);
	else if (!plan->has_rule_in_force)
		begin_trial(advice, plan);
	else if (plan->has_content && plan->has_frequent_repeat)
		suggest(advice, plan, "timestamp", NULL, NULL, DEFAULT_PROMISE);
}

void topic_plans_make(struct advice *advice)
{
	visit_writers(advice, add_writer);
	visit_writers(advice, check_header);
	for (struct topic_plan *plan = advice->topics; plan; plan = plan->hh.next) {
		if (is_plain_name(span_of(plan->topic)))
			choose(advice, plan);
	}
}

void topic_plan_free(struct topic_plan *plan)
{
	lines_free(&plan->suggestion.lines);
	free(plan);
}
