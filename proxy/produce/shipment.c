#include "proxy/produce/shipment.h"

#include "protocol/messages/produce.h"

/* The first version with the broker's error messages; every broker since 2.4 has it. */
#define PRODUCE_VERSION 8

struct shipment {
	const struct lane **lanes;
	size_t count, batch_bytes;
	struct produce_request request;
	struct gaps gaps;
	struct arena arena;
};

static int by_topic(const void *a, const void *b)
{
	return strcmp((*(const struct lane *const *)a)->place.topic,
	              (*(const struct lane *const *)b)->place.topic);
}

static void gather(struct shipment *shipment, const struct lane *lanes)
{
	size_t count = 0;

	for (const struct lane *lane = lanes; lane; lane = lane->next)
		count++;
	shipment->lanes = must(arena_alloc(&shipment->arena, count, sizeof(*shipment->lanes)));
	shipment->gaps.positions = must(arena_alloc(&shipment->arena, count, sizeof(size_t)));
	for (const struct lane *lane = lanes; lane; lane = lane->next) {
		shipment->lanes[shipment->count++] = lane;
		shipment->batch_bytes += lane->flight.payload.len;
	}
	qsort(shipment->lanes, count, sizeof(*shipment->lanes), by_topic);
}

static void describe(struct shipment *shipment)
{
	struct produce_request *request = &shipment->request;
	struct produce_partition *partitions =
	    must(arena_alloc(&shipment->arena, shipment->count, sizeof(*partitions)));
	struct produce_topic *topic = NULL;

	request->topics.items =
	    must(arena_alloc(&shipment->arena, shipment->count, sizeof(*topic)));
	for (size_t i = 0; i < shipment->count; i++) {
		const struct lane *lane = shipment->lanes[i];

		if (!topic || !span_equal(topic->name, span_of(lane->place.topic))) {
			topic = &request->topics.items[request->topics.count++];
			topic->name = span_of(lane->place.topic);
			topic->partitions.items = &partitions[i];
		}
		topic->partitions.count++;
		partitions[i].index = lane->place.partition;
		partitions[i].records =
		    (struct span){lane->flight.payload.bytes, lane->flight.payload.len};
	}
}

static void queue(const struct shipment *shipment, struct span encoded, struct evbuffer *out)
{
	size_t done = 0;

	output_length(out, encoded.len + shipment->batch_bytes);
	for (size_t i = 0; i < shipment->count; i++) {
		const struct payload *payload = &shipment->lanes[i]->flight.payload;
		size_t gap = shipment->gaps.positions[i];

		output_copy(out, (struct span){encoded.data + done, gap - done});
		output_share(out, payload->buffer, (struct span){payload->bytes, payload->len});
		done = gap;
	}
	output_copy(out, (struct span){encoded.data + done, encoded.len - done});
}

void shipment_send(struct link *link, struct call *call, struct span client_id,
                   const struct lane *lanes, msec request_timeout)
{
	/* The broker should give up on its replicas, and say so, before we give up on it. */
	struct shipment shipment = {
	    .request = {.acks = ACKS_ALL, .timeout_ms = (int32_t)(request_timeout * 4 / 5)}};
	struct sink encoded = {0};

	call->key = API_PRODUCE;
	call->version = PRODUCE_VERSION;
	call->correlation_id = (call->correlation_id + 1) & 0xffffff;
	gather(&shipment, lanes);
	describe(&shipment);
	request_write(
	    &(struct request_header){call->key, call->version, call->correlation_id, client_id},
	    &shipment.request, &encoded, &shipment.gaps);
	if (encoded.failed)
		link_abort(link, "out of memory");
	else
		queue(&shipment, sink_span(&encoded), link_call(link, call));
	/* The broker idles until it has this. */
	link_flush(link);
	sink_free(&encoded);
	arena_free(&shipment.arena);
}
