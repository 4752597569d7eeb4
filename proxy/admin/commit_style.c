#include "proxy/admin/commit_style.h"

#include "proxy/config/groups.h"

#define EXACT_PERCENT 90
#define PROMPT_PERCENT 80
/* A producer further up the pipeline is always answered before the app's Fetch is. */
#define AFTER_FETCH_PERCENT 25
/* A timer this slow can hide behind the flushes of a busy app. */
#define SLOW_PERIOD ((msec)900)
/* A producer whose total is this close to the number of inputs is taken for the app's own. */
#define MATCHING_PERCENT 90
#define MATCHING_INPUTS_MIN 500
#define SIGNS_MIN 3

const char *commit_kind_name(enum commit_kind kind)
{
	static const char *const names[] = {[COMMITS_IRREGULAR] = "irregular",
	                                    [COMMITS_ON_TIMER] = "timer",
	                                    [COMMITS_AHEAD] = "ahead",
	                                    [COMMITS_AFTER_FLUSH] = "flush",
	                                    [COMMITS_IN_TRANSACTIONS] = "transaction"};

	return names[kind];
}

static bool has_share(int64_t part, int64_t whole, int percent)
{
	return part * 100 >= whole * percent;
}

static bool writes_input(const struct client_info *producer, const struct group_commits *group)
{
	for (const struct topic_writes *writes = producer->topics; writes; writes = writes->next) {
		EACH(input, group->topics) {
			if (span_equal(span_of(*input), writes->name))
				return true;
		}
	}
	return false;
}

bool section_names_producer(const struct group_config *section, const struct client_info *producer)
{
	char *client_id = xspandup(client_key_id(producer->name));
	const struct topic_writes *writes = producer->topics;

	while (writes && !group_names_producer(section, producer->listener, client_id,
	                                       (const char *)writes->name.data))
		writes = writes->next;
	free(client_id);
	return writes;
}

/* If all commits have one size, each could as well follow the outputs of the one before. */
static bool follows_flushes(const struct pairing *pairing)
{
	return pairing->ahead == 0 && pairing->exact >= FLUSH_COMMITS_MIN &&
	       pairing->varied >= SIGNS_MIN &&
	       has_share(pairing->exact, pairing->commits, EXACT_PERCENT) &&
	       has_share(__builtin_popcount(pairing->prompt), MIN(pairing->commits, PROMPT_WINDOW),
	                 PROMPT_PERCENT);
}

/* An app that filters has too few outputs as well, but never makes up for them. */
static bool runs_ahead(const struct pairing *pairing)
{
	return pairing->overlapping >= SIGNS_MIN ||
	       MIN(pairing->ahead, pairing->surplus) >= SIGNS_MIN;
}

static bool may_be_own(const struct pairing *pairing)
{
	if (follows_flushes(pairing))
		return has_share(pairing->after_fetch, pairing->commits, AFTER_FETCH_PERCENT);
	return (pairing->inputs >= MATCHING_INPUTS_MIN || pairing->exact >= FLUSH_COMMITS_MIN) &&
	       has_share(MIN(pairing->inputs, pairing->outputs),
	                 MAX(pairing->inputs, pairing->outputs), MATCHING_PERCENT);
}

/* One that the commits follow exactly outranks those whose totals merely match. */
static void find_producer(struct commit_style *style, const struct inventory *inventory,
                          const struct group_commits *group, const struct group_config *section)
{
	int best = 0, count = 0;

	for (int32_t i = 0; i < group->pairings.count; i++) {
		const struct pairing *pairing = &group->pairings.items[i];
		const struct client_info *producer = inventory_find(inventory, pairing->producer);

		if (!producer ||
		    (style->is_named ? !section_names_producer(section, producer)
		                     : !may_be_own(pairing) || writes_input(producer, group)))
			continue;

		int rank = !style->is_named && follows_flushes(pairing) ? 2 : 1;
		if (rank < best)
			continue;
		count = rank > best ? 1 : count + 1;
		best = rank;
		style->producer = count == 1 ? producer : NULL;
		style->pairing = count == 1 ? pairing : NULL;
	}
}

static enum commit_kind kind_of(const struct commit_style *style, const struct group_commits *group)
{
	const struct pairing *pairing = style->pairing;

	if (group->commits_in_transactions)
		return COMMITS_IN_TRANSACTIONS;
	if (pairing && follows_flushes(pairing) && style->period < SLOW_PERIOD)
		return COMMITS_AFTER_FLUSH;
	/* The loop of an app that flushes can be as regular as a fast timer. */
	if (style->period >= SLOW_PERIOD ||
	    (style->period && group->commits > 2 * FLUSH_COMMITS_MIN))
		return COMMITS_ON_TIMER;
	if (pairing && runs_ahead(pairing))
		return COMMITS_AHEAD;
	return group->pairings.commits > 2 * FLUSH_COMMITS_MIN ? COMMITS_IRREGULAR
	                                                       : COMMITS_UNKNOWN;
}

struct commit_style commit_style_of(const struct inventory *inventory, const struct config *config,
                                    const struct group_commits *group)
{
	const struct group_config *section = group_section(config, group->name);
	struct commit_style style = {
	    .period = group_commits_period(group),
	    .is_named = section && (section->producer_client_id || section->outputs.count > 0)};
	struct group_config copy = {0};

	if (style.is_named)
		group_copy(&copy, section, group->name);
	find_producer(&style, inventory, group, &copy);
	group_free(&copy);
	style.kind = kind_of(&style, group);
	return style;
}
