#include "proxy/routing/fetcher.h"

#include <stdlib.h>
#include <utlist.h>
#include <xxhash.h>

#include "protocol/errors.h"
#include "proxy/core/fetch/partition_index.h"
#include "proxy/core/fetch/prefetched.h"
#include "proxy/routing/leaders.h"

/* How long after its max.wait a Fetch waits for a first answer, and then for further ones. */
#define FIRST_ANSWER_WAIT SECOND
#define FURTHER_ANSWER_WAIT ((msec)50)
/* A spliced answer does not show that a leader has moved, so the proxy asks this often. */
#define LEADER_POLL SECOND
/* In place of an arrival. */
#define NO_NEWS UINT64_MAX

/* One partition of a client's Fetch. */
struct wanted {
	uint64_t key;
	const struct split_item *item;
	const struct fetch_partition *partition;
	struct leader_conn *ask; /* set while a request to that leader is being made */
	bool is_spliced;
};

struct client_fetch {
	struct routed_request request;
	const struct fetch_request *body;
	uint64_t serial;
	ARRAY_OF(struct wanted) wanted;
	partition_index by_key;
	struct leader_conn *splicing;
	struct client_fetch *next;
};

struct asked_partition {
	uint64_t key;
	int64_t offset;
};

/* A connection to one leader, with at most one Fetch open. */
struct leader_conn {
	struct fetcher *fetcher;
	int32_t broker;
	struct broker_conn *broker_conn; /* NULL after a failure */
	struct broker_request broker_request;
	ARRAY_OF(struct asked_partition) asked; /* sorted by key; empty unless a Fetch is open */
	uint64_t asked_for;                     /* the serial of the client's Fetch */
	msec due_at;                            /* when the broker's wait ends */
	uint64_t arrival;   /* of its answer, among the fetcher's; 0 until that has begun */
	msec waiting_since; /* when a large answer began to wait in the socket; or 0 */
	msec not_before;
	bool has_news; /* for the client's Fetch; set by mark_leaders_with_news() */
	struct leader_conn *prev, *next;
};

struct fetcher {
	struct router *router;
	struct client_fetch *fetches; /* only the first is being served */
	struct leader_conn *conns;    /* those with an answer that waits are in its order */
	struct prefetched *prefetched;
	uint64_t last_serial, last_arrival;
	int16_t version; /* of what is prefetched */
	int8_t isolation;
	msec polled_at, expired_at;
};

/* What a client's Fetch has, and what it still expects. */
struct survey {
	uint64_t oldest_news;
	bool has_answer, is_complete, expects_answer, must_poll;
};

static struct prefetched *entry_of(const struct fetcher *fetcher, const struct wanted *wanted)
{
	return prefetched_find(fetcher->prefetched, wanted->key);
}

static uint64_t oldest_news(const struct fetcher *fetcher, const struct client_fetch *fetch)
{
	uint64_t oldest = NO_NEWS;

	EACH(wanted, fetch->wanted) {
		const struct prefetched *entry = entry_of(fetcher, wanted);

		if (prefetched_has_news(entry, wanted->partition->offset))
			oldest = MIN(oldest, entry->arrival);
	}
	return oldest;
}

static void doubt_leader(struct fetcher *fetcher, uint64_t key)
{
	const struct wanted *wanted =
	    fetcher->fetches ? partition_index_get(&fetcher->fetches->by_key, key) : NULL;

	if (wanted)
		leaders_doubt(fetcher->router->upstream, wanted->item->key);
}

/* --- The client's answer --- */

static void remove_first(struct fetcher *fetcher)
{
	struct client_fetch *fetch = fetcher->fetches;

	fetcher->fetches = fetch->next;
	routed_request_free(&fetch->request);
	free(fetch);
}

/* Clients take a negative watermark or offset for one that is not known. */
static bool make_empty(struct client_fetch *fetch, const struct wanted *wanted,
                       const struct prefetched *known, struct split_item *item)
{
	if (!split_make_failure(fetch->request.response_form, wanted->item->key, ERR_NONE,
	                        &fetch->request.arena, item))
		return false;

	struct fetched_partition *partition = item->element;
	partition->records = span_of("");
	if (known && known->result.high_watermark >= wanted->partition->offset) {
		partition->high_watermark = known->result.high_watermark;
		partition->log_start_offset = known->result.log_start_offset;
	}
	return true;
}

