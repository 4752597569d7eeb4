/* When something was last seen of each of some partitions. It is empty when zeroed. */
#ifndef PROXY_CORE_PRODUCE_PARTITION_MARKS_H
#define PROXY_CORE_PRODUCE_PARTITION_MARKS_H

#include "proxy/core/record/record_set.h"

struct partition_marks {
	struct partition_mark *marks;
};

/* 0 if the partition has no mark. */
msec partition_marks_get(const struct partition_marks *marks, const struct topic_partition *tp);
/* A new mark is left out if the marks already take a sixteenth of POOL_TABLES. */
void partition_marks_set(struct partition_marks *marks, const struct topic_partition *tp, msec now);
void partition_marks_remove(struct partition_marks *marks, const struct topic_partition *tp);
/* With NEVER, this frees all of them. */
void partition_marks_remove_before(struct partition_marks *marks, msec time);

#endif
