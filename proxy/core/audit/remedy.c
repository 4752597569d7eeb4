#include "proxy/core/audit/remedy.h"

#define ID_WINDOW_MAX (8760 * HOUR)

int64_t remedy_suspects(const struct findings *findings)
{
	return findings_count(findings, COPY_RESTAMPED) +
	       findings_count(findings, COPY_SAME_SECOND);
}

/* Keys are meant to repeat there, and compaction has taken the evidence of it. */
static bool seems_compacted(const struct findings *findings)
{
	return findings->compacted > 0 || findings->tombstones > 0;
}

static enum remedy_obstacle obstacle_to_id(const struct findings *findings,
                                           const struct id_source *id)
{
	if (findings->changed_ids > 0)
		return OBSTACLE_CHANGED_IDS;
	if (id->kind == ID_KEY && seems_compacted(findings))
		return OBSTACLE_COMPACTED;
	return findings->has_recurring_id ? OBSTACLE_RECURRING_ID : OBSTACLE_NONE;
}

static enum remedy_obstacle obstacle_to_content(const struct findings *findings)
{
	int64_t suspects = remedy_suspects(findings);

	if (findings_repeats(findings) == 0)
		return OBSTACLE_NONE;
	if (findings_count(findings, COPY_RECURRING) > 0)
		return OBSTACLE_RECURRING;
	/* Where every record has come twice, a file was sent again. */
	if (suspects <= findings_count(findings, COPY_REPLAYED) ||
	    2 * suspects >= findings->records)
		return OBSTACLE_REPLAYED;
	return seems_compacted(findings) ? OBSTACLE_COMPACTED : OBSTACLE_NONE;
}

/* Twice the longest gap that was seen, in whole hours. */
static msec id_window_for(const struct findings *findings)
{
	return MIN(findings->longest_id_gap / (HOUR / 2) + 1, ID_WINDOW_MAX / HOUR) * HOUR;
}

struct remedy remedy_for(const struct findings *findings, const struct id_source *id)
{
	int64_t retries = findings_count(findings, COPY_RETRY);
	struct remedy remedy = {.setting = retries > 0 ? REMEDY_TIMESTAMP : REMEDY_NONE};

	if (findings_count(findings, COPY_OF_ID) > retries) {
		remedy.obstacle = obstacle_to_id(findings, id);
		remedy.id_window = id_window_for(findings);
		if (!remedy.obstacle)
			remedy.setting = REMEDY_MESSAGE_ID;
	} else {
		remedy.obstacle = obstacle_to_content(findings);
		if (!remedy.obstacle && remedy_suspects(findings) > 0)
			remedy.setting = REMEDY_CONTENT;
	}
	return remedy;
}
