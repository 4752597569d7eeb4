#include "proxy/runtime/produce_encode.h"

#include "protocol/messages/fetch.h"
#include "protocol/messages/produce.h"
#include "proxy/core/produce/producer_id_collision.h"

/* The first version with the broker's error messages. */
#define PRODUCE_VERSION 8
#define LIST_OFFSETS_VERSION 4
#define CONSUMER_REPLICA (-1)
#define LATEST_OFFSET (-1)
#define NO_LEADER_EPOCH (-1)
/* The most that any version adds for a request, a topic and a partition, besides their names. */
#define REQUEST_OVERHEAD 32
#define TOPIC_OVERHEAD 6
#define PARTITION_OVERHEAD 9

int16_t produce_encode_version(const struct versions *offered)
{
	const struct api *api = api_find(API_PRODUCE);
	int oldest = MAX(offered->api[API_PRODUCE].min, api->modern_since);
	int newest = MIN(offered->api[API_PRODUCE].max, LAST_PRODUCE_WITH_NAMES);

	return (int16_t)(oldest <= newest ? MAX(oldest, MIN(PRODUCE_VERSION, newest)) : -1);
}

/* --- Dividing a round --- */

/*
 * Batches that wait for no follower go first. One that is larger than a request should be goes
 * last, since a broker that finds it too large closes the connection.
 */
static int rank(const struct partition_queue *queue)
{
	return (queue->outgoing->len > REQUEST_BYTES ? 2 : 0) + !queue->outgoing->leader_only;
}

static int by_rank_and_topic(const void *a, const void *b)
{
	const struct partition_queue *first = *(const struct partition_queue *const *)a;
	const struct partition_queue *second = *(const struct partition_queue *const *)b;
	int order = rank(first) - rank(second);

	return order ? order : strcmp(first->tp.topic, second->tp.topic);
}

queue_list produce_encode_sort(const struct partition_queue *round)
{
	size_t count = 0;

	for (const struct partition_queue *queue = round; queue; queue = queue->next_in_round)
		count++;

	queue_list queues = {xmalloc(count * sizeof(*queues.items))};
	for (const struct partition_queue *queue = round; queue; queue = queue->next_in_round)
		queues.items[queues.count++] = queue;
	qsort(queues.items, count, sizeof(*queues.items), by_rank_and_topic);
	return queues;
}

static bool begins_topic(queue_list queues, int32_t index)
{
	return index == 0 ||
	       strcmp(queues.items[index]->tp.topic, queues.items[index - 1]->tp.topic) != 0;
}

queue_list produce_encode_next_request(queue_list *rest, struct span client_id)
{
	queue_list request = {rest->items, 0};
	size_t size = REQUEST_OVERHEAD + client_id.len;

	for (; request.count < rest->count; request.count++) {
		const struct partition_queue *queue = rest->items[request.count];

		size += PARTITION_OVERHEAD + queue->outgoing->len;
		if (begins_topic(*rest, request.count))
			size += TOPIC_OVERHEAD + strlen(queue->tp.topic);
		if (request.count > 0 &&
		    (size > REQUEST_BYTES || rank(queue) != rank(*request.items)))
			break;
	}
	rest->items += request.count;
	rest->count -= request.count;
	return request;
}

/* --- Produce --- */

static void describe(struct produce_request *request, queue_list queues, struct arena *arena)
{
	struct produce_partition *partitions =
	    must(arena_alloc(arena, (size_t)queues.count, sizeof(*partitions)));
	struct produce_topic *topics =
	    must(arena_alloc(arena, (size_t)queues.count, sizeof(*topics)));

	request->topics.items = topics;
	for (int32_t i = 0; i < queues.count; i++) {
		const struct partition_queue *queue = queues.items[i];

		if (begins_topic(queues, i))
			topics[request->topics.count++] =
			    (struct produce_topic){span_of(queue->tp.topic), {&partitions[i], 0}};
		topics[request->topics.count - 1].partitions.count++;
		partitions[i].index = queue->tp.partition;
		partitions[i].records =
		    (struct span){queue->outgoing->payload.bytes, queue->outgoing->payload.len};
	}
}

static void write_frame(queue_list queues, struct span encoded, const struct gaps *gaps,
                        struct evbuffer *out)
{
	size_t len = encoded.len, done = 0;

