#include "proxy/admin/status.h"

#include "config.h"
#include "proxy/admin/fleet_status.h"
#include "proxy/net/descriptors.h"

/* --- Values --- */

/* The numbers of the bits that are set, counted from `first`. */
static void bits_field(yajl_gen json, const char *name, unsigned bits, int first)
{
	open_list(json, name);
	for (int number = first; bits; bits >>= 1, number++) {
		if (bits & 1)
			yajl_gen_integer(json, number);
	}
	yajl_gen_array_close(json);
}

static void name_fields(yajl_gen json, struct span name)
{
	struct in6_addr ip;

	memcpy(&ip, name.data, sizeof(ip));
	text_field(json, "address", ip_format(&ip).text);
	put_text(json, "client_id");
	put_span(json, client_key_id(name));
	put_text(json, "principal");
	put_span(json, client_key_principal(name));
}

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
			name_fields(json, stuck->client->name);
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

/* --- Clients --- */

static void write_versions(yajl_gen json, const struct client_info *client)
{
	put_text(json, "versions");
	yajl_gen_map_open(json);
	for (int16_t key = 0; key < (int16_t)API_KEY_COUNT; key++) {
		if (client->versions[key])
			bits_field(json, api_find(key)->name, client->versions[key], 0);
	}
	yajl_gen_map_close(json);
}

static void put_lowest(yajl_gen json, const char *what, const char *mark, unsigned bits)
{
	char text[64];

	if (!bits)
		return;
	snprintf(text, sizeof(text), "%s %s%d", what, mark, __builtin_ctz(bits));
	put_text(json, text);
}

static void write_obstacles(yajl_gen json, const struct client_info *client)
{
	open_list(json, "kafka4_refuses");
	for (int16_t key = 0; key < (int16_t)API_KEY_COUNT; key++) {
		if (client->versions[key])
			put_lowest(json, api_find(key)->name, "v",
			           client_info_refused_versions(client, key));
	}
	put_lowest(json, "format", "", client_info_refused_formats(client));
	yajl_gen_array_close(json);
}

static void write_client(yajl_gen json, const struct client_info *client, msec now)
{
	yajl_gen_map_open(json);
	name_fields(json, client->name);
	number_field(json, "connections", client->connections);
	number_field(json, "idle_ms", MAX(now - client->seen_at, 0));
	write_versions(json, client);
	bits_field(json, "formats", client->formats, 0);
	bits_field(json, "acks", client->acks, ACKS_ALL);
	flag_field(json, "kafka4_direct", !client_info_needs_proxy(client));
	write_obstacles(json, client);
	open_list(json, "protection");
	for (enum protection protection = 0; protection < PROTECTION_COUNT; protection++) {
		if (client->protections & 1U << protection)
			put_text(json, protection_name(protection));
	}
	yajl_gen_array_close(json);
	number_field(json, "records", client->records);
	number_field(json, "duplicates_absorbed", client->duplicates[false]);
	number_field(json, "duplicates_observed", client->duplicates[true]);
	yajl_gen_map_close(json);
}

static int by_name(const void *a, const void *b)
{
	struct span first = (*(const struct client_info *const *)a)->name,
	            second = (*(const struct client_info *const *)b)->name;
	int order = memcmp(first.data, second.data, MIN(first.len, second.len));

	return order ? order : (int)first.len - (int)second.len;
}

static void write_clients(yajl_gen json, const struct overview *view)
{
	size_t count = 0;

	EACH_SNAPSHOT(snapshot, view)
		count += (size_t)snapshot->clients.count;

	const struct client_info **sorted = xcalloc(count, sizeof(*sorted)), **next = sorted;
	EACH_SNAPSHOT(snapshot, view) {
		EACH(client, snapshot->clients)
			*next++ = *client;
	}
	qsort(sorted, count, sizeof(*sorted), by_name);
	for (size_t i = 0; i < count; i++)
		write_client(json, sorted[i], view->now);
	free(sorted);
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

static void print(void *out, const char *text, size_t len)
{
	fwrite(text, 1, len, out);
}

void status_write(const struct overview *view, FILE *out)
{
	static const struct {
		const char *name;
		void (*write)(yajl_gen json, const struct overview *view);
	} lists[] = {{"degraded", write_degraded}, {"listeners", write_listeners},
	             {"brokers", write_brokers},   {"stuck", write_stuck},
	             {"gates", write_gates},       {"clients", write_clients},
	             {"users", write_users}};
	yajl_gen json = must(yajl_gen_alloc(NULL));

	yajl_gen_config(json, yajl_gen_print_callback, print, out);
	yajl_gen_map_open(json);
	write_summary(json, view);
	put_text(json, "fleet");
	fleet_status_write(json, view->proxy->fleet, view->now);
	for (size_t i = 0; i < COUNT_OF(lists); i++) {
		open_list(json, lists[i].name);
		lists[i].write(json, view);
		yajl_gen_array_close(json);
	}
	yajl_gen_map_close(json);
	yajl_gen_free(json);
	fputc('\n', out);
}
