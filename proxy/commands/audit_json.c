#include "proxy/commands/audit_json.h"

#include "proxy/admin/json.h"
#include "proxy/commands/audit_advice.h"

static const char *const kind_names[COPY_KINDS] = {
    [COPY_RETRY] = "retry",
    [COPY_RESTAMPED] = "restamped",
    [COPY_SAME_SECOND] = "same_second",
    [COPY_REPLAYED] = "replayed",
    [COPY_RECURRING] = "recurring",
    [COPY_OF_ID] = "id",
};

static const char *const series_names[SERIES_COUNT] = {
    [SERIES_RETRIES] = "retries", [SERIES_REPEATS] = "repeats", [SERIES_IDS] = "repeated_ids"};

static yajl_gen new_list(void)
{
	yajl_gen list = must(yajl_gen_alloc(NULL));

	yajl_gen_array_open(list);
	return list;
}

void audit_json_begin(struct audit_json *json)
{
	*json = (struct audit_json){new_list(), new_list()};
}

void audit_json_free(struct audit_json *json)
{
	yajl_gen_free(json->topics);
	yajl_gen_free(json->errors);
}

/* Without --id it is null, since 0 would say that IDs were looked at. */
static void id_field(yajl_gen json, const struct audit_report *report, const char *name,
                     int64_t number)
{
	if (report->options->id.kind)
		number_field(json, name, number);
	else
		text_field(json, name, NULL);
}

static void put_counts(yajl_gen json, const struct audit_report *report)
{
	const struct findings *findings = report->findings;

	number_field(json, "records", findings->records);
	number_field(json, "without_producer_id", findings->without_producer_id);
	number_field(json, "retries", findings_count(findings, COPY_RETRY));
	number_field(json, "repeats", findings_repeats(findings));
	put_text(json, "repeats_by_kind");
	yajl_gen_map_open(json);
	for (enum copy_kind kind = COPY_RESTAMPED; kind <= COPY_RECURRING; kind++)
		number_field(json, kind_names[kind], findings_count(findings, kind));
	yajl_gen_map_close(json);
	id_field(json, report, "repeated_ids", findings_count(findings, COPY_OF_ID));
	id_field(json, report, "changed_ids", findings->changed_ids);
	id_field(json, report, "without_id", findings->without_id);
	number_field(json, "horizon", findings->horizon);
}

static void put_sample(yajl_gen json, enum copy_kind kind, const struct copies *sample)
{
	yajl_gen_map_open(json);
	text_field(json, "kind", kind_names[kind]);
	number_field(json, "partition", sample->partition);
	number_field(json, "offset", sample->offset);
	number_field(json, "records", sample->count);
	number_field(json, "original_partition", sample->original_partition);
	number_field(json, "original_offset", sample->original_offset);
	number_field(json, "timestamp", sample->timestamp);
	yajl_gen_map_close(json);
}

static void put_samples(yajl_gen json, const struct findings *findings)
{
	open_list(json, "samples");
	for (enum copy_kind kind = COPY_RETRY; kind < COPY_KINDS; kind++) {
		for (int i = 0; i < MIN(findings->tallies[kind].runs, SAMPLES_MAX); i++)
			put_sample(json, kind, &findings->tallies[kind].samples[i]);
	}
	yajl_gen_array_close(json);
}

static void put_burst(yajl_gen json, const struct timeline *timeline, int column)
{
	int64_t total = 0;

	for (int series = 0; series < SERIES_COUNT; series++)
		total += timeline->counts[series][column];
	if (total == 0)
		return;
	yajl_gen_map_open(json);
	number_field(json, "from", timeline_column_start(timeline, column));
	number_field(json, "until", timeline_column_start(timeline, column + 1));
	for (int series = 0; series < SERIES_COUNT; series++)
		number_field(json, series_names[series], timeline->counts[series][column]);
	yajl_gen_map_close(json);
}

static void put_bursts(yajl_gen json, const struct timeline *timeline)
{
	open_list(json, "bursts");
	for (int column = 0; column < timeline_columns(timeline); column++)
		put_burst(json, timeline, column);
	yajl_gen_array_close(json);
}

static void put_words(yajl_gen json, const struct audit_report *report)
{
	struct audit_advice advice = audit_advice_for(report);
	struct audit_notes notes;

	audit_notes_write(report, &notes);
	open_list(json, "notes");
	for (int i = 0; i < notes.count; i++)
		put_text(json, notes.items[i].text);
	yajl_gen_array_close(json);
	text_field(json, "advice", advice.text);
	/* The section keeps its line breaks, which text_field() would spell out. */
	put_text(json, "config");
	if (*advice.section)
		yajl_gen_string(json, (const uint8_t *)advice.section, strlen(advice.section));
	else
		yajl_gen_null(json);
	audit_advice_free(&advice);
}

void audit_json_add(struct audit_json *json, const struct audit_report *report)
{
	yajl_gen_map_open(json->topics);
	text_field(json->topics, "topic", report->reading->topic);
	number_field(json->topics, "partitions", report->reading->partitions);
	flag_field(json->topics, "complete", report->reading->incomplete == 0);
	put_counts(json->topics, report);
	put_samples(json->topics, report->findings);
	put_bursts(json->topics, &report->findings->timeline);
	put_words(json->topics, report);
	yajl_gen_map_close(json->topics);
}

void audit_json_note_error(struct audit_json *json, const char *topic, const char *error)
{
	yajl_gen_map_open(json->errors);
	text_field(json->errors, "topic", topic);
	text_field(json->errors, "error", error);
	yajl_gen_map_close(json->errors);
}

static const char *close_list(yajl_gen list)
{
	const uint8_t *text;
	size_t len;

	yajl_gen_array_close(list);
	yajl_gen_get_buf(list, &text, &len);
	return (const char *)text;
}

void audit_json_print(struct audit_json *json, FILE *out)
{
	fprintf(out, "{\"topics\":%s,\"errors\":%s}\n", close_list(json->topics),
	        close_list(json->errors));
}
