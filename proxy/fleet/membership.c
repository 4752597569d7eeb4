#include "proxy/fleet/membership.h"

#include "protocol/errors.h"
#include "protocol/messages/membership.h"
#include "proxy/base/log.h"
#include "proxy/fleet/fleet.h"

/* From this version on, a first request that is sent twice leaves no member behind. */
#define JOIN_GROUP_VERSION 4
#define GROUP_VERSION 1
#define PROTOCOL "shards"
/* A member hears of a rebalance only by a heartbeat, and a planned move takes two. */
#define HEARTBEAT_INTERVAL ((msec)250)
#define HEARTBEAT_INTERVAL_IN_A_MOVE ((msec)25)
#define RETRY_DELAY ((msec)250)
#define COMPLAINT_INTERVAL (10 * SECOND)

static const struct fleet_config *settings_of(const struct membership *membership)
{
	return fleet_settings(membership->fleet);
}

static struct span group_of(const struct membership *membership)
{
	return span_of(settings_of(membership)->topic);
}

static struct span id_of(const struct membership *membership)
{
	return span_of(membership->member_id ? membership->member_id : "");
}

static void set_id(struct membership *membership, struct span id)
{
	char *copy = id.len > 0 ? xspandup(id) : NULL;

	free(membership->member_id);
	membership->member_id = copy;
}

static void send_request(struct membership *membership, int16_t key, const void *body,
                         coordinator_request_done *done)
{
	struct request_header header = {.key = key,
	                                .version = key == API_JOIN_GROUP ? JOIN_GROUP_VERSION
	                                                                 : GROUP_VERSION,
	                                .client_id = span_of(OWN_CLIENT_ID)};

	membership->sent_at = clock_now();
	membership->request =
	    coordinator_request_start(&membership->fleet->setup.upstream, group_of(membership),
	                              &header, body, done, membership);
}

/* --- Failures --- */

static void complain(struct membership *membership, const char *why)
{
	msec now = clock_now();

	fail(&membership->trouble, "cannot join the group %s: %s", settings_of(membership)->topic,
	     why);
	membership->next_request = now + RETRY_DELAY;
	if (now - membership->complained_at < COMPLAINT_INTERVAL)
		return;
	membership->complained_at = now;
	log_error("the fleet %s", membership->trouble.text);
}

static struct reason explain(const struct membership *membership, int16_t error)
{
	struct reason why;

	fail(&why, "error %d (%s)", error, error_name(error));
	if (error == ERR_GROUP_AUTHORIZATION_FAILED)
		fail(&why, "%s; to allow it: %s", why.text,
		     fleet_acl_command(settings_of(membership),
		                       membership->fleet->setup.upstream.username)
		         .text);
	else if (error == ERR_INVALID_SESSION_TIMEOUT)
		fail(&why,
		     "%s; keep session.timeout within the brokers' group.min.session.timeout.ms "
		     "and group.max.session.timeout.ms",
		     why.text);
	else if (error == ERR_INCONSISTENT_GROUP_PROTOCOL)
		fail(&why, "%s; something other than oncegate uses that group", why.text);
	return why;
}

/* Ends the request. Returns whether it has succeeded. */
static bool check_response(struct membership *membership, const int16_t *error, const char *why)
{
	membership->request = NULL;
	fleet_wake(membership->fleet);
	if (!error) {
		complain(membership, why);
		return false;
	}
	membership->answered_at = clock_now();
	if (*error == ERR_NONE)
		return true;
	membership->is_synced = false;
	membership->next_request = 0;
	if (*error == ERR_UNKNOWN_MEMBER_ID && membership->member_id)
		set_id(membership, (struct span){0});
	else if (*error != ERR_REBALANCE_IN_PROGRESS && *error != ERR_ILLEGAL_GENERATION &&
	         *error != ERR_MEMBER_ID_REQUIRED)
		complain(membership, explain(membership, *error).text);
	if (*error == ERR_UNKNOWN_MEMBER_ID && !membership->was_out)
		log_warning("the fleet's coordinator has dropped this instance, which joins again");
	membership->was_out |= *error == ERR_UNKNOWN_MEMBER_ID;
	return false;
}

