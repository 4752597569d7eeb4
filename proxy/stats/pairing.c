#include "proxy/stats/pairing.h"

static void measure(struct pairing *pairing, const struct moving_commit *commit,
                    const struct activity_reading *reading)
{
	int64_t outputs = reading->records - pairing->records;

	if (pairing->commits++ == 0)
		pairing->per_input = MAX(outputs / commit->inputs, 1);
	pairing->inputs += commit->inputs;
	pairing->outputs += outputs;
	if (reading->open > 0 || outputs / pairing->per_input < commit->inputs) {
		pairing->ahead++;
		pairing->overlapping += reading->open > 0;
	} else if (outputs == commit->inputs * pairing->per_input) {
		pairing->exact++;
		pairing->varied += pairing->last_inputs && pairing->last_inputs != commit->inputs;
	} else {
		pairing->surplus++;
	}
	pairing->last_inputs = commit->inputs;
	pairing->prompt =
	    pairing->prompt << 1 | (commit->arrived - reading->answered_at <= PROMPT_COMMIT);
	pairing->after_fetch += reading->answered_at > commit->fetch_answered_at;
}

/* A new producer takes the place of the one that has been gone longest. */
static struct pairing *pairing_for(struct pairings *pairings, uint64_t producer)
{
	struct pairing *oldest = pairings->items;

	for (int32_t i = 0; i < pairings->count; i++) {
		if (pairings->items[i].producer == producer)
			return &pairings->items[i];
		if (pairings->items[i].seen_at < oldest->seen_at)
			oldest = &pairings->items[i];
	}
	if (pairings->count < PRODUCERS_PER_HOST_MAX)
		oldest = &pairings->items[pairings->count++];
	*oldest = (struct pairing){.producer = producer, .seen_at = -1};
	return oldest;
}

void pairings_note_commit(struct pairings *pairings, const struct moving_commit *commit,
                          const struct activity_reading *readings, int count)
{
	pairings->commits++;
	for (const struct activity_reading *each = readings; each < readings + count; each++) {
		struct pairing *pairing = pairing_for(pairings, each->client);

		if (commit->inputs > 0 && pairing->seen_at == pairings->commits - 1)
			measure(pairing, commit, each);
		pairing->records = each->records;
		pairing->seen_at = pairings->commits;
	}
}
