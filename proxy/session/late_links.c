#include "proxy/session/late_links.h"

#include "proxy/config/groups.h"
#include "proxy/session/handlers/group.h"

/* A key without a client.id stands for all clients of its address and principal. */
struct late_client {
	UT_hash_handle hh;
	uint8_t key[];
};

static bool has_key(const struct late_links *links, struct span key)
{
	struct late_client *client;

	HASH_FIND(hh, links->clients, key.data, (unsigned)key.len, client);
	return client;
}

static bool covers(const struct late_links *links, struct span key)
{
	return links->count >= LATE_LINKS_MAX || has_key(links, key) ||
	       has_key(links, client_key_host(key));
}

bool late_links_has(struct late_links *links, struct span client_key)
{
	if (links->count == 0)
		return false;
	pthread_mutex_lock(&links->lock);
	bool found = covers(links, client_key);
	pthread_mutex_unlock(&links->lock);
	return found;
}

void late_links_free(struct late_links *links)
{
	HASH_DESTROY(links->clients, free);
}

static bool add(const struct session *session, struct span client_id)
{
	struct late_links *links = &session_proxy(session)->late_links;
	struct client_key storage;
	struct span key = session_client_key(session, client_id, &storage);

	pthread_mutex_lock(&links->lock);
	bool is_new = !covers(links, key);
	if (is_new) {
		struct late_client *client = xcalloc(1, sizeof(*client) + key.len);

		memcpy(client->key, key.data, key.len);
		HASH_ADD(hh, links->clients, key, (unsigned)key.len, client);
		links->count++;
	}
	pthread_mutex_unlock(&links->lock);
	return is_new;
}

static bool are_late(const struct session *session)
{
	return session_proxy(session)->has_links && !session_config(session)->has_links &&
	       !session->internal;
}

static bool waits_for_all_writes(const struct group_config *group)
{
	return group->outputs.count == 0 && !group->producer_client_id;
}

static void note_group(const struct request *req, struct span name)
{
	const struct group_config *group = group_named(session_config(req->session), name);

	if (group)
		add(req->session,
		    waits_for_all_writes(group) ? span_of("") : req->header.client_id);
}

static void note_offset_fetch(struct request *req)
{
	const struct offset_fetch_request *request =
	    req->decoded ? req->decoded : request_decode(req);

	if (!request)
		return;
	note_group(req, request->group);
	EACH(group, request->groups)
		note_group(req, group->name);
}

void late_links_note_request(struct request *req)
{
	if (!are_late(req->session))
		return;
	switch (req->header.key) {
	case API_OFFSET_FETCH:
		note_offset_fetch(req);
		break;
	case API_OFFSET_COMMIT:
	case API_JOIN_GROUP:
	case API_SYNC_GROUP:
	case API_HEARTBEAT:
	case API_LEAVE_GROUP:
	case API_CONSUMER_HEARTBEAT:
		note_group(req, request_group_name(req));
		break;
	default:
		break;
	}
}

static bool may_be_output(const struct config *config, const char *client_id, struct span topic)
{
	struct topic_partition tp;

	EACH(group, config->groups) {
		if (group_makes_links(group) && !waits_for_all_writes(group) &&
		    topic_partition_make(&tp, topic, 0) &&
		    group_may_write(group, client_id, tp.topic))
			return true;
	}
	return false;
}

bool late_links_note_write(struct request *req, const struct produce_request *request)
{
	const struct session *session = req->session;
	bool found = false;

	if (!are_late(session))
		return false;

	char *client_id = xspandup(req->header.client_id);
	EACH(topic, request->topics)
		found |=
		    may_be_output(config_latest(session_config(session)), client_id, topic->name);
	free(client_id);
	return found && add(session, req->header.client_id);
}
