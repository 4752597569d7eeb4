/* The verdict on a client's commits to one group. */
#include "proxy/admin/group_plan.h"
#include "proxy/config/groups.h"

#define PRODUCER_ARGS(style) SPAN_ARGS(client_key_id((style)->producer->name))

static double in_seconds(msec duration)
{
	return (double)duration / SECOND;
}

static void describe_irregular(struct app *app)
{
	const struct pairing *pairing = app->style.pairing;

	if (!pairing) {
		app_note(app, APP_PROTECTED,
		         "Its %lld commits have no fixed period, and follow no producer that is "
		         "seen here.",
		         (long long)app->group->commits);
		return;
	}
	app_note(app, APP_PROTECTED,
	         "Its commits have no fixed period, and do not show that it flushes producer "
	         "\"%.*s\" first. Of %lld, %lld had too few outputs, and %lld had just enough and "
	         "another size than the one before. %d of the last %d came just after a write.",
	         PRODUCER_ARGS(&app->style), (long long)pairing->commits, (long long)pairing->ahead,
	         (long long)pairing->varied, __builtin_popcount(pairing->prompt),
	         (int)MIN(pairing->commits, PROMPT_WINDOW));
}

static void describe_style(struct app *app)
{
	const struct commit_style *style = &app->style;
	const struct pairing *pairing = style->pairing;

	switch (style->kind) {
	case COMMITS_UNKNOWN:
		app_note(app, APP_PROTECTED,
		         "Too little evidence of how it commits: %lld commits so far.",
		         (long long)app->group->commits);
		break;
	case COMMITS_IRREGULAR:
		describe_irregular(app);
		break;
	case COMMITS_ON_TIMER:
		app_note(app, APP_PROTECTED, "It commits on a timer, every %.1f s.",
		         in_seconds(style->period));
		break;
	case COMMITS_AHEAD:
		app_note(
		    app, APP_PROTECTED,
		    "%lld of %lld commits came before producer \"%.*s\" had written an output for "
		    "each input.",
		    (long long)pairing->ahead, (long long)pairing->commits, PRODUCER_ARGS(style));
		break;
	case COMMITS_AFTER_FLUSH:
		app_note(
		    app, APP_PROTECTED,
		    "It commits after a flush of producer \"%.*s\": %lld commits had exactly %lld "
		    "output%s for each input, and none had fewer.",
		    PRODUCER_ARGS(style), (long long)pairing->exact, (long long)pairing->per_input,
		    pairing->per_input == 1 ? "" : "s");
		break;
	case COMMITS_IN_TRANSACTIONS:
		app_note(app, APP_PROTECTED, "It commits inside transactions of its own.");
		break;
	}
}

static bool risks_loss(const struct app *app)
{
	return app->style.kind == COMMITS_ON_TIMER || app->style.kind == COMMITS_AHEAD;
}

static void judge_plain(const struct advice *advice, struct app *app)
{
	if (app->group->kind == GROUP_OF_STREAMS)
		app_note(app, APP_MAY_DUPLICATE,
		         "Kafka Streams flushes before it commits, and repeats work after a crash "
		         "unless "
		         "it has processing.guarantee=exactly_once_v2.");
	else if (risks_loss(app))
		app_note(app, APP_MAY_LOSE,
		         "A crash loses any records that it has committed and not finished.");
	else if (app->style.kind == COMMITS_AFTER_FLUSH)
		app_note(app, APP_MAY_DUPLICATE,
		         "A crash between its flush and its commit repeats those outputs.");
	else if (app->style.kind == COMMITS_IRREGULAR)
		app_note(app, APP_MAY_DUPLICATE,
		         "A crash repeats its work since the last commit. If it commits records "
		         "before it "
		         "has finished them, it needs commit = delay.");
	else
		app->verdict = APP_UNKNOWN;
	if (config_has_fleet(advice->config) && !risks_loss(app) && !advice->config->has_observed &&
	    !advice->view->proxy->has_links)
		app_note(
		    app, APP_PROTECTED,
		    "In a fleet, only commit = observe brings its consumer and producer together.");
}

static bool outputs_have_ids(const struct config *config, const struct group_config *link)
{
	bool all = link->outputs.count > 0;

	EACH(output, link->outputs) {
		const struct topic_config *topic = config_topic(config, *output);

		all &= topic && topic->id.kind && topic->dedup != DEDUP_OBSERVE;
	}
	return all;
}

static void judge_held(const struct advice *advice, struct app *app,
                       const struct group_config *link)
{
	if (group_hold(app->group) > link->delay) {
		app_note(app, APP_MAY_LOSE, "That is longer than its commit.delay.");
		return;
	}
	if (link->commit == COMMIT_DELAY)
		app_note(app, APP_UNKNOWN,
		         "With commit = delay a crash loses nothing if the app finishes each "
		         "record within %.1f s of its commit. The proxy cannot see that, except "
		         "under commit = observe with a trace.id.",
		         in_seconds(link->delay));
	else
		app_note(app, APP_PROTECTED, "With commit = trace a crash loses nothing.");
	if (outputs_have_ids(advice->config, link))
		app_note(app, APP_PROTECTED, "Message IDs absorb the work that a crash repeats.");
	else
		app_note(
		    app, APP_MAY_DUPLICATE,
		    "A crash repeats some work. A message.id on its outputs would absorb that.");
}

static const struct gate_summary *find_gate(const struct advice *advice, const struct app *app)
{
	EACH_SNAPSHOT(snapshot, advice->view) {
		EACH(gate, snapshot->gates) {
			if (client_key_is_at(app->client->name, &gate->ip) &&
			    span_equal(span_of(gate->group), app->group->name))
				return gate;
		}
	}
	return NULL;
}

static void judge_transaction(const struct advice *advice, struct app *app)
{
	const struct gate_summary *gate = find_gate(advice, app);

	if (risks_loss(app))
		app_note(app, APP_MAY_LOSE,
		         "commit = transaction can lose the outputs of such an app.");
	else if (group_shares_producer(advice, app))
		app_note(app, APP_MAY_LOSE,
		         "Another section names its producer too. If that is the other app's, "
		         "commit = transaction loses its records.");
	else if (gate && (gate->state == GATE_HOLDING || gate->state == GATE_BROKEN))
		app_note(app, APP_MAY_DUPLICATE, "Its link makes no transactions at present: %s",
		         gate->last_event.text);
	else if (app->style.kind == COMMITS_AFTER_FLUSH)
		app_note(app, APP_PROTECTED, "Its outputs and its commit are one transaction.");
	else
		app_note(app, APP_UNKNOWN,
		         "It has commit = transaction, and has not shown that it flushes first.");
}

void consumer_advice_judge(const struct advice *advice, struct app *app)
{
	const struct group_config *link = group_named(advice->config, app->group->name);
	msec hold = group_hold(app->group);

	describe_style(app);
	if (app->style.kind == COMMITS_IN_TRANSACTIONS)
		return;
	if (hold >= 0)
		app_note(app, APP_PROTECTED, "It has held records for up to %.1f s.",
		         in_seconds(hold));
	if (!link)
		judge_plain(advice, app);
	else if (link->commit == COMMIT_TRANSACTION)
		judge_transaction(advice, app);
	else
		judge_held(advice, app, link);
	app_suggest(app, &group_plan_find(advice, app->group->name)->suggestion);
}
