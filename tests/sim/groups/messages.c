/* An app's calls as requests, and their responses. */
#include "protocol/messages/fetch.h"
#include "protocol/messages/produce.h"
#include "tests/sim/groups/sim.h"

#define REBALANCE_TIMEOUT_MS 20000
#define FETCH_WAIT_MS 500
#define PRODUCE_TIMEOUT_MS 30000
#define PROTOCOL_TYPE "consumer"

int16_t call_key(const struct call *call)
{
	static const int16_t keys[CALL_KINDS] = {[CALL_FIND_COORDINATOR] = API_FIND_COORDINATOR,
	                                         [CALL_JOIN] = API_JOIN_GROUP,
	                                         [CALL_SYNC] = API_SYNC_GROUP,
	                                         [CALL_HEARTBEAT] = API_HEARTBEAT,
	                                         [CALL_LEAVE] = API_LEAVE_GROUP,
	                                         [CALL_OFFSETS] = API_OFFSET_FETCH,
	                                         [CALL_COMMIT] = API_OFFSET_COMMIT,
	                                         [CALL_LIST_OFFSETS] = API_LIST_OFFSETS,
	                                         [CALL_FETCH] = API_FETCH,
	                                         [CALL_PRODUCE] = API_PRODUCE,
	                                         [CALL_SEEK] = API_OFFSET_COMMIT};

	return keys[call->kind];
}

static struct span protocol_name(void)
{
	return span_of(world.style->cooperative ? "cooperative-sticky" : "range");
}

static struct span instance_of(const struct call *call)
{
	static const char *const names[APPS_MAX] = {"pod-0", "pod-1"};

	return world.has_static_members ? span_of(names[call->app->id]) : (struct span){0};
}

/* --- Requests --- */

static void write_request(const struct call *call, const void *body, struct sink *out)
{
	static const char *const consumers[] = {"reader-0", "reader-1"};
	static const char *const producers[] = {"writer-0", "writer-1"};
	struct request_header header = {
	    call_key(call), world.style->versions[call->kind], call->correlation_id,
	    span_of((call->kind == CALL_PRODUCE ? producers : consumers)[call->app->id])};

	request_write(&header, body, out, NULL);
}

static void write_find_coordinator(const struct call *call, struct sink *out)
{
	struct span group = span_of(GROUP);

	write_request(call, &(struct find_coordinator_request){group, .keys = {&group, 1}}, out);
}

static void sink_topic(struct sink *out)
{
	sink_int16(out, 0); /* the version */
	sink_int32(out, 1);
	sink_int16(out, (int16_t)strlen(INPUT));
	sink_put(out, INPUT, strlen(INPUT));
}

/* A sticky assignor has the generation as its user data, so each of its joins is a rebalance. */
static void write_join(const struct call *call, struct sink *out)
{
	struct sink subscription = {0};

	sink_topic(&subscription);
	sink_int32(&subscription, sizeof(int32_t));
	sink_int32(&subscription, world.style->cooperative ? call->generation : 0);

	struct group_protocol protocol = {protocol_name(), sink_span(&subscription)};

	write_request(call,
	              &(struct join_group_request){.group = span_of(GROUP),
	                                           .session_timeout_ms = SESSION_TIMEOUT,
	                                           .rebalance_timeout_ms = REBALANCE_TIMEOUT_MS,
	                                           .member = call->member,
	                                           .instance = instance_of(call),
	                                           .protocol_type = span_of(PROTOCOL_TYPE),
	                                           .protocols = {&protocol, 1}},
	              out);
	sink_free(&subscription);
}

static void write_sync(const struct call *call, struct sink *out)
{
	struct consumer *consumer = &call->app->consumer;

	write_request(call,
	              &(struct sync_group_request){
	                  .group = span_of(GROUP),
	                  .generation = call->generation,
	                  .member = call->member,
	                  .instance = instance_of(call),
	                  .protocol_type = span_of(PROTOCOL_TYPE),
	                  .protocol = protocol_name(),
	                  .assignments = {consumer->assignments, consumer->assignment_count}},
	              out);
}

static void write_heartbeat(const struct call *call, struct sink *out)
{
	write_request(call,
	              &(struct heartbeat_request){span_of(GROUP), call->generation, call->member,
	                                          instance_of(call)},
	              out);
}

