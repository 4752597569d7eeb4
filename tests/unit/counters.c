#include <criterion/criterion.h>
#include <stdio.h>

#include "proxy/stats/snapshot.h"

static struct span numbered(char text[static 32], int number)
{
	snprintf(text, 32, "name-%d", number);
	return span_of(text);
}

static int64_t records_of(struct counters *counters, const char *topic)
{
	return counters_topic(counters, span_of(topic))->records;
}

Test(counters, labels_are_capped_and_keep_their_topics)
{
	struct counters workers[2] = {0}, total = {0};
	char text[32];

	for (int w = 0; w < 2; w++) {
		for (int i = 0; i < 2 * TOPIC_LABELS_MAX; i++)
			counters_topic(&workers[w], numbered(text, 2 * i + w))->records++;
	}
	for (int round = 0; round < 2; round++) {
		counters_reset(&total);
		counters_add(&total, &workers[round]);
		counters_add(&total, &workers[!round]);

		cr_assert_eq(HASH_COUNT(total.topics), TOPIC_LABELS_MAX + 1);
		cr_assert_eq(records_of(&total, "name-0"), 1);
		cr_assert_eq(records_of(&total, OTHER_TOPICS), (int64_t)3 * TOPIC_LABELS_MAX);
	}
	counters_free(&workers[0]);
	counters_free(&workers[1]);
	counters_free(&total);
}

Test(counters, a_duration_on_a_bound_is_in_that_bucket)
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

Test(counters, a_full_inventory_forgets_only_clients_that_have_left)
{
	const struct library unknown = {0};
	struct client_table client_table;
	struct client_info *held[3];
	char text[32];

	client_table_init(&client_table, &(struct proxy_config){.threads = 1}, NULL);
	client_table.size_limit = 3 * (sizeof(struct client_info) + strlen("name-0"));
	for (int i = 0; i < 3; i++)
		(held[i] = client_table_ref(&client_table, numbered(text, i), &unknown))->records =
		    10 + i;
	cr_assert_eq(client_table_ref(&client_table, numbered(text, 3), &unknown),
	             &client_table.unlisted);
	client_info_unref(&client_table.unlisted);

	client_info_unref(held[1]);
	client_info_unref(held[2]);
	cr_assert_neq(client_table_ref(&client_table, numbered(text, 3), &unknown),
	              &client_table.unlisted);
	cr_assert_eq(client_table_ref(&client_table, numbered(text, 2), &unknown)->records, 12);
	cr_assert_eq(client_table_ref(&client_table, numbered(text, 1), &unknown),
	             &client_table.unlisted);

	client_info_unref(held[0]);
	client_table_tidy(&client_table, clock_now() + 6 * (24 * HOUR));
	cr_assert_eq(HASH_COUNT(client_table.infos), 3);
	client_table_tidy(&client_table, clock_now() + 8 * (24 * HOUR));
	cr_assert_eq(HASH_COUNT(client_table.infos), 2);
	client_table_free(&client_table);
	cr_assert_eq(memory_used(POOL_TABLES), 0);
}

Test(counters, stuck_partitions_are_all_counted_and_some_listed)
{
	struct snapshot *snapshot = snapshot_new(&(struct counters){0}, 0);

	for (int i = 0; i < 2 * STUCK_LISTED_MAX; i++)
		cr_assert_eq(!snapshot_add_stuck(snapshot, span_of("client")),
		             i >= STUCK_LISTED_MAX);

	cr_assert_eq(snapshot->counters.totals.stuck, (int64_t)2 * STUCK_LISTED_MAX);
	cr_assert_eq(snapshot->stuck.count, STUCK_LISTED_MAX);
	snapshot_free(snapshot);
}

Test(counters, a_group_with_its_own_section_gets_a_label_beyond_the_cap)
{
	struct counters counters = {0};
	char text[32];

	for (int i = 0; i < GROUP_LABELS_MAX + 2; i++)
		counters_group(&counters, numbered(text, i), false)->endings[ENDING_ABORTED]++;
	counters_group(&counters, span_of("named"), true);
	cr_assert_eq(
	    counters_find_group(&counters, span_of(OTHER_GROUPS))->totals.endings[ENDING_ABORTED],
	    2);
	cr_assert_not_null(counters_find_group(&counters, span_of("named")));
	counters_free(&counters);
}
