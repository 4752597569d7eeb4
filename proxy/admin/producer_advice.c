/* The verdict on a client's writes, topic by topic. */
#include "proxy/admin/topic_plan.h"

#define VERDICT_RECORDS_MIN 100

struct subject {
	struct app *app;
	const struct topic_writes *writes;
	const char *topic;
	enum app_verdict verdict; /* for this topic alone */
};

#define NOTE(subject, its_verdict, ...)                                                            \
	do {                                                                                       \
		(subject)->verdict = MAX((subject)->verdict, its_verdict);                         \
		app_note((subject)->app, its_verdict, __VA_ARGS__);                                \
	} while (0)

static void judge_acks(struct subject *subject)
{
	const struct write_rules *rules = &subject->writes->rules;

	if (rules->has_no_acks)
		NOTE(
		    subject, APP_MAY_LOSE,
		    "It writes %s with acks=0, so it never learns of a failed write. No setting of "
		    "the proxy mends that; the app needs acks=1 or acks=all.",
		    subject->topic);
	else if (rules->waits_for_leader_only)
		NOTE(subject, APP_MAY_LOSE,
		     "It writes %s with acks=1 under acks = client, so a change of leader can lose "
		     "acknowledged records. Remove that key.",
		     subject->topic);
}

static void judge_ids(struct subject *subject)
{
	const struct topic_writes *writes = subject->writes;

	if (writes->differing_ids > 0)
		NOTE(
		    subject, APP_MAY_LOSE,
		    "%lld of its records for %s had a known message ID and another value, and were "
		    "dropped. Unless those were replays, the ID is not unique.",
		    (long long)writes->differing_ids, subject->topic);
	else if (writes->missing_ids > 0)
		NOTE(subject, APP_MAY_DUPLICATE, "%lld of its records for %s had no message ID.",
		     (long long)writes->missing_ids, subject->topic);
	else
		NOTE(subject, APP_PROTECTED, "%s takes each message ID once.", subject->topic);
}

static void judge_content(struct subject *subject)
{
	if (subject->writes->has_frequent_repeat)
		NOTE(subject, APP_MAY_LOSE,
		     "It sends the same record to %s again and again, and retry.match = content "
		     "drops "
		     "those repeats.",
		     subject->topic);
	else
		NOTE(subject, APP_PROTECTED, "Its retries to %s are known by their content.",
		     subject->topic);
}

static void judge_timestamps(struct subject *subject)
{
	const struct topic_writes *writes = subject->writes;
	const struct library *library = &subject->app->client->library;
	bool is_seen = writes->kept + writes->renewed > 0 && writes->repeats == 0;
	const char *basis = is_seen ? "as its retries have shown" : "going by its library";

	switch (topic_writes_timestamps(writes, library)) {
	case TIMESTAMPS_KEPT:
		NOTE(subject, APP_PROTECTED, "A retry to %s keeps its timestamp, %s.",
		     subject->topic, basis);
		break;
	case TIMESTAMPS_RENEWED:
		if (library_timestamps(library) == TIMESTAMPS_KEPT)
			NOTE(subject, APP_MAY_DUPLICATE,
			     "The app itself has sent records to %s again, as after a restart. "
			     "They had new timestamps, and so were written twice.",
			     subject->topic);
		else
			NOTE(subject, APP_MAY_DUPLICATE,
			     "A retry to %s gets a new timestamp, %s, so a lost answer leaves a "
			     "duplicate.",
			     subject->topic, basis);
		break;
	case TIMESTAMPS_WHOLE_SECONDS:
		NOTE(
		    subject, APP_MAY_DUPLICATE,
		    "Its timestamps for %s are whole seconds, so a lost answer leaves a duplicate.",
		    subject->topic);
		break;
	case TIMESTAMPS_UNUSABLE:
		NOTE(subject, APP_MAY_DUPLICATE,
		     "Its records for %s have no current timestamp, so a lost answer leaves a "
		     "duplicate.",
		     subject->topic);
		break;
	case TIMESTAMPS_UNKNOWN:
		NOTE(subject, APP_UNKNOWN,
		     "Too little evidence: neither its library nor a retry has shown whether a "
		     "retry "
		     "to %s keeps its timestamp.",
		     subject->topic);
		break;
	}
}