/* --- The leader --- */

static bool is_present(member_info_list members, const struct member_info *absent)
{
	EACH(member, members) {
		if (span_equal(member->host, absent->host) && member->port == absent->port)
			return true;
	}
	return false;
}

/* A stalled cluster drops all members, and the first to return must not take the others' shards. */
static void add_absent(struct membership *membership, member_info_list *members,
                       struct arena *arena)
{
	const struct fleet *fleet = membership->fleet;
	msec now = clock_now();

	if (membership->was_out || membership->was_unheard)
		membership->keeps_absent_until = now + settings_of(membership)->session_timeout / 3;
	for (int i = 0; now < membership->keeps_absent_until && i < fleet->map.members.count; i++) {
		if (is_present(*members, &fleet->map.members.items[i]))
			continue;
		members->items[members->count++] =
		    shard_map_member(&fleet->map, i, fleet->generation, arena);
		membership->rejoin_at = membership->keeps_absent_until;
	}
}

static void make_map(struct membership *membership, const struct join_group_response *joined,
                     struct sink *map)
{
	member_info_list members;
	struct arena arena = {0};
	struct reason why;

	must(ARRAY_RESERVE(members, 2 * FLEET_MEMBERS_MAX, &arena) ? &arena : NULL);
	EACH(member, joined->members) {
		if (members.count == FLEET_MEMBERS_MAX)
			log_error("a member of the fleet gets no shards: there are more than %d",
			          FLEET_MEMBERS_MAX);
		else if (member_info_read(member->metadata, &arena, &members.items[members.count],
		                          &why))
			members.count++;
		else
			log_error("member \"%.*s\" of the fleet's group gets no shards: %s",
			          SPAN_ARGS(member->id), why.text);
	}
	add_absent(membership, &members, &arena);
	if (members.count > 0)
		shard_map_write(members, map);
	arena_free(&arena);
}

/* --- Requests --- */

static void on_synced(void *owner, void *decoded, const char *failure)
{
	struct membership *membership = owner;
	const struct sync_group_response *response = decoded;
	struct shard_map map = {0};
	struct reason why;

	if (!check_response(membership, response ? &response->error : NULL, failure))
		return;
	membership->is_synced = true;
	if (!shard_map_read(&map, response->assignment, &why)) {
		fail(&why, "the leader's map is unusable: %s", why.text);
		complain(membership, why.text);
		shard_map_free(&map);
		return;
	}
	/* Another stall must not use up the time that absent members have to return. */
	if (membership->rejoin_at && clock_now() >= membership->rejoin_at)
		membership->rejoin_at = membership->keeps_absent_until =
		    clock_now() + settings_of(membership)->session_timeout / 3;
	membership->heard_at = membership->sent_at;
	membership->trouble = (struct reason){""};
	fleet_take_map(membership->fleet, &map, membership->generation, membership->was_out);
	membership->was_out = membership->was_unheard = false;
}

static void send_sync(struct membership *membership, const struct join_group_response *joined)
{
	struct sync_group_request request = {.group = group_of(membership),
	                                     .generation = joined->generation,
	                                     .member = id_of(membership)};
	struct sink map = {0};

	membership->rejoin_at = 0;
	if (joined->members.count > 0)
		make_map(membership, joined, &map);
	request.assignments.items =
	    xcalloc((size_t)joined->members.count + 1, sizeof(struct member_assignment));
	EACH(member, joined->members)
		request.assignments.items[request.assignments.count++] =
		    (struct member_assignment){member->id, map.len ? sink_span(&map) : span_of("")};
	send_request(membership, API_SYNC_GROUP, &request, on_synced);
	free(request.assignments.items);
	sink_free(&map);
}

