/*
 * How far the follower has read the topics with message.id.scope = cluster. It publishes that here,
 * and the workers ask for more. All threads share it, and it does no I/O.
 *
 * A write takes a ticket when it arrives. The follower has reached that ticket once each partition
 * is read up to a high watermark that it asked for afterwards.
 */
#ifndef PROXY_CORE_IDS_LOG_PROGRESS_H
#define PROXY_CORE_IDS_LOG_PROGRESS_H

#include <pthread.h>

#include "protocol/messages/fetch.h"
#include "proxy/base/clock.h"

#define FOLLOWED_TOPICS_MAX 4096
/* How long anything waits for a partition that the follower does not get to the end of. */
#define CATCH_UP_WAIT (3 * SECOND)

enum filter_state {
	FILTER_UNCHECKED, /* the topic's cleanup.policy is being asked for */
	FILTER_ON,
	FILTER_OFF,
};

struct partition_progress {
	int64_t position; /* of the next record to read */
	int64_t stable;   /* the first offset of an open transaction, or else `position` */
	bool is_behind;   /* for so long that nothing waits for it */
};

struct topic_progress {
	uint64_t seed;    /* of its IDs; 0 until it is known */
	uint64_t reached; /* the highest ticket; a partition that is behind only has to answer */
	bool is_whole;    /* no partition is behind, and no record was left out */
	bool is_building; /* it is being read for the first time in this process */
	bool is_unreadable;
	bool is_silent;  /* some partition does not answer, and so may have been cut back */
	msec elected_at; /* when a partition was last seen with a new leader; or 0 */
	enum filter_state filter;
	ARRAY_OF(struct partition_progress) partitions;
};

/* What the workers want of a topic. */
struct topic_demand {
	uint64_t ticket;
	bool doubts_seed; /* a writer has another, so the topic may have been made again */
};

struct log_progress {
	pthread_mutex_t lock;
	struct shared_topic *topics;
	uint64_t last_ticket;
	struct shared_topic *demanded; /* since the follower last looked */
	void (*wake)(void *follower);  /* NULL until that has started */
	void *follower;
};

enum reach {
	REACH_PENDING,
	REACH_BUILDING, /* pending too, and for longer */
	REACH_PARTLY,   /* waiting would not help */
	REACH_NONE,     /* likewise, and the log may have lost IDs that the index has */
	REACH_WHOLE,
};

void log_progress_init(struct log_progress *progress);
void log_progress_free(struct log_progress *progress);

/* --- For workers --- */

/* Has the topic followed, if it is not yet, and returns a ticket. */
uint64_t log_progress_demand(struct log_progress *progress, const char *topic);
enum reach log_progress_of_ticket(struct log_progress *progress, const char *topic, uint64_t ticket,
                                  uint64_t seed);
msec log_progress_elected_at(struct log_progress *progress, const char *topic);
/*
 * Whether the repeats among the fetched records, which reach up to `end`, are known. With
 * REACH_WHOLE, `seed` is set. If they are pending, the follower is asked for them.
 */
enum reach log_progress_of_records(struct log_progress *progress, const char *topic,
                                   const struct fetched_partition *fetched, int64_t end,
                                   uint64_t *seed);

/* --- For the follower --- */

void log_progress_attach(struct log_progress *progress, void (*wake)(void *), void *follower);
/* Calls `visit` for each topic with a new demand. That must not call back. */
void log_progress_take_demands(struct log_progress *progress,
                               void (*visit)(void *follower, const char *topic,
                                             struct topic_demand demand));
/* Copies the state. */
void log_progress_publish(struct log_progress *progress, const char *topic,
                          const struct topic_progress *state);
void log_progress_forget(struct log_progress *progress, const char *topic);

#endif
