#include "proxy/admin/advice.h"

#include <stdarg.h>

#include "proxy/admin/contracts.h"
#include "proxy/admin/group_plan.h"
#include "proxy/admin/topic_plan.h"

const char *const app_verdict_names[APP_VERDICTS] = {"protected", "unknown", "may_duplicate",
                                                     "may_lose"};
const char *const app_verdict_words[APP_VERDICTS] = {"protected", "too little evidence",
                                                     "may duplicate", "may lose"};

void app_note(struct app *app, enum app_verdict verdict, const char *format, ...)
{
	va_list args;
	char *text;

	va_start(args, format);
	int len = vasprintf(&text, format, args);
	va_end(args);
	lines_add(&app->evidence, must(len < 0 ? NULL : text));
	app->verdict = MAX(app->verdict, verdict);
}

void app_suggest(struct app *app, const struct suggestion *suggestion)
{
	if (*suggestion->reason.text)
		app_note(app, APP_PROTECTED, "%s", suggestion->reason.text);
	if (suggestion->lines.count == 0)
		return;
	app->suggestions.items =
	    must(reallocarray(app->suggestions.items, (size_t)app->suggestions.count + 1,
	                      sizeof(*app->suggestions.items)));
	app->suggestions.items[app->suggestions.count++] = suggestion;
}

char *app_promise(const struct app *app)
{
	char *all = NULL;

	EACH(suggestion, app->suggestions) {
		char *earlier = all;

		if (earlier && strstr(earlier, (*suggestion)->promise))
			continue;
		all = xasprintf("%s%s%s", earlier ? earlier : "", earlier ? " " : "",
		                (*suggestion)->promise);
		free(earlier);
	}
	return all;
}

static bool is_producer(const struct client_info *client)
{
	return client->topics || client->protections;
}

static void add_consumer(struct advice *advice, const struct client_info *client,
                         const struct group_commits *group)
{
	struct app *app = &advice->apps.items[advice->apps.count++];

	*app = (struct app){.client = client,
	                    .group = group,
	                    .style = commit_style_of(&advice->inventory, advice->config, group)};
	contracts_judge(app, advice->config);
}

static void list_apps(struct advice *advice)
{
	size_t count = 0;

	EACH(client, advice->inventory.rows) {
		for (const struct group_commits *group = (*client)->groups; group;
		     group = group->next)
			count++;
		count++;
	}
	advice->apps.items = xcalloc(count, sizeof(*advice->apps.items));
	EACH(client, advice->inventory.rows) {
		if (is_producer(*client))
			advice->apps.items[advice->apps.count++].client = *client;
		for (const struct group_commits *group = (*client)->groups; group;
		     group = group->next) {
			if (group->kind != GROUP_OF_OTHERS)
				add_consumer(advice, *client, group);
		}
	}
}

static void add_to_config(struct advice *advice, const struct suggestion *suggestion)
{
	if (suggestion->lines.count > 0 && advice->config_lines.count > 0)
		lines_add(&advice->config_lines, xstrdup(""));
	EACH(line, suggestion->lines)
		lines_add(&advice->config_lines, xstrdup(*line));
}

void advice_make(struct advice *advice, const struct overview *view)
{
	*advice = (struct advice){
	    .view = view, .config = overview_config(view), .inventory = inventory_of(view)};
	list_apps(advice);
	topic_plans_make(advice);
	group_plans_make(advice);
	EACH(app, advice->apps)
		(app->group ? consumer_advice_judge : producer_advice_judge)(advice, app);
	for (const struct topic_plan *plan = advice->topics; plan; plan = plan->hh.next)
		add_to_config(advice, &plan->suggestion);
	for (const struct group_plan *plan = advice->groups; plan; plan = plan->hh.next)
		add_to_config(advice, &plan->suggestion);
}

void advice_free(struct advice *advice)
{
	EACH(app, advice->apps) {
		lines_free(&app->evidence);
		free(app->suggestions.items);
	}
	free(advice->apps.items);
	HASH_DESTROY(advice->topics, topic_plan_free);
	HASH_DESTROY(advice->groups, group_plan_free);
	lines_free(&advice->config_lines);
	inventory_free(&advice->inventory);
}
