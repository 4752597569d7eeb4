#include "proxy/commands/status_tables.h"

#include <stdlib.h>

#include "proxy/base/log.h"

#define COLUMNS_MAX 16
/* A longer cell shifts the rest of its own row, and no other. */
#define WIDTH_MAX 48
#define NOTHING "-"

typedef void cell_writer(yajl_val value, FILE *out);

struct column {
	const char *heading, *field;
	cell_writer *write;
	bool optional; /* left out if no row has anything in it */
};

struct table {
	const char *title, *field;
	struct column columns[COLUMNS_MAX];
};

/* --- Cells --- */

static void plain(yajl_val value, FILE *out)
{
	if (YAJL_IS_STRING(value))
		fputs(log_escape(value->u.string).text, out);
	else if (YAJL_IS_NUMBER(value))
		fprintf(out, "%lld", json_number(value));
	else if (YAJL_IS_TRUE(value) || YAJL_IS_FALSE(value))
		fputs(YAJL_IS_TRUE(value) ? "yes" : "no", out);
	for (size_t i = 0; i < json_length(value); i++) {
		fputs(i > 0 ? "," : "", out);
		plain(value->u.array.values[i], out);
	}
}

static void unless_zero(yajl_val value, FILE *out)
{
	if (json_number(value) != 0)
		plain(value, out);
}

static void if_true(yajl_val value, FILE *out)
{
	if (YAJL_IS_TRUE(value))
		plain(value, out);
}

static void length(yajl_val list, FILE *out)
{
	fprintf(out, "%zu", json_length(list));
}

static void duration(yajl_val value, FILE *out)
{
	msec time = json_number(value);

	if (time >= 48 * HOUR)
		fprintf(out, "%lldd", (long long)(time / (24 * HOUR)));
	else if (time >= 2 * HOUR)
		fprintf(out, "%lldh", (long long)(time / HOUR));
	else if (time >= 2 * MINUTE)
		fprintf(out, "%lldm", (long long)(time / MINUTE));
	else if (time > 0)
		fprintf(out, "%llds", (long long)(time / SECOND));
}

static void acks(yajl_val list, FILE *out)
{
	for (size_t i = 0; i < json_length(list); i++) {
		long long number = json_number(list->u.array.values[i]);

		fputs(i > 0 ? "," : "", out);
		fprintf(out, number < 0 ? "all" : "%lld", number);
	}
}

static void produce_versions(yajl_val versions, FILE *out)
{
	plain(json_field(versions, "Produce"), out);
}

static void fetch_versions(yajl_val versions, FILE *out)
{
	plain(json_field(versions, "Fetch"), out);
}

static void verdict(yajl_val refusals, FILE *out)
{
	fputs(json_length(refusals) > 0 ? "no:" : "yes", out);
	for (size_t i = 0; i < json_length(refusals); i++) {
		fputs(i > 0 ? ", " : " ", out);
		plain(refusals->u.array.values[i], out);
	}
}

static void topics(yajl_val list, FILE *out)
{
	for (size_t i = 0; i < json_length(list); i++) {
		fputs(i > 0 ? "," : "", out);
		plain(json_field(list->u.array.values[i], "topic"), out);
	}
}

static void groups(yajl_val list, FILE *out)
{
	for (size_t i = 0; i < json_length(list); i++) {
		const char *style = json_text(json_field(list->u.array.values[i], "commit_style"));

		fputs(i > 0 ? "," : "", out);
		plain(json_field(list->u.array.values[i], "group"), out);
		if (*style)
			fprintf(out, " (%s)", log_escape(style).text);
	}
}

/* clang-format off */
static const struct table fleet_tables[] = {
	{"Members", "members", {
		{"ADDRESS", "address", plain}, {"RELEASE", "release", plain},
		{"SHARDS", "shards", length}, {"DRAINING", "draining", if_true, true},
		{"OTHER SETTINGS", "settings_differ", if_true, true}, {"REACHABLE", "reachable", plain},
		{"SHARD NUMBERS", "shards", plain}}},
	{"Last takeovers", "takeovers", {
		{"SHARD", "shard", plain}, {"FROM", "from", plain}, {"PLANNED", "planned", plain},
		{"AGE", "age_ms", duration}}},
};

