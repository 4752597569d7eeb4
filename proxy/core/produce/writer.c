#include "proxy/core/produce/writer.h"

#include <assert.h>
#include <utlist.h>

#include "protocol/errors.h"

#define REQUEST_BYTES (4 * MIB)
#define BACKOFF_FIRST ((msec)10)
#define BACKOFF_DOUBLINGS 6
#define LOOKUP_RETRY ((msec)100)
#define BLOCKED_RETRY ((msec)10)
#define REFILL_WAIT_MAX ((msec)5)
#define THROTTLE_MAX (5 * MINUTE)
#define LANE_IDLE (10 * MINUTE)

struct outlet {
	int32_t broker;
	struct lane *waiting, *sent;
	msec muted_until;
	struct outlet *next;
};

static void move(struct writer *writer, struct lane *lane, struct lane **list)
{
	if (lane->list)
		DL_DELETE(*lane->list, lane);
	if (list)
		DL_APPEND(*list, lane);
	writer->idle_count += (unsigned)((list == &writer->idle) - (lane->list == &writer->idle));
	lane->list = list;
}

static void rest(struct writer *writer, struct lane *lane, msec until)
{
	lane->wake_at = until;
	writer->wake_at = MIN(writer->wake_at, until);
	move(writer, lane, &writer->resting);
}

void writer_init(struct writer *writer, struct lane_context context, const struct writer_io *io,
                 void *io_self)
{
	*writer = (struct writer){.context = context,
	                          .io = io,
	                          .io_self = io_self,
	                          .wake_at = NEVER,
	                          .lane_idle = LANE_IDLE};
	writer->context.identity.producer_id = NO_PRODUCER_ID;
}

static void drop_lane(struct writer *writer, struct lane *lane)
{
	lane_retire(lane);
	move(writer, lane, NULL);
	HASH_DEL(writer->lanes, lane);
	memory_refund(POOL_TABLES, sizeof(*lane));
	free(lane);
}

void writer_free(struct writer *writer, msec now)
{
	struct outcome outcome = outcome_of(ERR_NOT_LEADER_OR_FOLLOWER);
	struct outlet *outlet, *next_outlet;
	struct lane *lane, *next;

	outcome.abandoned = true;
	HASH_ITER(hh, writer->lanes, lane, next) {
		lane_fail(lane, &outcome, now);
		drop_lane(writer, lane);
	}
	LL_FOREACH_SAFE(writer->outlets, outlet, next_outlet)
		free(outlet);
	identity_drop(&writer->context);
}

static struct lane *find_lane(const struct writer *writer, const struct topic_partition *tp)
{
	struct lane *lane;

	HASH_FIND(hh, writer->lanes, tp, topic_partition_size(tp), lane);
	return lane;
}

struct lane *writer_lane(struct writer *writer, const struct topic_partition *tp)
{
	struct lane *lane = find_lane(writer, tp);

	if (lane)
		return lane;
	if (writer->idle && (HASH_COUNT(writer->lanes) >= LANES_MAX ||
	                     !memory_has_room(POOL_TABLES, sizeof(*lane))))
		drop_lane(writer, writer->idle);
	if (HASH_COUNT(writer->lanes) >= LANES_MAX)
		return NULL;

	lane = xcalloc(1, sizeof(*lane));
	memory_charge(POOL_TABLES, sizeof(*lane));
	lane_init(lane, &writer->context, tp);
	HASH_ADD(hh, writer->lanes, tp, topic_partition_size(tp), lane);
	move(writer, lane, &writer->ready);
	return lane;
}

static bool refilled(const struct lane *lane)
{
	return lane->refill_sets > 0 &&
	       (lane->queued_sets >= lane->refill_sets || lane->queued_bytes >= lane->merge_bytes);
}

void writer_submit(struct writer *writer, struct lane *lane, struct record_set *record_set)
{
	lane_append(lane, record_set);
	if (lane->list == &writer->idle || (lane->list == &writer->resting && refilled(lane)))
		move(writer, lane, &writer->ready);
}

static struct outlet *outlet_for(struct writer *writer, int32_t broker)
{
	struct outlet *outlet;

	LL_SEARCH_SCALAR(writer->outlets, outlet, broker, broker);
	if (!outlet) {
		outlet = xcalloc(1, sizeof(*outlet));
		outlet->broker = broker;
		LL_PREPEND(writer->outlets, outlet);
	}
	return outlet;
}

/* With retry.match = content, what a partition has lost could absorb a copy for another. */
static void tell_idle_lanes(struct writer *writer, const char *topic, struct uuid id)
{
	writer->last_topic_id = id;
	for (struct lane *lane = writer->idle; lane; lane = lane->next) {
		if (strcmp(lane->tp.topic, topic) == 0)
			lane_set_topic_id(lane, id);
	}
}

