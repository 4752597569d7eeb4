#include "proxy/core/produce/partition_marks.h"

#include "proxy/core/record/heap_size.h"

struct partition_mark {
	msec time;
	UT_hash_handle hh;
	struct topic_partition tp;
};

static struct partition_mark *find(const struct partition_marks *marks,
                                   const struct topic_partition *tp)
{
	struct partition_mark *mark;

	HASH_FIND(hh, marks->marks, tp, topic_partition_size(tp), mark);
	return mark;
}

msec partition_marks_get(const struct partition_marks *marks, const struct topic_partition *tp)
{
	const struct partition_mark *mark = find(marks, tp);

	return mark ? mark->time : 0;
}

void partition_marks_set(struct partition_marks *marks, const struct topic_partition *tp, msec now)
{
	struct partition_mark *mark = find(marks, tp);
	size_t before = HASH_TOTAL_HEAP_SIZE(marks->marks);

	if (!mark && before >= memory_size(POOL_TABLES) / 16)
		return;
	if (!mark) {
		mark = xcalloc(1, sizeof(*mark));
		mark->tp = *tp;
		HASH_ADD(hh, marks->marks, tp, topic_partition_size(tp), mark);
		memory_charge(POOL_TABLES, HASH_TOTAL_HEAP_SIZE(marks->marks) - before);
	}
	mark->time = now;
}

static void remove_mark(struct partition_marks *marks, struct partition_mark *mark)
{
	size_t before = HASH_TOTAL_HEAP_SIZE(marks->marks);

	/* NOLINTNEXTLINE(clang-analyzer-*): it cannot know that the head has no prev */
	HASH_DEL(marks->marks, mark);
	free(mark);
	/* NOLINTNEXTLINE(clang-analyzer-*): nor that the head has moved on */
	memory_refund(POOL_TABLES, before - HASH_TOTAL_HEAP_SIZE(marks->marks));
}

void partition_marks_remove(struct partition_marks *marks, const struct topic_partition *tp)
{
	struct partition_mark *mark = find(marks, tp);

	if (mark)
		remove_mark(marks, mark);
}

void partition_marks_remove_before(struct partition_marks *marks, msec time)
{
	struct partition_mark *mark, *next;

	HASH_ITER(hh, marks->marks, mark, next) {
		if (mark->time < time)
			remove_mark(marks, mark);
	}
}