/* The records that came with the arrival `first` go in whatever their size, and others within
 * `room`. */
struct allowance {
	uint64_t first;
	int64_t room;
};

static bool takes_result(const struct prefetched *entry, const struct wanted *wanted,
                         struct allowance *allowance)
{
	if (!entry || !prefetched_serves(entry, wanted->partition->offset))
		return false;

	int64_t len = (int64_t)entry->result.records.len;
	if (len > 0 && entry->arrival != allowance->first && len > allowance->room)
		return false;
	allowance->room -= entry->arrival != allowance->first ? len : 0;
	return true;
}

/* Returns the response for the partitions that are not spliced, or NULL if the arena is full. */
static struct fetch_response *join(struct fetcher *fetcher, struct client_fetch *fetch,
                                   struct allowance allowance)
{
	struct routed_request *request = &fetch->request;
	bool repeats_watermarks = fetcher->router->owner.takes_old_watermarks(request->origin);
	split_items items;

	if (!ARRAY_RESERVE(items, fetch->wanted.count, &request->arena))
		return NULL;
	EACH(wanted, fetch->wanted) {
		struct prefetched *entry = entry_of(fetcher, wanted);
		const struct prefetched *known = repeats_watermarks ? entry : NULL;

		if (wanted->is_spliced)
			continue;
		if (takes_result(entry, wanted, &allowance)) {
			items.items[items.count++] =
			    (struct split_item){wanted->item->key, &entry->result};
			entry->has_result = false;
		} else if (!make_empty(fetch, wanted, known, &items.items[items.count++])) {
			return NULL;
		}
	}
	return split_join(request->response_form, NULL, items, &request->arena);
}

/* Frees the records that join() has taken, once they have been written. */
static void drop_taken(struct fetcher *fetcher, const struct client_fetch *fetch)
{
	EACH(wanted, fetch->wanted) {
		struct prefetched *entry = entry_of(fetcher, wanted);

		if (entry && !entry->has_result)
			prefetched_drop_result(entry);
	}
}

/* One leader's answer is within max.bytes, unless its first batch alone is larger. */
static struct allowance allowance_for(const struct fetcher *fetcher,
                                      const struct client_fetch *fetch, uint64_t first)
{
	struct allowance allowance = {first, fetch->body->max_bytes};

	EACH(wanted, fetch->wanted) {
		const struct prefetched *entry = entry_of(fetcher, wanted);

		if (prefetched_serves(entry, wanted->partition->offset) && entry->arrival == first)
			allowance.room -= (int64_t)entry->result.records.len;
	}
	return allowance;
}

static void answer(struct fetcher *fetcher, uint64_t first)
{
	struct client_fetch *fetch = fetcher->fetches;

	routed_request_answer(fetcher->router, &fetch->request,
	                      join(fetcher, fetch, allowance_for(fetcher, fetch, first)));
	drop_taken(fetcher, fetch);
	remove_first(fetcher);
}

/* --- The leaders' answers --- */

static void end_request(struct leader_conn *conn, msec not_before)
{
	memory_refund(POOL_REQUESTS, (size_t)conn->asked.count * sizeof(*conn->asked.items));
	free(conn->asked.items);
	conn->asked.items = NULL;
	conn->asked.count = 0;
	conn->waiting_since = 0;
	conn->arrival = 0;
	conn->not_before = not_before;
	timer_fire_now(&conn->fetcher->router->timer);
}

static void hang_up(struct leader_conn *conn)
{
	broker_conn_close(conn->broker_conn);
	conn->broker_conn = NULL;
	end_request(conn, 0);
}

static void on_conn_failed(void *self, struct broker_conn *broker_conn, const char *why)
{
	struct leader_conn *conn = self;
	struct fetcher *fetcher = conn->fetcher;

	EACH(asked, conn->asked)
		doubt_leader(fetcher, asked->key);
	if (fetcher->fetches && fetcher->fetches->splicing == conn) {
		routed_request_fail(fetcher->router, &fetcher->fetches->request, why);
		remove_first(fetcher);
	}
	brokers_note_failure(upstream_brokers(fetcher->router->upstream), conn->broker,
	                     broker_conn_has_greeted(broker_conn));
	conn->broker_conn = NULL;
	end_request(conn, conn->asked.count > 0 ? clock_now() + ROUTE_BACKOFF : 0);
}

