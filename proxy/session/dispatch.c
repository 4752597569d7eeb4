#include "proxy/session/dispatch.h"

#include "proxy/session/client_stats.h"
#include "proxy/session/consumer_stats.h"
#include "proxy/session/correlation.h"
#include "proxy/session/forward.h"
#include "proxy/session/handlers/api_versions.h"
#include "proxy/session/handlers/consumer_heartbeat.h"
#include "proxy/session/handlers/fetch.h"
#include "proxy/session/handlers/group.h"
#include "proxy/session/handlers/list_offsets.h"
#include "proxy/session/handlers/metadata.h"
#include "proxy/session/handlers/offsets.h"
#include "proxy/session/handlers/old_requests.h"
#include "proxy/session/handlers/produce.h"
#include "proxy/session/handlers/refusals.h"
#include "proxy/session/handlers/txn_backoff.h"
#include "proxy/session/sasl_server.h"
#include "proxy/session/session.h"

#define SETTLE_POLL ((msec)5)

/* APIs that need more than old_request_forward(). */
static void (*const handlers[API_KEY_COUNT])(struct request *req) = {
    [API_FETCH] = handle_fetch,
    [API_LIST_OFFSETS] = handle_list_offsets,
    [API_METADATA] = handle_metadata,
    [API_OFFSET_COMMIT] = handle_offset_commit,
    [API_OFFSET_FETCH] = handle_offset_fetch,
    [API_FIND_COORDINATOR] = handle_find_coordinator,
    [API_JOIN_GROUP] = handle_join_group,
    [API_HEARTBEAT] = handle_heartbeat,
    [API_LEAVE_GROUP] = handle_leave_group,
    [API_SYNC_GROUP] = handle_sync_group,
    [API_VERSIONS] = handle_api_versions,
    [API_ADD_OFFSETS_TO_TXN] = handle_txn_request,
    [API_END_TXN] = handle_txn_request,
    [API_TXN_OFFSET_COMMIT] = handle_txn_offset_commit,
    [API_DESCRIBE_CONFIGS] = handle_describe_configs,
    [API_DESCRIBE_CLUSTER] = handle_describe_cluster,
    [API_CONSUMER_HEARTBEAT] = handle_consumer_heartbeat,
    [API_ALTER_CONFIGS] = handle_alter_configs,
    [API_INCREMENTAL_ALTER_CONFIGS] = handle_alter_configs,
    [API_SHARE_HEARTBEAT] = handle_share_heartbeat,
    [API_SHARE_FETCH] = handle_share_records,
    [API_SHARE_ACKNOWLEDGE] = handle_share_records,
};

/* Writes with acks=0 have no open request, and those at the next worker must not overtake them. */
static bool awaits_own_writes(struct request *req, struct span client_key)
{
	struct session *session = req->session;

	if (!session->produce.source || session->produce.source->ops == 0 ||
	    proxy_home(session_proxy(session), client_key) == session->worker)
		return false;
	session->rests_until = req->began + SETTLE_POLL;
	return true;
}

/*
 * A session moves to its home worker before it forwards anything. Otherwise a long-polling Fetch
 * would delay the move, and with it a write.
 */
static bool join_tenant(struct request *req)
{
	struct session *session = req->session;
	struct client_key storage;

	late_links_note_request(req);

	unsigned late_links = session_proxy(session)->late_links.count;
	if (req->failed || session->internal ||
	    (session->tenant && session->late_links_seen == late_links))
		return true;

	struct span key = session_client_key(session, req->header.client_id, &storage);
	if (awaits_own_writes(req, key) || !session_join_tenant(session, key))
		return false;
	session->late_links_seen = late_links;
	return true;
}

bool dispatch_request(struct request *req, msec now)
{
	int16_t key = req->header.key;

	req->began = now;
	correlation_note_request(req);
	client_stats_note_library(req);
	if (key == API_SASL_HANDSHAKE || key == API_SASL_AUTHENTICATE ||
	    (sasl_server_is_pending(req->session) && key != API_VERSIONS))
		return sasl_server_take(req);
	if (login_awaits_cluster(req))
		return false;
	if (!login_permits(req))
		return true;
	if (home_is_needed(req)) {
		enum home_route route = home_route(req, now);

		if (route != HOME_IS_HERE)
			return route == HOME_IS_DONE;
	}
	if (key != API_VERSIONS && !join_tenant(req))
		return false;
	if (req->failed)
		return true;
	if (req->session->login.token_expires && req->session->tenant)
		tenant_unlock(req->session->tenant, &req->session->login, now);
	client_stats_note_request(req, now);
	if (key == API_PRODUCE)
		return handle_produce(req, now);
	consumer_stats_note_request(req, now);
	if (req->session->state != SESSION_OPEN)
		req->unanswered = true;
	else if (!refusals_of_route(req))
		(handlers[key] ? handlers[key] : old_request_forward)(req);
	return true;
}
