/*
 * For commit = observe with a trace.id: follows a sample of one consumer's inputs, to see whether
 * each gets an output with its ID. The activity table's lock guards it, since the outputs may come
 * on another worker.
 */
#ifndef PROXY_STATS_TRACE_CHECK_H
#define PROXY_STATS_TRACE_CHECK_H

#include "protocol/batch.h"
#include "proxy/config/config.h"
#include "proxy/stats/activity.h"

#define OPEN_INPUTS_MAX 256

struct open_input {
	uint64_t id;
	msec fetched_at;  /* 0 for an empty slot */
	unsigned awaited; /* a bit for each of the section's outputs */
};

struct trace_summary {
	uint64_t settings; /* see trace_settings() */
	int64_t traced, without_id;
	int64_t sharing_id; /* inputs that came while another with their ID was open */
	msec longest_wait;  /* of the traced ones */
	int64_t open;
	msec oldest_open_age;
};

struct trace_check {
	struct activity_table *table;
	struct host *host;
	struct trace_summary summary;
	struct open_input inputs[OPEN_INPUTS_MAX];
	struct trace_check *prev, *next;
};

/* A hash of the section's name and of the keys on which a check's results depend. */
uint64_t trace_settings(const struct group_config *section);

struct trace_check *trace_check_new(struct activity_table *table, struct span client_key);
/* Accepts NULL. */
void trace_check_free(struct trace_check *check);
/* Records before the offset `from` do not count. */
void trace_check_note_inputs(struct trace_check *check, const struct group_config *section,
                             const struct batch *batch, int64_t from, msec now);
/* After a rebalance, another member may finish the open inputs. */
void trace_check_drop_inputs(struct trace_check *check);
struct trace_summary trace_check_summarize(struct trace_check *check, msec now);

/* Tells the checks of that section at the producer's host. `outputs` is as `awaited`. */
void trace_checks_note_outputs(struct activity_table *table, struct span client_key,
                               const struct group_config *section, unsigned outputs,
                               const struct batch *batch, msec now);

#endif
