/* What a broker speaks, and the choice of a version for a request that the proxy has made. */
#ifndef PROXY_CLUSTER_VERSIONS_H
#define PROXY_CLUSTER_VERSIONS_H

#include "protocol/api.h"
#include "protocol/messages/discovery.h"
#include "proxy/base/util.h"

/* By API key. A maximum of -1 means not at all. */
struct versions {
	struct {
		int16_t min, max;
	} api[API_KEY_COUNT];
};

void versions_read(struct versions *versions, const struct api_versions_response *response);

void versions_intersect(struct versions *versions, const struct versions *other);

/* The version nearest to `preferred` that both sides speak. Or -1, and sets `why`. */
int16_t versions_choose(const struct versions *versions, int16_t key, int16_t preferred,
                        struct reason *why);

/* Encodes a request again, at `version`. Fails if that lacks a field on which it depends. */
MUST_CHECK bool versions_translate(struct span frame, int16_t version, struct sink *out,
                                   struct reason *why);

#endif
