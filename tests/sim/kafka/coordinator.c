/* Groups and their members. */
#include "tests/sim/kafka/coordinator.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>
#include <utlist.h>

#define FIRST_JOIN_WITH_ID_REQUIRED 4
#define FIRST_JOIN_WITH_NULL_PROTOCOL 7
#define FIRST_JOIN_WITH_SKIP 9
#define FIRST_LEAVE_WITH_MEMBERS 3
#define MEMBER_ID_SIZE 24

struct kafka_coordinator coordinator;

struct span coordinator_copy(struct span bytes)
{
	if (bytes.data)
		bytes.data = memcpy(world_malloc(bytes.len), bytes.data, bytes.len);
	return bytes;
}

int16_t coordinator_error(const struct kafka_request *request)
{
	return request->broker->id != coordinator.broker ||
	               engine.now < coordinator.unavailable_until
	           ? ERR_NOT_COORDINATOR
	           : ERR_NONE;
}

/* --- Groups and members --- */

struct kafka_group *coordinator_find_group(struct span name)
{
	struct kafka_group *group = coordinator.groups;

	while (group && !span_equal(group->name, name))
		group = group->next;
	return group;
}

struct kafka_group *coordinator_get_group(struct span name)
{
	struct kafka_group *group = coordinator_find_group(name);

	if (group)
		return group;
	group = world_alloc(sizeof(*group));
	*group = (struct kafka_group){
	    .name = coordinator_copy(name), .rebalance_ends = NEVER, .check_at = NEVER};
	LL_PREPEND(coordinator.groups, group);
	return group;
}

static struct kafka_member *find_member(struct kafka_member *member, struct span id)
{
	while (member && !span_equal(member->id, id))
		member = member->next;
	return member;
}

static struct kafka_member *find_static_member(const struct kafka_group *group,
                                               struct span instance)
{
	struct kafka_member *member = instance.data ? group->members : NULL;

	while (member && !(member->instance.data && span_equal(member->instance, instance)))
		member = member->next;
	return member;
}

static struct kafka_member *identify(const struct kafka_group *group, struct span id,
                                     struct span instance, int16_t *error)
{
	struct kafka_member *member = !group          ? NULL
	                              : instance.data ? find_static_member(group, instance)
	                                              : find_member(group->members, id);

	if (member && span_equal(member->id, id))
		return member;
	*error = member ? ERR_FENCED_INSTANCE_ID : ERR_UNKNOWN_MEMBER_ID;
	return NULL;
}

struct kafka_member *coordinator_check_member(const struct kafka_group *group, struct span id,
                                              struct span instance, int32_t generation,
                                              int16_t *error)
{
	struct kafka_member *member = identify(group, id, instance, error);

	if (!member || generation == group->generation)
		return member;
	*error = ERR_ILLEGAL_GENERATION;
	return NULL;
}

static struct span new_member_id(void)
{
	char *id = world_alloc(MEMBER_ID_SIZE);

	snprintf(id, MEMBER_ID_SIZE, "member-%d", ++coordinator.members_made);
	return span_of(id);
}

/* --- Protocols --- */

static const struct group_protocol *protocol_of(const struct kafka_member *member, struct span name)
{
	EACH(protocol, member->protocols) {
		if (span_equal(protocol->name, name))
			return protocol;
	}
	return NULL;
}

static bool all_support(const struct kafka_group *group, struct span protocol)
{
	const struct kafka_member *member = group->members;

	while (member && protocol_of(member, protocol))
		member = member->next;
	return !member;
}

static bool may_join_with(const struct kafka_group *group, const struct join_group_request *asked)
{
	if (asked->protocol_type.len == 0 ||
	    (group->members && !span_equal(group->protocol_type, asked->protocol_type)))
		return false;
	EACH(protocol, asked->protocols) {
		if (all_support(group, protocol->name))
			return true;
	}
	return false;
}

/* Kafka takes a vote, which comes to the same while the members have one order of preference. */
static struct span choose_protocol(const struct kafka_group *group)
{
	const struct group_protocol *protocol = group->leader->protocols.items;

	while (!all_support(group, protocol->name))
		protocol++;
	return protocol->name;
}

