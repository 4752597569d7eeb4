#include "proxy/stats/samples.h"

#include <stdlib.h>

#define WAYS 4
#define BUDGET_MAX 2048U
#define BUDGET_MIN 2U
/* With more samples in a second, the table would forget an original before its retry comes. */
#define TAKEN_MAX 4096U
#define SHIFT_MAX 20U

void sample_table_init(struct sample_table *table, size_t size)
{
	*table = (struct sample_table){.count = MAX(size / sizeof(struct sample), WAYS),
	                               .budget = BUDGET_MAX};
}

void sample_table_free(struct sample_table *table)
{
	free(table->slots);
}

static void adjust_budget(struct sample_table *table, uint32_t second)
{
	if (table->taken > TAKEN_MAX && second == table->second + 1)
		table->budget = MAX(table->budget / (table->taken / TAKEN_MAX + 1), BUDGET_MIN);
	else if (table->taken < TAKEN_MAX / 4)
		table->budget = MIN(table->budget * 2, BUDGET_MAX);
	table->second = second;
	table->taken = 0;
}

unsigned sample_table_shift(struct sample_table *table, struct sample_rate *rate, size_t weight,
                            msec now)
{
	uint32_t second = (uint32_t)(now / SECOND);
	unsigned shift = 0;

	if (table->second != second)
		adjust_budget(table, second);
	if (rate->second != second)
		*rate = (struct sample_rate){
		    .second = second, .last_weight = rate->second + 1 == second ? rate->weight : 0};
	rate->weight += (uint32_t)weight;
	while (shift < SHIFT_MAX && MAX(rate->weight, rate->last_weight) >> shift > table->budget)
		shift++;
	return shift;
}

struct sample *sample_table_take(struct sample_table *table, uint64_t hash)
{
	if (!table->slots)
		table->slots = xcalloc(table->count, sizeof(*table->slots));

	struct sample *bucket = &table->slots[hash % (table->count / WAYS) * WAYS],
	              *oldest = bucket;

	table->taken++;
	for (struct sample *sample = bucket; sample < bucket + WAYS; sample++) {
		if (sample->hash == hash)
			return sample;
		if (sample->second < oldest->second)
			oldest = sample;
	}
	*oldest = (struct sample){.hash = hash, .second = table->second};
	return oldest;
}
