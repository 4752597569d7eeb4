/* Kafka's transaction coordinator. It writes no markers, since nobody consumes the outputs. */
#include <utlist.h>

#include "tests/sim/groups/sim.h"

/* The proxy asks Kafka for this much more than transaction.timeout. */
#define TIMEOUT_MARGIN (30 * SECOND)

struct transactional_id {
	struct span name;
	struct link *holder;
	struct transactional_id *next;
};

static struct transactional_id *ids;
static int64_t transactions_made;

void transactions_init(void)
{
	ids = NULL;
	transactions_made = 0;
}

static struct transactional_id *id_named(struct span name)
{
	struct transactional_id *id = ids;

	while (id && !span_equal(id->name, name))
		id = id->next;
	if (id)
		return id;
	id = world_alloc(sizeof(*id));
	id->name = coordinator_copy(name);
	LL_PREPEND(ids, id);
	return id;
}

void transactions_take_id(struct link *link, const char *name)
{
	struct transactional_id *id = id_named(span_of(name));
	struct transaction *transaction;

	trace("proxy %d takes the ID %s", link->proxy, name);
	LL_SEARCH_SCALAR(world.transactions, transaction, link, id->holder);
	transaction_fail(transaction);
	if (id->holder && id->holder != link) {
		id->holder->has_id = false;
		id->holder->id_lost_at = engine.now;
	}
	id->holder = link;
	link->has_id = true;
}

struct transaction *transaction_begin(struct link *link)
{
	struct transaction *transaction = world_alloc(sizeof(*transaction));

	transaction->producer_id = ++transactions_made;
	transaction->link = link;
	transaction->open = true;
	LL_PREPEND(world.transactions, transaction);
	coordinator_begin_transaction(transaction->producer_id);
	schedule(engine.now + TRANSACTION_TIMEOUT + TIMEOUT_MARGIN, transaction_fail, transaction);
	return transaction;
}

static int outputs_of(const struct transaction *transaction, struct input_id input)
{
	return transaction->outputs[input.partition][input.offset];
}

void transaction_end(struct transaction *transaction, bool commits)
{
	if (!transaction->open)
		return;
	trace("the transaction of proxy %d and host %d %s", transaction->link->proxy,
	      transaction->link->host, commits ? "commits" : "aborts");
	event_counts[commits ? EVENT_COMMITS : EVENT_ABORTS]++;
	EACH_INPUT_ID(input)
		promises_note_visible(input, commits ? outputs_of(transaction, input) : 0);
	transaction->is_committing = commits;
	coordinator_end_transaction(transaction->producer_id, commits);
	transaction->open = false;
	LL_DELETE(world.transactions, transaction);
}

void transaction_abort(struct transaction *transaction)
{
	EACH_INPUT_ID(input) {
		if (transaction->open && outputs_of(transaction, input) > 0 &&
		    input.offset < transaction->gone_below[input.partition])
			promises_note_irreplaceable(input);
	}
	transaction_end(transaction, false);
}

void transaction_fail(void *argument)
{
	struct transaction *transaction = argument;

	if (!transaction || !transaction->open)
		return;
	EACH_INPUT_ID(input) {
		if (outputs_of(transaction, input) > 0)
			promises_note_struck(input);
	}
	/* The crash that made an orphan is noted already, but may predate the commit in doubt. */
	if (!transaction->is_orphan || transaction->in_doubt)
		promises_note_crash();
	transaction_end(transaction, transaction->in_doubt);
}

void transactions_note_end(int proxy)
{
	for (struct transaction *each = world.transactions; each; each = each->next)
		each->is_orphan |= each->link->proxy == proxy;
}

/* Once a gate has closed, it may already have checked that the inputs exist. */
void transactions_note_deletion(int partition, int start)
{
	for (struct transaction *each = world.transactions; each; each = each->next) {
		if (!each->is_orphan && probes_gate_is_open(each->link))
			each->gone_below[partition] = start;
	}
}
