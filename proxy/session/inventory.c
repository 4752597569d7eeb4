#include "proxy/session/inventory.h"

/* The name ends with the client.id, and the rest of it never changes on one connection. */
static bool is_same_client(const struct profile *profile, struct span client_id)
{
	struct span known = client_key_id(profile->name);

	return known.len == MIN(client_id.len, CLIENT_ID_MAX_LEN) &&
	       (known.len == 0 || memcmp(known.data, client_id.data, known.len) == 0);
}

void inventory_note_request(struct session *session, const struct request_header *header, msec now)
{
	struct fleet *fleet = &session->worker->fleet;
	struct client_key storage;

	if (session->internal || header->key == API_VERSIONS)
		return;
	if (!session->profile || (session->profile != &fleet->unlisted &&
	                          !is_same_client(session->profile, header->client_id))) {
		inventory_leave(session);
		session->profile =
		    fleet_hold(fleet, session_client_key(session, header->client_id, &storage));
		session->profile->connections++;
	}
	profile_note_request(session->profile, header, now);
}

void inventory_note_produce(struct session *session, const struct produce_request *request)
{
	if (session->profile)
		profile_note_produce(session->profile, request);
}

void inventory_note_passing_through(struct session *session)
{
	if (!session->profile)
		return;
	profile_note_protection(session->profile, PROTECTION_OWN);
	session->worker->tally.figures.passed_through++;
}

void inventory_leave(struct session *session)
{
	if (!session->profile)
		return;
	session->profile->connections--;
	fleet_release(&session->worker->fleet, session->profile);
	session->profile = NULL;
}
