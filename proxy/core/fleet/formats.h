/*
 * What a fleet's instances tell each other. Each message begins with its writer's version, and the
 * oldest version that can read it. A later version may add fields at the end, which earlier ones
 * ignore.
 */
#ifndef PROXY_CORE_FLEET_FORMATS_H
#define PROXY_CORE_FLEET_FORMATS_H

#include "protocol/schema.h"
#include "proxy/base/util.h"

/* The newest version of any message. */
#define FLEET_VERSION 2
#define SHARDS_MAX 1024
#define NO_MEMBER (-1)

/* A record of the fleet's topic. See claims.h. */
struct claim {
	struct uuid client; /* a hash of its key */
	int64_t term;       /* a random number */
	int64_t previous;   /* the offset of the client's claim before this one, or -1 */
	int32_t generation; /* of the fleet's group, as the writer knew it */
	int64_t producer_id;
	int16_t first_epoch, end_epoch;
	int64_t
	    settled_until; /* no retry is due for a record with this timestamp, or an older one */
	bool expects_no_retry; /* nor for any other */
};

/* A member's metadata in its JoinGroup request. */
struct member_info {
	int64_t instance; /* a random number for each process */
	struct span host;
	int32_t port, admin_port;
	struct span release;
	int64_t secret, settings; /* hashes */
	bool draining;
	int32_t shard_count;
	int32_t generation; /* of its last map; 0 if it has had none */
	ARRAY_OF(int32_t) shards;
};

/* Both are indexes of members, or NO_MEMBER. They differ while the shard is to move. */
struct shard_place {
	int16_t home, next;
};

/* The assignment, which is the same for all members. Each of those is a member_info. */
struct encoded_map {
	ARRAY_OF(struct span) members;
	ARRAY_OF(struct shard_place) shards;
};

/* The first frame of a relayed connection. It says what the client has established so far. */
struct hello {
	struct span listener;
	int32_t broker;
	struct uuid ip, local_ip;
	int32_t port;
	int64_t age_ms;
	/* Both with sasl.passthrough, or the first alone for a [user]. Version 1 refuses that. */
	struct span user, password;
	int64_t login_age_ms;
	bool counts_on;
	int32_t first_correlation_id;
	int64_t home;                         /* the instance that it is meant for */
	int64_t token_lifetime_ms;            /* not 0 if `password` is an OAUTHBEARER message */
	struct span library, library_version; /* empty unless the client has stated them */
	int16_t api_versions;                 /* as in client_stats */
};

/* Stands in the place of a hello, and asks whether the instance is still a member. */
struct inquiry_message {
	struct span listener; /* null, which that of a hello never is */
	int64_t instance;
	int32_t generation; /* of its last map */
};

/* The home sends these as frames of one byte, which no answer is. */
enum relay_signal {
	RELAY_ACCEPTED = 1,
	RELAY_MOVED = 2,       /* the client's shard is not here, or is about to leave */
	RELAY_MISDIRECTED = 3, /* the hello was meant for another instance */
	RELAY_DROPPED = 4,     /* a later map lacks the instance that has inquired */
};

extern const struct schema claim_schema, member_info_schema, encoded_map_schema, hello_schema,
    inquiry_schema;

void fleet_message_write(const struct schema *schema, const void *message, struct sink *out);
/* The message points into `bytes` and `arena`. */
MUST_CHECK bool fleet_message_read(const struct schema *schema, struct span bytes,
                                   struct arena *arena, void *message, struct reason *why);

#endif