static void on_joined(void *owner, void *decoded, const char *failure)
{
	struct membership *membership = owner;
	const struct join_group_response *response = decoded;

	if (response && (!response->error || response->error == ERR_MEMBER_ID_REQUIRED))
		set_id(membership, response->member);
	if (!check_response(membership, response ? &response->error : NULL, failure) ||
	    membership->is_leaving)
		return;
	membership->generation = response->generation;
	send_sync(membership, response);
}

static void send_join(struct membership *membership)
{
	int32_t shards[SHARDS_MAX], timeout = (int32_t)settings_of(membership)->session_timeout;
	struct member_info info = fleet_own_info(membership->fleet, shards);
	struct sink metadata = {0};

	EACH(shard, membership->fleet->shards)
		shard->is_listed = shard->role != SHARD_ELSEWHERE;
	fleet_message_write(&member_info_schema, &info, &metadata);
	membership->wants_join = membership->is_synced = false;
	send_request(
	    membership, API_JOIN_GROUP,
	    &(struct join_group_request){
	        .group = group_of(membership),
	        .session_timeout_ms = timeout,
	        .rebalance_timeout_ms = timeout,
	        .member = id_of(membership),
	        .protocol_type = span_of(FLEET_PROTOCOL_TYPE),
	        .protocols = {&(struct group_protocol){span_of(PROTOCOL), sink_span(&metadata)},
	                      1}},
	    on_joined);
	sink_free(&metadata);
}

/* Without a usable map, a heartbeat proves nothing about the shards. */
static void on_heartbeat(void *owner, void *decoded, const char *failure)
{
	struct membership *membership = owner;
	const struct heartbeat_response *response = decoded;
	bool is_member =
	    response && (!response->error || response->error == ERR_REBALANCE_IN_PROGRESS);

	if (is_member)
		membership->was_unheard =
		    clock_now() - membership->heard_at >= settings_of(membership)->session_timeout;
	if (is_member && membership->fleet->generation == membership->generation) {
		membership->heard_at = membership->sent_at;
		membership->trouble = (struct reason){""};
	}
	check_response(membership, response ? &response->error : NULL, failure);
}

static void send_heartbeat(struct membership *membership)
{
	send_request(membership, API_HEARTBEAT,
	             &(struct heartbeat_request){.group = group_of(membership),
	                                         .generation = membership->generation,
	                                         .member = id_of(membership)},
	             on_heartbeat);
}

static void on_left(void *owner, void *decoded, const char *failure)
{
	struct membership *membership = owner;

	membership->request = NULL;
	set_id(membership, (struct span){0});
}

msec membership_step(struct membership *membership, bool expects_change, msec now)
{
	msec interval = expects_change ? HEARTBEAT_INTERVAL_IN_A_MOVE : HEARTBEAT_INTERVAL;
	msec due = membership->next_request;

	if (membership->request || membership->is_leaving)
		return NEVER;
	membership->wants_join |= membership->rejoin_at && now >= membership->rejoin_at;
	if (membership->is_synced && !membership->wants_join)
		due = MAX(due, membership->sent_at +
		                   MIN(interval, settings_of(membership)->session_timeout / 4));
	if (now < due)
		return due;
	(membership->is_synced && !membership->wants_join ? send_heartbeat : send_join)(membership);
	return NEVER;
}

void membership_rejoin(struct membership *membership)
{
	membership->wants_join = true;
	fleet_wake(membership->fleet);
}

bool membership_leave(struct membership *membership)
{
	membership->is_leaving = true;
	if (membership->member_id && !membership->request)
		send_request(membership, API_LEAVE_GROUP,
		             &(struct leave_group_request){.group = group_of(membership),
		                                           .member = id_of(membership)},
		             on_left);
	return !membership->member_id;
}

void membership_free(struct membership *membership)
{
	coordinator_request_cancel(membership->request);
	free(membership->member_id);
}
