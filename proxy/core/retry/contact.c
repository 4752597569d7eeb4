#include "proxy/core/retry/contact.h"

#include "proxy/core/retry/ledger.h"

/* More closes than this, one after the other and with no retry after them, make a pool. */
#define CLOSES_OF_ONE_PROCESS 3
/* A connection that lasts longer is not one of those, though it may share their client.id. */
#define SHORT_LIVED MINUTE
/* A producer that has written before cannot begin with this correlation ID, or a lower one. */
#define FIRST_CORRELATION_ID 1

static struct contact *contact_new(struct ledger *ledger, const struct contact_setup *setup)
{
	struct contact *contact = xcalloc(1, sizeof(*contact));

	*contact = (struct contact){.ledger = ledger,
	                            .id = setup->id,
	                            .opened = setup->opened,
	                            .first_answer = NEVER,
	                            .first_success = NEVER,
	                            .tcp_ack = setup->tcp_ack,
	                            .owner = setup->owner,
	                            .correlation = setup->correlation,
	                            .oldest_answered_new = INT64_MAX,
	                            .references = 1};
	memory_charge(POOL_TABLES, sizeof(*contact));
	return contact;
}

struct contact *contact_open(struct ledger *ledger, const struct contact_setup *setup, msec now)
{
	ledger->last_connect = now;
	ledger->newest_contact = MAX(ledger->newest_contact, setup->id);
	ledger->doubted_timestamp = ledger->newest_timestamp;
	return contact_new(ledger, setup);
}

struct contact *contact_before_restart(struct ledger *ledger)
{
	if (!ledger->before_restart) {
		ledger->before_restart = contact_new(ledger, &(struct contact_setup){.id = -1});
		contact_end(ledger->before_restart, CLOSE_BROKEN, 0);
	}
	return ledger->before_restart;
}

void contact_release(struct contact *contact)
{
	if (--contact->references > 0)
		return;
	memory_refund(POOL_TABLES, sizeof(*contact));
	free(contact);
}

void contact_set_close_may_hide(struct contact *contact, bool may_hide)
{
	may_hide = may_hide && !contact->ended;
	contact->ledger->hidden_closes += may_hide - contact->close_may_hide;
	contact->close_may_hide = may_hide;
}

bool contact_is_other_producer(const struct contact *contact, const struct contact *old)
{
	const struct correlation *own = &contact->correlation, *other = &old->correlation;

	if (!own->counts_on)
		return false;
	if (old == contact->ledger->before_restart)
		return own->first <= FIRST_CORRELATION_ID;
	return !other->counts_on || (own->broker == other->broker && own->first <= other->last);
}

/* --- Closes --- */

static int recent_closes(const struct contact *contact, msec now)
{
	const struct ledger *ledger = contact->ledger;
	const struct closes *closes = &ledger->closes[contact->close];

	return now - closes->last < ledger->shelf->window ? closes->count : 0;
}

/* One process has a connection to each broker, and closing them all counts once. */
static void count_close(struct contact *contact, msec now)
{
	struct closes *closes = &contact->ledger->closes[contact->close];

	if (contact->opened < closes->last || contact->last_request == 0)
		return;
	*closes = (struct closes){MIN(recent_closes(contact, now), CLOSES_OF_ONE_PROCESS) + 1, now};
	contact->awaits_retry = true;
}

void contact_end(struct contact *contact, enum close_kind close, msec now)
{
	if (contact->ended)
		return;
	contact->ended = true;
	contact->ended_at = now;
	contact->close = contact->open_runs > 0 ? CLOSE_BROKEN : close;
	contact_set_close_may_hide(contact, false);
	if (contact->close != CLOSE_BROKEN)
		count_close(contact, now);
}

bool contact_is_pooled(const struct contact *contact, msec now)
{
	return contact->close != CLOSE_BROKEN &&
	       contact->last_request - contact->opened < SHORT_LIVED &&
	       recent_closes(contact, now) > CLOSES_OF_ONE_PROCESS;
}

