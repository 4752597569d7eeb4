#include "proxy/admin/metrics.h"

#include <inttypes.h>

#include "config.h"
#include "protocol/errors.h"
#include "proxy/auth/certificates.h"
#include "proxy/base/log.h"
#include "proxy/config/groups.h"
#include "proxy/fleet/fleet.h"

struct exposition {
	const struct overview *view;
	const struct counters *total;
	const struct totals *totals; /* short for &total->totals */
	const struct metric *metric;
	FILE *out;
};

/* --- Lines --- */

static void write_label(FILE *out, const char *name, const char *value)
{
	struct log_text printable = log_escape(value);

	fprintf(out, "%s=\"", name);
	for (const char *at = printable.text; *at; at++)
		fprintf(out, *at == '"' || *at == '\\' ? "\\%c" : "%c", *at);
	fputc('"', out);
}

/* A value is NULL where the metric has no such label. */
static void sample(struct exposition *to, const char *first, const char *second, double value)
{
	const char *values[LABELS_MAX] = {first, second};

	fprintf(to->out, METRIC_PREFIX "%s", to->metric->name);
	for (size_t i = 0; i < LABELS_MAX && values[i]; i++) {
		fputc(i == 0 ? '{' : ',', to->out);
		write_label(to->out, to->metric->labels[i], values[i]);
	}
	fprintf(to->out, "%s %.16g\n", first ? "}" : "", value);
}

static void count(struct exposition *to, const char *label, int64_t value)
{
	sample(to, label, NULL, (double)value);
}

static double in_seconds(msec duration)
{
	return (double)duration / SECOND;
}

static void histogram(struct exposition *to, const struct histogram *histogram)
{
	const char *name = to->metric->name;
	int64_t below = 0;

	for (size_t i = 0; i < HISTOGRAM_BOUNDS; i++)
		fprintf(to->out, METRIC_PREFIX "%s_bucket{le=\"%g\"} %" PRId64 "\n", name,
		        in_seconds(histogram_bounds[i]), below += histogram->buckets[i]);
	below += histogram->buckets[HISTOGRAM_BOUNDS];
	fprintf(to->out, METRIC_PREFIX "%s_bucket{le=\"+Inf\"} %" PRId64 "\n", name, below);
	fprintf(to->out, METRIC_PREFIX "%s_sum %.3f\n", name, in_seconds(histogram->sum));
	fprintf(to->out, METRIC_PREFIX "%s_count %" PRId64 "\n", name, below);
}

/* --- The process --- */

static void build(struct exposition *to)
{
	count(to, PACKAGE_VERSION, 1);
}

static void start_time(struct exposition *to)
{
	sample(to, NULL, NULL, in_seconds(clock_to_wall(to->view->health->started_at)));
}

static void ready(struct exposition *to)
{
	count(to, NULL, !overview_unready(to->view));
}

static void degraded(struct exposition *to)
{
	for (enum degraded_reason degraded = 0; degraded < DEGRADED_COUNT; degraded++)
		count(to, degraded_words[degraded].name, overview_is_degraded(to->view, degraded));
}

static void busy_workers(struct exposition *to)
{
	count(to, NULL, to->view->collection->busy);
}

static void reloads(struct exposition *to)
{
	count(to, "applied", to->view->health->reloads[false]);
	count(to, "refused", to->view->health->reloads[true]);
}

static void last_reload(struct exposition *to)
{
	count(to, NULL, !*to->view->health->reload_error.text);
}

static void suppressed_lines(struct exposition *to)
{
	count(to, NULL, log_suppressed());
}

static const char *const pool_names[POOL_COUNT] = {"requests", "answers", "tables"};

static void memory_in_use(struct exposition *to)
{
	for (enum pool pool = 0; pool < POOL_COUNT; pool++)
		count(to, pool_names[pool], (int64_t)memory_used(pool));
}

static void memory_limits(struct exposition *to)
{
	for (enum pool pool = 0; pool < POOL_COUNT; pool++)
		count(to, pool_names[pool], (int64_t)memory_size(pool));
}

static void certificates(struct exposition *to)
{
	const struct config *config = overview_config(to->view);

	EACH(listener, config->listeners) {
		msec own = certificates_expiry(listener->tls_context),
		     upstream =
		         certificates_expiry(config->principals.items[listener->principal].tls);

		if (own != NEVER)
			sample(to, listener->section.name, "clients", in_seconds(own));
		if (upstream != NEVER)
			sample(to, listener->section.name, "brokers", in_seconds(upstream));
	}
}

