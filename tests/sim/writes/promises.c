/* The promises of docs/guarantees.md, each with exactly the limits that the manual admits. */
#include "tests/sim/writes/sim.h"

/* Without affinity, each proxy knows only a part of what a client has written. */
static bool may_have_forgotten(void)
{
	return world.forgot || world.short_of_memory || world.proxy_count > 1;
}

static void check_transparency(const struct batch *batch, const struct record *record,
                               const struct app *app, int value)
{
	struct record_bytes bytes;
	struct record sent = app_record(app, value, &bytes);

	if (!span_equal(record->key, sent.key) || !record->key.data != !sent.key.data ||
	    !span_equal(record->value, sent.value) || batch_codec(batch) != app->codec)
		broken("transparency: a record of app %d was changed", app->id);
	if (app->payload == PAYLOAD_UNIQUE && !app->style->undated && !app->style->restamps &&
	    record->timestamp != app->records[value].timestamp)
		broken("transparency: record %d of app %d has another timestamp", value, app->id);
}

/* A record whose write failed starts anew when it comes again; so does one that changes partition.
 */
static void check_order(int partition, struct app *app, const struct app_record *record)
{
	if (record->copies > 1 || !record->arrival || app->write_failed || app->write_refused ||
	    app->style->repartitions || may_have_forgotten() || world.loses_state ||
	    (app->backdated && world.state_expired))
		return;
	if (record->arrival < app->newest_arrival[partition])
		broken("order: record %d of app %d was overtaken", (int)(record - app->records),
		       app->id);
	app->newest_arrival[partition] = record->arrival;
}

void promises_check_append(int partition, const struct batch *batch, const struct record *record)
{
	struct record_bytes bytes = app_bytes_of(record);
	struct app *app = &world.apps[bytes.value[0]];
	int value = bytes.value[1];

	if (value == TOMBSTONE)
		return;
	app->records[value].copies++;
	faults_note_append(app, value);
	check_transparency(batch, record, app, value);
	if (app->payload == PAYLOAD_UNIQUE)
		check_order(partition, app, &app->records[value]);
}

/* Topics without IDs do not show a wipe, and a writer then goes on with an ID from before it. */
void promises_check_producer_id(const struct kafka_request *request, int64_t producer_id)
{
	const struct app *app = app_named(request->header.client_id);
	struct id_use *use = &world.id_uses[producer_id % PRODUCER_IDS_MAX];
	int process = world.proxies[0]->starts;

	if (producer_id == NO_PRODUCER_ID)
		broken("duplicate: a batch of app %d has no producer ID", app->id);
	else if (kafka.has_topic_ids && world.id_owners[producer_id % PRODUCER_IDS_MAX] != app)
		broken(
		    "loss: app %d writes under producer ID %d, which the cluster has not given it",
		    app->id, (int)producer_id);
	if (engine.failed || socket_has_ended(request->socket) || world.proxy_count > 1)
		return;
	if (use->process == process && use->earlier == app)
		broken("loss: two writers take turns under producer ID %d", (int)producer_id);
	if (use->last != app)
		*use = (struct id_use){process, use->process == process ? use->last : NULL, app};
}

/* What was sent before a deletion may have been acknowledged by the topic that is gone. */
static bool must_be_stored(const struct app *app, const struct app_record *record)
{
	return record->state == RECORD_ACKNOWLEDGED && record->last_sent > world.deleted_at &&
	       (kafka.has_topic_ids || !world.deleted_at) &&
	       !world.apps[app->client].collided_in_doubt;
}

static bool is_record(const struct log_entry *entry, const struct app *app, int index)
{
	struct record_bytes bytes;

	app_record(app, app_value(app, index), &bytes);
	return entry && memcmp(entry->bytes.value, bytes.value, sizeof(bytes.value)) == 0;
}

static const struct log_entry *last_of_key(const struct app *app, int index)
{
	const struct log *log = &logs[app->records[index].partition];
	struct record_bytes bytes;

	app_record(app, app_value(app, index), &bytes);
	for (int offset = log->length - 1; offset >= 0; offset--) {
		if (log->entries[offset].keyed && log->entries[offset].bytes.key == bytes.key)
			return &log->entries[offset];
	}
	return NULL;
}

static int failures_of(const struct app *app)
{
	int failures = 0;

	for (int i = 0; i < app->made; i++)
		failures += app->records[i].state == RECORD_FAILED;
	return failures;
}

/*
 * A write whose outcome the app has not waited for can land at any time, on a direct connection
 * too. So can one that the app has left with another instance.
 */
static bool may_land_late(const struct app *app)
{
	return app->overtaken || app->retried_while_open || app->write_refused || app->abandoned ||
	       world.loses_state || (app->backdated && world.state_expired) ||
	       (world.proxy_count > 1 && (world.restarted || world.apps[app->client].hung_up));
}

/*
 * A direct connection stores an attempt after all that was stored before it was sent, and what one
 * connection carries in that order.
 */
