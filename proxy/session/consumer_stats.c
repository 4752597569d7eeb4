#include "proxy/session/consumer_stats.h"

#include "protocol/messages/membership.h"
#include "proxy/cluster/topic_names.h"
#include "proxy/config/groups.h"
#include "proxy/session/session.h"

/* A connection's Fetch requests are decoded no more often than this. */
#define FETCH_INTERVAL ((msec)100)
#define STREAMS_ASSIGNOR "stream"

typedef void request_noter(const struct request *req, void *request, msec now);

static struct span name_of(const struct session *session, struct span name, struct uuid id)
{
	return name.data ? name : topic_names_peek(&session->tenant->upstream, id);
}

/* --- Requests --- */

static void note_join(const struct request *req, void *decoded, msec now)
{
	const struct join_group_request *request = decoded;
	struct group_commits *group = client_info_group(req->session->stats.info, request->group);

	if (!group)
		return;
	if (!span_equal(request->protocol_type, span_of("consumer")))
		group->kind = GROUP_OF_OTHERS;
	else if (request->protocols.count > 0 &&
	         span_equal(request->protocols.items->name, span_of(STREAMS_ASSIGNOR)))
		group->kind = GROUP_OF_STREAMS;
	else
		group->kind = GROUP_SUBSCRIBED;
}

static void note_heartbeat(const struct request *req, void *decoded, msec now)
{
	const struct consumer_heartbeat_request *request = decoded;
	struct group_commits *group = client_info_group(req->session->stats.info, request->group);

	if (group)
		group->kind = GROUP_WITH_EPOCHS;
}

static void note_txn_commit(const struct request *req, void *decoded, msec now)
{
	const struct txn_offset_commit_request *request = decoded;
	struct group_commits *group = client_info_group(req->session->stats.info, request->group);

	if (group)
		group->commits_in_transactions = true;
}

static void compare_with_producers(const struct client_info *info, struct group_commits *group,
                                   int64_t inputs, msec now)
{
	struct activity_reading readings[PRODUCERS_PER_HOST_MAX];
	struct moving_commit commit = {inputs, now, info->fetch_answered_at};
	int count = activity_read(info->table->activity, info->name, readings);

	pairings_note_commit(&group->pairings, &commit, readings, count);
}

static void note_commit(const struct request *req, void *decoded, msec now)
{
	struct offset_commit_request *request = decoded;
	struct client_info *info = req->session->stats.info;
	struct group_commits *group = client_info_group(info, request->group);
	int64_t inputs;

	if (!group)
		return;
	EACH(topic, request->topics)
		topic->name = name_of(req->session, topic->name, topic->id);

	size_t size = group_commits_size(group);
	if (group_commits_note_commit(group, request, client_info_may_grow(info), &inputs, now))
		compare_with_producers(info, group, inputs, now);
	client_info_resize(info, size, group_commits_size(group));
}

static void note_fetch(const struct request *req, void *decoded, msec now)
{
	const struct fetch_request *request = decoded;
	struct session *session = req->session;

	session->stats.next_fetch_read = now + FETCH_INTERVAL;
	EACH(topic, request->topics) {
		uint64_t hash = topic_hash(name_of(session, topic->name, topic->id), topic->id);

		for (struct group_commits *group = session->stats.info->groups; group;
		     group = group->next) {
			EACH(partition, topic->partitions)
				group_commits_note_fetch(
				    group, (struct position_key){hash, partition->index},
				    partition->offset, now);
		}
	}
}

static bool wants_fetch(const struct client_stats *stats, msec now)
{
	const struct group_commits *group = stats->info->groups;

	while (group && (group->probe.began || !group->positions))
		group = group->next;
	return group && now >= stats->next_fetch_read;
}

void consumer_stats_note_request(const struct request *req, msec now)
{
	static request_noter *const noters[API_KEY_COUNT] = {
	    [API_FETCH] = note_fetch,
	    [API_OFFSET_COMMIT] = note_commit,
	    [API_JOIN_GROUP] = note_join,
	    [API_TXN_OFFSET_COMMIT] = note_txn_commit,
	    [API_CONSUMER_HEARTBEAT] = note_heartbeat,
	};
	const struct client_stats *stats = &req->session->stats;
	int16_t key = req->header.key;

	if (!noters[key] || !stats->info || !stats->info->table->learns ||
	    (key == API_FETCH && !wants_fetch(stats, now)))
		return;

	struct cursor in = req->body;
	struct arena arena = {0};
	void *request = must(arena_alloc(&arena, 1, api_find(key)->request->size));

	if (request_read(key, req->header.version, &in, &arena, request))
		noters[key](req, request, now);
	arena_free(&arena);
}

/* --- Fetched records --- */

static const struct group_config *traced_section(const struct session *session,
                                                 const struct group_commits *group)
{
	const struct group_config *section = group_observed(session_config(session), group->name);

	return section && section->trace_id.kind ? section : NULL;
}

bool consumer_stats_wants_records(const struct session *session)
{
	if (!session->stats.info || !config_latest(session_config(session))->has_observed_traces)
		return false;

	const struct group_commits *group = session->stats.info->groups;
	while (group && !traced_section(session, group))
		group = group->next;
	return group;
}

static bool has_trace_check(struct client_info *info, struct group_commits *group)
{
	if (!group->trace_check && client_info_may_grow(info)) {
		group->trace_check = trace_check_new(info->table->activity, info->name);
		client_info_resize(info, 0, sizeof(*group->trace_check));
	}
	return group->trace_check;
}

/* The app may never be given a transaction's records, if the answer names any as aborted. */
static void trace(struct group_commits *group, const struct group_config *section, uint64_t topic,
                  const struct fetched_partition *partition, msec now)
{
	const struct position *position =
	    group_commits_position(group, (struct position_key){topic, partition->index});
	int hidden = BATCH_CONTROL | (partition->aborted.count > 0 ? BATCH_TRANSACTIONAL : 0);
	struct cursor in = cursor_over(partition->records);
	struct batch batch;

	while (position && batch_read(&in, &batch)) {
		if (!(batch.attributes & hidden))
			trace_check_note_inputs(group->trace_check, section, &batch,
			                        position->committed, now);
	}
}

void consumer_stats_note_records(struct session *session, const struct fetch_response *response)
{
	struct client_info *info = session->stats.info;
	msec now = clock_now();

	if (!consumer_stats_wants_records(session))
		return;
	for (struct group_commits *group = info->groups; group; group = group->next) {
		const struct group_config *section = traced_section(session, group);

		if (!section || !has_trace_check(info, group))
			continue;
		EACH(topic, response->topics) {
			uint64_t hash =
			    topic_hash(name_of(session, topic->name, topic->id), topic->id);

			EACH(partition, topic->partitions)
				trace(group, section, hash, partition, now);
		}
	}
}