/* --- The cluster and the clients --- */

static void reachable(struct exposition *to)
{
	EACH(listener, overview_config(to->view)->listeners)
		count(to, listener->section.name,
		      overview_reaches(to->view,
		                       overview_cluster(to->view, listener->principal_name)));
}

static void brokers(struct exposition *to)
{
	served_broker_list all = overview_brokers(to->view);

	EACH(listener, overview_config(to->view)->listeners) {
		double with_port[2] = {0};

		EACH(broker, all)
			with_port[broker->port >= 0] +=
			    broker->listener == listener && broker->known.live;
		sample(to, listener->section.name, "served", with_port[true]);
		sample(to, listener->section.name, "no_port", with_port[false]);
	}
	free(all.items);
}

static void connections(struct exposition *to)
{
	count(to, NULL, to->view->proxy->connections);
}

static void connection_limit(struct exposition *to)
{
	count(to, NULL, overview_connection_limit(to->view));
}

static void connection_memory(struct exposition *to)
{
	count(to, NULL, (int64_t)memory_of_connections());
}

static void refusals(struct exposition *to)
{
	count(to, "limit", to->view->health->refused);
	count(to, "opening", to->totals->refused_handshakes);
	count(to, "login", to->totals->refused_logins);
}

static void clients(struct exposition *to)
{
	count(to, "direct", to->totals->clients[false]);
	count(to, "needs_proxy", to->totals->clients[true]);
}

/* --- Writes --- */

#define EACH_TOPIC(each, to)                                                                       \
	for (const struct topic_counters *(each) = (to)->total->topics; (each);                    \
	     (each) = (each)->hh.next)

static void records(struct exposition *to)
{
	EACH_TOPIC(topic, to)
		count(to, topic->name, topic->totals.records);
}

static void bytes(struct exposition *to)
{
	EACH_TOPIC(topic, to)
		count(to, topic->name, topic->totals.bytes);
}

static void duplicates(struct exposition *to, bool observed)
{
	EACH_TOPIC(topic, to) {
		for (int rule = 0; rule < RULE_COUNT; rule++)
			sample(to, topic->name, protection_name((enum protection)rule),
			       (double)topic->totals.duplicates[observed][rule]);
	}
}

static void absorbed(struct exposition *to)
{
	duplicates(to, false);
}

static void observed(struct exposition *to)
{
	duplicates(to, true);
}

static void passed_through(struct exposition *to)
{
	count(to, NULL, to->totals->passed_through);
}

static void failures(struct exposition *to)
{
	count(to, "refused", to->totals->failures[false]);
	count(to, "abandoned", to->totals->failures[true]);
}

/* The common errors are shown even at zero, since increase() misses a series' first step. */
static void retries(struct exposition *to)
{
	for (int16_t index = 0; index < ERROR_CODES; index++) {
		int16_t error = (int16_t)(index ? index : ERR_UNKNOWN_SERVER_ERROR);
		char code[sizeof("-32768")];

		snprintf(code, sizeof(code), "%d", error);
		if (to->totals->retries[index] > 0 || error == ERR_NETWORK_EXCEPTION ||
		    error == ERR_NOT_LEADER_OR_FOLLOWER)
			sample(to, code, error_name(error), (double)to->totals->retries[index]);
	}
}

static void write_time(struct exposition *to)
{
	histogram(to, &to->totals->write_time);
}

static void round_trip(struct exposition *to)
{
	histogram(to, &to->totals->round_trip);
}

static void oldest_write(struct exposition *to)
{
	msec age = 0;

	EACH_SNAPSHOT(snapshot, to->view)
		age = MAX(age, snapshot->oldest_write_age);
	sample(to, NULL, NULL, in_seconds(age));
}

static void stuck(struct exposition *to)
{
	count(to, NULL, to->totals->stuck);
}

static void forgotten(struct exposition *to)
{
	count(to, "answered", to->totals->evicted[false]);
	count(to, "unacknowledged", to->totals->evicted[true]);
}

static void journal_in_use(struct exposition *to)
{
	count(to, NULL, to->totals->journal_blocks * (int64_t)JOURNAL_BLOCK);
}

static void journal_room(struct exposition *to)
{
	const struct journal *journal = to->view->proxy->journal;

	count(to, NULL, journal ? (int64_t)(journal->block_count * JOURNAL_BLOCK) : 0);
}

