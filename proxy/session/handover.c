#include "proxy/session/handover.h"

#include "proxy/fleet/fleet.h"
#include "proxy/session/session.h"

/* All of a shard's clients wait while it is released, so one that is slow is left to finish here.
 */
#define RELEASE_WAIT SECOND
/* What a link needs after its deadline, to end its transaction. */
#define TRANSACTION_END (2 * SECOND)
#define POLL ((msec)5)

struct shard_work {
	enum shard_role role;
	unsigned tenure;
	msec deadline; /* 0 once the worker has reported that it is done */
	bool is_busy;
};

static int shard_of_app(const struct tenant *tenant, const struct in6_addr *ip)
{
	struct client_key storage;
	struct span key = client_key_make(&storage, ip, tenant->name, (struct span){0});

	return term_table_shard(&tenant->worker->terms,
	                        fleet_shard_hash(tenant->worker->proxy->fleet, key));
}

bool handover_lacks_lease(struct gate_table *gates, const struct in6_addr *ip, msec now)
{
	const struct tenant *tenant = CONTAINER_OF(gates, struct tenant, gates);
	const struct fleet_view *view = tenant->worker->terms.view;

	if (!view)
		return false;

	int shard = shard_of_app(tenant, ip);
	return view->shards.items[shard].role != SHARD_ELSEWHERE &&
	       !fleet_has_lease(tenant->worker->proxy->fleet, shard, now);
}

static void visit_gates(struct worker *worker, void (*visit)(struct gate_io *, struct shard_work *,
                                                             const struct shard_view *))
{
	for (const struct tenant *tenant = worker->tenants; tenant; tenant = tenant->hh.next) {
		for (struct gate_io *gate_io = tenant->gates.gate_ios; gate_io;
		     gate_io = gate_io->next) {
			int shard = shard_of_app(tenant, &gate_io->ip);

			if (!gate_io->has_moved)
				visit(gate_io, &worker->handover.shards[shard],
				      &worker->terms.view->shards.items[shard]);
		}
	}
}

static void drain_gate(struct gate_io *gate_io, struct shard_work *work,
                       const struct shard_view *view)
{
	struct gate *gate = &gate_io->gate;

	if (!work->deadline)
		return;
	if (gate->drain_deadline == NEVER)
		gate_drain(gate,
		           work->deadline - (work->role == SHARD_DRAINING ? TRANSACTION_END : 0));
	/* A link that holds commits goes on writing until its connections leave. */
	if (work->role == SHARD_RELEASING || !gate_holds_commits(gate))
		work->is_busy |= gate_is_busy(gate);
}

/* A gate that drains takes no transactional ID, which would fence the app's new home. */
static void leave_gate(struct gate_io *gate_io, struct shard_work *work,
                       const struct shard_view *view)
{
	struct gate *gate = &gate_io->gate;

	if (work->role == SHARD_ELSEWHERE ||
	    (view->role != SHARD_ELSEWHERE && view->tenure == work->tenure))
		return;
	gate_io->has_moved = true;
	if (view->released != work->tenure)
		gate_note_replaced(gate);
	gate_drain(gate,
	           MIN(gate->drain_deadline, clock_now() + gate->config->transaction_timeout));
}

/* As in a drain, nobody waits for an app that has no connection left. */
static void find_awaited_apps(struct worker *worker)
{
	for (struct session *session = worker->sessions; session; session = session->next) {
		if (!session->tenant || !session->tenant->gates.gate_ios || session->internal)
			continue;

		struct shard_work *work = &worker->handover.shards[home_shard(session)];

		if (work->role == SHARD_DRAINING && !work->is_busy)
			work->is_busy =
			    gate_table_awaits(&session->tenant->gates, &session->peer.ip);
	}
}

static void find_busy_clients(struct worker *worker, msec now)
{
	struct shard_work *shards = worker->handover.shards;

	for (const struct term *term = worker->terms.terms; term; term = term->hh.next) {
		const struct producer *producer = &term->io->producer;

		if (term->tenure && term->state <= TERM_OPEN &&
		    shards[term->shard].role == SHARD_RELEASING)
			shards[term->shard].is_busy |= producer->sources > 0 ||
			                               sender_busy(&producer->sender) ||
			                               term_is_busy(term, now);
	}
	/* A session may be on its way to a worker that has reported already. */
	for (int shard = 0; shard < worker->terms.view->shards.count; shard++) {
		if (shards[shard].role == SHARD_RELEASING)
			shards[shard].is_busy |=
			    fleet_count_relayed(worker->proxy->fleet, shard, 0) > 0;
	}
}

static void step(void *argument)
{
	struct worker *worker = argument;
	const struct fleet_view *view = worker->terms.view;
	msec now = clock_now();

	visit_gates(worker, drain_gate);
	find_awaited_apps(worker);
	find_busy_clients(worker, now);
	for (int shard = 0; shard < view->shards.count; shard++) {
		struct shard_work *work = &worker->handover.shards[shard];

		if (work->deadline && work->is_busy && now < work->deadline) {
			timer_set(&worker->handover.timer, now + POLL);
		} else if (work->deadline) {
			work->deadline = 0;
			fleet_report_done(&worker->terms.fleet_worker, shard, view->serial);
		}
		work->is_busy = false;
	}
}

static void follow_roles(struct worker *worker, const struct fleet_view *view)
{
	if (!worker->handover.shards)
		worker->handover.shards =
		    xcalloc((size_t)view->shards.count, sizeof(struct shard_work));
	visit_gates(worker, leave_gate);
	for (int shard = 0; shard < view->shards.count; shard++) {
		const struct shard_view *fresh = &view->shards.items[shard];
		struct shard_work *work = &worker->handover.shards[shard];

		if (work->role == fresh->role && work->tenure == fresh->tenure)
			continue;
		*work = (struct shard_work){.role = fresh->role, .tenure = fresh->tenure};
		if (fresh->role == SHARD_DRAINING)
			work->deadline = worker_links_deadline(worker) + TRANSACTION_END;
		else if (fresh->role == SHARD_RELEASING)
			work->deadline = clock_now() + RELEASE_WAIT;
		if (work->deadline)
			timer_fire_now(&worker->handover.timer);
	}
}

static void take_view(void *argument)
{
	struct fleet_view *view = argument;
	struct worker *worker = CONTAINER_OF(view->worker, struct worker, terms.fleet_worker);

	if (worker->stopped || view->shards.count == 0) {
		fleet_view_free(view);
		return;
	}
	fleet_view_free(worker->terms.view);
	worker->terms.view = view;
	worker->handover.view_at = clock_now();
	term_table_follow_view(&worker->terms);
	follow_roles(worker, view);
	for (struct session *session = worker->sessions; session; session = session->next)
		home_follow_view(session);
}

void handover_init(struct worker *worker)
{
	worker->terms.fleet_worker = (struct fleet_worker){
	    .loop = &worker->loop, .take_view = take_view, .take_result = term_table_take_result};
	worker->handover.view_at = clock_now();
	timer_init(&worker->handover.timer, &worker->loop, step, worker);
	fleet_add_worker(worker->proxy->fleet, &worker->terms.fleet_worker);
}

void handover_free(struct worker *worker)
{
	timer_free(&worker->handover.timer);
	free(worker->handover.shards);
	fleet_view_free(worker->terms.view);
}