	for (int32_t i = 0; i < queues.count; i++)
		len += queues.items[i]->outgoing->payload.len;
	output_length(out, len);
	for (int32_t i = 0; i < queues.count; i++) {
		const struct payload *payload = &queues.items[i]->outgoing->payload;
		size_t gap = gaps->positions[i];

		output_copy(out, (struct span){encoded.data + done, gap - done});
		output_ref(out, payload->buffer, (struct span){payload->bytes, payload->len});
		done = gap;
	}
	output_copy(out, (struct span){encoded.data + done, encoded.len - done});
}

/* The broker should give up, and say so, before we give up on it. */
static int32_t broker_timeout(msec request_timeout)
{
	return (int32_t)(request_timeout * 4 / 5);
}

void produce_encode_send(struct broker_conn *broker_conn, struct broker_request *broker_request,
                         struct span client_id, queue_list queues, msec request_timeout)
{
	struct produce_request request = {
	    .acks = queues.items[0]->outgoing->leader_only ? ACKS_LEADER : ACKS_ALL,
	    .timeout_ms = broker_timeout(request_timeout),
	};
	struct request_header header = {
	    .key = broker_request->key,
	    .version = broker_request->version,
	    .correlation_id = broker_request->correlation_id,
	    .client_id = client_id,
	};
	struct arena arena = {0};
	struct gaps gaps = {.positions =
	                        must(arena_alloc(&arena, (size_t)queues.count, sizeof(size_t)))};
	struct sink encoded = {0};

	describe(&request, queues, &arena);
	request_write(&header, &request, &encoded, &gaps);
	if (encoded.failed)
		broker_conn_abort(broker_conn, "out of memory");
	else
		write_frame(queues, sink_span(&encoded), &gaps,
		            broker_conn_enqueue(broker_conn, broker_request));
	/* The broker idles until it has this. */
	broker_conn_flush(broker_conn);
	sink_free(&encoded);
	arena_free(&arena);
}

/* --- ListOffsets --- */

static void describe_log_ends(struct list_offsets_request *request, queue_list queues,
                              struct arena *arena)
{
	struct offset_query *query = NULL;
	struct offset_query_topic *topic = NULL;

	for (int32_t i = 0; i < queues.count; i++) {
		const struct partition_queue *queue = queues.items[i];

		if (!collision_needs_log_end(queue, queue->inflight.sent_at))
			continue;
		if (!topic) {
			query = must(arena_alloc(arena, (size_t)queues.count, sizeof(*query)));
			request->topics.items =
			    must(arena_alloc(arena, (size_t)queues.count, sizeof(*topic)));
		}
		if (!topic || !span_equal(topic->name, span_of(queue->tp.topic))) {
			topic = &request->topics.items[request->topics.count++];
			topic->name = span_of(queue->tp.topic);
			topic->partitions.items = query;
		}
		topic->partitions.count++;
		*query++ = (struct offset_query){
		    .index = queue->tp.partition,
		    .leader_epoch = NO_LEADER_EPOCH,
		    .timestamp = LATEST_OFFSET,
		};
	}
}

/* ListOffsets needs the ACL Describe on the topic, which Write implies. */
void produce_encode_request_log_ends(struct broker_conn *broker_conn,
                                     struct broker_request *broker_request, struct span client_id,
                                     queue_list queues, msec request_timeout)
{
	struct list_offsets_request request = {.replica = CONSUMER_REPLICA,
	                                       .timeout_ms = broker_timeout(request_timeout)};
	struct arena arena = {0};

	broker_request->key = API_LIST_OFFSETS;
	broker_request->version = LIST_OFFSETS_VERSION;
	describe_log_ends(&request, queues, &arena);
	if (request.topics.count > 0)
		broker_conn_send(broker_conn, broker_request, client_id, &request);
	arena_free(&arena);
}

static void set_log_ends(struct sender *sender, const struct listed_topic *topic, msec now)
{
	struct topic_partition tp;

	EACH(listed, topic->partitions) {
		if (topic_partition_make(&tp, topic->name, listed->index))
			sender_set_log_end(sender, &tp, listed->error ? 0 : listed->offset, now);
	}
}

bool produce_encode_read_log_ends(const struct broker_request *broker_request, struct cursor *body,
                                  struct sender *sender, msec now)
{
	struct list_offsets_response response;
	struct arena arena = {0};
	bool readable =
	    response_read(broker_request->key, broker_request->version, body, &arena, &response);

	if (readable) {
		EACH(topic, response.topics)
			set_log_ends(sender, topic, now);
	}
	arena_free(&arena);
	return readable;
}
