/* Notes what happens that the manual names as a limit, so that promises.c can allow for it. */
#include <stdlib.h>

#include "proxy/core/produce/journal_codec.h"
#include "tests/sim/writes/sim.h"

#define DELIVERY_TIMEOUT (15 * SECOND) /* as world.c sets it */

void limits_note_read(struct request *request)
{
	struct connection *connection = request->connection;
	struct app *app = connection->app;

	trace("proxy reads the request of %d on connection %d",
	      (int)(request->sent_at - START_TIME), (int)connection->id);
	for (int i = 0; i < request->count; i++) {
		struct app_record *record = &app->records[request->records[i]];

		record->arrival = record->arrival ? record->arrival : ++world.arrivals;
		app->overtaken |=
		    record->last_sent > request->sent_at || record->state == RECORD_FAILED;
	}
	/* The proxy waits for the close behind a late original only after a second of silence. */
	app->close_unseen |= connection->socket->is_closed && engine.now > connection->last_read &&
	                     engine.now - connection->last_read < SILENCE;
	connection->first_read = connection->first_read ? connection->first_read : engine.now;
	connection->last_read = engine.now;
	request->was_read = true;
}

/* The proxy looks for a close from a second after the accept on, and at most every 200 ms. */
static bool closes_between_looks(const struct connection *connection)
{
	return engine.now - connection->last_answer < 200 ||
	       (connection->first_read - connection->opened > 200 &&
	        engine.now - connection->first_read < SILENCE);
}

void limits_note_close(const struct connection *connection)
{
	struct app *app = connection->app;
	msec arrives = connection->socket->output_clear_at;

	world.apps[app->client].hung_up |= connection->awaited || connection->deaf || !app->done;
	app->close_missed |=
	    world.padding && connection->awaited && closes_between_looks(connection);
	app->retried_meanwhile |=
	    connection->severed && engine.now - connection->last_answer < SECOND;
	app->overtaken |= arrives > engine.now + 3 ||
	                  (connection->severed && engine.now - connection->last_read < SECOND);
	/* Until the close comes, the proxy has every reason to think that its answer will be read.
	 */
	for (const struct request *open = connection->awaited; open; open = open->next_awaited)
		app->close_unseen |=
		    connection->severed || arrives > MAX(open->arrives, engine.now) + 20;
}

void limits_note_deletion(void)
{
	world.deleted_at = engine.now;
	world.forgot = true;
	event_counts[EVENT_DELETIONS]++;
	for (struct app *app = world.apps; app < world.apps + world.app_count; app++) {
		for (int i = 0; i < RECORDS_MAX; i++)
			app->records[i].copies = 0;
	}
}

void limits_note_wipe(void)
{
	world.wiped_at = engine.now;
	memset(world.id_owners, 0, sizeof(world.id_owners));
	memset(world.id_uses, 0, sizeof(world.id_uses));
}

static void mark_journalled(const struct journal_item *inflight)
{
	struct batch_reader reader;
	struct logged_item item;
	struct record record;
	struct batch batch;

	journal_codec_read_item(inflight->body, &item);
	journal_codec_skip_sets(&item);
	if (!batch_read(&item.in, &batch) || batch_reader_open(&reader, &batch, MIB) != INFLATED)
		abort();
	while (batch_reader_next(&reader, &record)) {
		if (record.value.data)
			world.apps[record.value.data[0]].records[record.value.data[1]].journalled =
			    true;
	}
	batch_reader_close(&reader);
}

/* What was only queued never reaches the next process. */
static void forget_queued(const struct process *proxy)
{
	struct journal_contents contents;

	journal_scan(files_read(proxy, "journal"), "", NEVER, &contents);
	if (contents.condition == JOURNAL_DAMAGED && !world.forgot)
		broken("duplicate: a kill has damaged the journal: %s", contents.problem.text);
	event_counts[EVENT_RESENT] += (uint64_t)contents.batches.count;
	EACH(inflight, contents.batches)
		mark_journalled(inflight);
	journal_contents_free(&contents);
	for (struct app *app = world.apps; app < world.apps + world.app_count; app++) {
		for (struct app_record *record = app->records; record < app->records + app->made;
		     record++) {
			/* The kill can come before the proxy has said so. */
			app->abandoned |= record->arrival && record->state < RECORD_ACKNOWLEDGED &&
			                  engine.now - record->first_sent >= DELIVERY_TIMEOUT;
			record->arrival = record->journalled ? record->arrival : 0;
			record->journalled = false;
		}
	}
}

void limits_note_restart(const struct process *proxy, bool killed)
{
	world.restarted = true;
	world.crashed |= killed;
	world.forgot |= world.ring_wrapped || world.short_of_memory;
	for (const struct connection *each = world.connections; each; each = each->next_made)
		world.apps[each->app->client].hung_up |=
		    !each->socket->is_closed || each->socket->output_clear_at >= engine.now;
	if (killed)
		forget_queued(proxy);
}

/* Whether the client held a record of another partition that is older, and sent it only later. */
static bool has_older_unsent(const struct request *request)
{
	const struct app *app = request->connection->app;

	for (int i = 0; i < request->count; i++) {
		for (const struct app_record *older = app->records;
		     older < app->records + request->records[i]; older++) {
			if (older->partition != request->partitions[i] &&
			    older->first_sent - request->sent_at >= SILENCE)
				return true;
		}
	}
	return false;
}

static void note_lost_answer(const struct request *request)
{
	struct app *app = request->connection->app;

	for (int i = 0; i < request->count; i++)
		app->lost_answer |= request->results[request->partitions[i]].error == ERR_NONE;
	app->retry_in_doubt |=
	    request->is_first || request->connection->severed || has_older_unsent(request);
	/* While that partition backs off, it sends older records to the others. */
	app->retry_in_doubt |= app->style == &styles[AIOKAFKA] && request->connection->deaf &&
	                       __builtin_popcount(request->connection->partitions_sent) > 1;
}

bool limits_has_lost_answer(const struct app *app)
{
	const struct request *request = world.requests;

	while (request &&
	       !(request->connection->app == app && request->was_answered && request->given_up))
		request = request->next_made;
	return request;
}

void limits_note_requests(void)
{
	for (const struct request *request = world.requests; request;
	     request = request->next_made) {
		const struct connection *connection = request->connection;

		if (request->was_answered && !request->has_answer)
			note_lost_answer(request);
		connection->app->dropped_unread |=
		    !request->was_read && (connection->socket->is_reset || connection->reset ||
		                           connection->severed || world.crashed);
	}
}
