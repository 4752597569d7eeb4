/*
 * What the ID index keeps of a followed topic: the IDs of its committed records, the positions up
 * to which it is read and, for message.id.filter, which records repeat an earlier one.
 *
 * All these entries are hashed with the topic's seed, which is a random number. So a new seed makes
 * the index forget the topic at once.
 *
 * A repeat is filed under its batch's checksum and leader epoch. If the log is cut back and another
 * record takes its offset, that is never taken for the repeat, whether or not the follower knows.
 */
#ifndef PROXY_CORE_IDS_LOG_INDEX_H
#define PROXY_CORE_IDS_LOG_INDEX_H

#include "proxy/core/ids/id_index.h"

struct indexed_partition {
	struct id_index *id_index;
	const struct topic_config *rules;
	uint64_t seed;
	int32_t index;
};

/* A committed record, or one that may yet be. */
struct read_record {
	struct id_entry entry;
	uint64_t key;
	msec timestamp; /* on the proxy's clock */
	msec stored_at; /* as far as can be told */
	int64_t marker; /* the offset at which its transaction commits; or 0 */
	uint32_t batch; /* its batch_check() */
	bool lacks_id, is_tombstone;
};

struct read_position {
	int64_t end;     /* of the last batch that was read */
	uint32_t batch;  /* that one's batch_check(), or 0 */
	int64_t stable;  /* where reading has to go on, so as to see open transactions whole */
	msec current_at; /* when the log last ended no later */
};

/* Tells a batch from any other that a log could have at its offset. It is never 0. */
uint32_t batch_check(const struct batch *batch);

/* The topic's seed in this boot and under these rules. With `is_new`, it gets another one. */
uint64_t log_index_seed(struct id_index *id_index, const struct topic_config *rules,
                        struct span topic, struct uuid topic_id, bool is_new, msec now);

void log_index_add(const struct indexed_partition *partition, const struct read_record *records,
                   size_t count, msec now);
void log_index_save(const struct indexed_partition *partition, const struct read_position *position,
                    msec now);
/* False if none is saved that is within the window. `position` is set all the same. */
MUST_CHECK bool log_index_load(const struct indexed_partition *partition,
                               struct read_position *position, msec now);

/* --- For the filter. These do not use `rules`. --- */

bool log_index_has_repeats(const struct indexed_partition *partition, const struct batch *batch);
/* Whether the batch's record at `offset` repeats one that lies at `log_start` or later. */
bool log_index_is_repeat(const struct indexed_partition *partition, const struct batch *batch,
                         int64_t offset, int64_t log_start);

#endif