static int by_key(const void *a, const void *b)
{
	uint64_t left = ((const struct asked_partition *)a)->key,
	         right = ((const struct asked_partition *)b)->key;

	return (left > right) - (left < right);
}

static void take_result(struct leader_conn *conn, uint64_t key,
                        const struct fetched_partition *result, struct buffer *frame, msec now)
{
	const struct asked_partition *asked =
	    bsearch(&(struct asked_partition){key}, conn->asked.items, (size_t)conn->asked.count,
	            sizeof(*asked), by_key);
	struct prefetched *entry =
	    asked ? prefetched_get(&conn->fetcher->prefetched, key, now) : NULL;

	if (!entry)
		return;
	if (leaders_error_casts_doubt(result->error))
		doubt_leader(conn->fetcher, key);
	if (leaders_error_means_moved(result->error)) {
		entry->not_before = now + ROUTE_BACKOFF;
		return;
	}
	prefetched_set(entry, result, frame);
	entry->offset = asked->offset;
	entry->asked_for = conn->asked_for;
	entry->arrival = conn->arrival;
}

static void on_answer(struct broker_request *broker_request, struct buffer *frame,
                      struct cursor *body)
{
	struct leader_conn *conn = CONTAINER_OF(broker_request, struct leader_conn, broker_request);
	struct fetch_response response = {0};
	struct arena arena = {0};
	msec now = clock_now();

	if (!conn->arrival)
		conn->arrival = ++conn->fetcher->last_arrival;
	if (!frame) {
		routed_request_answer_with(&conn->fetcher->fetches->request, NULL);
		remove_first(conn->fetcher);
	} else if (!response_read(API_FETCH, broker_request->version, body, &arena, &response)) {
		broker_conn_abort(conn->broker_conn, "its Fetch answer is malformed");
		response = (struct fetch_response){0};
	}
	EACH(topic, response.topics) {
		EACH(result, topic->partitions)
			take_result(conn, partition_key(topic->name, &topic->id, result->index),
			            result, frame, now);
	}
	/* A broker that enforces a quota answers with nothing, and then reads nothing for that
	 * long. */
	end_request(conn, frame && response.topics.count == 0
	                      ? now + MAX(response.throttle_ms, ROUTE_BACKOFF)
	                      : 0);
	arena_free(&arena);
}

/* --- Splicing --- */

/* Whether the client's Fetch wants all that the leader was asked for. */
static bool covers(const struct client_fetch *fetch, const struct leader_conn *conn)
{
	EACH(asked, conn->asked) {
		const struct wanted *wanted = partition_index_get(&fetch->by_key, asked->key);

		if (!wanted || wanted->partition->offset != asked->offset)
			return false;
	}
	return conn->broker_request.version == fetch->request.header.version;
}

static void begin_splice(struct leader_conn *conn, struct client_fetch *fetch,
                         struct fetch_head head, struct sink *out)
{
	const struct request_header *header = &fetch->request.header;

	EACH(asked, conn->asked)
		((struct wanted *)partition_index_get(&fetch->by_key, asked->key))->is_spliced =
		    true;

	const struct fetch_response *others =
	    join(conn->fetcher, fetch, (struct allowance){NO_NEWS, 0});
	fetch->splicing = conn;
	out->failed = !others;
	response_header_write(header, out);
	if (others)
		fetch_head_write(api_dialect(API_FETCH, header->version), head, others, out);
	drop_taken(conn->fetcher, fetch);
}

static enum answer_route choose_route(struct leader_conn *conn, struct large_answer *answer)
{
	struct client_fetch *fetch = conn->fetcher->fetches;
	struct fetch_head head;

	if (!fetch || fetch->splicing || oldest_news(conn->fetcher, fetch) < conn->arrival)
		return ANSWER_WAITS;
	if (!covers(fetch, conn) ||
	    !fetch_head_read(api_dialect(API_FETCH, conn->broker_request.version), &answer->body,
	                     &head) ||
	    head.error || head.partitions != conn->asked.count)
		return ANSWER_BUFFERED;

	enum answer_route route = fetch->request.origin->route(fetch->request.origin, answer);
	if (route == ANSWER_SPLICED)
		begin_splice(conn, fetch, head, &answer->new_head);
	return route;
}

