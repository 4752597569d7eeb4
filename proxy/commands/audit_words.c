#include "proxy/commands/audit_words.h"

#include <inttypes.h>
#include <time.h>

#include "proxy/config/values.h"

struct phrase words_number(int64_t number)
{
	struct phrase phrase = {0};
	char digits[24], *to = phrase.text;
	int len = snprintf(digits, sizeof(digits), "%" PRId64, number);

	for (int i = 0; i < len; i++) {
		if (i > 0 && (len - i) % 3 == 0)
			*to++ = ',';
		*to++ = digits[i];
	}
	return phrase;
}

struct phrase words_count(int64_t count, const char *noun)
{
	struct phrase phrase;

	snprintf(phrase.text, sizeof(phrase.text), "%.26s %s%s", words_number(count).text, noun,
	         count == 1 ? "" : "s");
	return phrase;
}

struct phrase words_share(int64_t part, int64_t whole)
{
	double percent = 100.0 * (double)part / (double)MAX(whole, 1);
	struct phrase phrase;

	if (part == 0 || part == whole)
		return part == 0 ? (struct phrase){"0%"} : (struct phrase){"100%"};
	if (percent < 0.1)
		return (struct phrase){"<0.1%"};
	snprintf(phrase.text, sizeof(phrase.text), "%.1f%%", MIN(percent, 99.9));
	return phrase;
}

struct phrase words_time(msec timestamp)
{
	struct phrase phrase = {"no timestamp"};
	struct tm fields;

	if (timestamp >= 0 && gmtime_r(&(time_t){timestamp / SECOND}, &fields))
		strftime(phrase.text, sizeof(phrase.text), "%F %T", &fields);
	return phrase;
}

struct phrase words_duration(msec duration)
{
	struct phrase phrase = {0};
	FILE *out = must(fmemopen(phrase.text, sizeof(phrase.text), "w"));

	value_duration.format(NULL, &duration, out);
	fclose(out);
	return phrase;
}
