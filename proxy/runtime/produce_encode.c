#include "proxy/runtime/produce_encode.h"

#include "protocol/messages/fetch.h"
#include "protocol/messages/produce.h"
#include "proxy/core/produce/producer_id_collision.h"

/* The first version with the broker's error messages; every broker since 2.4 has it. */
#define PRODUCE_VERSION 8
#define LIST_OFFSETS_VERSION 4
#define CONSUMER_REPLICA (-1)
#define LATEST_OFFSET (-1)
#define NO_LEADER_EPOCH (-1)

struct produce_encoding {
	const struct partition_queue **queues;
	size_t count, batch_bytes;
	struct produce_request request;
	struct gaps gaps;
	struct arena arena;
};

static int by_topic(const void *a, const void *b)
{
	return strcmp((*(const struct partition_queue *const *)a)->tp.topic,
	              (*(const struct partition_queue *const *)b)->tp.topic);
}

static void gather(struct produce_encoding *encoding, const struct partition_queue *queues)
{
	size_t count = 0;

	for (const struct partition_queue *queue = queues; queue; queue = queue->next)
		count++;
	encoding->queues = must(arena_alloc(&encoding->arena, count, sizeof(*encoding->queues)));
	encoding->gaps.positions = must(arena_alloc(&encoding->arena, count, sizeof(size_t)));
	for (const struct partition_queue *queue = queues; queue; queue = queue->next) {
		encoding->queues[encoding->count++] = queue;
		encoding->batch_bytes += queue->inflight.payload.len;
	}
	qsort(encoding->queues, count, sizeof(*encoding->queues), by_topic);
}

static void describe(struct produce_encoding *encoding)
{
	struct produce_request *request = &encoding->request;
	struct produce_partition *partitions =
	    must(arena_alloc(&encoding->arena, encoding->count, sizeof(*partitions)));
	struct produce_topic *topic = NULL;

	request->topics.items =
	    must(arena_alloc(&encoding->arena, encoding->count, sizeof(*topic)));
	for (size_t i = 0; i < encoding->count; i++) {
		const struct partition_queue *queue = encoding->queues[i];

		if (!topic || !span_equal(topic->name, span_of(queue->tp.topic))) {
			topic = &request->topics.items[request->topics.count++];
			topic->name = span_of(queue->tp.topic);
			topic->partitions.items = &partitions[i];
		}
		topic->partitions.count++;
		partitions[i].index = queue->tp.partition;
		partitions[i].records =
		    (struct span){queue->inflight.payload.bytes, queue->inflight.payload.len};
	}
}

static void write_frame(const struct produce_encoding *encoding, struct span encoded,
                        struct evbuffer *out)
{
	size_t done = 0;

	output_length(out, encoded.len + encoding->batch_bytes);
	for (size_t i = 0; i < encoding->count; i++) {
		const struct payload *payload = &encoding->queues[i]->inflight.payload;
		size_t gap = encoding->gaps.positions[i];

		output_copy(out, (struct span){encoded.data + done, gap - done});
		output_ref(out, payload->buffer, (struct span){payload->bytes, payload->len});
		done = gap;
	}
	output_copy(out, (struct span){encoded.data + done, encoded.len - done});
}

void produce_encode_send(struct broker_conn *broker_conn, struct broker_request *broker_request,
                         struct span client_id, const struct partition_queue *queues,
                         msec request_timeout)
{
	/* The broker should give up on its replicas, and say so, before we give up on it. */
	struct produce_encoding encoding = {
	    .request = {.acks = ACKS_ALL, .timeout_ms = (int32_t)(request_timeout * 4 / 5)}};
	struct sink encoded = {0};

	broker_request->key = API_PRODUCE;
	broker_request->version = PRODUCE_VERSION;
	broker_request->correlation_id = (broker_request->correlation_id + 1) & 0xffffff;
	gather(&encoding, queues);
	describe(&encoding);

	struct request_header header = {
	    .key = broker_request->key,
	    .version = broker_request->version,
	    .correlation_id = broker_request->correlation_id,
	    .client_id = client_id,
	};
	request_write(&header, &encoding.request, &encoded, &encoding.gaps);
	if (encoded.failed)
		broker_conn_abort(broker_conn, "out of memory");
	else
		write_frame(&encoding, sink_span(&encoded),
		            broker_conn_enqueue(broker_conn, broker_request));
	/* The broker idles until it has this. */
	broker_conn_flush(broker_conn);
	sink_free(&encoded);
	arena_free(&encoding.arena);
}

static void describe_log_ends(struct produce_encoding *encoding,
                              struct list_offsets_request *request)
{
	struct offset_query *query =
	    must(arena_alloc(&encoding->arena, encoding->count, sizeof(*query)));
	struct offset_query_topic *topic = NULL;

	request->topics.items =
	    must(arena_alloc(&encoding->arena, encoding->count, sizeof(*topic)));
	for (size_t i = 0; i < encoding->count; i++) {
		const struct partition_queue *queue = encoding->queues[i];

		if (!collision_needs_log_end(queue, queue->inflight.sent_at))
			continue;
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
                                     const struct partition_queue *queues)
{
	struct list_offsets_request request = {.replica = CONSUMER_REPLICA};
	struct produce_encoding encoding = {0};
	const struct partition_queue *first = queues;

	while (first && !collision_needs_log_end(first, first->inflight.sent_at))
		first = first->next;
	if (!first)
		return;
	broker_request->key = API_LIST_OFFSETS;
	broker_request->version = LIST_OFFSETS_VERSION;
	gather(&encoding, first);
	describe_log_ends(&encoding, &request);
	broker_conn_send(broker_conn, broker_request, client_id, &request);
	arena_free(&encoding.arena);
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
