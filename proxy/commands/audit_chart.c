#include "proxy/commands/audit_chart.h"

#include <langinfo.h>
#include <locale.h>

#include "proxy/base/util.h"
#include "proxy/commands/audit_words.h"

#define HEIGHTS 8

static const char *const names[SERIES_COUNT] = {
    [SERIES_RETRIES] = "retries", [SERIES_REPEATS] = "repeats", [SERIES_IDS] = "IDs"};

static bool terminal_has_utf8(void)
{
	locale_t locale = newlocale(LC_CTYPE_MASK, "", (locale_t)0);
	bool has_utf8 = locale && strcmp(nl_langinfo_l(CODESET, locale), "UTF-8") == 0;

	if (locale)
		freelocale(locale);
	return has_utf8;
}

static int peak_of(const struct timeline *timeline, enum series series)
{
	const int64_t *counts = timeline->counts[series];
	int peak = 0;

	for (int column = 1; column < timeline_columns(timeline); column++)
		peak = counts[column] > counts[peak] ? column : peak;
	return peak;
}

/* Heights are rounded up, so that a single duplicate shows beside a burst of millions. */
static void print_row(const struct timeline *timeline, enum series series, int peak, FILE *out)
{
	static const char *const blocks[] = {" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
	static const char *const letters[] = {" ", ".", ":", "-", "=", "+", "*", "%", "#"};
	const char *const *bars = terminal_has_utf8() ? blocks : letters;
	const int64_t *counts = timeline->counts[series];

	fprintf(out, "  %-8s |", names[series]);
	for (int column = 0; column < timeline_columns(timeline); column++)
		fputs(bars[(counts[column] * HEIGHTS + counts[peak] - 1) / counts[peak]], out);
	fprintf(out, "|\n  %-8s  most: %s from %s\n", "", words_number(counts[peak]).text,
	        words_time(timeline_column_start(timeline, peak)).text);
}

void audit_chart_print(const struct timeline *timeline, FILE *out)
{
	bool has_heading = false;

	for (enum series series = SERIES_RETRIES; series < SERIES_COUNT; series++) {
		int peak = peak_of(timeline, series);

		if (timeline->counts[series][peak] == 0)
			continue;
		if (!has_heading)
			fprintf(out, "\nWhen, in columns of %s from %s UTC:\n",
			        words_duration(timeline->width).text,
			        words_time(timeline_column_start(timeline, 0)).text);
		has_heading = true;
		print_row(timeline, series, peak, out);
	}
}
