#include "proxy/admin/page.h"

#include <event2/http.h>

#include "config.h"
#include "proxy/admin/advice.h"
#include "proxy/base/log.h"
#include "proxy/fleet/fleet.h"

/* The worst come first, and /advice has the rest. */
#define APPS_SHOWN_MAX 500
#define BAR_WIDTH 12
#define CHART_HEIGHT 80

static const char head[] =
    "<!doctype html>\n<html lang=en>\n<meta charset=utf-8>\n"
    "<meta name=viewport content='width=device-width'>\n"
    "<title>oncegate</title>\n<link rel=icon href='data:,'>\n"
    "<style>\n"
    ":root{color-scheme:light dark}\n"
    "body{font:15px/1.45 system-ui,sans-serif;max-width:76em;margin:2em auto;padding:0 1em}\n"
    "table{border-collapse:collapse;width:100%}\n"
    "th,td{text-align:left;vertical-align:top;padding:.5em .8em .5em 0;"
    "border-top:1px solid #8885}\n"
    "td{overflow-wrap:anywhere}td:nth-child(2){min-width:14em}\n"
    "ul{margin:0;padding-left:1.1em}small{display:block;opacity:.7}\n"
    "pre{background:#8882;padding:.6em;margin:.5em 0;white-space:pre-wrap}\n"
    "b{white-space:nowrap;border-left:.4em solid #888;padding-left:.4em}\n"
    ".protected{border-color:#2a2}.may_duplicate{border-color:#e90}.may_lose{border-color:#d22}\n"
    "svg{display:block;width:100%;height:6em;border-bottom:1px solid #888}rect{fill:#38c}\n"
    ".axis{display:flex;justify-content:space-between}\n"
    "</style>\n";

/* Every text that a client or a peer has chosen goes through here. */
static void put_span(struct span text, FILE *out)
{
	char *escaped = must(evhttp_htmlescape(log_escape_span(text).text));

	fputs(escaped, out);
	free(escaped);
}

static void put_between(const char *before, const char *text, const char *after, FILE *out)
{
	fputs(before, out);
	put_span(span_of(text), out);
	fputs(after, out);
}

static void put_lines(const name_list *lines, FILE *out)
{
	fputs("<pre>", out);
	EACH(line, *lines)
		put_between("", *line, "\n", out);
	fputs("</pre>", out);
}

/* --- Apps --- */

static void write_identity(const struct app *app, FILE *out)
{
	const struct client_info *client = app->client;
	struct span principal = client_key_principal(client->name);

	put_span(client_key_id(client->name), out);
	put_between("<small>", client_key_address(client->name).text, principal.len ? " as " : "",
	            out);
	put_span(principal, out);
	put_between("</small><small>", client->library.name, " ", out);
	put_between("", client->library.version, "</small><small>", out);
	fputs(app->group ? "in group " : "producer", out);
	if (app->group)
		put_span(app->group->name, out);
	fputs("</small>", out);
}

static void write_app(const struct app *app, FILE *out)
{
	char *promise = app_promise(app);

	fprintf(out, "<tr><td><b class=%s>%s</b><td>", app_verdict_names[app->verdict],
	        app_verdict_words[app->verdict]);
	write_identity(app, out);
	fputs("<td><ul>", out);
	EACH(sentence, app->evidence)
		put_between("<li>", *sentence, "", out);
	fputs("</ul>", out);
	EACH(suggestion, app->suggestions)
		put_lines(&(*suggestion)->lines, out);
	put_between("", promise ? promise : "", "\n", out);
	free(promise);
}

static void write_apps(const struct advice *advice, FILE *out)
{
	int shown = 0;

	fputs("<h2>Apps</h2>\n<table id=apps><tr><th>Verdict<th>App<th>Evidence and advice\n", out);
	for (int verdict = APP_VERDICTS - 1; verdict >= 0; verdict--) {
		EACH(app, advice->apps) {
			if ((int)app->verdict == verdict && shown++ < APPS_SHOWN_MAX)
				write_app(app, out);
		}
	}
	fputs("</table>\n", out);
	if (shown == 0)
		fputs("<p>No app has written or joined a group through this instance yet.\n", out);
	if (shown > APPS_SHOWN_MAX)
		fprintf(out, "<p><a href=advice>/advice</a> has %d more.\n",
		        shown - APPS_SHOWN_MAX);
	if (advice->config_lines.count == 0)
		return;
	fputs("<h2>Config to paste</h2>\n", out);
	put_lines(&advice->config_lines, out);
}

