/*
 * Version 0 listed the log's end and the starts of its segments, newest first. No later one tells
 * of segments, so the log counts as one: the end is followed by the start, which takes a second
 * request. A time stands for the first record at or after it or, if there is none, for the end.
 */
#include "proxy/session/handlers/list_offsets.h"

#include "protocol/errors.h"
#include "proxy/session/forward.h"
#include "proxy/session/handlers/group.h"

#define FIRST_WITH_ISOLATION 2

struct old_list {
	struct offset_query *query;
	struct listed_offset *answer;
	int64_t offsets[2];
	bool complete;
};

struct old_lists {
	struct list_offsets_response answer;
	partition_index by_key;
};

static void tell_gate(struct gate *gate, const struct list_offsets_response *response)
{
	EACH(topic, response->topics) {
		EACH(listed, topic->partitions) {
			if (!listed->error)
				gate_offset_listed(gate, topic->name, listed->index,
				                   listed->offset);
		}
	}
}

static void tell_gates(const struct request *req, const struct list_offsets_response *response)
{
	EACH_CONSUMER_GATE(gate, req)
		tell_gate(gate, response);
}

static void on_answer(struct request *req, void *response)
{
	tell_gates(req, response);
	request_answer(req, response);
}

/* If the list needs more, its query is changed to ask for that. */
static void extend(struct old_list *list, const struct listed_offset *listed)
{
	struct offset_query *query = list->query;
	struct listed_offset *answer = list->answer;
	bool is_new = answer->offsets.count == 0 || listed->offset < list->offsets[0];

	answer->error = listed->error;
	if (listed->error)
		answer->offsets.count = 0;
	else if (listed->offset >= 0 && is_new && query->max_offsets > 0)
		list->offsets[answer->offsets.count++] = listed->offset;

	if (!listed->error && listed->offset < 0 && query->timestamp >= 0)
		query->timestamp = LATEST_OFFSET;
	else if (!listed->error && query->timestamp == LATEST_OFFSET && query->max_offsets > 1)
		query->timestamp = EARLIEST_OFFSET;
	else
		list->complete = true;
}

static void on_listed(struct request *req, void *answer)
{
	const struct list_offsets_response *response = answer;
	struct old_lists *lists = req->state;
	bool again = false;

	tell_gates(req, response);
	EACH(topic, response->topics) {
		EACH(listed, topic->partitions) {
			struct old_list *list = partition_index_get(
			    &lists->by_key, partition_key(topic->name, NULL, listed->index));

			if (!list || list->complete)
				continue;
			extend(list, listed);
			again |= !list->complete;
		}
	}
	if (again)
		forward_changed(req, FIRST_WITH_ISOLATION, req->decoded, on_listed);
	else
		request_answer(req, &lists->answer);
}

static bool add_topic(struct old_lists *lists, const struct offset_query_topic *topic,
                      struct arena *arena)
{
	struct listed_topic *listed = &lists->answer.topics.items[lists->answer.topics.count++];
	struct old_list *list = arena_alloc(arena, (size_t)topic->partitions.count, sizeof(*list));

	listed->name = topic->name;
	if (!list || !ARRAY_RESERVE(listed->partitions, topic->partitions.count, arena))
		return false;
	EACH(query, topic->partitions) {
		list->query = query;
		list->answer = &listed->partitions.items[listed->partitions.count++];
		*list->answer = (struct listed_offset){.index = query->index,
		                                       .error = ERR_INVALID_REQUEST,
		                                       .offsets = {list->offsets, 0}};
		lists->by_key.items[lists->by_key.count++] = (struct partition_index_item){
		    partition_key(topic->name, NULL, query->index), list++};
	}
	return true;
}

static struct old_lists *old_lists_new(const struct list_offsets_request *request,
                                       struct arena *arena)
{
	struct old_lists *lists = arena_alloc(arena, 1, sizeof(*lists));
	size_t count = 0;

	EACH(topic, request->topics)
		count += (size_t)topic->partitions.count;
	if (!lists || !ARRAY_RESERVE(lists->by_key, count, arena) ||
	    !ARRAY_RESERVE(lists->answer.topics, request->topics.count, arena))
		return NULL;
	EACH(topic, request->topics) {
		if (!add_topic(lists, topic, arena))
			return NULL;
	}
	partition_index_sort(&lists->by_key);
	return lists;
}

void handle_list_offsets(struct request *req)
{
	int isolation = req->session->listener->isolation;
	int16_t version = req->header.version;
	struct list_offsets_request *request;

	if (version > 0 && isolation == READ_UNCOMMITTED) {
		forward_as_is(req, consumer_is_linked(req) ? on_answer : NULL);
		return;
	}
	if (!(request = request_decode(req)))
		return;
	request->isolation = (int8_t)isolation;
	if (version > 0)
		forward_changed(req, (int16_t)MAX(version, FIRST_WITH_ISOLATION), request,
		                on_answer);
	else if ((req->state = old_lists_new(request, &req->arena)))
		forward_changed(req, FIRST_WITH_ISOLATION, request, on_listed);
	else
		request_fail(req, "a ListOffsets request names too many partitions");
}