static enum answer_route route_answer(struct broker_request *broker_request,
                                      struct large_answer *answer)
{
	struct leader_conn *conn = CONTAINER_OF(broker_request, struct leader_conn, broker_request);
	struct fetcher *fetcher = conn->fetcher;

	if (!conn->arrival) {
		conn->arrival = ++fetcher->last_arrival;
		conn->waiting_since = clock_now();
		DL_DELETE(fetcher->conns, conn);
		DL_APPEND(fetcher->conns, conn);
	}

	enum answer_route route = choose_route(conn, answer);
	if (route != ANSWER_WAITS)
		conn->waiting_since = 0;
	if (route == ANSWER_BUFFERED)
		timer_fire_now(&fetcher->router->timer);
	return route;
}

void fetcher_pace(struct fetcher *fetcher)
{
	bool takes_answer = fetcher->fetches && !fetcher->fetches->splicing;

	for (const struct leader_conn *conn = fetcher->conns; conn; conn = conn->next)
		broker_conn_pause(conn->broker_conn, fetcher->router->paused ||
		                                         (conn->waiting_since && !takes_answer));
}

/* --- Asking --- */

static struct leader_conn *conn_to(struct fetcher *fetcher, int32_t broker)
{
	struct leader_conn *conn;

	DL_SEARCH_SCALAR(fetcher->conns, conn, broker, broker);
	if (!conn) {
		conn = xcalloc(1, sizeof(*conn));
		*conn = (struct leader_conn){.fetcher = fetcher, .broker = broker};
		DL_PREPEND(fetcher->conns, conn);
	}
	return conn;
}

static void rotate(void *items, int32_t count, size_t size, uint64_t random)
{
	size_t front = count > 1 ? random % (uint64_t)count * size : 0,
	       back = (size_t)count * size - front;
	void *copy = memcpy(xcalloc(1, front + 1), items, front);

	memmove(items, (uint8_t *)items + front, back);
	memcpy((uint8_t *)items + back, copy, front);
	free(copy);
}

/* A broker fills its answer in the request's order, so under a lower limit the last would starve.
 */
static void lower_limit(struct fetch_request *body, uint64_t serial)
{
	uint64_t random = XXH3_64bits(&serial, sizeof(serial));

	if ((size_t)MAX(body->max_bytes, 0) <= memory_answer_limit())
		return;
	body->max_bytes = (int32_t)memory_answer_limit();
	rotate(body->topics.items, body->topics.count, sizeof(*body->topics.items), random >> 32);
	EACH(topic, body->topics)
		rotate(topic->partitions.items, topic->partitions.count,
		       sizeof(*topic->partitions.items), random);
}

static void note_asked(struct leader_conn *conn, struct client_fetch *fetch, split_items *items)
{
	conn->asked.items = xcalloc((size_t)fetch->wanted.count, sizeof(*conn->asked.items));
	items->items = xcalloc((size_t)fetch->wanted.count, sizeof(*items->items));
	EACH(wanted, fetch->wanted) {
		if (wanted->ask != conn)
			continue;
		wanted->ask = NULL;
		conn->asked.items[conn->asked.count++] =
		    (struct asked_partition){wanted->key, wanted->partition->offset};
		items->items[items->count++] = *wanted->item;
	}
	qsort(conn->asked.items, (size_t)conn->asked.count, sizeof(*conn->asked.items), by_key);
	memory_charge(POOL_REQUESTS, (size_t)conn->asked.count * sizeof(*conn->asked.items));
	conn->asked_for = fetch->serial;
}