static void write_leave(const struct call *call, struct sink *out)
{
	struct leaving_member member = {call->member};

	write_request(
	    call, &(struct leave_group_request){span_of(GROUP), call->member, {&member, 1}}, out);
}

static void write_offset_fetch(const struct call *call, struct sink *out)
{
	int32_t indexes[PARTITIONS_MAX];
	struct asked_topic topic = {span_of(INPUT), {indexes, 0}};
	struct asked_group group = {span_of(GROUP), .member_epoch = -1, .topics = {&topic, 1}};

	EACH_PARTITION(p) {
		if (call->assigned[p])
			APPEND(topic.partitions) = p;
	}
	write_request(call, &(struct offset_fetch_request){group.name, {&topic, 1}, {&group, 1}},
	              out);
}

static void write_commit(const struct call *call, struct sink *out)
{
	struct commit_partition partitions[PARTITIONS_MAX];
	struct commit_topic topic = {span_of(INPUT), {partitions, 0}};

	EACH_PARTITION(p) {
		if (call->offsets[p] != NO_OFFSET)
			APPEND(topic.partitions) =
			    (struct commit_partition){p, call->offsets[p], -1, -1, span_of("")};
	}
	write_request(call,
	              &(struct offset_commit_request){span_of(GROUP), call->generation,
	                                              call->member, instance_of(call),
	                                              .retention_ms = -1, .topics = {&topic, 1}},
	              out);
}

static void write_list_offsets(const struct call *call, struct sink *out)
{
	struct offset_query queries[PARTITIONS_MAX];
	struct offset_query_topic topic = {span_of(INPUT), {queries, 0}};

	EACH_PARTITION(p) {
		bool wants_end =
		    world.starts_at_latest && call->app->consumer.partitions[p].unchecked < 0;

		if (call->assigned[p])
			APPEND(topic.partitions) = (struct offset_query){
			    p, -1, wants_end ? LATEST_OFFSET : EARLIEST_OFFSET, 1};
	}
	write_request(call, &(struct list_offsets_request){.replica = -1, .topics = {&topic, 1}},
	              out);
}

/* The limit lets one to five batches through. */
static void write_fetch(const struct call *call, struct sink *out)
{
	struct fetch_partition partitions[PARTITIONS_MAX];
	struct fetch_topic topic = {span_of(INPUT), .partitions = {partitions, 0}};

	EACH_PARTITION(p) {
		if (call->offsets[p] >= 0)
			APPEND(topic.partitions) = (struct fetch_partition){
			    p, -1, call->offsets[p], -1, -1, between(100, 400)};
	}
	write_request(call,
	              &(struct fetch_request){.replica = -1,
	                                      .max_wait_ms = FETCH_WAIT_MS,
	                                      .min_bytes = 1,
	                                      .max_bytes = MIB,
	                                      .session_epoch = NO_FETCH_SESSION,
	                                      .topics = {&topic, 1}},
	              out);
}

static void write_produce(const struct call *call, struct sink *out)
{
	struct sink batch = topics_make_batch(call->outputs, call->output_count);
	struct produce_partition partition = {0, sink_span(&batch)};
	struct produce_topic topic = {span_of(OUTPUT), {&partition, 1}};

	write_request(call,
	              &(struct produce_request){.acks = ACKS_ALL,
	                                        .timeout_ms = PRODUCE_TIMEOUT_MS,
	                                        .topics = {&topic, 1}},
	              out);
	sink_free(&batch);
}

void call_write(const struct call *call, struct sink *out)
{
	static void (*const writers[CALL_KINDS])(const struct call *, struct sink *) = {
	    [CALL_FIND_COORDINATOR] = write_find_coordinator,
	    [CALL_JOIN] = write_join,
	    [CALL_SYNC] = write_sync,
	    [CALL_HEARTBEAT] = write_heartbeat,
	    [CALL_LEAVE] = write_leave,
	    [CALL_OFFSETS] = write_offset_fetch,
	    [CALL_COMMIT] = write_commit,
	    [CALL_LIST_OFFSETS] = write_list_offsets,
	    [CALL_FETCH] = write_fetch,
	    [CALL_PRODUCE] = write_produce,
	    [CALL_SEEK] = write_commit};

	writers[call->kind](call, out);
}

/* --- Responses --- */