/* Returns whether its protocols have changed. */
static bool update_member(struct kafka_member *member, const struct join_group_request *asked)
{
	const struct group_protocol *old = member->protocols.items;
	bool changed = member->protocols.count != asked->protocols.count;

	member->session_timeout = asked->session_timeout_ms;
	member->rebalance_timeout = asked->rebalance_timeout_ms;
	member->heard_at = engine.now;
	member->protocols.items = world_alloc((size_t)asked->protocols.count * sizeof(*old));
	member->protocols.count = 0;
	EACH(protocol, asked->protocols) {
		int i = member->protocols.count;

		changed = changed || !span_equal(old[i].name, protocol->name) ||
		          !span_equal(old[i].metadata, protocol->metadata);
		APPEND(member->protocols) = (struct group_protocol){
		    coordinator_copy(protocol->name), coordinator_copy(protocol->metadata)};
	}
	return changed;
}

/* --- Answers that wait --- */

static void refuse_join(struct kafka_request *request, int16_t error, struct span id)
{
	struct join_group_response response = {.error = error, .generation = -1, .member = id};

	if (request->header.version < FIRST_JOIN_WITH_NULL_PROTOCOL)
		response.protocol = span_of("");
	kafka_answer(request, &response);
}

static void refuse_waiting(struct kafka_member *member, int16_t error)
{
	if (member->join)
		refuse_join(member->join, error, member->id);
	if (member->sync)
		kafka_answer(member->sync, &(struct sync_group_response){.error = error});
	if (member->join || member->sync)
		member->heard_at = engine.now;
	member->join = member->sync = NULL;
}

/* Only the member that is named as the leader is told of the others. */
static void answer_join(const struct kafka_group *group, struct kafka_member *member,
                        struct span leader)
{
	struct join_group_response response = {.generation = group->generation,
	                                       .protocol_type = group->protocol_type,
	                                       .protocol = group->protocol,
	                                       .leader = leader,
	                                       .member = member->id};
	const struct kafka_member *other;
	int count;

	LL_COUNT(group->members, other, count);
	KAFKA_RESERVE(response.members, count, member->join);
	for (other = span_equal(leader, member->id) ? group->members : NULL; other;
	     other = other->next)
		APPEND(response.members) = (struct joined_member){
		    other->id, other->instance, protocol_of(other, group->protocol)->metadata};
	response.skip_assignment = group->state == GROUP_STABLE && response.members.count > 0;
	kafka_answer(member->join, &response);
	member->join = NULL;
	member->heard_at = engine.now;
}

static void answer_sync(const struct kafka_group *group, struct kafka_member *member)
{
	kafka_answer(member->sync,
	             &(struct sync_group_response){.protocol_type = group->protocol_type,
	                                           .protocol = group->protocol,
	                                           .assignment = member->assignment});
	member->sync = NULL;
	member->heard_at = engine.now;
}

/* --- Rebalances --- */

static void restart_rebalance_timer(struct kafka_group *group)
{
	group->rebalance_ends = engine.now;
	for (const struct kafka_member *member = group->members; member; member = member->next)
		group->rebalance_ends =
		    MAX(group->rebalance_ends, engine.now + member->rebalance_timeout);
}

static void prepare_rebalance(struct kafka_group *group)
{
	if (group->state == GROUP_PREPARING_REBALANCE)
		return;
	for (struct kafka_member *member = group->members; member; member = member->next) {
		if (member->sync)
			refuse_waiting(member, ERR_REBALANCE_IN_PROGRESS);
		member->owes_sync = false;
	}
	group->state = GROUP_PREPARING_REBALANCE;
	restart_rebalance_timer(group);
}

static void remove_member(struct kafka_group *group, struct kafka_member *member)
{
	trace("%.*s is out of its group", SPAN_ARGS(member->id));
	refuse_waiting(member, ERR_UNKNOWN_MEMBER_ID);
	LL_DELETE(group->members, member);
	if (group->leader == member)
		group->leader = group->members;
	prepare_rebalance(group);
}

/* A static member keeps its place even if it has not rejoined, but it cannot lead. */
static void complete_joins(struct kafka_group *group)
{
	struct kafka_member *member;

	LL_FOREACH(group->members, member) {
		if (!group->leader->join)
			group->leader = member;
	}
	restart_rebalance_timer(group);
	if (group->members && !group->leader->join)
		return;
	group->generation++;
	group->state = group->members ? GROUP_COMPLETING_REBALANCE : GROUP_EMPTY;
	trace("generation %d begins", group->generation);
	if (group->members)
		group->protocol = choose_protocol(group);
	LL_FOREACH(group->members, member) {
		member->assignment = (struct span){0};
		member->owes_sync = true;
		member->heard_at = engine.now;
		if (member->join)
			answer_join(group, member, group->leader->id);
	}
}

