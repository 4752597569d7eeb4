#include "proxy/commands/audit_text.h"

#include <inttypes.h>

#include "proxy/base/log.h"
#include "proxy/commands/audit_advice.h"
#include "proxy/commands/audit_chart.h"
#include "proxy/commands/audit_words.h"

#define LINE_WIDTH 80

static const char *const kind_names[COPY_KINDS] = {
    [COPY_RETRY] = "retries",
    [COPY_RESTAMPED] = "stamped anew",
    [COPY_SAME_SECOND] = "in the same second",
    [COPY_REPLAYED] = "replayed",
    [COPY_RECURRING] = "recurring",
    [COPY_OF_ID] = "repeated IDs",
};

static void print_heading(const struct audit_report *report, FILE *out)
{
	const struct timeline *timeline = &report->findings->timeline;

	fprintf(out, "Topic %s, %s", log_escape(report->reading->topic).text,
	        words_count(report->reading->partitions, "partition").text);
	if (timeline->width)
		fprintf(out, ", %s to %s UTC", words_time(timeline->first).text,
		        words_time(timeline->last).text);
	fputc('\n', out);
}

static void print_count(const struct findings *findings, int indent, const char *name,
                        int64_t count, FILE *out)
{
	fprintf(out, "%*s%-*s %13s %7s\n", indent, "", 26 - indent, name, words_number(count).text,
	        words_share(count, findings->records).text);
}

static void print_counts(const struct audit_report *report, FILE *out)
{
	const struct findings *findings = report->findings;

	fprintf(out, "  %-24s %13s\n", "records", words_number(findings->records).text);
	print_count(findings, 2, "without a producer ID", findings->without_producer_id, out);
	print_count(findings, 2, kind_names[COPY_RETRY], findings_count(findings, COPY_RETRY), out);
	print_count(findings, 2, "other repeats", findings_repeats(findings), out);
	for (enum copy_kind kind = COPY_RESTAMPED; kind <= COPY_RECURRING; kind++) {
		if (findings_count(findings, kind) > 0)
			print_count(findings, 4, kind_names[kind], findings_count(findings, kind),
			            out);
	}
	if (!report->options->id.kind)
		return;
	print_count(findings, 2, kind_names[COPY_OF_ID], findings_count(findings, COPY_OF_ID), out);
	if (findings->changed_ids > 0)
		print_count(findings, 4, "with another value", findings->changed_ids, out);
}

static void print_sample(const struct copies *sample, FILE *out)
{
	fprintf(out, "  %s  partition %d, offset %" PRId64, words_time(sample->timestamp).text,
	        sample->partition, sample->offset);
	if (sample->count > 1)
		fprintf(out, "-%" PRId64, sample->last_offset);
	fputs(", copy of ", out);
	if (sample->original_partition != sample->partition)
		fprintf(out, "partition %d, offset ", sample->original_partition);
	fprintf(out, "%" PRId64 "\n", sample->original_offset);
}

static void print_samples(const struct findings *findings, FILE *out)
{
	for (enum copy_kind kind = COPY_RETRY; kind < COPY_KINDS; kind++) {
		const struct tally *tally = &findings->tallies[kind];

		if (tally->runs > 0)
			fprintf(out, "\nSamples: %s, in %s\n", kind_names[kind],
			        words_count(tally->runs, "run").text);
		for (int i = 0; i < MIN(tally->runs, SAMPLES_MAX); i++)
			print_sample(&tally->samples[i], out);
	}
}

static void print_paragraph(const char *lead, const char *text, FILE *out)
{
	int indent = fprintf(out, "%s", lead);

	while (indent >= 0 && *text) {
		int len = (int)strlen(text), room = LINE_WIDTH - indent;
		const char *space = len > room ? memrchr(text, ' ', (size_t)room + 1) : NULL;

		len = space ? (int)(space - text) : len;
		fprintf(out, "%.*s\n%*s", len, text, space ? indent : 0, "");
		text += len + (space != NULL);
	}
}

static void print_notes(const struct audit_report *report, FILE *out)
{
	struct audit_notes notes;

	audit_notes_write(report, &notes);
	if (notes.count > 0)
		fputs("\nWhat the audit cannot tell:\n", out);
	for (int i = 0; i < notes.count; i++)
		print_paragraph("  - ", notes.items[i].text, out);
}

void audit_text_print(const struct audit_report *report, FILE *out)
{
	struct audit_advice advice = audit_advice_for(report);

	print_heading(report, out);
	print_counts(report, out);
	audit_chart_print(&report->findings->timeline, out);
	print_samples(report->findings, out);
	print_notes(report, out);
	fputc('\n', out);
	print_paragraph("", advice.text, out);
	if (*advice.section)
		fprintf(out, "\n%s", advice.section);
	audit_advice_free(&advice);
}
