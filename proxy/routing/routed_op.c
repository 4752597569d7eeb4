#include "proxy/routing/routed_op.h"

#include <stdlib.h>
#include <utlist.h>

#include "protocol/errors.h"
#include "proxy/cluster/coordinator_cache.h"
#include "proxy/core/fetch/partition_index.h"
#include "proxy/routing/leaders.h"

/* For one request of the client, retries included. */
#define PARTS_MAX 4096
/* How long an item is retried while it keeps good answers from the client. */
#define BRIEF_PATIENCE (2 * SECOND)
/* Likewise for one whose leader has failed or is gone, since consumers keep asking for those. */
#define FAILED_LEADER_PATIENCE ((msec)100)
/* A request that takes this long makes the proxy ask whether its broker is still in the cluster. */
#define LIVENESS_POLL SECOND

enum item_state {
	ITEM_WAITING,
	ITEM_SENT,
	ITEM_DONE,
};

/* A request that goes whole is one item, or one for each broker. */
struct routed_item {
	struct split_item asked, answer;
	enum item_state state;
	int32_t broker;
	msec not_before;
	bool has_lost_broker;   /* a connection has failed under it */
	struct part *last_part; /* that answered it */
};

/* One request to a broker. It lies in its op's arena. */
struct part {
	struct broker_request broker_request;
	struct routed_op *op;
	struct op_conn *conn; /* NULL once it is over */
	ARRAY_OF(struct routed_item *) items;
	struct buffer *answer;
	void *response;
	struct part *next;
};

struct routed_op {
	struct routed_request request;
	struct router *router;
	enum api_route route;
	ARRAY_OF(struct routed_item) items;
	struct part *parts;
	int parts_sent, parts_open;
	bool is_last_try; /* any broker is asked, for the error that it will give */
	msec polled_at;
	struct reason failure; /* set if the client can have no answer */
	struct routed_op *prev, *next;
};

struct op_conn {
	struct router *router;
	int32_t broker;
	struct broker_conn *broker_conn;
	struct op_conn *next;
};

static bool is_split(const struct routed_op *op)
{
	return op->request.items.count > 0;
}

static bool is_produce(const struct routed_op *op)
{
	return op->request.header.key == API_PRODUCE;
}

static bool is_for_coordinator(const struct routed_op *op)
{
	return op->route == TO_GROUP_COORDINATOR || op->route == TO_TXN_COORDINATOR;
}

static struct coordinator_key coordinator_key_of(const struct routed_op *op,
                                                 const struct routed_item *item)
{
	return (struct coordinator_key){op->route == TO_TXN_COORDINATOR ? KEY_OF_TXN : KEY_OF_GROUP,
	                                item->asked.key.name};
}

static void run_out_of_memory(struct routed_op *op)
{
	fail(&op->failure, "it is too large for the proxy's memory");
}

/* --- Items --- */

static void fail_item(struct routed_op *op, struct routed_item *item, int16_t error)
{
	item->state = ITEM_DONE;
	if (!split_make_failure(op->request.response_form, item->asked.key, error,
	                        &op->request.arena, &item->answer))
		run_out_of_memory(op);
}

static void doubt_route(struct routed_op *op, const struct routed_item *item)
{
	struct upstream *upstream = op->router->upstream;

	if (op->route == TO_LEADER)
		leaders_doubt(upstream, item->asked.key);
	else if (is_for_coordinator(op) && item->asked.key.name.data)
		coordinator_cache_forget(upstream, coordinator_key_of(op, item));
	else
		metadata_cache_refresh(upstream->metadata_cache);
}

static void retry_item(struct routed_op *op, struct routed_item *item, msec now)
{
	doubt_route(op, item);
	item->state = ITEM_WAITING;
	item->not_before = now + MIN((now - op->request.began) / 4 + 5, ROUTE_BACKOFF);
}

static bool means_moved(const struct routed_op *op, int16_t error)
{
	if (op->route == TO_LEADER)
		return leaders_error_means_moved(error);
	return error_is_of_coordinator(error);
}

