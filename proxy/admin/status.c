#include "proxy/admin/status.h"

#include "config.h"
#include "proxy/admin/client_status.h"
#include "proxy/admin/fleet_status.h"
#include "proxy/net/descriptors.h"

/* --- Lists --- */

static void write_degraded(yajl_gen json, const struct overview *view)
{
	for (enum degraded_reason degraded = 0; degraded < DEGRADED_COUNT; degraded++) {
		if (!overview_is_degraded(view, degraded))
			continue;
		yajl_gen_map_open(json);
		text_field(json, "reason", degraded_words[degraded].name);
		text_field(json, "meaning", degraded_words[degraded].meaning);
		yajl_gen_map_close(json);
	}
}

static void write_principal(yajl_gen json, const struct overview *view, const char *principal)
{
	const struct cluster_health *cluster = overview_cluster(view, principal);

	text_field(json, "principal", principal);
	flag_field(json, "reaches_cluster", overview_reaches(view, cluster));
	reason_field(json, "last_error", &cluster->error);
}

static void write_listeners(yajl_gen json, const struct overview *view)
{
	EACH(listener, overview_config(view)->listeners) {
		yajl_gen_map_open(json);
		text_field(json, "name", listener->section.name);
		text_field(json, "listen",
		           address_format(listener->listen.host, listener->listen.port).text);
		write_principal(json, view, listener->principal_name);
		yajl_gen_map_close(json);
	}
}

static void write_users(yajl_gen json, const struct overview *view)
{
	EACH(user, overview_config(view)->users) {
		yajl_gen_map_open(json);
		text_field(json, "name", user->section.name);
		write_principal(json, view, user->principal_name);
		yajl_gen_map_close(json);
	}
}

static void write_brokers(yajl_gen json, const struct overview *view)
{
	served_broker_list brokers = overview_brokers(view);

	EACH(broker, brokers) {
		const struct address *real = &broker->known.address;
		struct address_text own =
		    address_format(broker->listener->listen.host, broker->port);

		yajl_gen_map_open(json);
		number_field(json, "id", broker->known.id);
		text_field(json, "address", address_format(real->host, real->port).text);
		flag_field(json, "live", broker->known.live);
		text_field(json, "listener", broker->listener->section.name);
		text_field(json, "served_on", broker->port < 0 ? NULL : own.text);
		yajl_gen_map_close(json);
	}
	free(brokers.items);
}

static void write_stuck(yajl_gen json, const struct overview *view)
{
	EACH_SNAPSHOT(snapshot, view) {
		EACH(stuck, snapshot->stuck) {
			yajl_gen_map_open(json);
			text_field(json, "topic", stuck->tp.topic);
			number_field(json, "partition", stuck->tp.partition);
			client_key_fields(json, stuck->client->name);
			number_field(json, "age_ms", stuck->age);
			number_field(json, "batches", stuck->batches);
			reason_field(json, "waits_for", &stuck->waits_for);
			reason_field(json, "last_error", &stuck->last_error);
			yajl_gen_map_close(json);
		}
	}
}

static void write_gates(yajl_gen json, const struct overview *view)
{
	EACH_SNAPSHOT(snapshot, view) {
		EACH(gate, snapshot->gates) {
			yajl_gen_map_open(json);
			text_field(json, "group", gate->group);
			text_field(json, "commit", commit_names[gate->commit]);
			text_field(json, "address", ip_format(&gate->ip).text);
			text_field(json, "principal", gate->principal);
			text_field(json, "state", gate_state_names[gate->state]);
			number_field(json, "members", gate->members);
			number_field(json, "transaction_age_ms", gate->transaction_age);
			number_field(json, "held_commit_age_ms", gate->held_age);
			reason_field(json, "last_event", &gate->last_event);
			yajl_gen_map_close(json);
		}
	}
}

/* --- The whole --- */

static const char *file_shortage(const struct overview *view)
{
	if (view->now - view->health->lacked_files_at < DEGRADED_LASTS)
		return "new clients are refused; raise the limit of open files";
	if (view->now - descriptors_short_at() < DEGRADED_LASTS)
		return "idle connections to brokers are closed; raise the limit of open files";
	return NULL;
}

static void write_summary(yajl_gen json, const struct overview *view)
{
	const struct totals *totals = &view->collection->total.totals;
	int64_t unlisted = 0;

	EACH_SNAPSHOT(snapshot, view)
		unlisted += snapshot->unlisted_connections;
	text_field(json, "version", PACKAGE_VERSION);
	number_field(json, "uptime_ms", view->now - view->health->started_at);
	flag_field(json, "ready", !overview_unready(view));
	text_field(json, "not_ready", overview_unready(view));
	reason_field(json, "reload_error", &view->health->reload_error);
	number_field(json, "connections", view->proxy->connections);
	number_field(json, "connection_limit", overview_connection_limit(view));
	text_field(json, "file_shortage", file_shortage(view));
	number_field(json, "unlisted_connections", unlisted);
	number_field(json, "stuck_partitions", totals->stuck);
	number_field(json, "busy_workers", view->collection->busy);
}

void status_write(const struct overview *view, FILE *out)
{
	static const struct {
		const char *name;
		void (*write)(yajl_gen json, const struct overview *view);
	} lists[] = {{"degraded", write_degraded}, {"listeners", write_listeners},
	             {"brokers", write_brokers},   {"stuck", write_stuck},
	             {"gates", write_gates},       {"clients", client_status_write},
	             {"users", write_users}};
	yajl_gen json = json_begin(out);

	write_summary(json, view);
	put_text(json, "fleet");
	fleet_status_write(json, view->proxy->fleet, view->now);
	for (size_t i = 0; i < COUNT_OF(lists); i++) {
		open_list(json, lists[i].name);
		lists[i].write(json, view);
		yajl_gen_array_close(json);
	}
	json_end(json, out);
}
