#include "proxy/runtime/gate_table.h"

#include "proxy/core/group/manual.h"
#include <stdio.h>
#include <utlist.h>

#include "proxy/config/groups.h"
#include "proxy/core/group/held_commits.h"
#include "proxy/runtime/txn_thread.h"

#define STOP_PATIENCE (2 * SECOND)

static bool is_current(const struct gate_io *gate_io)
{
	return !gate_io->retiring && !gate_io->has_moved;
}

static const struct gate_io *io_of(const struct gate *gate)
{
	return gate->self;
}

struct gate *gate_table_next(const struct gate_table *gates, const struct gate *gate,
                             const struct in6_addr *ip)
{
	struct gate_io *gate_io = gate ? io_of(gate)->next : gates->gate_ios;

	while (gate_io && !(is_current(gate_io) && IN6_ARE_ADDR_EQUAL(&gate_io->ip, ip)))
		gate_io = gate_io->next;
	return gate_io ? &gate_io->gate : NULL;
}

struct gate *gate_table_find(const struct gate_table *gates, struct span group,
                             const struct in6_addr *ip)
{
	struct gate *gate = gate_table_next(gates, NULL, ip);

	while (gate && !span_equal(span_of(gate->config->section.name), group))
		gate = gate_table_next(gates, gate, ip);
	return gate;
}

struct gate *gate_table_get(struct gate_table *gates, const struct group_config *section,
                            struct span group, const struct in6_addr *ip)
{
	struct gate *gate = gate_table_find(gates, group, ip);

	if (gate || gates->count >= LINKS_PER_WORKER_MAX || !group_takes_name(section, group))
		return gate;

	struct gate_io *gate_io = gate_io_new(gates, section, group, ip);
	if (gates->drain_deadline)
		gate_drain(&gate_io->gate, gates->drain_deadline);
	DL_APPEND(gates->gate_ios, gate_io);
	gates->count++;
	return &gate_io->gate;
}

/* A link goes by its own copy of its section, which a reload may have changed since. */
struct gate *gate_table_for_output(struct gate_table *gates, const struct in6_addr *ip,
                                   const struct listener_config *listener, const char *client_id,
                                   const char *topic)
{
	struct gate *gate = gate_table_next(gates, NULL, ip);
	struct span name;

	while (gate && !group_claims(gate->config, listener, client_id, topic))
		gate = gate_table_next(gates, gate, ip);

	const struct group_config *section =
	    gate ? NULL
	         : group_of_output(gates->upstream->config, listener, client_id, topic, &name);
	if (!section || gate_table_find(gates, name, ip))
		return gate;
	if (!(gate = gate_table_get(gates, section, name, ip)))
		log_warning(
		    "outputs of group \"%.*s\" at %s are written plainly: a thread has more "
		    "than %d links",
		    SPAN_ARGS(name), ip_format(ip).text, LINKS_PER_WORKER_MAX);
	return gate;
}

void gate_table_renew(struct gate_table *gates)
{
	for (struct gate_io *gate_io = gates->gate_ios; gate_io; gate_io = gate_io->next) {
		if (is_current(gate_io))
			gate_io_renew(gate_io);
	}
}

void gate_table_remove(struct gate_table *gates, struct gate_io *gate_io)
{
	DL_DELETE(gates->gate_ios, gate_io);
	gates->count--;
	gate_io_free(gate_io);
}

static bool has_transactional_id(const struct gate_io *gate_io, struct span id)
{
	return span_equal(
	    id, span_of(gate_io->uses_former_id ? gate_io->former_id : gate_io->transactional_id));
}

struct gate_io *gate_table_find_id(const struct gate_table *gates, struct span transactional_id)
{
	struct gate_io *gate_io = gates->gate_ios;

	while (gate_io &&
	       (!is_current(gate_io) || !has_transactional_id(gate_io, transactional_id)))
		gate_io = gate_io->next;
	return gate_io;
}

static bool has_output(const struct group_config *group, struct span client_id,
                       const struct produce_request *request)
{
	char *client = xspandup(client_id);
	struct topic_partition tp;
	bool found = false;

	EACH(topic, request->topics)
		found |= topic_partition_make(&tp, topic->name, 0) &&
		         group_may_write(group, client, tp.topic);
	free(client);
	return found;
}

void gate_table_note_write(struct gate_table *gates, const struct in6_addr *ip,
                           struct span client_id, const struct produce_request *request)
{
	for (struct gate_io *gate_io = gates->gate_ios; gate_io; gate_io = gate_io->next) {
		struct gate *gate = &gate_io->gate;

		if (!gate->outputs.have_come && gate->config->commit == COMMIT_DELAY &&
		    IN6_ARE_ADDR_EQUAL(&gate_io->ip, ip))
			gate->outputs.have_come = has_output(gate->config, client_id, request);
	}
}

