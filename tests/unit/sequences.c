#include "proxy/core/produce/sequences.h"

#include <criterion/criterion.h>

static struct sequences sequences;
static int64_t connection;

static void stop(void)
{
	sequences_free(&sequences);
}

TestSuite(sequences, .fini = stop);

static struct adopted_batch arrive(int16_t epoch, int32_t sequence, int32_t count)
{
	struct batch batch = {.seq = {7, epoch, sequence}, .count = count};

	return sequences_take_batch(&sequences, &(struct topic_partition){0, "topic"}, &batch,
	                            connection, SECOND);
}

static enum sequence_verdict write_batch(int16_t epoch, int32_t sequence, int32_t count)
{
	struct adopted_batch batch = arrive(epoch, sequence, count);
	enum sequence_verdict verdict = adopted_batch_judge(&batch);

	adopted_batch_settled(&batch, verdict == SEQUENCE_NEXT || verdict == SEQUENCE_STORED);
	return verdict;
}

Test(sequences, they_wrap_in_the_middle_of_a_batch)
{
	cr_assert_eq(write_batch(0, INT32_MAX - 1, 3), SEQUENCE_NEXT);
	cr_assert_eq(write_batch(0, 1, 1), SEQUENCE_NEXT);
	cr_assert_eq(write_batch(0, INT32_MAX - 1, 3), SEQUENCE_STORED);
}

Test(sequences, a_retry_waits_for_its_original_and_takes_its_place_if_that_fails)
{
	struct adopted_batch first = arrive(0, 0, 2), second = arrive(0, 2, 1);

	connection++;
	struct adopted_batch retry = arrive(0, 0, 2);
	cr_assert_eq(adopted_batch_judge(&first), SEQUENCE_NEXT);
	cr_assert_eq(adopted_batch_judge(&second), SEQUENCE_NEXT);
	cr_assert_eq(adopted_batch_judge(&retry), SEQUENCE_OPEN);
	adopted_batch_settled(&first, false);
	cr_assert_eq(adopted_batch_judge(&second), SEQUENCE_OUT_OF_ORDER);
	adopted_batch_settled(&second, false);
	cr_assert_eq(adopted_batch_judge(&retry), SEQUENCE_NEXT);
	adopted_batch_settled(&retry, true);
	cr_assert_eq(write_batch(0, 2, 1), SEQUENCE_NEXT);
}

Test(sequences, a_first_batch_that_is_refused_unseen_holds_up_the_second)
{
	for (int32_t first = 0; first <= 10; first += 10, connection++) {
		struct adopted_batch refused = arrive(0, first, 1);

		adopted_batch_settled(&refused, false);
		cr_assert_eq(write_batch(0, first + 1, 1), SEQUENCE_OUT_OF_ORDER);
		cr_assert_eq(write_batch(0, first, 1), SEQUENCE_NEXT);
	}
}

Test(sequences, only_the_newest_connection_may_begin_ahead)
{
	connection = 2;
	cr_assert_eq(write_batch(0, 0, 1), SEQUENCE_NEXT);
	connection = 1;
	cr_assert_eq(write_batch(0, 5, 1), SEQUENCE_OUT_OF_ORDER);
	connection = 3;
	cr_assert_eq(write_batch(1, 5, 1), SEQUENCE_NEXT);
	cr_assert_eq(write_batch(0, 1, 1), SEQUENCE_OLD_EPOCH);
}

Test(sequences, a_state_with_an_open_batch_does_not_expire)
{
	struct adopted_batch open = arrive(0, 0, 1);

	sequences_expire(&sequences, HOUR);
	cr_assert_not_null(sequences.states);
	adopted_batch_settled(&open, false);
	sequences_expire(&sequences, HOUR);
	cr_assert_null(sequences.states);
}
