#include "proxy/admin/overview.h"

#include "proxy/fleet/fleet.h"
#include "proxy/net/descriptors.h"
#include "proxy/runtime/follower.h"

/* One broker's failure is no outage: the next attempt goes to another. */
#define OUTAGE_AFTER (3 * SECOND)

const char *const gate_state_names[GATE_STATES] = {"open", "closed", "holding", "broken"};

const struct cluster_health *overview_cluster(const struct overview *view, const char *principal)
{
	const struct cluster_health *found = view->health->clusters;

	while (strcmp(found->principal, principal) != 0)
		found = found->next;
	return found;
}

bool overview_reaches(const struct overview *view, const struct cluster_health *cluster_health)
{
	return cluster_health->ever_reached &&
	       (!cluster_health->failing_since ||
	        view->now - cluster_health->failing_since < OUTAGE_AFTER);
}

static bool journal_is_settled(const struct overview *view)
{
	EACH(report, view->collection->reports) {
		if (!report->snapshot)
			return false;
	}
	return view->collection->total.totals.inherited == 0;
}

const char *overview_unready(const struct overview *view)
{
	if (view->health->draining)
		return "draining";
	for (const struct cluster_health *each = view->health->clusters; each; each = each->next) {
		if (each->is_needed && !overview_reaches(view, each))
			return "the cluster is not reached";
	}
	if (view->proxy->fleet && fleet_unready(view->proxy->fleet))
		return fleet_unready(view->proxy->fleet);
	if (view->proxy->follower && !follower_is_ready(view->proxy->follower))
		return "the message IDs are being read";
	return journal_is_settled(view) ? NULL : "the journal is not settled";
}

int64_t overview_connection_limit(const struct overview *view)
{
	int64_t configured = overview_config(view)->proxy.max_connections;

	return MIN(configured, descriptors_for_clients());
}

static bool observes(const struct config *config)
{
	bool any = false;

	EACH(listener, config->listeners)
		any |= listener->dedup == DEDUP_OBSERVE;
	EACH(topic, config->topics)
		any |= topic->dedup == DEDUP_OBSERVE;
	return any;
}

static bool has_other_settings(const struct fleet *fleet)
{
	bool any = fleet->misfit;

	EACH(member, fleet->map.members)
		any |= member->instance != fleet->instance && fleet_settings_differ(fleet, member);
	return any;
}

static bool has_failing_issuer(const struct overview *view)
{
	const struct principal *principal = view->proxy->principals;

	while (principal && !issuer_is_failing(principal->issuer, view->now))
		principal = principal->next;
	return principal;
}

static bool has_unserved_user(const struct overview *view)
{
	const struct cluster_health *each = view->health->clusters;

	while (each && !(each->is_for_user && each->failing_since && !overview_reaches(view, each)))
		each = each->next;
	return each;
}

bool overview_is_degraded(const struct overview *view, enum degraded_reason degraded)
{
	const struct config *config = overview_config(view);
	const struct fleet *fleet = view->proxy->fleet;
	const struct follower *follower = view->proxy->follower;
	bool is_set = view->now < view->collection->total.degraded_until[degraded];

	switch (degraded) {
	case DEGRADED_OBSERVE:
		return observes(config);
	case DEGRADED_JOURNAL_OFF:
		return !config->proxy.journal && !config_has_fleet(config);
	case DEGRADED_FLEET_SETTINGS:
		return fleet && has_other_settings(fleet);
	case DEGRADED_IDS_UNREAD:
		return is_set || (follower && follower_is_behind(follower, view->now));
	case DEGRADED_ISSUER_FAILING:
		return has_failing_issuer(view);
	case DEGRADED_USER_UNSERVED:
		return has_unserved_user(view);
	case DEGRADED_FILTER_OFF:
		return follower && follower_lacks_filter(follower, view->now);
	case DEGRADED_JOURNAL_LOST:
		return view->health->journal_lost &&
		       view->now - view->health->started_at < config->proxy.retry_window;
	case DEGRADED_FLEET_UNREACHABLE:
		return is_set || (fleet && fleet->unproven_at &&
		                  view->now - fleet->unproven_at < DEGRADED_LASTS);
	default:
		return is_set;
	}
}

served_broker_list overview_brokers(const struct overview *view)
{
	const struct proxy *proxy = view->proxy;
	served_broker_list served = {0};

	EACH(listener, overview_config(view)->listeners) {
		known_broker_list brokers = brokers_list(
		    &proxy_principal(proxy, span_of(listener->principal_name))->brokers);

		served.items = must(reallocarray(served.items,
		                                 (size_t)served.count + (size_t)brokers.count + 1,
		                                 sizeof(*served.items)));
		EACH(broker, brokers)
			served.items[served.count++] = (struct served_broker){
			    .listener = listener,
			    .known = *broker,
			    .port = listeners_bound_port(proxy->listeners, listener, broker->id),
			};
		free(brokers.items);
	}
	return served;
}