void gate_table_drain(struct gate_table *gates, msec deadline)
{
	gates->drain_deadline = deadline;
	for (struct gate_io *gate_io = gates->gate_ios; gate_io; gate_io = gate_io->next)
		gate_drain(&gate_io->gate, deadline);
}

bool gate_table_awaits(const struct gate_table *gates, const struct in6_addr *ip)
{
	const struct gate_io *gate_io = gates->gate_ios;

	while (gate_io && !(IN6_ARE_ADDR_EQUAL(&gate_io->ip, ip) &&
	                    gate_awaits_app(&gate_io->gate, clock_now())))
		gate_io = gate_io->next;
	return gate_io;
}

void gate_table_connection_closed(struct gate_table *gates, int64_t connection)
{
	for (struct gate_io *gate_io = gates->gate_ios; gate_io; gate_io = gate_io->next)
		manual_connection_closed(&gate_io->gate, connection);
}

bool gate_table_busy(const struct gate_table *gates)
{
	const struct gate_io *gate_io = gates->gate_ios;

	while (gate_io && !gate_is_busy(&gate_io->gate))
		gate_io = gate_io->next;
	return gate_io;
}

static enum gate_state state_of(const struct gate *gate)
{
	if (gate->membership.consumer_missing || gate->txn.fenced)
		return GATE_BROKEN;
	if (gate_holds_commits(gate))
		return GATE_HOLDING;
	return gate->open ? GATE_OPEN : GATE_CLOSED;
}

static void summarise(const struct gate_io *gate_io, struct gate_summary *summary, msec now)
{
	const struct gate *gate = &gate_io->gate;
	msec held_since =
	    gate_holds_commits(gate) ? held_commits_held_since(gate->held_commits) : NEVER;

	*summary = (struct gate_summary){
	    .group = xstrdup(gate->config->section.name),
	    .commit = gate->config->commit,
	    .ip = gate_io->ip,
	    .state = state_of(gate),
	    .members = gate->members.count,
	    .transaction_age = gate->txn.in_progress ? MAX(now - gate->txn.began_at, 1) : 0,
	    .held_age = held_since == NEVER ? 0 : MAX(now - held_since, 1),
	    .last_event = gate_io_status(gate_io)};
	snprintf(summary->principal, sizeof(summary->principal), "%s",
	         gate_io->gates->upstream->name);
}

void gate_table_snapshot(const struct gate_table *gates, struct snapshot *snapshot)
{
	snapshot_note_degraded(snapshot, DEGRADED_TOO_MANY_LINKS,
	                       gates->count >= LINKS_PER_WORKER_MAX);
	for (const struct gate_io *gate_io = gates->gate_ios; gate_io; gate_io = gate_io->next) {
		const struct gate *gate = &gate_io->gate;

		if (gate_io->has_moved)
			continue;
		summarise(gate_io, snapshot_add_gate(snapshot), snapshot->taken_at);
		snapshot_note_degraded(snapshot, DEGRADED_LINK_BROKEN,
		                       gate->membership.consumer_missing ||
		                           gate->outputs.came_late);
		snapshot_note_degraded(snapshot, DEGRADED_LINK_SHARED,
		                       gate->membership.reported_shared && gate->members.count > 1);
		snapshot_note_degraded(snapshot, DEGRADED_LINK_BYPASSED, gate_io->bypassed);
		snapshot_note_degraded(snapshot, DEGRADED_OUTPUT_REFUSED, gate->txn.output_refused);
		snapshot_note_degraded(snapshot, DEGRADED_LINK_FENCED, gate->txn.fenced);
		snapshot_note_degraded(snapshot, DEGRADED_LINK_CONTESTED,
		                       gate->fallback.reason == FALLBACK_CONTESTED);
		snapshot_note_degraded(snapshot, DEGRADED_LINK_SPLIT,
		                       gate->fallback.reason == FALLBACK_SPLIT);
		snapshot_note_degraded(snapshot, DEGRADED_ABORT_UNSAFE,
		                       gate->fallback.reason == FALLBACK_SEEK);
		snapshot_note_degraded(snapshot, DEGRADED_COMMIT_TIMER,
		                       gate->fallback.reason == FALLBACK_TIMER);
		snapshot_note_degraded(snapshot, DEGRADED_FORMER_ID, gate_io->uses_former_id);
	}
}

bool gate_table_stop(struct gate_table *gates)
{
	struct gate_io *gate_io;

	DL_FOREACH(gates->gate_ios, gate_io) {
		if (gate_io->txn_thread)
			txn_thread_stop(gate_io->txn_thread);
	}
	DL_FOREACH(gates->gate_ios, gate_io) {
		if (gate_io->txn_thread && !txn_thread_free(gate_io->txn_thread, STOP_PATIENCE))
			return false;
	}
	return true;
}

void gate_table_free(struct gate_table *gates)
{
	struct gate_io *gate_io, *next;

	DL_FOREACH_SAFE(gates->gate_ios, gate_io, next)
		gate_table_remove(gates, gate_io);
}
