/* The promises of a fleet. The oracle goes by what the apps were told, and by what Kafka holds. */
#include <utlist.h>

#include "proxy/admin/degraded.h"
#include "tests/sim/fleet/sim.h"

#define PAUSE_IN_A_MOVE (2 * SECOND)
/* After a loss, on top of session.timeout. */
#define PAUSE_AFTER_TIMEOUT (3 * SECOND)

/* An epoch of a producer ID, and who has sent the first batch under it. */
struct epoch_use {
	int64_t producer_id;
	int epoch, life;
	msec since;
	struct epoch_use *next;
};

static struct epoch_use *epoch_uses[APPS_MAX];
static struct copies copies[APPS_MAX][RECORDS_MAX];

void promises_init(void)
{
	memset((void *)epoch_uses, 0, sizeof(epoch_uses));
	memset(copies, 0, sizeof(copies));
}

static int proxy_of(int life)
{
	return world.lives[life].process->id;
}

/* --- While the seed plays --- */

/* This is stricter than a broker needs it, since it goes for all partitions together. */
void promises_check_batch(const struct app *app, int life, struct producer_seq seq)
{
	struct epoch_use *use = epoch_uses[app->id];

	if (seq.producer_id == NO_PRODUCER_ID) {
		if (!world.lives[life].degraded_at[DEGRADED_PRODUCER_ID_MISSING])
			broken("duplicate: a batch of app %d has no producer ID", app->id);
		return;
	}
	while (use && (use->producer_id != seq.producer_id || use->epoch != seq.epoch))
		use = use->next;
	if (use && use->life != life)
		broken("epochs: proxies %d and %d both write under %d/%d", proxy_of(use->life),
		       proxy_of(life), (int)seq.producer_id, seq.epoch);
	if (use)
		return;
	use = world_alloc(sizeof(*use));
	*use = (struct epoch_use){seq.producer_id, seq.epoch, life, engine.now};
	LL_PREPEND(epoch_uses[app->id], use);
}

void promises_check_lease(const struct app *app, int life, struct producer_seq seq)
{
	for (const struct epoch_use *use = epoch_uses[app->id]; use; use = use->next) {
		if (use->producer_id == seq.producer_id && use->epoch > seq.epoch &&
		    use->life != life && engine.now > use->since + world.session_timeout &&
		    !limits_allow_stale_home(app, life))
			broken(
			    "lease: proxy %d still sends for app %d, %d ms after proxy %d began to",
			    proxy_of(life), app->id, (int)(engine.now - use->since),
			    proxy_of(use->life));
	}
}

void promises_check_failure(const struct request *request)
{
	const struct connection *connection = request->connection;

	if (world.theme->is_planned && !world.lives[connection->entry].drained_at)
		broken("move: app %d sees a failure, and has come in through proxy %d, which stays",
		       connection->app->id, proxy_of(connection->entry));
}

/* --- The logs --- */

static void note_copy(const struct append *append, const struct record *record)
{
	struct copies *all = &copies[record->value.data[0]][record->value.data[1]];

	if (all->count < COPIES_MAX)
		all->items[all->count] = (struct copy){append, record->offset};
	all->count++;
}

static void read_log(const struct kafka_partition *partition)
{
	for (const struct stored_batch *stored = partition->batches; stored;
	     stored = stored->next) {
		struct cursor in = cursor_over(stored->bytes);
		struct batch_reader reader = {0};
		struct record record;
		struct batch batch;
		bool readable =
		    batch_read(&in, &batch) && batch_reader_open(&reader, &batch, MIB) == INFLATED;

		while (readable && batch_reader_next(&reader, &record))
			note_copy(traffic_append_at(partition, stored->offset), &record);
		batch_reader_close(&reader);
	}
}

static const struct copies *copies_of(const struct app *app, int index)
{
	return &copies[app->id][app->records[index].value];
}

/* --- No loss --- */

/* With acks=0, a home that has a record, and lives, writes it. A planned move loses none. */
static bool is_owed(const struct request *request)
{
	const struct life *entry = &world.lives[request->connection->entry];

	if (world.theme->is_planned && request->sent_at + PAUSE_IN_A_MOVE < entry->drained_at)
		return true;
	return request->reader && !world.lives[request->reader].was_killed &&
	       !request->connection->app->was_abandoned;
}

static void check_unacknowledged(const struct app *app)
{
	for (const struct request *request = app->requests; request; request = request->next) {
		if (is_owed(request) && copies_of(app, request->records[0])->count == 0)
			broken("loss: record %d of app %d, with acks=0, is not in the log",
			       request->records[0], app->id);
	}
}

static bool is_at_its_offset(const struct app *app, int index)
{
	const struct copies *all = copies_of(app, index);

	for (int i = 0; i < MIN(all->count, COPIES_MAX); i++) {
		if (all->items[i].offset == app->records[index].offset)
			return true;
	}
	return app->records[index].offset < 0 || all->count > COPIES_MAX;
}