static bool all_have_joined(const struct kafka_group *group)
{
	const struct kafka_member *member = group->members;

	while (member && member->join)
		member = member->next;
	return !member && !group->pending;
}

static msec session_end(const struct kafka_member *member)
{
	return member->join || member->sync
	           ? NEVER
	           : MAX(member->heard_at, coordinator.unavailable_until) + member->session_timeout;
}

static bool holds_up_rebalance(const struct kafka_group *group, const struct kafka_member *member)
{
	return group->state == GROUP_PREPARING_REBALANCE ? !member->join && !member->instance.data
	                                                 : member->owes_sync;
}

static void expire_members(struct kafka_group *group)
{
	struct kafka_member *member, *next;

	LL_FOREACH_SAFE(group->pending, member, next) {
		if (engine.now >= session_end(member))
			LL_DELETE(group->pending, member);
	}
	LL_FOREACH(group->members, member) {
		if (engine.now >= group->rebalance_ends && holds_up_rebalance(group, member))
			member->session_timeout = 0;
	}
	LL_FOREACH_SAFE(group->members, member, next) {
		if (engine.now >= session_end(member))
			remove_member(group, member);
	}
}

static void on_check_due(void *argument);

/* Does all that is due, after a request or a timeout. */
static void advance(struct kafka_group *group)
{
	const struct kafka_member *member;

	expire_members(group);
	if (group->state == GROUP_PREPARING_REBALANCE &&
	    (all_have_joined(group) || engine.now >= group->rebalance_ends))
		complete_joins(group);
	if (engine.now >= group->rebalance_ends)
		group->rebalance_ends = NEVER;

	msec due = group->rebalance_ends;

	LL_FOREACH(group->members, member)
		due = MIN(due, session_end(member));
	LL_FOREACH(group->pending, member)
		due = MIN(due, session_end(member));
	if (due < group->check_at)
		schedule(group->check_at = due, on_check_due, group);
}

static void on_check_due(void *argument)
{
	struct kafka_group *group = argument;

	if (group->check_at != engine.now)
		return;
	group->check_at = NEVER;
	advance(group);
}

void coordinator_fail_until(msec end)
{
	coordinator.unavailable_until = MAX(coordinator.unavailable_until, end);
	for (struct kafka_group *group = coordinator.groups; group; group = group->next) {
		for (struct kafka_member *member = group->members; member; member = member->next)
			refuse_waiting(member, ERR_NOT_COORDINATOR);
		if (group->rebalance_ends != NEVER)
			group->rebalance_ends += MAX(end - engine.now, 0);
		advance(group);
	}
}

/* --- JoinGroup --- */

static struct kafka_member *member_new(const struct join_group_request *asked)
{
	struct kafka_member *member = world_alloc(sizeof(*member));

	member->id = new_member_id();
	member->instance = coordinator_copy(asked->instance);
	update_member(member, asked);
	return member;
}

static void add_member(struct kafka_group *group, struct kafka_member *member,
                       struct kafka_request *request)
{
	const struct join_group_request *asked = request->decoded;

	if (!group->members) {
		group->leader = member;
		group->protocol_type = coordinator_copy(asked->protocol_type);
	}
	update_member(member, asked);
	LL_APPEND(group->members, member);
	prepare_rebalance(group);
	member->join = request;
}

/* Before version 9, a leader that returns is told of its old ID, so that it assigns nothing. */
static void replace_static_member(struct kafka_group *group, struct kafka_member *member,
                                  struct kafka_request *request)
{
	assert(group->leader);

	struct span old_leader = group->leader->id;

	refuse_waiting(member, ERR_FENCED_INSTANCE_ID);
	member->id = new_member_id();
	update_member(member, request->decoded);
	member->join = request;
	if (group->state != GROUP_STABLE || !span_equal(choose_protocol(group), group->protocol))
		prepare_rebalance(group);
	else
		answer_join(group, member,
		            request->header.version >= FIRST_JOIN_WITH_SKIP ? group->leader->id
		                                                            : old_leader);
}