static void judge_repeats(struct subject *subject)
{
	const struct topic_writes *writes = subject->writes;

	if (topic_writes_have_twins(writes))
		NOTE(subject, APP_MAY_LOSE,
		     "%d of its connections have begun with records for %s that equal earlier ones "
		     "down to their timestamps. The default can take such a record for a retry.",
		     writes->twin_conns, subject->topic);
	if (writes->repeats > 0)
		NOTE(subject, APP_MAY_DUPLICATE,
		     "%lld of %lld compared records for %s repeat an earlier one, as heartbeats "
		     "do. All "
		     "are written, and so is a retry of one after a lost answer.",
		     (long long)writes->repeats, (long long)writes->compared, subject->topic);
	if (writes->replays > 0)
		NOTE(subject, APP_MAY_DUPLICATE,
		     "%lld of %lld compared records for %s were sent again on a later connection, "
		     "as "
		     "by a job that runs twice.",
		     (long long)writes->replays, (long long)writes->compared, subject->topic);
	if (writes->records < VERDICT_RECORDS_MIN)
		NOTE(subject, APP_UNKNOWN,
		     "Too little evidence: it has written %lld of %d records to %s.",
		     (long long)writes->records, VERDICT_RECORDS_MIN, subject->topic);
}

static void judge_retries(struct subject *subject)
{
	const struct write_rules *rules = &subject->writes->rules;

	if (rules->match == MATCH_UNACKNOWLEDGED)
		NOTE(subject, APP_MAY_DUPLICATE,
		     "With retry.match = unacknowledged on %s, a lost answer leaves a duplicate.",
		     subject->topic);
	else if (!rules->has_no_acks)
		judge_timestamps(subject);
	judge_repeats(subject);
}

static void judge_rules(struct subject *subject)
{
	const struct write_rules *rules = &subject->writes->rules;

	if (rules->has_ids && !rules->observes)
		judge_ids(subject);
	else if (rules->has_own_id)
		NOTE(subject, APP_PROTECTED, "It writes %s with its own producer ID.",
		     subject->topic);
	else if (rules->observes)
		NOTE(subject, APP_MAY_DUPLICATE,
		     "With dedup = observe on %s, its retries are written.", subject->topic);
	else if (rules->match == MATCH_CONTENT)
		judge_content(subject);
	else
		judge_retries(subject);
}

/* What got through before a rule was set says nothing against that rule. */
static void note_duplicates(struct subject *subject)
{
	const struct topic_writes *writes = subject->writes;
	bool is_mended = writes->rules.has_ids || writes->rules.match == MATCH_CONTENT;
	long long count = topic_writes_likely_duplicates(writes);

	if (count > 0)
		NOTE(subject, is_mended ? APP_PROTECTED : APP_MAY_DUPLICATE,
		     "About %lld likely duplicates have got through to %s.", count, subject->topic);
}

static void note_unique_ids(struct subject *subject)
{
	const struct id_candidates *ids = &subject->writes->ids;

	for (int32_t i = 0; i < ids->count && !subject->writes->rules.has_ids; i++) {
		if (id_candidate_is_unique(&ids->items[i]))
			NOTE(subject, APP_PROTECTED,
			     "On %s, %s has had %lld values, and none on two different records.",
			     subject->topic, ids->items[i].source,
			     (long long)ids->items[i].distinct);
	}
}

static void judge_topic(const struct advice *advice, struct app *app,
                        const struct topic_writes *writes)
{
	struct subject subject = {app, writes, (const char *)writes->name.data};
	const struct suggestion *suggestion = &topic_plan_find(advice, writes->name)->suggestion;

	judge_acks(&subject);
	judge_rules(&subject);
	note_duplicates(&subject);
	note_unique_ids(&subject);
	if (subject.verdict >= APP_MAY_DUPLICATE ||
	    (writes->rules.has_ids && writes->rules.observes))
		app_suggest(app, suggestion);
}

void producer_advice_judge(const struct advice *advice, struct app *app)
{
	const struct client_info *client = app->client;

	for (const struct topic_writes *writes = client->topics; writes; writes = writes->next)
		judge_topic(advice, app, writes);
	if (client->protections & 1U << PROTECTION_DEGRADED)
		app_note(app, APP_MAY_DUPLICATE,
		         "Some of its writes had no producer ID; oncegate status says why.");
	if (!advice->config->proxy.learns)
		app_note(app, APP_UNKNOWN,
		         "Too little evidence: the proxy runs with learn = false.");
	else if (client->is_incomplete)
		app_note(app, APP_UNKNOWN,
		         "Too little evidence: the inventory has no room for all its topics and "
		         "groups.");
	else if (!client->topics && client->protections == 1U << PROTECTION_OWN)
		app_note(app, APP_PROTECTED, "It writes with its own producer ID.");
	if (client->duplicates[false] > 0)
		app_note(app, APP_PROTECTED, "%lld of its duplicates have been absorbed.",
		         (long long)client->duplicates[false]);
}
