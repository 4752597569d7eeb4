#include "proxy/admin/advice_json.h"

#include "config.h"
#include "proxy/admin/client_status.h"
#include "proxy/admin/contracts.h"
#include "proxy/admin/fleet_status.h"

static void put_lines(yajl_gen json, const name_list *lines)
{
	EACH(line, *lines)
		put_text(json, *line);
}

static void write_topics(yajl_gen json, const struct app *app)
{
	open_list(json, "topics");
	if (app->group) {
		EACH(topic, app->group->topics)
			put_text(json, *topic);
	} else {
		for (const struct topic_writes *each = app->client->topics; each; each = each->next)
			put_span(json, each->name);
	}
	yajl_gen_array_close(json);
}

static void write_suggestions(yajl_gen json, const struct app *app)
{
	char *promise = app_promise(app);

	text_field(json, "promise", promise);
	open_list(json, "section");
	EACH(suggestion, app->suggestions)
		put_lines(json, &(*suggestion)->lines);
	yajl_gen_array_close(json);
	free(promise);
}

static void write_app(yajl_gen json, const struct app *app)
{
	yajl_gen_map_open(json);
	client_key_fields(json, app->client->name);
	library_fields(json, &app->client->library);
	put_text(json, "group");
	if (app->group)
		put_span(json, app->group->name);
	else
		yajl_gen_null(json);
	write_topics(json, app);
	text_field(json, "verdict", app_verdict_names[app->verdict]);
	text_field(json, "transaction_contract", contract_name(app->transaction));
	text_field(json, "trace_contract", contract_name(app->trace));
	open_list(json, "evidence");
	put_lines(json, &app->evidence);
	yajl_gen_array_close(json);
	write_suggestions(json, app);
	yajl_gen_map_close(json);
}

void advice_json_write(const struct overview *view, FILE *out)
{
	yajl_gen json = json_begin(out);
	struct advice advice;

	advice_make(&advice, view);
	text_field(json, "version", PACKAGE_VERSION);
	number_field(json, "uptime_ms", view->now - view->health->started_at);
	number_field(json, "unlisted_connections", advice.inventory.unlisted_connections);
	put_text(json, "fleet");
	fleet_status_write(json, view->proxy->fleet, view->now);
	open_list(json, "apps");
	EACH(app, advice.apps)
		write_app(json, app);
	yajl_gen_array_close(json);
	open_list(json, "config");
	put_lines(json, &advice.config_lines);
	yajl_gen_array_close(json);
	advice_free(&advice);
	json_end(json, out);
}