/* Kafka has a copy for every success. */
static int copies_owed(const struct app *app, int value)
{
	int owed = 0;

	for (int i = value; i < app->made; i++) {
		bool is_rerun = app->kind == APP_JOB && i >= app->run_length;

		if (app->records[i].value != value ||
		    app->records[i].state != RECORD_ACKNOWLEDGED ||
		    (is_rerun && limits_allow_absorbed_rerun(app, i)))
			continue;
		event_counts[EVENT_RERUNS] += is_rerun;
		owed++;
	}
	return owed;
}

static void check_successes(const struct app *app, int index)
{
	const struct app_record *record = &app->records[index];
	int owed = index == record->value ? copies_owed(app, index) : 0;

	if (copies_of(app, index)->count < owed)
		broken("loss: app %d had %d successes for value %d, and the log has %d", app->id,
		       owed, record->value, copies_of(app, index)->count);
	if (record->state == RECORD_ACKNOWLEDGED && !is_at_its_offset(app, index))
		broken("loss: record %d of app %d is not at its offset %d", index, app->id,
		       (int)record->offset);
}

/* --- No duplicates, and order --- */

static void check_copies(const struct app *app, int index)
{
	const struct copies *all = copies_of(app, index);
	int value = app->records[index].value, made = 0;

	for (int i = 0; i < app->made; i++)
		made += app->records[i].value == value;
	if (all->count > made && index == value && !limits_allow_duplicate(app, value, all))
		broken("duplicate: app %d made value %d %d times, and the log has %d", app->id,
		       value, made, all->count);
}

/* A record that has had an error starts anew, and so does the rest of an app that reconnects. */
static bool must_precede(const struct app *app, const struct app_record *earlier,
                         const struct app_record *later)
{
	return earlier->partition == later->partition && !earlier->got_error &&
	       earlier->state == RECORD_ACKNOWLEDGED &&
	       (app->kind != APP_NO_ACKS || earlier->connection == later->connection);
}

static void check_order(const struct app *app, int index)
{
	const struct copies *own = copies_of(app, index);

	for (int i = 0; i < index && own->count > 0; i++) {
		const struct copies *other = copies_of(app, i);

		if (other->count > 0 && other->items->offset > own->items->offset &&
		    must_precede(app, &app->records[i], &app->records[index]) &&
		    !limits_allow_overtaking(app, i, other->items->append, index,
		                             own->items->append))
			broken("order: record %d of app %d was overtaken by %d", i, app->id, index);
	}
}

/* --- Time --- */

/* An app that has come in through a lost host learns of that only by its own timeout. */
static bool waits_for_lost_host(const struct app *app)
{
	const struct connection *connection = app->connections;

	while (connection && !world.lives[connection->entry].has_vanished)
		connection = connection->next;
	return connection && app->timeout >= PAUSE_AFTER_TIMEOUT;
}

static void check_time(const struct app *app, int index)
{
	const struct app_record *record = &app->records[index];
	bool is_planned = world.theme->is_planned;
	msec waited =
	    record->acknowledged_at - MAX(record->made_at, is_planned ? 0 : world.struck_at);

	if (!world.theme->is_timed || !app_retries(app) || waits_for_lost_host(app))
		return;
	event_counts[EVENT_TIMED]++;
	if (waited > (is_planned ? PAUSE_IN_A_MOVE : world.session_timeout + PAUSE_AFTER_TIMEOUT))
		broken("pause: record %d of app %d has waited for %d ms", index, app->id,
		       (int)waited);
}

static void check_app(const struct app *app)
{
	if (app->kind == APP_NO_ACKS)
		check_unacknowledged(app);
	for (int i = 0; i < app->made; i++) {
		if (app->kind != APP_NO_ACKS)
			check_successes(app, i);
		check_copies(app, i);
		if (app->run_length == RECORDS_MAX)
			check_order(app, i);
		check_time(app, i);
	}
}

/* A degraded state excuses duplicates, so it needs a cause. */
static void check_degraded(int life)
{
	for (int reason = 0; reason < DEGRADED_COUNT; reason++) {
		if (world.lives[life].degraded_at[reason] && !limits_allow_degraded(reason))
			broken("diagnosis: proxy %d is degraded without cause: %s", proxy_of(life),
			       degraded_words[reason].name);
	}
}

void promises_judge(void)
{
	for (int topic = 0; topic < TOPICS; topic++) {
		EACH(partition, world.topics[topic]->partitions)
			read_log(partition);
	}
	for (int i = 0; i < world.app_count; i++)
		check_app(&world.apps[i]);
	for (int life = 1; life <= world.life_count; life++)
		check_degraded(life);
}