static bool ends_with_earlier(const struct app *app, int index, const struct log_entry *last)
{
	if (app->payload != PAYLOAD_UNIQUE || app->level == MATCH_CONTENT ||
	    last->bytes.value[0] != app->client || may_land_late(app) || may_have_forgotten())
		return false;

	const struct app_record *record = &app->records[index],
	                        *other = &app->records[last->bytes.value[1]];
	if (other >= record || other->copies < 2 || other->state < RECORD_ACKNOWLEDGED ||
	    other->attempt_number > record->attempt_number)
		return false;
	return (record->copies == 1 && last->appended < record->last_sent &&
	        !limits_has_lost_answer(app)) ||
	       (other->state == RECORD_ACKNOWLEDGED && other->connection == record->connection);
}

/*
 * A direct connection stores a record after the app has sent it. So once it is acknowledged, its
 * key has its value, or one that was written later than that. With two or more failures, though,
 * new values can look just like the retry of a series.
 */
void promises_check_success(const struct app *app, int index)
{
	const struct log_entry *last = app->keyed ? last_of_key(app, index) : NULL;

	if (!last || app->fixed_timestamp || app->payload == PAYLOAD_CHANGES ||
	    !must_be_stored(app, &app->records[index]) ||
	    (app->payload == PAYLOAD_TOGGLE && failures_of(app) > 1))
		return;
	if (!is_record(last, app, index) && (last->appended < app->records[index].first_sent ||
	                                     ends_with_earlier(app, index, last)))
		broken(
		    "loss: record %d of app %d is acknowledged, and its key keeps an older value",
		    index, app->id);
}

/*
 * Whether the offset is that of a copy which an older value of the key has since replaced. That is
 * asked only of a record whose first two attempts were both stored, and whose third was absorbed.
 */
static bool is_outdated(const struct app *app, int index)
{
	const struct app_record *record = &app->records[index];
	const struct log *log = &logs[record->partition];
	bool is_replaced = false;

	if (record->attempts != 3 || record->copies != 2 || may_land_late(app) ||
	    limits_has_lost_answer(app))
		return false;
	for (int at = (int)record->offset + 1; at < log->length; at++) {
		const struct log_entry *entry = &log->entries[at];

		if (is_replaced && is_record(entry, app, index))
			return true;
		is_replaced |= entry->bytes.key == log->entries[record->offset].bytes.key &&
		               entry->bytes.value[1] < index;
	}
	return false;
}

static void check_offsets(const struct app *app)
{
	for (int i = 0; i < app->made; i++) {
		const struct app_record *record = &app->records[i];
		const struct log *log = &logs[record->partition];

		if (!must_be_stored(app, record) || record->offset < 0)
			continue;
		if (record->offset >= log->length ||
		    !is_record(&log->entries[record->offset], app, i))
			broken("loss: record %d of app %d is not at its offset %d", i, app->id,
			       (int)record->offset);
		else if (world.checks_copies && is_outdated(app, i))
			broken(
			    "transparency: record %d of app %d has the offset of an outdated copy",
			    i, app->id);
	}
}

/* Nothing was promised for acks=0 but that a proxy which has it, and lives, writes it. */
static bool may_lose(const struct app *app)
{
	return app->style->no_acks && (world.crashed || app->dropped_unread || app->write_failed);
}

/*
 * A connection that fails is a reason to take a twin for a retry, and so is the proxy's death. Each
 * instance counts a pool's closes by itself.
 */
static bool may_lose_twins(const struct app *app)
{
	return world.apps[app->client].hung_up ||
	       (world.proxy_count > 1 && world.repeat == REPEAT_LAST_IN_POOL) ||
	       (world.restarted && (world.repeat != REPEAT_ALL || world.forgot) &&
	        world.repeat != REPEAT_LAST);
}

static bool has_whole_second(const struct app *app)
{
	for (int i = 0; i < app->made; i++) {
		if (app->records[i].timestamp % SECOND == 0)
			return true;
	}
	return false;
}

static bool may_duplicate(const struct app *app)
{
	const struct style *style = app->style;
	bool dated =
	    !style->undated && !style->restamps && !app->backdated && !has_whole_second(app);

	if (world.forgot || world.proxy_count > 1 || app->abandoned || app->write_refused ||
	    world.loses_state || (app->backdated && world.state_expired))
		return true;
	if (app->level == MATCH_CONTENT)
		return false;
	if (app->retried_while_open || app->close_missed || (style->repartitions && !app->keyed))
		return true;
	/* A retry that is not known by its timestamp yields to any later value of its key. */
	if (app->keyed && app->payload != PAYLOAD_CONSTANT &&
	    (!dated || app->payload == PAYLOAD_TOGGLE))
		return true;
	if (app->keyed && app->payload == PAYLOAD_CONSTANT &&
	    (!app->own_keys || world.key_unchecked))
		return true;
	/* A record that has failed may repeat a value of its key. With message.id, any record may.
	 */
	if (app->keyed && (app->write_failed || world.has_message_ids))
		return true;
	if (world.balanced && (app->retry_in_doubt || (app->lost_answer && app->write_failed)))
		return true;
	/* The retry of a refused write is not known as one, so its closes can make the app a pool.
	 */
	if (app->lost_answer && app->write_failed && app->connections_made > 4)
		return true;
	if (app->retried_meanwhile || (app->close_unseen && app->overtaken))
		return true;
	return (app->lost_answer || app->close_unseen) &&
	       !(app->level == MATCH_TIMESTAMP && dated && app->payload == PAYLOAD_UNIQUE);
}