static void join_without_id(struct kafka_group *group, struct kafka_request *request)
{
	const struct join_group_request *asked = request->decoded;
	struct kafka_member *member = find_static_member(group, asked->instance);

	if (member) {
		replace_static_member(group, member, request);
	} else if (asked->instance.data || request->header.version < FIRST_JOIN_WITH_ID_REQUIRED) {
		add_member(group, member_new(asked), request);
	} else {
		member = member_new(asked);
		LL_PREPEND(group->pending, member);
		refuse_join(request, KAFKA_MEMBER_ID_REQUIRED, member->id);
	}
}

/* A member that asks for nothing new is told the present generation, unless it leads. */
static void rejoin(struct kafka_group *group, struct kafka_member *member,
                   struct kafka_request *request)
{
	if (update_member(member, request->decoded) ||
	    (group->state == GROUP_STABLE && member == group->leader))
		prepare_rebalance(group);
	if (member->join)
		refuse_waiting(member, ERR_REBALANCE_IN_PROGRESS);
	member->join = request;
	if (group->state != GROUP_PREPARING_REBALANCE)
		answer_join(group, member, group->leader->id);
}

static void join_with_id(struct kafka_group *group, struct kafka_request *request)
{
	const struct join_group_request *asked = request->decoded;
	struct kafka_member *member = find_member(group->pending, asked->member);
	int16_t error;

	if (member) {
		LL_DELETE(group->pending, member);
		add_member(group, member, request);
	} else if ((member = identify(group, asked->member, asked->instance, &error))) {
		rejoin(group, member, request);
	} else {
		refuse_join(request, error, asked->member);
	}
}

static int16_t check_join(const struct kafka_request *request)
{
	const struct join_group_request *asked = request->decoded;

	if (asked->group.len == 0)
		return KAFKA_INVALID_GROUP_ID;
	if (asked->session_timeout_ms < coordinator.min_session_timeout ||
	    asked->session_timeout_ms > coordinator.max_session_timeout)
		return KAFKA_INVALID_SESSION_TIMEOUT;
	if (coordinator_error(request))
		return coordinator_error(request);
	if (asked->member.len > 0 && !coordinator_find_group(asked->group))
		return ERR_UNKNOWN_MEMBER_ID;
	return may_join_with(coordinator_get_group(asked->group), asked)
	           ? ERR_NONE
	           : ERR_INCONSISTENT_GROUP_PROTOCOL;
}

static void handle_join_group(struct kafka_request *request)
{
	const struct join_group_request *asked = request->decoded;
	int16_t error = check_join(request);

	if (error) {
		refuse_join(request, error, asked->member);
		return;
	}

	struct kafka_group *group = coordinator_get_group(asked->group);

	(asked->member.len > 0 ? join_with_id : join_without_id)(group, request);
	advance(group);
}

/* --- SyncGroup, Heartbeat and LeaveGroup --- */

static int16_t check_sync(const struct kafka_group *group, const struct sync_group_request *asked)
{
	if ((asked->protocol_type.data &&
	     !span_equal(asked->protocol_type, group->protocol_type)) ||
	    (asked->protocol.data && !span_equal(asked->protocol, group->protocol)))
		return ERR_INCONSISTENT_GROUP_PROTOCOL;
	return group->state == GROUP_PREPARING_REBALANCE ? ERR_REBALANCE_IN_PROGRESS : ERR_NONE;
}

static void take_assignments(struct kafka_group *group, const struct sync_group_request *asked)
{
	EACH(given, asked->assignments) {
		struct kafka_member *member = find_member(group->members, given->member);

		if (member)
			member->assignment = coordinator_copy(given->assignment);
	}
	group->state = GROUP_STABLE;
}

static void handle_sync_group(struct kafka_request *request)
{
	const struct sync_group_request *asked = request->decoded;
	struct kafka_group *group = coordinator_find_group(asked->group);
	int16_t error = coordinator_error(request);
	struct kafka_member *member =
	    error ? NULL
	          : coordinator_check_member(group, asked->member, asked->instance,
	                                     asked->generation, &error);

	if (!member || (error = check_sync(group, asked))) {
		kafka_answer(request, &(struct sync_group_response){.error = error});
		return;
	}
	refuse_waiting(member, ERR_REBALANCE_IN_PROGRESS);
	member->sync = request;
	member->owes_sync = false;
	if (group->state == GROUP_COMPLETING_REBALANCE && member == group->leader)
		take_assignments(group, asked);
	LL_FOREACH(group->members, member) {
		if (group->state == GROUP_STABLE && member->sync)
			answer_sync(group, member);
	}
	advance(group);
}