static void take_result(struct routed_op *op, struct routed_item *item, int16_t error, msec now)
{
	item->state = ITEM_DONE;
	if (means_moved(op, error) && !is_produce(op) && !op->is_last_try)
		retry_item(op, item, now);
	else if (op->route == TO_LEADER && leaders_error_casts_doubt(error))
		doubt_route(op, item);
}

/* --- Answers --- */

static uint64_t hash_of(const struct split_item *item)
{
	return partition_key(item->key.name, &item->key.topic_id, item->key.partition);
}

static bool index_answers(struct part *part, partition_index *index)
{
	struct routed_request *request = &part->op->request;
	struct split_form form = {request->response_form.schema, part->broker_request.version};
	split_items answers;

	if (!split_list(form, part->response, &request->arena, &answers) ||
	    !ARRAY_RESERVE(*index, answers.count, &request->arena))
		return false;
	EACH(answer, answers)
		index->items[index->count++] =
		    (struct partition_index_item){hash_of(answer), answer};
	partition_index_sort(index);
	return true;
}

static void take_split_answer(struct part *part, msec now)
{
	struct routed_op *op = part->op;
	partition_index index;

	if (!index_answers(part, &index)) {
		run_out_of_memory(op);
		return;
	}
	EACH(each, part->items) {
		struct routed_item *item = *each;
		const struct split_item *answer =
		    partition_index_get(&index, hash_of(&item->asked));

		if (answer) {
			item->answer = *answer;
			take_result(op, item, split_item_error(op->request.response_form, answer),
			            now);
		} else {
			fail_item(op, item, ERR_UNKNOWN_SERVER_ERROR);
		}
	}
}

static void note_move(int16_t *error, void *moved)
{
	if (error_is_of_coordinator(*error))
		*(int16_t *)moved = *error;
}

static void take_whole_answer(struct part *part, msec now)
{
	int16_t moved = ERR_NONE;

	schema_visit_errors(part->op->request.response_form.schema, part->response, note_move,
	                    &moved);
	part->items.items[0]->last_part = part;
	take_result(part->op, part->items.items[0], moved, now);
}

static void end_part(struct part *part)
{
	part->conn = NULL;
	part->op->parts_open--;
	timer_fire_now(&part->op->router->timer);
}

static void on_answer(struct broker_request *broker_request, struct buffer *frame,
                      struct cursor *body)
{
	struct part *part = CONTAINER_OF(broker_request, struct part, broker_request);
	struct routed_request *request = &part->op->request;

	end_part(part);
	part->answer = buffer_ref(frame);
	part->response = arena_alloc(&request->arena, 1, request->response_form.schema->size);
	if (!part->response || !response_read(broker_request->key, broker_request->version, body,
	                                      &request->arena, part->response))
		fail(&part->op->failure, "a broker's answer cannot be read: %s",
		     body->error ? body->error : "it is too large");
	else if (is_split(part->op))
		take_split_answer(part, clock_now());
	else
		take_whole_answer(part, clock_now());
}

/* --- Connections --- */

/* The error tells a producer that its batch may have been stored. */
static void lose_part(struct part *part, const char *why, msec now)
{
	struct routed_op *op = part->op;

	end_part(part);
	if (op->is_last_try)
		fail(&op->failure, "%s", why);
	EACH(item, part->items) {
		(*item)->has_lost_broker = true;
		retry_item(op, *item, now);
		if (is_produce(op) && is_split(op))
			fail_item(op, *item, ERR_REQUEST_TIMED_OUT);
	}
}

static void on_conn_failed(void *self, struct broker_conn *broker_conn, const char *why)
{
	struct op_conn *conn = self;
	struct router *router = conn->router;

	for (struct routed_op *op = router->ops; op; op = op->next) {
		for (struct part *part = op->parts; part; part = part->next) {
			if (part->conn == conn)
				lose_part(part, why, clock_now());
		}
	}
	brokers_note_failure(upstream_brokers(router->upstream), conn->broker,
	                     broker_conn_has_greeted(broker_conn));
	LL_DELETE(router->conns, conn);
	free(conn);
}