static void inherited(struct exposition *to)
{
	count(to, NULL, to->totals->inherited);
}

static void message_ids(struct exposition *to)
{
	count(to, "stored", (int64_t)to->total->ids.stored);
	count(to, "repeated", (int64_t)to->total->ids.repeats);
	count(to, "differing", (int64_t)to->total->ids.differing);
	count(to, "missing", (int64_t)to->total->ids.missing);
	count(to, "bad_json", (int64_t)to->total->ids.bad_json);
	count(to, "forgotten", (int64_t)to->total->ids.evicted);
	count(to, "read", (int64_t)to->total->ids.read);
	count(to, "hidden", (int64_t)to->total->ids.hidden);
	count(to, "unchecked", (int64_t)to->total->ids.unchecked);
}

/* --- Groups --- */

/* `section` is NULL for OTHER_GROUPS. */
typedef void group_sampler(struct exposition *to, const char *name,
                           const struct group_config *section);

/* A group that only a glob matches has samples from its first link on. */
static void sample_groups(struct exposition *to, group_sampler *sampler)
{
	const struct config *config = overview_config(to->view);

	EACH(group, config->groups) {
		if (!group_is_glob(group) && group_makes_links(group))
			sampler(to, group->section.name, group);
	}
	for (const struct group_counters *each = to->total->groups; each; each = each->hh.next) {
		const struct group_config *section = group_named(config, span_of(each->name));

		if (section && !group_is_glob(section))
			continue;
		if (strcmp(each->name, OTHER_GROUPS) == 0)
			sampler(to, each->name, NULL);
		else if (section)
			sampler(to, each->name, section);
	}
}

static void transactions_of(struct exposition *to, const char *name,
                            const struct group_config *section)
{
	static const char *const names[ENDING_COUNT] = {"committed", "committed_alone", "aborted",
	                                                "failed"};
	const struct group_counters *counters = counters_find_group(to->total, span_of(name));

	for (int i = 0; i < ENDING_COUNT && (!section || section->commit == COMMIT_TRANSACTION);
	     i++)
		sample(to, name, names[i], counters ? (double)counters->totals.endings[i] : 0);
}

static void transactions(struct exposition *to)
{
	sample_groups(to, transactions_of);
}

static void commit_time(struct exposition *to)
{
	histogram(to, &to->totals->commit_time);
}

struct group_gates {
	int in_state[GATE_STATES];
	msec held_age;
};

static struct group_gates sum_gates(const struct exposition *to, const char *name)
{
	struct group_gates sum = {0};

	EACH_SNAPSHOT(snapshot, to->view) {
		EACH(gate, snapshot->gates) {
			bool has_label = counters_find_group(to->total, span_of(gate->group));

			if (strcmp(has_label ? gate->group : OTHER_GROUPS, name) != 0)
				continue;
			sum.in_state[gate->state]++;
			sum.held_age = MAX(sum.held_age, gate->held_age);
		}
	}
	return sum;
}

static void gates_of(struct exposition *to, const char *name, const struct group_config *section)
{
	struct group_gates sum = sum_gates(to, name);

	for (int i = 0; i < GATE_STATES; i++)
		sample(to, name, gate_state_names[i], sum.in_state[i]);
}

static void gates(struct exposition *to)
{
	sample_groups(to, gates_of);
}

static bool holds_commits(const struct group_config *section)
{
	return section && (section->commit == COMMIT_DELAY || section->commit == COMMIT_TRACE);
}

static void held_age_of(struct exposition *to, const char *name, const struct group_config *section)
{
	if (holds_commits(section))
		sample(to, name, NULL, in_seconds(sum_gates(to, name).held_age));
}

static void held_age(struct exposition *to)
{
	sample_groups(to, held_age_of);
}

static void commit_delay_of(struct exposition *to, const char *name,
                            const struct group_config *section)
{
	if (holds_commits(section))
		sample(to, name, NULL, in_seconds(section->delay));
}

static void commit_delay(struct exposition *to)
{
	sample_groups(to, commit_delay_of);
}

/* --- The fleet --- */

/* Without a fleet, these metrics have no samples. */
static const struct fleet *fleet_of(const struct exposition *to)
{
	return to->view->proxy->fleet;
}

static void fleet_count(struct exposition *to, int64_t value)
{
	if (fleet_of(to))
		count(to, NULL, value);
}

