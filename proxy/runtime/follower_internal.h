/* What the files that make up the follower need of each other. */
#ifndef PROXY_RUNTIME_FOLLOWER_INTERNAL_H
#define PROXY_RUNTIME_FOLLOWER_INTERNAL_H

#include "proxy/base/table.h"
#include "proxy/cluster/broker_conn.h"
#include "proxy/core/ids/followed_partition.h"
#include "proxy/runtime/follower.h"

/* The first version of Fetch with topic IDs. */
#define FETCH_BY_ID 13

struct partition_reader {
	struct followed_partition log;
	struct followed_topic *topic;
	msec not_before;
	msec wanted_at;    /* since when it has had to be read to its end; or 0 */
	msec progress_at;  /* when a Fetch last succeeded */
	uint64_t answered; /* the ticket of that Fetch */
	int16_t error;     /* of its last request that failed since then */
	bool is_behind;

	struct leader_request *request; /* that it is part of; or NULL */
	int64_t argument;               /* the timestamp or offset in that */
	struct follow_attempt attempt;
	uint64_t conn_serial; /* of the connection that it has last used */
	struct partition_reader *prev, *next;
};

struct followed_topic {
	struct follower *follower;
	const struct topic_config *rules;
	struct uuid id;
	uint64_t seed; /* 0 while the topic is not known to exist */
	ARRAY_OF(struct partition_reader *) partitions;
	struct topic_progress published;

	uint64_t ticket;
	msec began_at; /* when it last began to be read anew */
	msec due, described_at, demanded_at;
	msec denied_at, left_out_at; /* 0 if that never happened */
	bool has_news, is_truncated;

	enum filter_state filter;
	msec policy_at; /* when its cleanup.policy was last given or refused */

	UT_hash_handle hh;
	char name[];
};

struct follower_admin {
	struct broker_conn *conn;
	struct broker_request request;
	bool in_flight;
	bool wants_topics, wants_policies;
	msec not_before;
};

struct follower {
	struct follower_setup setup;
	pthread_t thread;
	struct loop loop;
	struct timer timer;
	struct upstream upstream;
	const struct config *config; /* it has a reference on this one */
	msec started_at;

	struct followed_topic *topics;
	struct follower_conn *conns;
	uint64_t conns_opened;
	struct follower_admin admin;

	atomic_bool is_ready;
	_Atomic msec behind_at, unfiltered_at; /* when that was last seen */
};

/* --- followed_topic.c --- */

struct followed_topic *followed_topic_find(const struct follower *follower, struct span name);
/* NULL if the settings do not have it followed, or there are too many. */
struct followed_topic *followed_topic_get(struct follower *follower, const char *name, msec now);
void followed_topic_free(struct followed_topic *topic);
/* Whether it can be fetched by its ID. By name, a new topic would pass for more of the old one. */
bool followed_topic_has_id(const struct followed_topic *topic);
/* Has it looked at in the follower's next step. */
void followed_topic_wake(struct followed_topic *topic);
/* Gathers its next requests and publishes its progress. False if it is no longer to be followed. */
MUST_CHECK bool followed_topic_step(struct followed_topic *topic, msec now);
/* `error` is that of the partition's answer, or of its connection. */
void followed_topic_take_result(struct partition_reader *reader, enum follow_result result,
                                int16_t error, msec now);
/* `policy` is null if it cannot be had, for the reason `error`. */
void followed_topic_take_policy(struct followed_topic *topic, struct span policy, int16_t error,
                                msec now);

/* --- follower_conn.c --- */

/* Adds the partition to the leader's next request. False if one of that kind is still open. */
MUST_CHECK bool follower_conns_gather(struct partition_reader *reader, int32_t leader, msec now);
void follower_conns_send(struct follower *follower);
/* Takes the partition out of its request, if it is in one. */
void follower_conns_withdraw(struct partition_reader *reader);
void follower_conns_close(struct follower *follower);

/* --- follower_admin.c --- */

/* Asks for the list of topics, or for their policies, if that is wanted. */
void follower_admin_step(struct follower *follower, msec now);

#endif
