#include "proxy/session/client_stats.h"

#include "proxy/session/session.h"

/* Only the client.id is compared, since the rest of the key never changes on one connection. */
static bool is_same_client(const struct client_info *info, struct span client_id)
{
	struct span known = client_key_id(info->name);

	return known.len == MIN(client_id.len, CLIENT_ID_MAX_LEN) &&
	       (known.len == 0 || memcmp(known.data, client_id.data, known.len) == 0);
}

void client_stats_note_request(struct session *session, const struct request_header *header,
                               msec now)
{
	struct client_table *client_table = &session->worker->client_table;
	struct client_key storage;

	if (session->internal || header->key == API_VERSIONS)
		return;
	if (!session->stats.info || (session->stats.info != &client_table->unlisted &&
	                             !is_same_client(session->stats.info, header->client_id))) {
		client_stats_leave(session);
		session->stats.info = client_table_ref(
		    client_table, session_client_key(session, header->client_id, &storage));
		session->stats.info->connections++;
	}
	client_info_note_request(session->stats.info, header, now);
}

void client_stats_note_produce(struct session *session, const struct produce_request *request)
{
	if (session->stats.info)
		client_info_note_produce(session->stats.info, request);
}

void client_stats_note_passing_through(struct session *session)
{
	if (!session->stats.info)
		return;
	client_info_note_protection(session->stats.info, PROTECTION_OWN);
	session_totals(session)->passed_through++;
}

void client_stats_leave(struct session *session)
{
	if (!session->stats.info)
		return;
	session->stats.info->connections--;
	client_table_unref(&session->worker->client_table, session->stats.info);
	session->stats.info = NULL;
}
