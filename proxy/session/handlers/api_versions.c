#include "proxy/session/handlers/api_versions.h"

#include "protocol/errors.h"
#include "protocol/messages/offsets.h"
#include "proxy/session/session.h"

/* A gate knows its inputs by name, and later versions have only their IDs. */
static int16_t highest_offered(const struct proxy *proxy, int16_t key)
{
	if (proxy->has_links && key == API_FETCH)
		return LAST_FETCH_WITH_NAMES;
	if (proxy->has_links && (key == API_OFFSET_COMMIT || key == API_OFFSET_FETCH))
		return LAST_OFFSETS_WITH_NAMES;
	return api_find(key)->max_version;
}

/* SASL ends at the proxy, so it is offered whatever the broker says. */
static struct api_range range_for(const struct session *session, const struct versions *broker,
                                  int16_t key)
{
	struct api_range range = {key, broker->api[key].min, broker->api[key].max};
	int16_t highest = highest_offered(session_proxy(session), key);

	if (key == API_SASL_HANDSHAKE || key == API_SASL_AUTHENTICATE)
		return (struct api_range){
		    key, 0, (int16_t)(session->listener->protocol & USES_SASL ? highest : -1)};
	if (range.min <= api_find(key)->modern_since)
		range.min = 0;
	if (range.max > highest || key == API_VERSIONS)
		range.max = highest;
	return range;
}

static void list_apis(const struct session *session, const struct versions *broker,
                      struct api_versions_response *response)
{
	for (int key = 0; key < API_KEY_COUNT; key++) {
		const struct api *api = api_find((int16_t)key);

		if (!api ||
		    listener_latest(session_config(session), session->listener)->denied.has[key] ||
		    (api->route == TO_NOWHERE && session_is_single(session)))
			continue;

		struct api_range range = range_for(session, broker, (int16_t)key);
		if (range.min <= range.max)
			response->apis.items[response->apis.count++] = range;
	}
}

void handle_api_versions(struct request *req)
{
	const struct session *session = req->session;
	struct api_range ranges[API_KEY_COUNT];
	struct api_versions_response response = {.apis.items = ranges};
	struct sink features = {0}, fewer = {0};
	struct versions broker;

	brokers_versions(&session->principal->brokers, session->broker, &broker, &features);
	if (session_is_single(session))
		brokers_common_versions(&session->principal->brokers, &broker);
	list_apis(session, &broker, &response);
	if (req->header.version == 3)
		features_for_version_3(sink_span(&features), &fewer);
	response.features = sink_span(req->header.version == 3 ? &fewer : &features);
	/* A newer client reads this in version 0, and asks again at the highest that it lists. */
	if (req->header.version < 0 || req->header.version > api_find(API_VERSIONS)->max_version) {
		req->header.version = 0;
		response.error = ERR_UNSUPPORTED_VERSION;
	}
	request_answer(req, &response);
	sink_free(&features);
	sink_free(&fewer);
}