static struct op_conn *conn_to(struct router *router, int32_t broker)
{
	struct op_conn *conn;

	LL_SEARCH_SCALAR(router->conns, conn, broker, broker);
	if (conn)
		return conn;
	conn = xcalloc(1, sizeof(*conn));
	*conn = (struct op_conn){.router = router, .broker = broker};
	conn->broker_conn = broker_conn_open(
	    router->upstream, broker,
	    (struct broker_conn_owner){.failed = on_conn_failed, .self = conn, .for_client = true});
	LL_PREPEND(router->conns, conn);
	return conn;
}

/* A broker that hangs never closes its connections, but the cluster drops it. */
static void check_brokers(struct routed_op *op, msec now)
{
	struct upstream *upstream = op->router->upstream;

	if (now - op->polled_at >= LIVENESS_POLL) {
		op->polled_at = now;
		metadata_cache_refresh(upstream->metadata_cache);
		for (struct part *part = op->parts; part; part = part->next) {
			if (part->conn &&
			    !brokers_is_live(upstream_brokers(upstream), part->conn->broker))
				broker_conn_abort(part->conn->broker_conn,
				                  "it has left the cluster");
		}
	}
	timer_set(&op->router->timer, op->polled_at + LIVENESS_POLL);
}

/* --- Sending --- */

/* Returns a reference, or NULL. */
static struct buffer *encode(const struct part *part)
{
	struct routed_request *request = &part->op->request;
	struct arena arena = {0};
	struct sink out = {0};
	split_items items;

	if (!is_split(part->op) || part->items.count == request->items.count)
		return buffer_ref(request->frame);
	if (!ARRAY_RESERVE(items, part->items.count, &arena))
		return NULL;
	EACH(item, part->items)
		items.items[items.count++] = (*item)->asked;

	const void *body = split_join(request->request_form, request->body, items, &arena);
	if (body)
		request_write(&request->header, body, &out, NULL);
	arena_free(&arena);
	return body ? buffer_adopt(POOL_REQUESTS, &out) : NULL;
}

static bool is_due(const struct routed_item *item, msec now)
{
	return item->state == ITEM_WAITING && now >= item->not_before;
}

/* Takes the items that are due for that broker. NULL if the arena is full. */
static struct part *gather(struct routed_op *op, int32_t broker, msec now)
{
	struct part *part = arena_alloc(&op->request.arena, 1, sizeof(*part));
	size_t count = 0;

	EACH(item, op->items)
		count += is_due(item, now) && item->broker == broker;
	if (!part || !ARRAY_RESERVE(part->items, count, &op->request.arena))
		return NULL;
	EACH(item, op->items) {
		if (!is_due(item, now) || item->broker != broker)
			continue;
		item->state = ITEM_SENT;
		part->items.items[part->items.count++] = item;
	}
	part->op = op;
	return part;
}

/* These wait for followers or for other members, for as long as the client has allowed. */
static bool may_take_long(int16_t key)
{
	return key == API_PRODUCE || key == API_JOIN_GROUP || key == API_SYNC_GROUP;
}

static void send_part(struct routed_op *op, int32_t broker, msec now)
{
	const struct request_header *header = &op->request.header;
	struct part *part = gather(op, broker, now);
	struct buffer *frame = part ? encode(part) : NULL;

	if (!frame) {
		run_out_of_memory(op);
		return;
	}
	part->conn = conn_to(op->router, broker);
	part->broker_request = (struct broker_request){
	    .key = header->key,
	    .version = header->version,
	    .correlation_id = header->correlation_id,
	    .has_timeout = !may_take_long(header->key),
	    .negotiates = op->request.origin->negotiates,
	    .answered = on_answer,
	};
	LL_PREPEND(op->parts, part);
	op->parts_sent++;
	op->parts_open++;
	output_frame(broker_conn_enqueue(part->conn->broker_conn, &part->broker_request), frame);
	buffer_unref(frame);
}

