/*
 * Tracks which of an app's inputs have all their outputs. An output names its input only by ID, so
 * inputs that share an ID are done together, once there are as many outputs as inputs.
 */
#ifndef PROXY_CORE_GROUP_TRACE_H
#define PROXY_CORE_GROUP_TRACE_H

#include "proxy/config/config.h"

/* Further inputs are not traced, and so wait for commit.delay. */
#define TRACED_INPUTS_MAX 500000

/* The trace of one link. */
struct trace {
	int outputs; /* topics */
	msec work_lasts;
	struct trace_id_group *id_groups;
	size_t count, gaps;
	msec trusted_from;
	bool has_shared_ids;       /* two unfinished inputs have had the same ID */
	int64_t newest_connection; /* that outputs came on; or 0 */
};

/* The trace of one partition. Empty when zeroed. */
struct trace_partition {
	struct trace_input *inputs;
	bool begun;
	int64_t done_to; /* all below this are done */
	int64_t next;    /* all below this were delivered */
};

/* The app may hold inputs that the trace has not seen, so no output counts for `work_lasts`. */
void trace_distrust(struct trace *trace, msec now);
/* Records from `offset` on are delivered. Those from `committed` up to it were not seen. */
void trace_partition_resume(struct trace *trace, struct trace_partition *traced, int64_t offset,
                            int64_t committed);
/* `id` is NULL for a record without one. Records that it has had already are ignored. */
void trace_partition_add(struct trace *trace, struct trace_partition *traced, int64_t offset,
                         const uint64_t *id, msec now);
/* Comes before the outputs of that connection are counted. Later connections have higher IDs. */
void trace_note_connection(struct trace *trace, int64_t connection, msec now);
void trace_output(struct trace *trace, uint64_t id, int topic, msec arrived);

/* The offset that follows the longest unbroken run of done inputs, or -1. */
int64_t trace_partition_frontier(struct trace *trace, struct trace_partition *traced);
/* All below `offset` count as done now. Returns how many of them had no outputs. */
size_t trace_partition_cover(struct trace *trace, struct trace_partition *traced, int64_t offset);
/* Returns whether some input was not done. Outputs that are on their way then count for none. */
bool trace_partition_clear(struct trace *trace, struct trace_partition *traced, msec now);

#endif