static void handle_heartbeat(struct kafka_request *request)
{
	const struct heartbeat_request *asked = request->decoded;
	const struct kafka_group *group = coordinator_find_group(asked->group);
	struct heartbeat_response response = {.error = coordinator_error(request)};
	struct kafka_member *member =
	    response.error ? NULL
	                   : coordinator_check_member(group, asked->member, asked->instance,
	                                              asked->generation, &response.error);

	if (member)
		member->heard_at = engine.now;
	if (member && group->state == GROUP_PREPARING_REBALANCE)
		response.error = ERR_REBALANCE_IN_PROGRESS;
	kafka_answer(request, &response);
}

/* An operator removes a static member by its instance alone. */
static int16_t leave(struct kafka_group *group, struct span id, struct span instance)
{
	struct kafka_member *member = find_member(group->pending, id);
	int16_t error = ERR_UNKNOWN_MEMBER_ID;

	if (member) {
		LL_DELETE(group->pending, member);
		return ERR_NONE;
	}
	member = id.len > 0 ? identify(group, id, instance, &error)
	                    : find_static_member(group, instance);
	if (!member)
		return error;
	remove_member(group, member);
	return ERR_NONE;
}

static void handle_leave_group(struct kafka_request *request)
{
	const struct leave_group_request *asked = request->decoded;
	struct leave_group_response response = {.error = coordinator_error(request)};
	struct kafka_group *group = response.error ? NULL : coordinator_find_group(asked->group);
	const int16_t unknown = ERR_UNKNOWN_MEMBER_ID;

	if (!response.error && request->header.version < FIRST_LEAVE_WITH_MEMBERS) {
		response.error =
		    (int16_t)(group ? leave(group, asked->member, (struct span){0}) : unknown);
	} else if (!response.error) {
		KAFKA_RESERVE(response.members, asked->members.count, request);
		EACH(member, asked->members)
			APPEND(response.members) = (struct left_member){
			    member->id, member->instance,
			    (int16_t)(group ? leave(group, member->id, member->instance)
			                    : unknown)};
	}
	kafka_answer(request, &response);
	if (group)
		advance(group);
}

/* --- FindCoordinator --- */

static struct coordinator locate(struct span key)
{
	if (engine.now < coordinator.unavailable_until)
		return (struct coordinator){
		    key, {-1, span_of(""), -1}, ERR_COORDINATOR_NOT_AVAILABLE};
	return (struct coordinator){key, kafka_node(coordinator.broker)};
}

static void handle_find_coordinator(struct kafka_request *request)
{
	const struct find_coordinator_request *asked = request->decoded;
	struct find_coordinator_response response = {.only = locate(asked->key)};

	KAFKA_RESERVE(response.coordinators, MAX(asked->keys.count, 0), request);
	EACH(key, asked->keys)
		APPEND(response.coordinators) = locate(*key);
	kafka_answer(request, &response);
}

void coordinator_install(void)
{
	coordinator =
	    (struct kafka_coordinator){.broker = random_below(&engine.brokers, KAFKA_BROKERS),
	                               .min_session_timeout = 6 * SECOND,
	                               .max_session_timeout = 30 * MINUTE};
	kafka.handlers[API_FIND_COORDINATOR] = handle_find_coordinator;
	kafka.handlers[API_JOIN_GROUP] = handle_join_group;
	kafka.handlers[API_SYNC_GROUP] = handle_sync_group;
	kafka.handlers[API_HEARTBEAT] = handle_heartbeat;
	kafka.handlers[API_LEAVE_GROUP] = handle_leave_group;
	kafka.handlers[API_OFFSET_COMMIT] = coordinator_handle_offset_commit;
	kafka.handlers[API_TXN_OFFSET_COMMIT] = coordinator_handle_txn_offset_commit;
	kafka.handlers[API_OFFSET_FETCH] = coordinator_handle_offset_fetch;
}
