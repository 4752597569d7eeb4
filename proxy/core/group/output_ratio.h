/*
 * Compares each commit with the outputs that came before it. An app that flushes and then commits
 * has written the same number of outputs for every input that it commits. An app that commits
 * inputs before it has written their outputs breaks that ratio at least once, whatever its timing.
 *
 * An app that filters or aggregates breaks it too, and the proxy cannot tell the two apart.
 */
#ifndef PROXY_CORE_GROUP_OUTPUT_RATIO_H
#define PROXY_CORE_GROUP_OUTPUT_RATIO_H

#include <stdbool.h>
#include <stdint.h>

/* Empty when zeroed. */
struct output_ratio {
	int64_t outputs;   /* records written since the last commit that moved an offset */
	int64_t per_input; /* as the first commit showed it; 0 until then */
	bool broken;
};

/* For a commit that moves offsets past `inputs` records. */
void output_ratio_note_commit(struct output_ratio *ratio, int64_t inputs);

#endif
