#include "proxy/cluster/versions.h"

void versions_read(struct versions *versions, const struct api_versions_response *response)
{
	memset(versions, -1, sizeof(*versions));
	EACH(range, response->apis) {
		if (api_find(range->key)) {
			versions->api[range->key].min = range->min;
			versions->api[range->key].max = range->max;
		}
	}
}

void versions_intersect(struct versions *versions, const struct versions *other)
{
	for (int key = 0; key < API_KEY_COUNT; key++) {
		versions->api[key].min = (int16_t)MAX(versions->api[key].min, other->api[key].min);
		versions->api[key].max = (int16_t)MIN(versions->api[key].max, other->api[key].max);
	}
}

/*
 * Kafka 4 lists Produce from version 0, and refuses those below 3. After SaslHandshake 0, tokens
 * would have to be sent without a header.
 */
static int16_t lowest_sent(int16_t key)
{
	return (int16_t)(key == API_SASL_HANDSHAKE ? 1 : api_find(key)->modern_since);
}

int16_t versions_choose(const struct versions *versions, int16_t key, int16_t preferred,
                        struct reason *why)
{
	const struct api *api = api_find(key);
	int min = versions->api[key].min, max = versions->api[key].max;
	int lowest = MAX(min, lowest_sent(key)), highest = MIN(max, api->max_version);

	if (lowest <= highest)
		return (int16_t)MIN(MAX(preferred, lowest), highest);
	if (max < 0)
		fail(why, "it has no version in common with oncegate: it offers no %s", api->name);
	else
		fail(why,
		     "it has no version in common with oncegate: it offers %s v%d to v%d, and "
		     "oncegate sends v%d to v%d",
		     api->name, min, max, lowest_sent(key), api->max_version);
	return -1;
}

static bool write_at(struct request_header header, const void *request, int16_t version,
                     struct sink *out, struct reason *why)
{
	const struct api *api = api_find(header.key);
	const char *lost = schema_lost_field(api->request, request, header.version, version);

	if (lost)
		return fail(why,
		            "the nearest version that it offers, %s v%d, lacks the field \"%s\" of "
		            "v%d, which the request needs",
		            api->name, version, lost, header.version);
	header.version = version;
	request_write(&header, request, out, NULL);
	return !out->failed || fail(why, "out of memory");
}

bool versions_translate(struct span frame, int16_t version, struct sink *out, struct reason *why)
{
	struct cursor in = cursor_over(frame);
	struct request_header header;
	struct arena arena = {0};

	request_header_read(&in, &header);

	void *request = must(arena_alloc(&arena, 1, api_find(header.key)->request->size));
	bool ok = request_read(header.key, header.version, &in, &arena, request)
	              ? write_at(header, request, version, out, why)
	              : fail(why, "cannot translate a request: %s", in.error);
	arena_free(&arena);
	return ok;
}