/* Without a rack, no leader sends the proxy on to a follower. */
static void ask(struct leader_conn *conn, struct client_fetch *fetch, msec now)
{
	struct upstream *upstream = conn->fetcher->router->upstream;
	struct arena arena = {0};
	split_items items = {0};

	note_asked(conn, fetch, &items);

	struct fetch_request *body =
	    must(split_join(fetch->request.request_form, fetch->body, items, &arena));
	body->max_wait_ms = (int32_t)MAX(fetch->request.began + body->max_wait_ms - now, 0);
	body->session_id = body->forgotten.count = 0;
	body->session_epoch = NO_FETCH_SESSION;
	body->rack = span_of("");
	lower_limit(body, fetch->serial);
	conn->due_at = now + body->max_wait_ms;
	conn->broker_request = (struct broker_request){
	    .key = API_FETCH,
	    .version = fetch->request.header.version,
	    .correlation_id = (int32_t)(fetch->serial & INT32_MAX),
	    .has_timeout = true,
	    .timeout = body->max_wait_ms + upstream_settings(upstream)->request_timeout,
	    .answered = on_answer,
	    .route = route_answer,
	};
	if (!conn->broker_conn)
		conn->broker_conn = broker_conn_open(
		    upstream, conn->broker,
		    (struct broker_conn_owner){
		        .failed = on_conn_failed, .self = conn, .for_client = true});
	broker_conn_send(conn->broker_conn, &conn->broker_request, fetch->request.header.client_id,
	                 body);
	free(items.items);
	arena_free(&arena);
}

static void seek_answer(struct fetcher *fetcher, struct wanted *wanted,
                        const struct prefetched *entry, struct survey *survey, msec now)
{
	int32_t leader = leaders_find(fetcher->router->upstream, wanted->item->key);
	struct leader_conn *conn = leader >= 0 ? conn_to(fetcher, leader) : NULL;

	if (conn && conn->has_news)
		return;
	if (conn && conn->asked.count > 0) {
		survey->expects_answer |= now < conn->due_at + FIRST_ANSWER_WAIT;
	} else if (conn && now >= conn->not_before && (!entry || now >= entry->not_before)) {
		wanted->ask = conn;
		survey->expects_answer = true;
	} else {
		survey->expects_answer = survey->must_poll = true;
	}
}

/*
 * Such a leader is not asked until the client has taken the news. The request would lack the busy
 * partitions, whose next records would then wait for it to end.
 */
static void mark_leaders_with_news(struct fetcher *fetcher, const struct client_fetch *fetch)
{
	for (struct leader_conn *conn = fetcher->conns; conn; conn = conn->next)
		conn->has_news = false;
	EACH(wanted, fetch->wanted) {
		if (!prefetched_has_news(entry_of(fetcher, wanted), wanted->partition->offset))
			continue;

		int32_t leader = leaders_find(fetcher->router->upstream, wanted->item->key);
		if (leader >= 0)
			conn_to(fetcher, leader)->has_news = true;
	}
}

/* Asks each free leader for the partitions that have neither news nor an answer to this Fetch. */
static struct survey ask_leaders(struct fetcher *fetcher, struct client_fetch *fetch, msec now)
{
	struct survey survey = {.oldest_news = oldest_news(fetcher, fetch), .is_complete = true};

	mark_leaders_with_news(fetcher, fetch);
	EACH(wanted, fetch->wanted) {
		const struct prefetched *entry = entry_of(fetcher, wanted);
		int64_t offset = wanted->partition->offset;
		bool is_answered =
		    prefetched_has_news(entry, offset) ||
		    (prefetched_serves(entry, offset) && entry->asked_for == fetch->serial);

		survey.has_answer |= is_answered;
		survey.is_complete &= is_answered;
		if (!is_answered)
			seek_answer(fetcher, wanted, entry, &survey, now);
	}
	EACH(wanted, fetch->wanted) {
		if (wanted->ask)
			ask(wanted->ask, fetch, now);
	}
	return survey;
}

/* --- Steps --- */

static bool has_older_answer(const struct fetcher *fetcher, uint64_t than)
{
	for (const struct leader_conn *conn = fetcher->conns; conn; conn = conn->next) {
		if (conn->waiting_since && conn->arrival < than)
			return true;
	}
	return false;
}

/* What was fetched in another way must not serve this Fetch. */
static void match_version(struct fetcher *fetcher, const struct client_fetch *fetch)
{
	if (fetcher->version == fetch->request.header.version &&
	    fetcher->isolation == fetch->body->isolation)
		return;
	fetcher->version = fetch->request.header.version;
	fetcher->isolation = fetch->body->isolation;
	prefetched_expire(&fetcher->prefetched, NEVER);
	for (struct leader_conn *conn = fetcher->conns; conn; conn = conn->next) {
		if (conn->asked.count > 0)
			hang_up(conn);
	}
}