/* False if the lane has to wait, since its topic may not be the one that it knows. */
static bool check_topic_id(struct writer *writer, struct lane *lane)
{
	struct uuid id;

	if (!writer->io->topic_id || !lane_has_work(lane))
		return true;
	lane->awaits_topic_id =
	    !writer->io->topic_id(writer->io_self, &lane->tp, lane->doubted_at, &id);
	if (lane->awaits_topic_id)
		return false;
	if (!uuid_equal(id, lane->topic_id) && !uuid_equal(id, writer->last_topic_id))
		tell_idle_lanes(writer, lane->tp.topic, id);
	lane_set_topic_id(lane, id);
	return true;
}

bool writer_topic_is_current(struct writer *writer, const struct topic_partition *tp, msec since)
{
	struct lane *lane = find_lane(writer, tp);
	struct uuid id;

	if (!writer->io->topic_id)
		return true;
	lane->doubted_at = MAX(lane->doubted_at, since);
	return writer->io->topic_id(writer->io_self, tp, since, &id) &&
	       (uuid_is_zero(id) || uuid_equal(id, lane->topic_id));
}

/* False if the lane has to wait for word on its producer ID. A lane that is new cannot tell a wipe
 * from its own topic. */
static bool check_identity(struct writer *writer, const struct lane *lane)
{
	struct uuid id;

	if (!writer->io->topic_id || !lane_takes_identity(lane) || lane_needs_identity(lane))
		return true;
	if (!writer->io->topic_id(writer->io_self, &writer->older_topic.tp, 0, &id))
		return false;
	if (!uuid_equal(id, writer->older_topic.id))
		identity_drop(&writer->context);
	return true;
}

static void want_producer_id(struct writer *writer, const struct lane *lane)
{
	if (!writer->wants_producer_id)
		writer->older_topic = (struct known_topic){lane->tp, lane->topic_id};
	writer->wants_producer_id = true;
	writer->io->want_producer_id(writer->io_self);
}

static void route(struct writer *writer, struct lane *lane, msec now)
{
	int16_t error = ERR_NONE;
	int32_t broker = writer->io->leader(writer->io_self, &lane->tp, &error);

	if (broker >= 0 && lane_needs_identity(lane))
		want_producer_id(writer, lane);
	if (broker < 0 && error_is_permanent(error)) {
		struct outcome outcome = outcome_of(error);

		lane_fail(lane, &outcome, now);
	} else if (broker < 0 || lane_needs_identity(lane)) {
		rest(writer, lane, now + LOOKUP_RETRY);
	} else {
		move(writer, lane, &outlet_for(writer, broker)->waiting);
	}
}

static void examine(struct writer *writer, struct lane *lane, msec now)
{
	lane_expire(lane, now);
	if (!check_topic_id(writer, lane)) {
		rest(writer, lane, now + LOOKUP_RETRY);
		return;
	}

	bool sendable = lane_screen(lane, now);
	if (!lane_has_work(lane)) {
		lane->idle_since = now;
		move(writer, lane, &writer->idle);
	} else if (!sendable) {
		rest(writer, lane, now + BLOCKED_RETRY);
	} else if (now < lane->not_before && !refilled(lane)) {
		rest(writer, lane, lane->not_before);
	} else if (lane_detour(lane)) {
		move(writer, lane, &outlet_for(writer, lane_detour(lane))->waiting);
	} else {
		route(writer, lane, now);
	}
}

static void dispatch(struct writer *writer, struct outlet *outlet, msec now)
{
	size_t bytes = 0;

	if (outlet->sent || now < outlet->muted_until)
		return;
	while (outlet->waiting && bytes < REQUEST_BYTES) {
		struct lane *lane = outlet->waiting;

		lane_expire(lane, now);
		if (!check_topic_id(writer, lane) || !lane_screen(lane, now) ||
		    lane_detour(lane) != MIN(outlet->broker, 0)) {
			move(writer, lane, &writer->ready);
		} else if (check_identity(writer, lane) && lane_prepare(lane, now)) {
			bytes += lane->flight.len;
			move(writer, lane, &outlet->sent);
		} else {
			rest(writer, lane, now + BLOCKED_RETRY);
		}
	}
	if (outlet->sent)
		writer->io->send(writer->io_self, outlet->broker, outlet->sent);
}

static void wake(struct writer *writer, msec until)
{
	struct lane *lane, *next;

	writer->wake_at = NEVER;
	DL_FOREACH_SAFE(writer->resting, lane, next) {
		if (lane->wake_at <= until)
			move(writer, lane, &writer->ready);
		else
			writer->wake_at = MIN(writer->wake_at, lane->wake_at);
	}
}

void writer_nudge(struct writer *writer)
{
	wake(writer, NEVER);
}