/* --- The rest --- */

static void write_state(const struct overview *view, FILE *out)
{
	const char *unready = overview_unready(view);

	fputs("<h1>oncegate " PACKAGE_VERSION "</h1>\n", out);
	put_between(unready ? "<p>Not ready: " : "<p>", unready ? unready : "Ready", ".\n", out);
	for (enum degraded_reason degraded = 0; degraded < DEGRADED_COUNT; degraded++) {
		if (!overview_is_degraded(view, degraded))
			continue;
		put_between("<p><b class=may_duplicate>Degraded</b> ",
		            degraded_words[degraded].name, ": ", out);
		put_between("", degraded_words[degraded].meaning, "\n", out);
	}
}

static void write_chart(const struct counters *counters, int64_t minute, FILE *out)
{
	int64_t total = 0, highest = 1;

	for (int age = 0; age < MINUTES_KEPT; age++) {
		total += counters_absorbed_in(counters, minute - age);
		highest = MAX(highest, counters_absorbed_in(counters, minute - age));
	}
	fprintf(out,
	        "<h2>Absorbed duplicates</h2>\n"
	        "<p><span id=absorbed-total>%lld</span> in the last hour.\n"
	        "<svg id=absorbed role=img aria-label='Absorbed duplicates by minute' "
	        "viewBox='0 0 %d %d' preserveAspectRatio=none>\n",
	        (long long)total, MINUTES_KEPT * BAR_WIDTH, CHART_HEIGHT);
	for (int age = MINUTES_KEPT - 1; age >= 0; age--) {
		long long count = counters_absorbed_in(counters, minute - age);
		long long height = (count * CHART_HEIGHT + highest - 1) / highest;

		fprintf(out,
		        "<rect x='%d' y='%lld' width='%d' height='%lld'>"
		        "<title>%d min ago: %lld</title></rect>\n",
		        (MINUTES_KEPT - 1 - age) * BAR_WIDTH, CHART_HEIGHT - height, BAR_WIDTH - 2,
		        height, age, count);
	}
	fputs("</svg>\n<div class=axis><small>an hour ago</small><small>now</small></div>\n", out);
}

static void write_member(struct fleet *fleet, int index, msec now, FILE *out)
{
	const struct member_info *member = &fleet->map.members.items[index];
	struct address address = member_info_address(member);
	int shards = 0;

	EACH(place, fleet->map.shards)
		shards += place->home == index;
	put_between("<tr><td>", address_format(address.host, address.port).text,
	            index == fleet->own_index ? " (this one)<td>" : "<td>", out);
	put_span(member->release, out);
	fprintf(out, "<td>%d<td>%s\n", shards,
	        !fleet_reaches(fleet, member, now) ? "unreachable"
	        : member->draining                 ? "draining"
	                                           : "serving");
}

static void write_fleet(struct fleet *fleet, msec now, FILE *out)
{
	put_between("<h2>Fleet ", fleet_settings(fleet)->name, "</h2>\n", out);
	fputs("<p>Each member's page has its own apps and duplicates.\n"
	      "<table id=members><tr><th>Member<th>Release<th>Shards<th>State\n",
	      out);
	for (int index = 0; index < fleet->map.members.count; index++)
		write_member(fleet, index, now, out);
	fputs("</table>\n", out);
}

void page_write(const struct overview *view, FILE *out)
{
	struct advice advice;

	fputs(head, out);
	write_state(view, out);
	write_chart(&view->collection->total, view->now / MINUTE, out);
	if (view->proxy->fleet)
		write_fleet(view->proxy->fleet, view->now, out);
	advice_make(&advice, view);
	write_apps(&advice, out);
	advice_free(&advice);
}