static void read_coordinator(struct call *call, const struct find_coordinator_response *response)
{
	const struct coordinator *found =
	    response->coordinators.count > 0 ? response->coordinators.items : &response->only;
	const struct node *node = &found->node;

	call->error = found->error;
	call->broker = node->id;
	if (!call->error && node->port != proxy_address(call->proxy, node->id).port)
		broken("transparency: the coordinator is said to be on port %d", node->port);
}

static struct span encode_assignment(int turn, int members, int member)
{
	struct sink out = {0};
	int count = 0;

	sink_topic(&out);
	EACH_PARTITION(p)
		count += (p + turn) % members == member;
	sink_int32(&out, count);
	EACH_PARTITION(p) {
		if ((p + turn) % members == member)
			sink_int32(&out, p);
	}
	sink_int32(&out, -1);
	return sink_span(&out);
}

static void read_join(struct call *call, const struct join_group_response *response)
{
	struct consumer *consumer = &call->app->consumer;
	int turn = between(0, 1),
	    count = MIN(response->members.count, (int)COUNT_OF(consumer->assignments));

	if (response->member.len > 0)
		call->member = coordinator_copy(response->member);
	call->generation = response->generation;
	if (call->life != call->app->life || call->consumer != consumer->serial)
		return;
	consumer->assignment_count = response->skip_assignment ? 0 : count;
	for (int i = 0; i < count; i++)
		consumer->assignments[i] =
		    (struct member_assignment){coordinator_copy(response->members.items[i].id),
		                               encode_assignment(turn, count, i)};
}

static void read_sync(struct call *call, const struct sync_group_response *response)
{
	struct cursor in = cursor_over(response->assignment);

	cursor_take(&in, sizeof(int16_t) + sizeof(int32_t) + sizeof(int16_t) + strlen(INPUT));
	for (int32_t left = cursor_int32(&in); left > 0; left--)
		call->assigned[cursor_int32(&in)] = true;
}

static void read_offsets(struct call *call, const struct offset_fetch_response *response)
{
	const struct committed_topic *topic = response->groups.count > 0
	                                          ? response->groups.items->topics.items
	                                          : response->topics.items;

	if (call->error)
		return;
	EACH(found, topic->partitions)
		call->offsets[found->index] = (int)found->offset;
}

static void read_listed(struct call *call, const struct list_offsets_response *response)
{
	EACH(found, response->topics.items->partitions)
		call->offsets[found->index] = found->error ? NO_OFFSET : (int)found->offset;
}

static void read_records(struct call *call, const struct fetched_partition *fetched)
{
	struct cursor in = cursor_over(fetched->records);
	int p = fetched->index, end = call->offsets[p];
	struct batch batch;

	call->out_of_range[p] = fetched->error == ERR_OFFSET_OUT_OF_RANGE;
	while (cursor_left(&in) > 0 && batch_read(&in, &batch)) {
		if (batch.base_offset > end)
			broken("transparency: a Fetch skips input %d-%d", p, end);
		call->ends[p] = end = (int)batch_end_offset(&batch);
	}
	if (end > call->offsets[p])
		promises_note_records(call, p);
}

static void read_body(struct call *call, const void *response)
{
	if (call->kind == CALL_FIND_COORDINATOR)
		read_coordinator(call, response);
	else if (call->kind == CALL_JOIN)
		read_join(call, response);
	else if (call->kind == CALL_SYNC)
		read_sync(call, response);
	else if (call->kind == CALL_OFFSETS)
		read_offsets(call, response);
	else if (call->kind == CALL_LIST_OFFSETS)
		read_listed(call, response);
	if (call->kind != CALL_FETCH)
		return;
	EACH(topic, ((const struct fetch_response *)response)->topics) {
		EACH(fetched, topic->partitions)
			read_records(call, fetched);
	}
}

static void note_error(int16_t *error, void *call)
{
	((struct call *)call)->error = *error;
}

bool call_read(struct call *call, struct span frame)
{
	int16_t key = call_key(call), version = world.style->versions[call->kind];
	const struct schema *schema = api_find(key)->response;
	struct cursor in = cursor_over(frame);
	struct arena arena = {0};
	void *response = must(arena_alloc(&arena, 1, schema->size));
	bool is_valid = response_header_read(&in, key, version) == call->correlation_id &&
	                response_read(key, version, &in, &arena, response);

	if (is_valid) {
		schema_visit_errors(schema, response, note_error, call);
		read_body(call, response);
	}
	arena_free(&arena);
	return is_valid;
}
