#include <criterion/criterion.h>
#include <stdio.h>

#include "proxy/stats/census.h"

static struct span numbered(char text[static 32], int number)
{
	snprintf(text, 32, "name-%d", number);
	return span_of(text);
}

static int64_t records_of(struct tally *tally, const char *topic)
{
	return tally_topic(tally, span_of(topic))->records;
}

Test(tallies, labels_are_capped_and_keep_their_topics)
{
	struct tally workers[2], total;
	char text[32];

	tally_init(&total, 0);
	for (int w = 0; w < 2; w++) {
		tally_init(&workers[w], 0);
		for (int i = 0; i < 2 * TOPIC_LABELS_MAX; i++)
			tally_topic(&workers[w], numbered(text, 2 * i + w))->records++;
	}
	for (int round = 0; round < 2; round++) {
		tally_reset(&total);
		tally_add(&total, &workers[round]);
		tally_add(&total, &workers[!round]);

		cr_assert_eq(HASH_COUNT(total.topics), TOPIC_LABELS_MAX + 1);
		cr_assert_eq(records_of(&total, "name-0"), 1);
		cr_assert_eq(records_of(&total, OTHER_TOPICS), (int64_t)3 * TOPIC_LABELS_MAX);
	}
	tally_free(&workers[0]);
	tally_free(&workers[1]);
	tally_free(&total);
}

Test(tallies, a_duration_on_a_bound_is_in_that_bucket)
{
	struct histogram histogram = {0};

	histogram_add(&histogram, 0);
	histogram_add(&histogram, 5);
	histogram_add(&histogram, 6);
	histogram_add(&histogram, HOUR);

	cr_assert_arr_eq(&histogram,
	                 (&(struct histogram){{1, 0, 1, 1, [HISTOGRAM_BOUNDS] = 1}, HOUR + 11}),
	                 sizeof(histogram));
}

Test(tallies, a_full_inventory_forgets_only_clients_that_have_left)
{
	struct fleet fleet = {.size_limit = 3 * (sizeof(struct profile) + strlen("name-0"))};
	struct profile *held[3];
	char text[32];

	for (int i = 0; i < 3; i++)
		(held[i] = fleet_hold(&fleet, numbered(text, i)))->records = 10 + i;
	cr_assert_eq(fleet_hold(&fleet, numbered(text, 3)), &fleet.unlisted);
	fleet_release(&fleet, &fleet.unlisted);

	fleet_release(&fleet, held[1]);
	fleet_release(&fleet, held[2]);
	cr_assert_neq(fleet_hold(&fleet, numbered(text, 3)), &fleet.unlisted);
	cr_assert_eq(fleet_hold(&fleet, numbered(text, 2))->records, 12);
	cr_assert_eq(fleet_hold(&fleet, numbered(text, 1)), &fleet.unlisted);

	fleet_release(&fleet, held[0]);
	fleet_tidy(&fleet, clock_now() + 6 * (24 * HOUR));
	cr_assert_eq(HASH_COUNT(fleet.profiles), 3);
	fleet_tidy(&fleet, clock_now() + 8 * (24 * HOUR));
	cr_assert_eq(HASH_COUNT(fleet.profiles), 2);
	fleet_free(&fleet);
	cr_assert_eq(memory_used(POOL_TABLES), 0);
}

Test(tallies, stuck_partitions_are_all_counted_and_some_listed)
{
	struct census *census = census_new(&(struct tally){0}, 0);

	for (int i = 0; i < 2 * STUCK_LISTED_MAX; i++)
		cr_assert_eq(!census_add_stuck(census, span_of("client")), i >= STUCK_LISTED_MAX);

	cr_assert_eq(census->tally.figures.stuck, (int64_t)2 * STUCK_LISTED_MAX);
	cr_assert_eq(census->stuck.count, STUCK_LISTED_MAX);
	census_free(census);
}