static msec answer_at(const struct client_fetch *fetch, const struct survey *survey)
{
	msec wait_ends = fetch->request.began + fetch->body->max_wait_ms;

	if (survey->oldest_news != NO_NEWS || survey->is_complete)
		return 0;
	if (!survey->expects_answer)
		return wait_ends;
	return wait_ends + (survey->has_answer ? FURTHER_ANSWER_WAIT : FIRST_ANSWER_WAIT);
}

/* A leader that hangs says nothing either, until the cluster has replaced it. */
static void poll_leaders(struct fetcher *fetcher, const struct client_fetch *fetch, msec now)
{
	if (now - fetcher->polled_at < LEADER_POLL)
		return;
	fetcher->polled_at = now;
	EACH(topic, fetch->body->topics)
		leaders_doubt(fetcher->router->upstream,
		              (struct split_key){topic->name, topic->id});
}

/* Returns whether the Fetch has been answered. */
static bool serve_first(struct fetcher *fetcher, msec now)
{
	struct client_fetch *fetch = fetcher->fetches;
	struct timer *timer = &fetcher->router->timer;

	match_version(fetcher, fetch);

	struct survey survey = ask_leaders(fetcher, fetch, now);
	msec due = answer_at(fetch, &survey);

	poll_leaders(fetcher, fetch, now);
	if (now >= due && !has_older_answer(fetcher, survey.oldest_news)) {
		answer(fetcher, survey.oldest_news);
		return true;
	}
	if (survey.must_poll)
		timer_set(timer, next_poll(fetch->request.began, now));
	timer_set(timer, now < due ? MIN(due, now + LEADER_POLL) : now + ROUTE_BACKOFF);
	return false;
}

static void expire(struct fetcher *fetcher, msec now)
{
	bool holds_anything = fetcher->prefetched;

	if (now - fetcher->expired_at >= SECOND) {
		fetcher->expired_at = now;
		prefetched_expire(&fetcher->prefetched, now - PREFETCHED_LASTS);
	}
	for (struct leader_conn *conn = fetcher->conns; conn; conn = conn->next) {
		if (conn->waiting_since && now - conn->waiting_since >= PREFETCHED_LASTS)
			hang_up(conn);
		holds_anything |= conn->asked.count > 0;
	}
	if (holds_anything)
		timer_set(&fetcher->router->timer, fetcher->expired_at + SECOND);
}

void fetcher_step(struct fetcher *fetcher, msec now)
{
	expire(fetcher, now);
	while (fetcher->fetches && !fetcher->fetches->splicing && serve_first(fetcher, now))
		continue;
	fetcher_pace(fetcher);
}

void fetcher_add(struct fetcher *fetcher, const struct routed_request *request)
{
	struct client_fetch *fetch = xcalloc(1, sizeof(*fetch));
	struct arena *arena = &fetch->request.arena;

	*fetch = (struct client_fetch){
	    .request = *request, .body = request->body, .serial = ++fetcher->last_serial};
	if (!ARRAY_RESERVE(fetch->wanted, request->items.count, arena) ||
	    !ARRAY_RESERVE(fetch->by_key, request->items.count, arena)) {
		routed_request_fail(fetcher->router, &fetch->request,
		                    "it is too large for the proxy's memory");
		routed_request_free(&fetch->request);
		free(fetch);
		return;
	}
	EACH(item, request->items) {
		struct wanted *wanted = &fetch->wanted.items[fetch->wanted.count++];

		*wanted = (struct wanted){
		    partition_key(item->key.name, &item->key.topic_id, item->key.partition), item,
		    item->element};
		fetch->by_key.items[fetch->by_key.count++] =
		    (struct partition_index_item){wanted->key, wanted};
	}
	partition_index_sort(&fetch->by_key);
	routed_request_charge(&fetch->request);
	LL_APPEND(fetcher->fetches, fetch);
}

struct fetcher *fetcher_new(struct router *router)
{
	struct fetcher *fetcher = xcalloc(1, sizeof(*fetcher));

	fetcher->router = router;
	return fetcher;
}

void fetcher_free(struct fetcher *fetcher)
{
	struct leader_conn *conn, *next;

	DL_FOREACH_SAFE(fetcher->conns, conn, next) {
		hang_up(conn);
		free(conn);
	}
	while (fetcher->fetches)
		remove_first(fetcher);
	prefetched_expire(&fetcher->prefetched, NEVER);
	free(fetcher);
}
