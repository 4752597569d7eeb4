#include "proxy/session/handlers/refusals.h"

#include "protocol/errors.h"
#include "protocol/split.h"
#include "proxy/base/log.h"
#include "proxy/session/session.h"

#define USE_PORTS "use a listener with routing = ports or sni"
#define NEEDS_BROKER "it needs a real broker, and oncegate poses as the only one here; " USE_PORTS
#define SHARE_NEEDS_BROKERS "a share group needs a session with each broker; " USE_PORTS
#define SHARE_NEEDS_SETTING                                                                        \
	"oncegate cannot hide aborted records from a share group; use a listener without "         \
	"isolation.level, and set the group's share.isolation.level"

static void log_refusal(const struct request *req, const char *why)
{
	log_warning("%s: its %s request is refused: %s", session_format(req->session).text,
	            api_find(req->header.key)->name, why);
}

static void refuse(struct request *req, const char *why)
{
	const struct api *api = api_find(req->header.key);
	struct split_form form = {api->response, req->header.version};
	void *response = api->response ? arena_alloc(&req->arena, 1, api->response->size) : NULL;

	if (!response || !split_error_of(form, response)) {
		request_fail(req, "its %s request is refused: %s", api->name, why);
		return;
	}
	log_refusal(req, why);
	*split_error_of(form, response) = ERR_INVALID_REQUEST;
	if (split_error_message_of(form, response))
		*split_error_message_of(form, response) = span_of(why);
	request_answer(req, response);
}

bool refusals_of_route(struct request *req)
{
	enum api_route route = api_find(req->header.key)->route;

	if (!session_is_single(req->session) || (route != TO_NAMED_BROKER && route != TO_NOWHERE))
		return false;
	refuse(req, NEEDS_BROKER);
	return true;
}

/* --- Share groups --- */

bool refusals_of_share_group(struct request *req)
{
	if (session_is_single(req->session))
		refuse(req, SHARE_NEEDS_BROKERS);
	else if (req->session->listener->isolation == READ_COMMITTED)
		refuse(req, SHARE_NEEDS_SETTING);
	return req->answer || req->failed;
}

void handle_share_heartbeat(struct request *req)
{
	if (!refusals_of_share_group(req))
		forward_as_is(req, NULL);
}

/* --- Brokers' settings --- */

/* Without a name, the resource is the default for all brokers. */
static bool names_broker(const struct request *req, int8_t type, struct span name)
{
	return session_is_single(req->session) && name.len > 0 &&
	       (type == RESOURCE_BROKER || type == RESOURCE_BROKER_LOGGER);
}

void refusals_of_broker_configs(const struct request *req,
                                struct describe_configs_response *response)
{
	EACH(resource, response->resources) {
		if (!names_broker(req, resource->type, resource->name))
			continue;
		log_refusal(req, NEEDS_BROKER);
		resource->error = ERR_INVALID_REQUEST;
		resource->error_message = span_of(NEEDS_BROKER);
		resource->entries.count = 0;
	}
}

void handle_alter_configs(struct request *req)
{
	struct alter_configs *request =
	    session_is_single(req->session) ? request_decode(req) : NULL;
	bool is_refused = false;

	for (int32_t i = 0; request && i < request->resources.count; i++) {
		struct altered_resource *resource = &request->resources.items[i];

		is_refused |= names_broker(req, resource->type, resource->name);
		resource->error = ERR_INVALID_REQUEST;
		resource->error_message = span_of(NEEDS_BROKER);
	}
	if (is_refused) {
		log_refusal(req, NEEDS_BROKER);
		request_answer(req, request);
	} else if (!req->failed) {
		forward_as_is(req, NULL);
	}
}
