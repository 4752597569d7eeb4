#include "proxy/core/audit/findings.h"

static bool join(struct copies *run, const struct copies *next)
{
	if (run->count == 0 || run->partition != next->partition ||
	    wrapping_add(run->last_offset, 1) != next->offset)
		return false;
	run->last_offset = next->last_offset;
	run->count += next->count;
	return true;
}

static enum series series_of(enum copy_kind kind)
{
	if (kind == COPY_RETRY)
		return SERIES_RETRIES;
	return kind == COPY_OF_ID ? SERIES_IDS : SERIES_REPEATS;
}

void findings_add(struct findings *findings, enum copy_kind kind, const struct copies *copies)
{
	struct tally *tally = &findings->tallies[kind];

	tally->records += copies->count;
	timeline_add(&findings->timeline, series_of(kind), copies->timestamp, copies->count);
	for (int i = 0; i < SAMPLES_MAX; i++) {
		if (join(&tally->samples[i], copies))
			return;
	}
	if (join(&tally->latest, copies))
		return;
	*(tally->runs < SAMPLES_MAX ? &tally->samples[tally->runs] : &tally->latest) = *copies;
	tally->runs++;
}

int64_t findings_repeats(const struct findings *findings)
{
	int64_t repeats = 0;

	for (enum copy_kind kind = COPY_RESTAMPED; kind <= COPY_RECURRING; kind++)
		repeats += findings_count(findings, kind);
	return repeats;
}

/* A fine clock hits a whole second once in a thousand times, and may then stamp a whole batch. */
bool findings_have_coarse_clock(const struct findings *findings)
{
	int64_t dated = findings->records - findings->append_times - findings->undated;

	return findings->whole_seconds > 0 &&
	       (findings->whole_seconds == dated ||
	        (findings->ticks >= 3 && findings->whole_seconds > dated / 100));
}
