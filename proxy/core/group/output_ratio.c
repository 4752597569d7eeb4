#include "proxy/core/group/output_ratio.h"

/*
 * A steady ratio below one is no proof: it also fits an app whose outputs fall ever further behind.
 */
static bool fits(const struct output_ratio *ratio, int64_t inputs)
{
	if (inputs == 0)
		return ratio->outputs == 0;
	return ratio->per_input > 0 && ratio->outputs / inputs == ratio->per_input &&
	       ratio->outputs % inputs == 0;
}

void output_ratio_note_commit(struct output_ratio *ratio, int64_t inputs)
{
	if (ratio->per_input == 0 && inputs > 0)
		ratio->per_input = ratio->outputs / inputs;
	ratio->broken |= !fits(ratio, inputs);
	ratio->outputs = 0;
}
