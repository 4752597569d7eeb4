/*
 * Takes one client's record sets to their leaders. It does no I/O and reads no clock: the owner
 * feeds it events, then calls writer_step(), which asks for I/O through `struct writer_io`.
 *
 * A lane is always on exactly one list, which is its state:
 *
 *   idle --record set--> ready --leader known--> outlet's waiting --outlet free--> outlet's sent
 *     ^             | ^                                                           |
 *     +-- no work --+ +--- resting: backs off, refills, or lacks leader or ID <---+ answer
 *
 * A broker serves one request per connection at a time, so each outlet has one in flight, shared by
 * all the lanes that were waiting when it left.
 */
#ifndef PROXY_CORE_PRODUCE_WRITER_H
#define PROXY_CORE_PRODUCE_WRITER_H

#include "protocol/messages/produce.h"
#include "proxy/core/produce/lane.h"

#define LANES_MAX 65536

/* None of these may call back into the writer. */
struct writer_io {
	/* Negative if unknown; `*error` then says whether the cluster refuses the topic. */
	int32_t (*leader)(void *self, const struct topic_partition *tp, int16_t *error);
	/* A batch has to go again, perhaps to another leader. */
	void (*retrying)(void *self, const struct topic_partition *tp, int16_t error);
	/* Called again and again until writer_set_producer_id() or writer_refuse(). */
	void (*want_producer_id)(void *self);
	/* Sends the flights of a list of lanes to a broker or on their detour. writer_answered()
	 * follows, once. */
	void (*send)(void *self, int32_t broker, const struct lane *lanes);
	/*
	 * Gives the topic's ID, which is zero if it has none, as of `since` or later. False if the
	 * cluster has to be asked first. This may be NULL.
	 */
	bool (*topic_id)(void *self, const struct topic_partition *tp, msec since, struct uuid *id);
};

/* A topic that existed before the writer's producer ID. While it lasts, the cluster was not wiped.
 */
struct known_topic {
	struct topic_partition tp;
	struct uuid id;
};

struct writer {
	struct lane_context context;
	const struct writer_io *io;
	void *io_self;
	struct lane *lanes; /* all of them, by place */
	struct lane *idle, *ready, *resting;
	struct outlet *outlets;
	unsigned idle_count;
	msec wake_at;
	msec lane_idle; /* a lane without work lasts so long, and with it the ID of its topic */
	bool wants_producer_id;
	struct known_topic older_topic;
	struct uuid last_topic_id; /* that the idle lanes were told */
};

void writer_init(struct writer *writer, struct lane_context context, const struct writer_io *io,
                 void *io_self);
/* Record sets that are still open are settled as abandoned. */
void writer_free(struct writer *writer, msec now);

/* NULL if LANES_MAX lanes are busy. The lane lasts while it has work. */
struct lane *writer_lane(struct writer *writer, const struct topic_partition *tp);
void writer_submit(struct writer *writer, struct lane *lane, struct record_set *record_set);

/* Whether the lane's topic still had its ID at `since`. If not, the lane looks before it goes on.
 */
bool writer_topic_is_current(struct writer *writer, const struct topic_partition *tp, msec since);

/* `response` is NULL if the link broke or fell silent. */
void writer_answered(struct writer *writer, int32_t broker, const struct produce_response *response,
                     msec now);
/* The leader's answer to collision_needs_log_end(), which comes before writer_answered(). */
void writer_set_log_end(struct writer *writer, const struct topic_partition *tp, int64_t log_end,
                        msec now);
/* False if another writer uses that ID, so that this one still wants one. */
bool writer_set_producer_id(struct writer *writer, int64_t producer_id);
/* The cluster will not give a producer ID: fails the record sets that wait for one. */
void writer_refuse(struct writer *writer, int16_t error, msec now);
/* Has lanes that lack a leader look again. */
void writer_nudge(struct writer *writer);

/* Does all that can be done now. Returns when to call it again if nothing else happens. */
msec writer_step(struct writer *writer, msec now);

bool writer_busy(const struct writer *writer);

#endif
