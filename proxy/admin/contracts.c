#include "proxy/admin/contracts.h"

#include "proxy/config/groups.h"

#define TRACED_INPUTS_MIN 100
/* An input that has waited this long, and far longer than any other, will get no output. */
#define OVERDUE (10 * SECOND)
#define OVERDUE_FACTOR 4

#define TRANSACTION "the contract of commit = transaction"
#define TRACE "the contract of commit = trace"

const char *contract_name(enum contract contract)
{
	static const char *const names[] = {
	    [CONTRACT_UNKNOWN] = "unknown", [CONTRACT_KEPT] = "kept", [CONTRACT_BROKEN] = "broken"};

	return names[contract];
}

static const char *kind_obstacle(enum group_kind kind)
{
	return kind == GROUP_BY_HAND      ? "it assigns its partitions by hand"
	       : kind == GROUP_OF_STREAMS ? "it is a Kafka Streams app"
	                                  : NULL;
}

const char *transaction_obstacle(const struct app *app)
{
	const struct client_info *producer = app->style.producer;

	if (app->group->kind == GROUP_WITH_EPOCHS)
		return "it has group.protocol=consumer";
	if (app->group->commits_in_transactions || (producer && producer->has_transactions))
		return "it has transactions of its own";
	if (producer && producer->acks & 1U << 1)
		return "its producer has acks=0";
	return kind_obstacle(app->group->kind);
}

static enum contract conclude(struct app *app, enum contract contract, const char *which,
                              const struct reason *why)
{
	app_note(app, APP_PROTECTED,
	         contract == CONTRACT_KEPT     ? "It keeps %s: %s."
	         : contract == CONTRACT_BROKEN ? "It breaks %s: %s."
	                                       : "Too little evidence for %s: %s.",
	         which, why->text);
	return contract;
}

static enum contract judge_transaction(const struct app *app, struct reason *why)
{
	const struct pairing *pairing = app->style.pairing;
	const char *obstacle = transaction_obstacle(app);

	if (obstacle) {
		fail(why, "%s", obstacle);
	} else if (app->style.kind == COMMITS_ON_TIMER) {
		fail(why, "it commits on a timer");
	} else if (!pairing) {
		fail(why, app->style.is_named
		              ? "not exactly one producer at its address matches the section"
		              : "name its producer by producer.client.id and outputs");
		return CONTRACT_UNKNOWN;
	} else if (app->style.kind == COMMITS_AHEAD) {
		fail(why, "it commits ahead of its outputs");
	} else {
		fail(why, "%lld of %lld commits have had all their outputs before them",
		     (long long)(pairing->commits - pairing->ahead), (long long)pairing->commits);
		return app->style.kind == COMMITS_AFTER_FLUSH ? CONTRACT_KEPT : CONTRACT_UNKNOWN;
	}
	return CONTRACT_BROKEN;
}

static enum contract judge_inputs(const struct trace_summary *trace, struct reason *why)
{
	msec patience = MAX(OVERDUE, OVERDUE_FACTOR * trace->longest_wait);

	if (trace->without_id > 0) {
		fail(why, "%lld inputs had no trace.id", (long long)trace->without_id);
	} else if (trace->sharing_id > trace->traced) {
		fail(why, "its inputs share their trace.id");
	} else if (trace->oldest_open_age > patience) {
		fail(why, "an input has had no output with its ID for %lld s",
		     (long long)(trace->oldest_open_age / SECOND));
	} else {
		fail(why,
		     "%lld sampled inputs have had an output with their ID, and %lld wait for one",
		     (long long)trace->traced, (long long)trace->open);
		return trace->traced >= TRACED_INPUTS_MIN + trace->open &&
		               trace->oldest_open_age <= trace->longest_wait
		           ? CONTRACT_KEPT
		           : CONTRACT_UNKNOWN;
	}
	return CONTRACT_BROKEN;
}

static enum contract judge_trace(const struct app *app, const struct group_config *section,
                                 struct reason *why)
{
	const struct trace_summary *trace = &app->group->trace;

	if (kind_obstacle(app->group->kind)) {
		fail(why, "%s", kind_obstacle(app->group->kind));
		return CONTRACT_BROKEN;
	}
	if (section->trace_id.kind && trace->settings == trace_settings(section))
		return judge_inputs(trace, why);
	fail(why, section->trace_id.kind ? "it has fetched no records since its first commit"
	                                 : "the section has no trace.id");
	return CONTRACT_UNKNOWN;
}

void contracts_judge(struct app *app, const struct config *config)
{
	const struct group_config *section = group_observed(config, app->group->name);
	struct reason why;

	if (!section)
		return;
	app->transaction = conclude(app, judge_transaction(app, &why), TRANSACTION, &why);
	app->trace = conclude(app, judge_trace(app, section, &why), TRACE, &why);
}
