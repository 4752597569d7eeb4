#include "proxy/session/client_stats.h"

#include "protocol/messages/discovery.h"
#include "proxy/session/session.h"
#include "proxy/stats/outputs.h"

void client_stats_note_library(const struct request *req)
{
	struct client_stats *stats = &req->session->stats;

	if (req->header.key != API_VERSIONS)
		return;

	struct api_versions_request request = api_versions_software(req->header.version, req->body);
	stats->api_versions = (int16_t)(MIN(MAX(req->header.version, 0), INT8_MAX) + 1);
	if (request.software_name.len > 0)
		library_state(&stats->library, request.software_name, request.software_version);
}

static void guess_library(struct client_stats *stats, const struct request *req)
{
	struct produce_request request;
	struct cursor in = req->body;
	struct arena arena = {0};

	if (request_read(API_PRODUCE, req->header.version, &in, &arena, &request))
		library_guess(&stats->library, &req->header, &request,
		              (int16_t)(stats->api_versions - 1));
	stats->has_guessed = true;
	arena_free(&arena);
}

/* Only the client.id is compared, since the rest of the key never changes on one connection. */
static bool is_same_client(const struct client_info *info, struct span client_id)
{
	struct span known = client_key_id(info->name);

	return known.len == MIN(client_id.len, CLIENT_ID_MAX_LEN) &&
	       (known.len == 0 || memcmp(known.data, client_id.data, known.len) == 0);
}

static void join_row(struct session *session, struct span client_id)
{
	struct client_key storage;
	struct client_info *info = client_table_ref(
	    &session->worker->client_table, session_client_key(session, client_id, &storage),
	    &session->stats.library);

	client_stats_leave(session);
	session->stats.info = info;
	info->connections++;
	info->listener = session->listener;
}

void client_stats_note_request(const struct request *req, msec now)
{
	struct session *session = req->session;
	struct client_stats *stats = &session->stats;
	bool guesses =
	    req->header.key == API_PRODUCE && !stats->has_guessed && !stats->library.is_stated;

	if (session->internal || req->header.key == API_VERSIONS)
		return;
	if (guesses)
		guess_library(stats, req);
	if (guesses || !stats->info ||
	    (stats->info != &session->worker->client_table.unlisted &&
	     !is_same_client(stats->info, req->header.client_id)))
		join_row(session, req->header.client_id);
	client_info_note_request(stats->info, &req->header, now);
}

void client_stats_note_produce(struct session *session, const struct produce_request *request)
{
	if (session->stats.info)
		client_info_note_produce(session->stats.info, request);
}

void client_stats_note_write(struct request *req)
{
	struct client_info *info = req->session->stats.info;

	if (!info || req->writer)
		return;
	req->writer = client_info_ref(info);
	outputs_note_request(info);
}

static void note_passed_topic(struct session *session, const struct produce_topic *topic, msec now)
{
	struct client_info *info = session->stats.info;
	struct topic_partition tp;

	if (!topic_partition_make(&tp, topic->name, 0))
		return;

	struct topic_writes *writes = client_info_topic(info, topic->name);
	EACH(partition, topic->partitions) {
		struct cursor in = cursor_over(partition->records);
		struct batch batch;

		if (!batch_read(&in, &batch))
			continue;
		outputs_note_records(info, batch.count);
		if (config_latest(session_config(session))->has_observed_traces)
			outputs_trace(info, session_config(session), tp.topic, &batch, now);
		if (writes)
			topic_writes_note_passed(writes, &batch, &info->table->samples, now);
	}
}

void client_stats_note_passing_through(struct request *req, const struct produce_request *request)
{
	struct session *session = req->session;
	struct client_info *info = session->stats.info;

	if (!info)
		return;
	client_info_note_protection(info, PROTECTION_OWN);
	session_totals(session)->passed_through++;
	client_stats_note_write(req);
	info->has_transactions |= request->transactional_id.data != NULL;
	EACH(topic, request->topics) {
		if (info->table->learns)
			note_passed_topic(session, topic, req->began);
	}
}

void client_stats_note_end(struct request *req, msec now)
{
	if (req->header.key == API_FETCH && req->session->stats.info)
		req->session->stats.info->fetch_answered_at = now;
	if (!req->writer)
		return;
	outputs_note_answer(req->writer, now);
	client_info_unref(req->writer);
}

void client_stats_leave(struct session *session)
{
	if (!session->stats.info)
		return;
	session->stats.info->connections--;
	client_info_unref(session->stats.info);
	session->stats.info = NULL;
}