static void fleet_joined(struct exposition *to)
{
	fleet_count(to, fleet_of(to) && !fleet_trouble(fleet_of(to), to->view->now));
}

static void fleet_members(struct exposition *to)
{
	fleet_count(to, fleet_of(to) ? fleet_of(to)->map.members.count : 0);
}

static void fleet_shards(struct exposition *to)
{
	fleet_count(to, fleet_of(to) ? fleet_own_shards(fleet_of(to)) : 0);
}

static void hot_shard(struct exposition *to)
{
	fleet_count(to, fleet_of(to) && fleet_hot_shard(fleet_of(to)) >= 0);
}

static void takeovers(struct exposition *to)
{
	if (!fleet_of(to))
		return;
	count(to, "planned", fleet_of(to)->planned_count);
	count(to, "unplanned", fleet_of(to)->takeover_count - fleet_of(to)->planned_count);
}

static void relayed(struct exposition *to)
{
	fleet_count(to, to->totals->relayed_connections);
}

static void refused_peers(struct exposition *to)
{
	fleet_count(to, to->totals->refused_peers);
}

static void claims(struct exposition *to)
{
	fleet_count(to, fleet_of(to) ? fleet_of(to)->claims : 0);
}

static void malformed_records(struct exposition *to)
{
	fleet_count(to, fleet_of(to) ? fleet_of(to)->malformed_records : 0);
}

static void recovered_records(struct exposition *to)
{
	fleet_count(to, to->totals->recovered_records);
}

static void late_batches(struct exposition *to)
{
	fleet_count(to, to->totals->late_batches);
}

