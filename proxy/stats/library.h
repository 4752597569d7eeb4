/* Which client library a connection comes from, and what that does to a retry's timestamp. */
#ifndef PROXY_STATS_LIBRARY_H
#define PROXY_STATS_LIBRARY_H

#include "protocol/api.h"
#include "protocol/messages/produce.h"

/* Unknown when zeroed. Longer names and versions are cut off. */
struct library {
	char name[32], version[28];
	bool is_stated; /* by the client; if not, the name is a guess from its first write */
};

enum timestamps {
	TIMESTAMPS_UNKNOWN,
	TIMESTAMPS_KEPT,    /* a retry has its original's */
	TIMESTAMPS_RENEWED, /* a retry gets a new one */
	TIMESTAMPS_WHOLE_SECONDS,
	TIMESTAMPS_UNUSABLE, /* missing, or far from the clock */
};

/* Whether the timestamp rule is known to miss such a client's retries. */
static inline bool timestamps_are_weak(enum timestamps timestamps)
{
	return timestamps != TIMESTAMPS_KEPT && timestamps != TIMESTAMPS_UNKNOWN;
}

void library_state(struct library *library, struct span name, struct span version);
/* `api_versions` is the version of the connection's last ApiVersions request, or -1. */
void library_guess(struct library *library, const struct request_header *header,
                   const struct produce_request *request, int16_t api_versions);
bool library_equal(const struct library *a, const struct library *b);
enum timestamps library_timestamps(const struct library *library);
/* Whether it retries on the connection on which a request has timed out. */
bool library_keeps_connection(const struct library *library);
/* Whether it has several connections to a broker, and retries on one that is open. */
bool library_pools_connections(const struct library *library);
/* Whether some library gives that client.id to every producer that has not been given one. */
bool library_has_default_id(struct span client_id);

#endif
