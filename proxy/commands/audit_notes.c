#include "proxy/commands/audit_notes.h"

#include <assert.h>

#include "proxy/commands/audit_words.h"

static void note(struct audit_notes *notes, int64_t count, const char *noun, const char *text)
{
	assert(notes->count < AUDIT_NOTES_MAX);
	if (count > 0)
		fail(&notes->items[notes->count++], "%s %s", words_count(count, noun).text, text);
}

static void note_doubts(const struct findings *findings, struct audit_notes *notes)
{
	int64_t same_second = findings_count(findings, COPY_SAME_SECOND);

	note(notes, findings_count(findings, COPY_RETRY), "record",
	     "counted as retries could also be from an app that sent them twice within "
	     "retry.window, with timestamps of its own.");
	note(notes, findings_count(findings, COPY_RESTAMPED), "repeat",
	     "with another timestamp or partition could be retries, which sarama, kafka-go and "
	     "kafkajs stamp anew, or could be meant.");
	note(notes, same_second, "repeat",
	     "with equal timestamps could be retries or be meant, since the producer's clock has "
	     "only whole seconds.");
	note(notes, findings->lookalikes - same_second, "repeat",
	     "with equal timestamps could hide retries. Heartbeats and replays look the same.");
	note(notes, findings->append_times, "record",
	     "had the broker's timestamp (LogAppendTime), so their retries count as repeats.");
	note(notes, findings->undated, "record",
	     "had no timestamp, as in message format 0, so their retries count as repeats.");
	note(notes, findings->without_id, "record", "had no ID.");
}

static void note_gaps(const struct audit_report *report, struct audit_notes *notes)
{
	const struct findings *findings = report->findings;
	const struct audit_reading *reading = report->reading;

	note(notes, findings->compacted, "offset",
	     "had been removed by compaction, and any duplicates with them.");
	note(notes, findings->aborted, "record", "of aborted transactions did not count.");
	note(notes, reading->undecided, "offset", "behind an open transaction did not count.");
	note(notes, reading->expired, "offset", "expired during the audit.");
	note(notes, reading->incomplete, "partition", "could not be read whole.");
	if (findings->records > findings->horizon)
		fail(&notes->items[notes->count++],
		     "Each record was compared with the %s that were read before it. To find "
		     "copies that lie further apart, raise --memory.",
		     words_number(findings->horizon).text);
}

void audit_notes_write(const struct audit_report *report, struct audit_notes *notes)
{
	notes->count = 0;
	note_doubts(report->findings, notes);
	note_gaps(report, notes);
}