void contact_note_retry(struct contact *contact)
{
	if (contact->awaits_retry && contact->ledger->closes[contact->close].count > 0)
		contact->ledger->closes[contact->close].count--;
	contact->awaits_retry = false;
}

/* --- Requests --- */

static void note_arrival(struct contact *contact, msec now)
{
	const struct ledger *ledger = contact->ledger;
	msec last_sign = MAX(contact->last_request, contact->opened);

	if (now - last_sign >= SILENCE && ledger->last_connect >= last_sign &&
	    ledger->newest_contact > contact->id) {
		contact->silent_since = last_sign;
		contact->resumed = now;
	}
	contact->last_request = now;
}

/* A job's first requests, one for each partition, can leave in any order. */
static struct carried *carried_to(struct contact *contact, const struct track *track, msec now)
{
	struct carried *carried;

	HASH_FIND_PTR(contact->carried, &track, carried);
	if (carried)
		return carried;
	carried = xcalloc(1, sizeof(*carried));
	carried->track = track;
	carried->began = now;
	carried->awaits_first = contact_is_starting(contact, now);
	carried->oldest_new = INT64_MAX;
	memory_charge(POOL_TABLES, sizeof(*carried));
	HASH_ADD_PTR(contact->carried, track, carried);
	return carried;
}

void contact_add_run(struct run *run)
{
	struct contact *contact = run->contact;

	note_arrival(contact, run->arrived);
	run->belated = run->arrived - contact->resumed < SILENCE;
	run->oldest_new_before = contact->oldest_answered_new;
	run->carried = carried_to(contact, run->track, run->arrived);
	run->carried->runs++;
	run->is_first = run->carried->awaits_first;
	run->carried->awaits_first = false;
	run->carried->last = run->entries[run->count - 1];
	contact->open_runs += run->answer == ANSWER_OPEN;
}

void contact_add_slice(struct run *slice, const struct run *whole)
{
	slice->carried = whole->carried;
	slice->carried->runs++;
	slice->is_first = whole->is_first;
	slice->has_copies = whole->has_copies;
	slice->contact->open_runs += slice->answer == ANSWER_OPEN;
}

void contact_note_answer(const struct run *run, bool error_left, msec now)
{
	struct contact *contact = run->contact;
	bool is_delivered = run->answer == ANSWER_SUCCESS || error_left;

	contact->open_runs--;
	contact->first_answer = MIN(contact->first_answer, now);
	contact->last_answer = now;
	if (run->answer == ANSWER_SUCCESS)
		contact->first_success = MIN(contact->first_success, now);
	else if (run->is_first)
		run->carried->awaits_first = true;
	if (is_delivered && run->settled && !run->has_copies && run->newest_timestamp > 0)
		contact->oldest_answered_new =
		    MIN(contact->oldest_answered_new, run->newest_timestamp);
	if (is_delivered)
		return;
	/* A request can be read after the close has been seen. */
	contact_end(contact, CLOSE_BROKEN, now);
	contact->close = CLOSE_BROKEN;
	contact->awaits_retry = false;
}

void contact_remove_run(struct run *run)
{
	if (!run->carried || --run->carried->runs > 0)
		return;
	/* What the new records were is forgotten here, so the worst is assumed of them. */
	if (run->carried->new_runs > 0)
		run->contact->oldest_answered_new = INT64_MIN;
	/* NOLINTNEXTLINE(clang-analyzer-*): it cannot know that the head has no prev */
	HASH_DEL(run->contact->carried, run->carried);
	memory_refund(POOL_TABLES, sizeof(*run->carried));
	free(run->carried);
}

bool contact_was_silent(const struct contact *contact, msec at)
{
	return at - contact->last_request >= SILENCE ||
	       (at - contact->silent_since >= SILENCE && at <= contact->resumed);
}

/* Every record of a retry asks, and the owner needs a system call to answer. */
enum tcp_ack contact_tcp_ack(struct contact *contact, msec now)
{
	if (contact->tcp_ack && contact->asked_for_ack != now)
		contact->last_ack = contact->tcp_ack(contact->owner, now);
	contact->asked_for_ack = now;
	return contact->last_ack;
}