static msec next_step(const struct writer *writer)
{
	msec due = writer->wake_at;

	for (const struct outlet *outlet = writer->outlets; outlet; outlet = outlet->next) {
		if (outlet->waiting && !outlet->sent)
			due = MIN(due, outlet->muted_until);
	}
	return writer->idle ? MIN(due, writer->idle->idle_since + writer->lane_idle) : due;
}

msec writer_step(struct writer *writer, msec now)
{
	if (now >= writer->wake_at)
		wake(writer, now);
	do {
		while (writer->ready)
			examine(writer, writer->ready, now);
		for (struct outlet *outlet = writer->outlets; outlet; outlet = outlet->next)
			dispatch(writer, outlet, now);
	} while (writer->ready);
	while (writer->idle && now - writer->idle->idle_since >= writer->lane_idle)
		drop_lane(writer, writer->idle);
	return next_step(writer);
}

/*
 * A client that pipelines answers each acknowledgement with a new request. Sending at once would
 * split its window into two batches that take turns, and halve its rate on a long link.
 */
static void conclude(struct writer *writer, struct lane *lane, struct outcome answer, msec now)
{
	int32_t window = lane->flight.set_count + lane->queued_sets;
	msec round_trip = now - lane->flight.sent_at;

	lane->refill_sets = 0;
	lane->not_before = now;

	bool again = lane_answered(lane, &answer, now);
	lane->last_error = answer.error;
	if (again) {
		lane->not_before += BACKOFF_FIRST
		                    << MIN(lane->flight.failures - 1, BACKOFF_DOUBLINGS);
		writer->io->retrying(writer->io_self, &lane->tp, answer.error);
	} else if (answer.error == ERR_NONE) {
		lane->refill_sets = window;
		lane->not_before += MIN(round_trip / 8, REFILL_WAIT_MAX);
	}
	move(writer, lane, &writer->ready);
}

/* No log is so long, and counting the batch's records on from there would overflow. */
static int64_t credible_offset(const struct produced_partition *result)
{
	return result->error || result->base_offset > INT64_MAX / 2 ? -1 : result->base_offset;
}

static void conclude_topic(struct writer *writer, struct outlet *outlet,
                           const struct produced_topic *topic, int32_t throttle_ms, msec now)
{
	struct topic_partition tp;

	if (!topic_partition_make(&tp, topic->name, 0))
		return;
	EACH(result, topic->partitions) {
		struct outcome answer = {.error = result->error,
		                         .base_offset = credible_offset(result),
		                         .log_append_time = result->log_append_time,
		                         .log_start_offset = result->log_start_offset,
		                         .throttle_ms = throttle_ms,
		                         .message = result->error_message};

		tp.partition = result->index;
		struct lane *lane = find_lane(writer, &tp);
		if (lane && lane->list == &outlet->sent)
			conclude(writer, lane, answer, now);
	}
}

void writer_answered(struct writer *writer, int32_t broker, const struct produce_response *response,
                     msec now)
{
	struct outlet *outlet = outlet_for(writer, broker);
	struct outcome silence = outcome_of(ERR_NETWORK_EXCEPTION);

	assert(outlet->sent);
	if (response) {
		outlet->muted_until = now + MIN(response->throttle_ms, THROTTLE_MAX);
		EACH(topic, response->topics)
			conclude_topic(writer, outlet, topic, response->throttle_ms, now);
	}
	while (outlet->sent)
		conclude(writer, outlet->sent, silence, now);
	/* Those that queued up behind a failure would only meet the same one. */
	while (!response && outlet->waiting) {
		writer->io->retrying(writer->io_self, &outlet->waiting->tp, silence.error);
		move(writer, outlet->waiting, &writer->ready);
	}
}

void writer_set_log_end(struct writer *writer, const struct topic_partition *tp, int64_t log_end,
                        msec now)
{
	struct lane *lane = find_lane(writer, tp);

	if (lane && lane->flight.has_seq)
		lane_set_log_end(lane, log_end, now);
}

bool writer_set_producer_id(struct writer *writer, int64_t producer_id)
{
	if (!producer_ids_reserve(writer->context.producer_ids, producer_id))
		return false;
	identity_drop(&writer->context);
	writer->context.identity = (struct identity){.producer_id = producer_id};
	writer->wants_producer_id = false;
	writer_nudge(writer);
	return true;
}

void writer_refuse(struct writer *writer, int16_t error, msec now)
{
	struct outcome outcome = outcome_of(error);

	writer_nudge(writer);
	for (struct lane *lane = writer->ready; lane; lane = lane->next) {
		if (lane_needs_identity(lane))
			lane_fail(lane, &outcome, now);
	}
}

bool writer_busy(const struct writer *writer)
{
	return HASH_COUNT(writer->lanes) > writer->idle_count;
}