/* Negative while the item has to wait. */
static int32_t find_broker(const struct routed_op *op, const struct routed_item *item)
{
	struct upstream *upstream = op->router->upstream;

	if (op->route == TO_ALL_BROKERS)
		return item->broker;
	if (op->route == TO_LEADER && is_split(op))
		return leaders_find(upstream, item->asked.key);
	if (is_for_coordinator(op) && item->asked.key.name.data && !op->is_last_try)
		return coordinator_cache_find(upstream, coordinator_key_of(op, item));
	return brokers_pick(upstream_brokers(upstream));
}

/* The client is left with the last answer that the item had, or else with an error to retry. */
static void give_up(struct routed_op *op, struct routed_item *item)
{
	if (item->last_part || item->answer.element)
		item->state = ITEM_DONE;
	else if (is_split(op))
		fail_item(op, item,
		          op->route == TO_LEADER ? ERR_NOT_LEADER_OR_FOLLOWER
		                                 : ERR_COORDINATOR_NOT_AVAILABLE);
	else if (op->route == TO_ALL_BROKERS)
		fail(&op->failure, "broker %d does not answer", item->broker);
	else
		op->is_last_try = true;
}

static bool holds_up_others(const struct routed_op *op)
{
	EACH(item, op->items) {
		if (is_split(op) && item->state == ITEM_DONE)
			return true;
	}
	return is_produce(op) || op->router->owner.is_followed(op->request.origin);
}

static msec patience_for(const struct routed_op *op, const struct routed_item *item, bool is_urgent)
{
	struct upstream *upstream = op->router->upstream;

	if (op->parts_sent >= PARTS_MAX)
		return 0;
	if (op->route == TO_LEADER && item->broker == LEADER_OFFLINE)
		return FAILED_LEADER_PATIENCE;
	if (!is_urgent)
		return upstream_settings(upstream)->answer_timeout;
	return op->route == TO_LEADER && item->has_lost_broker ? FAILED_LEADER_PATIENCE
	                                                       : BRIEF_PATIENCE;
}

static void choose_broker(struct routed_op *op, struct routed_item *item, bool is_late)
{
	struct brokers *brokers = upstream_brokers(op->router->upstream);

	if (op->route == TO_ALL_BROKERS && !brokers_is_live(brokers, item->broker))
		item->state = ITEM_DONE;
	else if (is_late && (item->not_before || find_broker(op, item) < 0))
		give_up(op, item);
	if (item->state == ITEM_WAITING)
		item->broker = find_broker(op, item);
	if (item->state == ITEM_WAITING && item->broker == LEADER_OFFLINE && is_produce(op))
		give_up(op, item);
}

static void send_items(struct routed_op *op, msec now)
{
	bool is_urgent = holds_up_others(op);

	EACH(item, op->items) {
		if (is_due(item, now))
			choose_broker(op, item,
			              now - op->request.began >= patience_for(op, item, is_urgent));
	}
	EACH(item, op->items) {
		if (is_due(item, now) && item->broker >= 0 && !*op->failure.text)
			send_part(op, item->broker, now);
	}
}

static bool has_waiting_items(const struct routed_op *op)
{
	EACH(item, op->items) {
		if (item->state == ITEM_WAITING)
			return !*op->failure.text;
	}
	return false;
}

/* --- Joining --- */

/* The first response that has an error of its own, or else any. NULL if there is none. */
static void *leading_response(const struct routed_op *op)
{
	void *leading = NULL;

	EACH(item, op->items) {
		void *response = item->last_part ? item->last_part->response : NULL;

		if (response && (!leading || !*split_error_of(op->request.response_form, leading)))
			leading = response;
	}
	return leading;
}

static bool list_all_answers(struct routed_op *op, split_items *all)
{
	struct routed_request *request = &op->request;

	EACH(item, op->items) {
		split_items more = {0}, both;

		if ((item->last_part &&
		     !split_list(request->response_form, item->last_part->response, &request->arena,
		                 &more)) ||
		    !ARRAY_RESERVE(both, all->count + more.count, &request->arena))
			return false;
		EACH(answer, *all)
			both.items[both.count++] = *answer;
		EACH(answer, more)
			both.items[both.count++] = *answer;
		*all = both;
	}
	return true;
}

