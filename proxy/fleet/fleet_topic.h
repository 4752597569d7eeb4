/* Finds the fleet's topic, and creates it if it is missing. */
#ifndef PROXY_FLEET_FLEET_TOPIC_H
#define PROXY_FLEET_FLEET_TOPIC_H

#include "protocol/messages/topics.h"
#include "proxy/cluster/broker_conn.h"

/* It divides evenly among the usual numbers of instances. */
#define NEW_TOPIC_SHARDS 48

struct fleet_topic {
	struct upstream *upstream;
	struct timer *timer; /* the owner's, which fires when there is news */
	int32_t partitions;  /* 0 until it has been seen */
	struct uuid id;
	bool is_wanted;
	struct reason trouble; /* empty if there is none */

	struct broker_conn *conn;
	struct broker_request request;
	msec next_try, complained_at;
};

/* Looks the topic up if `is_wanted` is set, and clears that once it is there. */
msec fleet_topic_step(struct fleet_topic *topic, msec now);
void fleet_topic_close(struct fleet_topic *topic);

/* The request's topic points to `room` and to constants. */
struct create_topics_request fleet_topic_creation(const struct fleet_config *fleet,
                                                  struct new_topic *room);
/* Shell commands for an administrator. `user` may be NULL. */
struct reason fleet_topic_command(const struct fleet_config *fleet);
struct reason fleet_acl_command(const struct fleet_config *fleet, const char *user);

#endif
