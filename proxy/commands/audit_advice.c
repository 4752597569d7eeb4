#include "proxy/commands/audit_advice.h"

#include <stdlib.h>

#include "proxy/commands/audit_words.h"
#include "proxy/core/audit/remedy.h"

#define ON_TRIAL                                                                                   \
	"so begin with dedup = observe, which only logs what it would drop. Remove that line "     \
	"once the log shows nothing but duplicates."
#define TRY_ID "If records have an ID that names the event, audit again with --id."

static const char *const obstacles[] = {
    [OBSTACLE_CHANGED_IDS] = "Some IDs came again with another value, so they seem to name a "
                             "thing and not an event. Dropping by that ID would lose records.",
    [OBSTACLE_RECURRING_ID] = "Some IDs came over and over, as a heartbeat's would. Dropping by "
                              "that ID would lose records.",
    [OBSTACLE_COMPACTED] = "The topic seems to be compacted, where records are meant to repeat, "
                           "so no setting is safe for the other repeats. " TRY_ID,
    [OBSTACLE_RECURRING] = "Some records are not otherwise distinct, as with heartbeats, so "
                           "dropping equal ones would lose records. " TRY_ID,
    [OBSTACLE_REPLAYED] = "The repeats look like data that was sent again, which no rule for "
                          "retries is meant to stop. " TRY_ID,
};

static void explain_content(const struct findings *findings, FILE *out)
{
	int64_t runs =
	    findings->tallies[COPY_RESTAMPED].runs + findings->tallies[COPY_SAME_SECOND].runs;

	fprintf(out,
	        "retry.match = content would have stopped the repeats that are retries. Evidence: "
	        "%s of %s, in %s, came soon after an equal one, and no content recurs as a "
	        "heartbeat does. It also drops a repeat that is meant, " ON_TRIAL,
	        words_number(remedy_suspects(findings)).text,
	        words_count(findings->records, "record").text, words_count(runs, "run").text);
	if (findings->append_times > 0)
		fputs(" The proxy sees the producers' own timestamps, so its defaults are enough "
		      "for librdkafka, Java and kafka-python.",
		      out);
}

static void explain_id(const struct findings *findings, FILE *out)
{
	fprintf(out,
	        "message.id would have stopped the repeated IDs. Evidence: %s of %s had an ID "
	        "that came before, each with the same value and at most %s later. It drops every "
	        "record with a known ID, " ON_TRIAL,
	        words_number(findings_count(findings, COPY_OF_ID)).text,
	        words_count(findings->records, "record").text,
	        words_duration(findings->longest_id_gap / SECOND * SECOND + SECOND).text);
}

static void explain_setting(const struct findings *findings, struct remedy remedy, FILE *out)
{
	if (remedy.setting == REMEDY_MESSAGE_ID)
		explain_id(findings, out);
	else if (remedy.setting == REMEDY_CONTENT)
		explain_content(findings, out);
	else if (remedy.setting == REMEDY_TIMESTAMP)
		fputs("oncegate stops such retries by default. Point the producers at it.", out);
	else if (remedy.obstacle)
		fputs("No setting is advised.", out);
	else if (findings->records == 0)
		fputs("There were no records to judge.", out);
	else
		fputs("No duplicates were found.", out);
}

static void explain(const struct findings *findings, struct remedy remedy, FILE *out)
{
	bool is_for_retries =
	    remedy.setting == REMEDY_TIMESTAMP || remedy.setting == REMEDY_CONTENT;

	explain_setting(findings, remedy, out);
	if (remedy.obstacle)
		fprintf(out, " %s", obstacles[remedy.obstacle]);
	if (is_for_retries && findings->copies_with_id > 0)
		fprintf(out,
		        " But %s of the copies had a producer ID. Unless oncegate gave them that, "
		        "their app sent them again, which only an ID can stop.",
		        words_number(findings->copies_with_id).text);
	if (!remedy.setting && !remedy.obstacle && findings->without_producer_id > 0)
		fputs(" Records without a producer ID can still be duplicated by a lost answer.",
		      out);
}

/* A topic that exists has no character in its name that a glob or the file takes for another. */
static void write_section(const struct audit_report *report, struct remedy remedy, FILE *out)
{
	const struct audit_options *options = report->options;
	const struct topic_config *earlier = config_topic(options->config, report->reading->topic);

	if (earlier)
		fprintf(
		    out,
		    "; Only the first section that matches counts. Merge this with [topic %s].\n",
		    earlier->section.name);
	fprintf(out, "[topic %s]\n", report->reading->topic);
	if (remedy.setting != REMEDY_TIMESTAMP)
		fputs("dedup = observe\n", out);
	if (remedy.setting != REMEDY_MESSAGE_ID) {
		fprintf(out, "retry.match = %s\n",
		        remedy.setting == REMEDY_CONTENT ? "content" : "timestamp");
		return;
	}
	fprintf(out, "message.id = %s\nmessage.id.window = %s\n", options->id_text,
	        words_duration(remedy.id_window).text);
	if (config_has_fleet(options->config))
		fputs("message.id.scope = cluster\n", out);
}

struct audit_advice audit_advice_for(const struct audit_report *report)
{
	struct remedy remedy = remedy_for(report->findings, &report->options->id);
	struct audit_advice advice;
	size_t text_len, section_len;
	FILE *text = must(open_memstream(&advice.text, &text_len));
	FILE *section = must(open_memstream(&advice.section, &section_len));

	explain(report->findings, remedy, text);
	if (remedy.setting)
		write_section(report, remedy, section);
	fclose(text);
	fclose(section);
	return advice;
}

void audit_advice_free(struct audit_advice *advice)
{
	free(advice->text);
	free(advice->section);
}