/* clang-format off */
const struct metric metrics[] = {
	{"build_info", "gauge", build, "Always 1.", {"version"}},
	{"start_time_seconds", "gauge", start_time, "When the process started, as Unix time."},
	{"ready", "gauge", ready, "1 while `/readyz` succeeds."},
	{"degraded", "gauge", degraded, "1 while a guarantee is weakened for that reason.", {"reason"}},
	{"busy_workers", "gauge", busy_workers,
	    "Threads that did not report within a second. Their figures are their last."},
	{"reloads_total", "counter", reloads, "Reloads, `applied` or `refused`.", {"result"}},
	{"last_reload_successful", "gauge", last_reload, "0 from a refused reload until one is applied."},
	{"log_lines_suppressed_total", "counter", suppressed_lines, "Lines left out for `log.rate`."},
	{"memory_used_bytes", "gauge", memory_in_use,
	    "In use for `requests`, `answers` and `tables`.", {"pool"}},
	{"memory_limit_bytes", "gauge", memory_limits, "Each pool's share of `memory.limit`.", {"pool"}},
	{"certificate_expiry_timestamp_seconds", "gauge", certificates,
	    "When the certificate shown to `clients` or `brokers`, or one of its chain, expires.",
	    {"listener", "peer"}},

	{"cluster_reachable", "gauge", reachable,
	    "1 while the cluster answers to that listener's credentials.", {"listener"}},
	{"brokers", "gauge", brokers,
	    "Live brokers that are `served`, or have `no_port`.", {"listener", "state"}},
	{"connections", "gauge", connections, "Open client connections."},
	{"connection_limit", "gauge", connection_limit,
	    "`max.connections`, or as many as the limit of open files allows."},
	{"connection_memory_bytes", "gauge", connection_memory,
	    "Taken by connections to clients and brokers, with their TLS states."},
	{"connections_refused_total", "counter", refusals,
	    "Refused for the connection `limit`, at the `opening` (`allow`, PROXY header or TLS), or at the "
	    "`login`.", {"reason"}},
	{"clients", "gauge", clients,
	    "Clients in the inventory that could reach Kafka 4 `direct`, and for which it `needs_proxy`.",
	    {"kafka4"}},

	{"records_written_total", "counter", records,
	    "Records that the proxy has stored, without duplicates that it absorbed.", {"topic"}},
	{"record_bytes_written_total", "counter", bytes, "Their size, uncompressed.", {"topic"}},
	{"duplicates_absorbed_total", "counter", absorbed,
	    "Records that were not written again, by the rule `unacknowledged`, `timestamp`, "
	    "`content` or `message.id`.", {"topic", "rule"}},
	{"duplicates_observed_total", "counter", observed,
	    "Records that would have been absorbed, but for `dedup = observe`.", {"topic", "rule"}},
	{"passthrough_requests_total", "counter", passed_through,
	    "Produce requests that had a producer ID of their own."},
	{"write_failures_total", "counter", failures,
	    "Clients' batches that were `refused`, or `abandoned` after `delivery.timeout`.", {"outcome"}},
	{"upstream_retries_total", "counter", retries,
	    "Batches that had to go to a broker again, by Kafka's error. 13 is a broken or silent connection.",
	    {"code", "error"}},
	{"write_duration_seconds", "histogram", write_time,
	    "From the arrival of a client's batch until it is stored, retries included."},
	{"broker_round_trip_seconds", "histogram", round_trip,
	    "From the proxy's Produce request until the broker's answer."},
	{"oldest_open_write_age_seconds", "gauge", oldest_write,
	    "Age of the oldest write that no broker has confirmed."},
	{"stuck_partitions", "gauge", stuck,
	    "Pairs of client and partition whose oldest open write is 2 s old or more."},
	{"records_forgotten_total", "counter", forgotten,
	    "`answered` and `unacknowledged` records that were forgotten early, for lack of memory.",
	    {"state"}},
	{"journal_used_bytes", "gauge", journal_in_use, "Taken in the journal by open writes."},
	{"journal_capacity_bytes", "gauge", journal_room, "The journal's room for open writes."},
	{"journal_unsettled_batches", "gauge", inherited,
	    "Batches of the previous process that are still being resent."},
	{"message_ids_total", "counter", message_ids,
	    "IDs that were `stored`, `repeated`, `differing` (repeated with another value), `missing`, "
	    "in `bad_json`, or `forgotten` early. With the scope `cluster`, also those that were `read` "
	    "from the log, `hidden` from consumers, or written `unchecked` by the log.", {"result"}},

	{"transactions_total", "counter", transactions,
	    "Transactions that were `committed`, `committed_alone` without offsets, `aborted`, or "
	    "`failed`.", {"group", "outcome"}},
	{"transaction_commit_duration_seconds", "histogram", commit_time,
	    "Time that the cluster took to commit a transaction."},
	{"gates", "gauge", gates,
	    "A group's links that are `open`, `closed`, `holding` commits or `broken`.",
	    {"group", "state"}},
	{"held_commit_age_seconds", "gauge", held_age,
	    "Age of the oldest commit that is held back.", {"group"}},
	{"commit_delay_seconds", "gauge", commit_delay, "The group's `commit.delay`.", {"group"}},

	{"fleet_joined", "gauge", fleet_joined,
	    "1 while the instance is a member of its fleet, and hears from the coordinator."},
	{"fleet_members", "gauge", fleet_members, "Members in the last map that this instance has had."},
	{"fleet_shards", "gauge", fleet_shards, "Shards whose home is this instance."},
	{"fleet_hot_shard", "gauge", hot_shard,
	    "1 while one shard has 90% of the writes that come in through this instance."},
	{"fleet_takeovers_total", "counter", takeovers,
	    "Shards that have come from another member, `planned` or `unplanned`.", {"kind"}},
	{"fleet_relayed_connections_total", "counter", relayed,
	    "Times that a connection was relayed to another instance."},
	{"fleet_refused_peers_total", "counter", refused_peers,
	    "Connections to the fleet's port that lacked the secret, or could not be served."},
	{"fleet_claims_total", "counter", claims, "Claims that this instance has won or renewed."},
	{"fleet_malformed_records_total", "counter", malformed_records,
	    "Records in the fleet's topic that were skipped."},
	{"fleet_recovered_records_total", "counter", recovered_records,
	    "Records of earlier homes that were read from the log, to recognise their retries."},
	{"fleet_late_batches_total", "counter", late_batches,
	    "Batches of an earlier home that were stored between the last check and the first write."},
};
/* clang-format on */

const size_t metric_count = COUNT_OF(metrics);

void metrics_write(const struct overview *view, FILE *out)
{
	const struct counters *total = &view->collection->total;

	for (const struct metric *metric = metrics; metric < metrics + metric_count; metric++) {
		fprintf(out, "# HELP " METRIC_PREFIX "%s %s\n", metric->name, metric->help);
		fprintf(out, "# TYPE " METRIC_PREFIX "%s %s\n", metric->name, metric->type);
		metric->write(&(struct exposition){.view = view,
		                                   .total = total,
		                                   .totals = &total->totals,
		                                   .metric = metric,
		                                   .out = out});
	}
}