static void check_counts(const struct app *app, int value)
{
	int sent = 0, acknowledged = 0, copies = app->records[value].copies;

	for (int i = 0; i < app->made; i++) {
		sent += app_value(app, i) == value;
		acknowledged += app_value(app, i) == value && must_be_stored(app, &app->records[i]);
	}
	if (copies < acknowledged && !may_lose(app))
		broken("loss: app %d had %d successes for value %d, and the log has %d", app->id,
		       acknowledged, value, copies);
	if (copies > sent && !may_duplicate(app))
		broken("duplicate: app %d sent value %d %d times, and the log has %d", app->id,
		       value, sent, copies);
}

/* With three or more failures, new values can look just like the retry of a series. */
static void check_last_value(const struct app *app)
{
	const struct log *log = &logs[0];
	int last = log->length - 1;

	if (app->records[app->made - 1].state != RECORD_ACKNOWLEDGED || failures_of(app) > 2 ||
	    may_land_late(app) || app->style->no_acks || world.forgot)
		return;
	while (last >= 0 && log->entries[last].bytes.value[0] != app->client)
		last--;
	if (last < 0 || !is_record(&log->entries[last], app, app->made - 1))
		broken("loss: the key of app %d does not end at its last acknowledged value",
		       app->id);
}

static int successes_in_pool(int client, int value)
{
	int successes = 0;

	for (const struct app *app = &world.apps[client]; app; app = app->successor) {
		for (int i = 0; i < app->made; i++)
			successes +=
			    app_value(app, i) == value && must_be_stored(app, &app->records[i]);
	}
	return successes;
}

static void check_process(const struct app *app)
{
	event_counts[EVENT_POOLED] += !may_lose_twins(app);
	for (int i = 0; i < app->made; i++) {
		int value = app_value(app, i), successes = successes_in_pool(app->client, value);
		int copies = world.apps[app->client].records[value].copies;

		if (copies < (may_lose_twins(app) ? MIN(successes, 1) : successes))
			broken("loss: a pool had %d successes for value %d, and the log has %d",
			       successes, value, copies);
	}
}

/* A record that has left no trace in the ID index is the limit that the manual states. */
static void check_changes(const struct app *app)
{
	bool has_gap = app->style->no_acks
	                   ? world.crashed || app->dropped_unread || app->write_failed
	                   : failures_of(app) > 0 && (world.crashed || app->dropped_unread);

	/* The replay must come on one connection, which opens after the first pass is stored. */
	has_gap |= app->restarts_before && (app->connections_made != 2 || world.crashed ||
	                                    app->style->no_acks || failures_of(app) > 0);
	if (has_gap || may_land_late(app) || (!app->waits && app->got_error) ||
	    failures_of(app) > 2 || world.forgot)
		return;
	for (int i = 0; i < app->made; i++) {
		int change = app_value(app, i), copies = app->records[change].copies;
		bool is_last = app_value(app, app->made - 1) - change == app->made - 1 - i &&
		               app->made - i <= CHANGED_KEYS;

		if (app->records[i].state != RECORD_ACKNOWLEDGED)
			continue;
		if (is_last && !is_record(last_of_key(app, i), app, i))
			broken("loss: the key of change %d of app %d ends with another", change,
			       app->id);
		if (app->changes[change].is_tombstone)
			continue;
		if (copies == 0)
			broken("loss: change %d of app %d is not in the log", change, app->id);
		if (copies > 1 && !app->shares_ids && app->connections_made == 1 &&
		    !app->write_failed)
			broken("duplicate: change %d of app %d is in the log %d times", change,
			       app->id, copies);
	}
}

static void check_app(const struct app *app)
{
	if (!app_is_done(app)) {
		broken("settling: app %d still waits", app->id);
		return;
	}
	check_offsets(app);
	if (app->payload == PAYLOAD_EVENTS) {
		check_process(app);
		return;
	}
	if (app->payload == PAYLOAD_CHANGES) {
		check_changes(app);
		return;
	}
	event_counts[EVENT_APPS]++;
	event_counts[EVENT_APPS_EXACT] += !may_duplicate(app);
	for (int value = 0; value < app->made; value++)
		check_counts(app, value);
	if (app->payload == PAYLOAD_TOGGLE)
		check_last_value(app);
}

void promises_judge(void)
{
	limits_note_requests();
	for (int i = 0; i < world.app_count; i++)
		check_app(&world.apps[i]);
}