/* The clients come last. */
static const struct table tables[] = {
	{"Degraded", "degraded", {{"REASON", "reason", plain}, {"MEANING", "meaning", plain}}},
	{"Listeners", "listeners", {
		{"NAME", "name", plain}, {"LISTEN", "listen", plain},
		{"PRINCIPAL", "principal", plain, true}, {"REACHES KAFKA", "reaches_cluster", plain},
		{"LAST ERROR", "last_error", plain, true}}},
	{"Users", "users", {
		{"NAME", "name", plain}, {"PRINCIPAL", "principal", plain},
		{"REACHES KAFKA", "reaches_cluster", plain}, {"LAST ERROR", "last_error", plain, true}}},
	{"Brokers", "brokers", {
		{"ID", "id", plain}, {"ADDRESS", "address", plain}, {"LIVE", "live", plain},
		{"LISTENER", "listener", plain}, {"SERVED ON", "served_on", plain}}},
	{"Stuck partitions", "stuck", {
		{"TOPIC", "topic", plain}, {"PARTITION", "partition", plain},
		{"ADDRESS", "address", plain}, {"CLIENT.ID", "client_id", plain},
		{"AGE", "age_ms", duration}, {"BATCHES", "batches", plain},
		{"WAITS FOR", "waits_for", plain}, {"LAST ERROR", "last_error", plain}}},
	{"Groups", "gates", {
		{"GROUP", "group", plain}, {"COMMIT", "commit", plain}, {"ADDRESS", "address", plain},
		{"PRINCIPAL", "principal", plain, true}, {"GATE", "state", plain},
		{"MEMBERS", "members", plain}, {"TRANSACTION", "transaction_age_ms", duration, true},
		{"HELD", "held_commit_age_ms", duration, true}, {"LAST EVENT", "last_event", plain}}},
	{"Clients", "clients", {
		{"ADDRESS", "address", plain}, {"CLIENT.ID", "client_id", plain},
		{"PRINCIPAL", "principal", plain, true}, {"IDLE", "idle_ms", duration},
		{"PRODUCE", "versions", produce_versions}, {"FETCH", "versions", fetch_versions},
		{"FORMAT", "formats", plain}, {"ACKS", "acks", acks},
		{"PROTECTION", "protection", plain}, {"ABSORBED", "duplicates_absorbed", plain},
		{"OBSERVED", "duplicates_observed", unless_zero, true},
		{"KAFKA 4 DIRECT", "kafka4_refuses", verdict},
		{"LIKELY DUPLICATES", "likely_duplicates", unless_zero, true},
		{"LIBRARY", "library", plain, true}, {"TOPICS", "topics", topics, true},
		{"GROUPS", "groups", groups, true}}},
};
/* clang-format on */

/* --- Tables --- */

/* The caller frees it. */
static char *cell_text(const struct column *column, yajl_val row)
{
	char *text;
	size_t len;
	FILE *out = must(open_memstream(&text, &len));

	column->write(json_field(row, column->field), out);
	fclose(out);
	return must(text);
}

/* 0 for a column that is left out. */
static int column_width(const struct column *column, yajl_val rows)
{
	size_t width = 0;

	for (size_t i = 0; column->heading && i < json_length(rows); i++) {
		char *text = cell_text(column, rows->u.array.values[i]);

		width = MAX(width, MIN(strlen(text), WIDTH_MAX));
		free(text);
	}
	if (!column->heading || (column->optional && width == 0))
		return 0;
	return (int)MAX(width, strlen(column->heading));
}