static bool list_split_answers(struct routed_op *op, split_items *all)
{
	if (!ARRAY_RESERVE(*all, op->items.count, &op->request.arena))
		return false;
	EACH(item, op->items)
		all->items[all->count++] = item->answer;
	return true;
}

/* NULL if the arena is full. */
static void *join(struct routed_op *op)
{
	struct split_form form = op->request.response_form;
	split_items all = {0};
	void *joined = (is_split(op) ? list_split_answers : list_all_answers)(op, &all)
	                   ? split_join(form, leading_response(op), all, &op->request.arena)
	                   : NULL;
	int32_t *throttle = joined ? split_throttle_of(form, joined) : NULL;

	for (const struct part *part = op->parts; part && throttle; part = part->next) {
		if (part->response)
			*throttle = MAX(*throttle, *split_throttle_of(form, part->response));
	}
	return joined;
}

static void op_free(struct routed_op *op)
{
	for (struct part *part = op->parts; part; part = part->next)
		buffer_unref(part->answer);
	routed_request_free(&op->request);
	free(op);
}

static void finish(struct routed_op *op)
{
	struct router *router = op->router;

	DL_DELETE(router->ops, op);
	if (*op->failure.text) {
		routed_request_fail(router, &op->request, op->failure.text);
	} else if (is_split(op) || op->route == TO_ALL_BROKERS) {
		routed_request_answer(router, &op->request, join(op));
	} else {
		const struct part *part = op->items.items->last_part;

		op->request.origin->version = part->broker_request.version;
		routed_request_answer_with(&op->request, part->answer);
	}
	op_free(op);
}

/* --- The list --- */

static void add_items(struct routed_op *op)
{
	struct routed_request *request = &op->request;
	struct split_item whole = {.key.name = split_name(request->request_form, request->body)};
	known_broker_list brokers = {0};

	if (op->route == TO_ALL_BROKERS)
		brokers = brokers_list(upstream_brokers(op->router->upstream));
	if (!ARRAY_RESERVE(op->items, request->items.count + brokers.count + 1, &request->arena)) {
		run_out_of_memory(op);
	} else {
		EACH(item, request->items)
			op->items.items[op->items.count++].asked = *item;
		EACH(broker, brokers)
			op->items.items[op->items.count++].broker = broker->id;
		if (op->items.count == 0)
			op->items.items[op->items.count++].asked = whole;
	}
	free(brokers.items);
}

void routed_op_add(struct router *router, const struct routed_request *request)
{
	struct routed_op *op = xcalloc(1, sizeof(*op));

	op->request = *request;
	op->router = router;
	op->route = api_find(request->header.key)->route;
	op->polled_at = request->began;
	add_items(op);
	DL_APPEND(router->ops, op);
}

void routed_ops_step(struct router *router, msec now)
{
	bool produce_waits = false, coordinator_is_asked = false;
	struct routed_op *op, *next;

	DL_FOREACH_SAFE(router->ops, op, next) {
		if (is_produce(op) ? produce_waits : is_for_coordinator(op) && coordinator_is_asked)
			continue;
		send_items(op, now);
		routed_request_charge(&op->request);

		bool is_waiting = has_waiting_items(op);
		if (!is_waiting && op->parts_open == 0) {
			finish(op);
			continue;
		}
		produce_waits |= is_produce(op) && is_waiting;
		coordinator_is_asked |= is_for_coordinator(op);
		if (is_waiting)
			timer_set(&router->timer, next_poll(op->request.began, now));
		check_brokers(op, now);
	}
}

void routed_ops_pause(struct router *router)
{
	for (const struct op_conn *conn = router->conns; conn; conn = conn->next)
		broker_conn_pause(conn->broker_conn, router->paused);
}

void routed_ops_free(struct router *router)
{
	struct op_conn *conn, *next_conn;
	struct routed_op *op, *next;

	LL_FOREACH_SAFE(router->conns, conn, next_conn) {
		broker_conn_close(conn->broker_conn);
		free(conn);
	}
	DL_FOREACH_SAFE(router->ops, op, next)
		op_free(op);
}