/* Without a row, the headings. */
static void print_row(const struct table *table, const int *widths, yajl_val row, FILE *out)
{
	int padding = 0;

	for (size_t i = 0; i < COLUMNS_MAX; i++) {
		const struct column *column = &table->columns[i];

		if (widths[i] == 0)
			continue;

		char *text = row ? cell_text(column, row) : xstrdup(column->heading);
		fprintf(out, "%*s", padding + 2, "");
		padding = widths[i] - fprintf(out, "%s", *text ? text : NOTHING);
		padding = MAX(padding, 0);
		free(text);
	}
	fputc('\n', out);
}

static void print_table(const struct table *table, yajl_val rows, FILE *out)
{
	int widths[COLUMNS_MAX];

	fprintf(out, "\n%s:%s\n", table->title, json_length(rows) > 0 ? "" : " none");
	if (json_length(rows) == 0)
		return;
	for (size_t i = 0; i < COLUMNS_MAX; i++)
		widths[i] = column_width(&table->columns[i], rows);
	print_row(table, widths, NULL, out);
	for (size_t i = 0; i < json_length(rows); i++)
		print_row(table, widths, rows->u.array.values[i], out);
}

/* Prints nothing for a value that is null or 0. */
static void print_remark(const char *label, yajl_val value, FILE *out)
{
	if (!YAJL_IS_STRING(value) && json_number(value) == 0)
		return;
	fprintf(out, "%s: ", label);
	plain(value, out);
	fputc('\n', out);
}

static void print_fleet(yajl_val fleet, FILE *out)
{
	yajl_val hot_shard = json_field(fleet, "hot_shard");

	fputs("\nFleet ", out);
	plain(json_field(fleet, "name"), out);
	fprintf(out, ": generation %lld, %lld shards, and this is ",
	        json_number(json_field(fleet, "generation")),
	        json_number(json_field(fleet, "shard_count")));
	plain(json_field(fleet, "member"), out);
	fputc('\n', out);
	print_remark("Trouble", json_field(fleet, "trouble"), out);
	print_remark("Shards that are moving", json_field(fleet, "moving"), out);
	if (YAJL_IS_INTEGER(hot_shard))
		fprintf(out,
		        "Shard %lld has nearly all the writes; if a balancer hides the clients' "
		        "addresses, use the PROXY protocol\n",
		        json_number(hot_shard));
	for (size_t i = 0; i < COUNT_OF(fleet_tables); i++)
		print_table(&fleet_tables[i], json_field(fleet, fleet_tables[i].field), out);
}

static void print_clients(yajl_val status, const char *member, FILE *out)
{
	struct table table = tables[COUNT_OF(tables) - 1];
	char *title = xasprintf("%s of %s", table.title, log_escape(member).text);

	table.title = title;
	print_table(&table, json_field(status, table.field), out);
	free(title);
}

static void print_status(yajl_val status, FILE *out)
{
	yajl_val ready = json_field(status, "ready"), fleet = json_field(status, "fleet");

	fputs("oncegate ", out);
	plain(json_field(status, "version"), out);
	fputs(YAJL_IS_TRUE(ready) ? " is ready, up " : " is NOT ready, up ", out);
	duration(json_field(status, "uptime_ms"), out);
	fprintf(out, ", connections: %lld\n", json_number(json_field(status, "connections")));
	print_remark("Not ready", json_field(status, "not_ready"), out);
	print_remark("Short of open files", json_field(status, "file_shortage"), out);
	print_remark("The last reload was refused", json_field(status, "reload_error"), out);
	print_remark("Busy threads, whose rows may be old or missing",
	             json_field(status, "busy_workers"), out);
	print_remark("Stuck partitions in all", json_field(status, "stuck_partitions"), out);
	print_remark("Connections of clients for which the inventory has no room",
	             json_field(status, "unlisted_connections"), out);
	if (YAJL_IS_OBJECT(fleet))
		print_fleet(fleet, out);
	for (size_t i = 0; i < COUNT_OF(tables); i++)
		print_table(&tables[i], json_field(status, tables[i].field), out);
}

const struct admin_command status_command = {"status", "/status", "clients", print_status,
                                             print_clients};
