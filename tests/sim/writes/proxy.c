/* Stands in for sessions and couriers around the production client, and dies on command. */
#include <stdio.h>
#include <utlist.h>

#include "proxy/config/options.h"
#include "proxy/core/produce/journal_recovery.h"
#include "proxy/core/produce/producer_id_collision.h"
#include "proxy/core/record/client_key.h"
#include "proxy/core/retry/key_check.h"
#include "tests/sim/writes/sim.h"

#define JOURNAL_MAX_SIZE (128 * KIB)
#define IDS_SIZE (8 * KIB)
#define REQUEST_TIMEOUT SECOND

struct sim_producer {
	struct app *app;
	struct producer client;
	struct client_key storage;
	struct span name;
	int leaders[PARTITIONS_MAX]; /* as far as it knows */
	bool asking_for_id;
	msec step_at;
};

struct open_check {
	struct key_check *check; /* NULL once its process has died */
	struct app *app;
	struct open_check *next;
};

static struct {
	struct open_check *checks;
	struct config *config;
	int process, boots;
	bool running, dying, spoil_journal;
	int writes_to_live;
	struct app *answering;
	struct sim_producer producers[CLIENTS_MAX];
	struct history_table histories;
	struct journal journal;
	size_t journal_size;
	_Alignas(uint64_t) uint8_t image[JOURNAL_MAX_SIZE];
	uint8_t image_at_death[JOURNAL_MAX_SIZE];
	struct id_index id_index;
	_Alignas(uint64_t) uint8_t ids[IDS_SIZE];
	uint8_t ids_at_death[IDS_SIZE];
	struct producer_ids producer_ids;
	struct uuid topic_id; /* as in the file `topics` */
	msec topic_id_since;
} proxy = {.producer_ids = {PTHREAD_MUTEX_INITIALIZER}};

/* --- Dying. The code runs on to the end of the event, but nothing that it does gets out. --- */

static void die(void)
{
	if (proxy.dying)
		return;
	memcpy(proxy.image_at_death, proxy.image, proxy.journal_size);
	memcpy(proxy.ids_at_death, proxy.ids, IDS_SIZE);
	proxy.dying = true;
}

static void count_write(void)
{
	if (proxy.writes_to_live > 0 && --proxy.writes_to_live == 0)
		die();
}

void proxy_kill(int writes, bool spoil_journal)
{
	if (!proxy.running)
		return;
	proxy.spoil_journal = spoil_journal;
	proxy.writes_to_live = writes;
	if (writes == 0)
		die();
}

void proxy_spare(void *unused)
{
	proxy.writes_to_live = 0;
}

__typeof__(journal_put_batch) __real_journal_put_batch, __wrap_journal_put_batch;
__typeof__(journal_free_slot) __real_journal_free_slot, __wrap_journal_free_slot;
__typeof__(journal_append) __real_journal_append, __wrap_journal_append;
__typeof__(journal_set_acked) __real_journal_set_acked, __wrap_journal_set_acked;

bool __wrap_journal_put_batch(struct journal *journal, msec time, struct span first,
                              struct span second, size_t blocks_in_use, struct journal_slot *slot)
{
	bool held = __real_journal_put_batch(journal, time, first, second, blocks_in_use, slot);

	count_write();
	return held;
}

void __wrap_journal_free_slot(struct journal *journal, struct journal_slot slot)
{
	__real_journal_free_slot(journal, slot);
	count_write();
}

uint64_t __wrap_journal_append(struct journal *journal, msec time, struct span body, bool acked)
{
	uint64_t position = __real_journal_append(journal, time, body, acked);

	count_write();
	return position;
}

void __wrap_journal_set_acked(struct journal *journal, uint64_t position)
{
	/* A success that is marked and never leaves is as good as lost on its way. */
	world.apps[proxy.answering->client].hung_up |= proxy.writes_to_live > 0;
	proxy.answering->lost_answer |= proxy.writes_to_live > 0 && !proxy.dying;
	__real_journal_set_acked(journal, position);
	count_write();
}

/* --- The broker side --- */

static void wake(void *unused)
{
}

static void refresh_leaders(void *argument)
{
	struct sim_producer *simulated = argument;

	for (int i = 0; i < world.partition_count; i++)
		simulated->leaders[i] = partitions[i].leader;
}

static int32_t find_leader(void *self, const struct topic_partition *tp, int16_t *error)
{
	struct sim_producer *simulated = self;

	if (simulated->leaders[tp->partition] < 0)
		refresh_leaders(simulated);
	return simulated->leaders[tp->partition];
}

static void note_retry(void *self, const struct topic_partition *tp, int16_t error)
{
	schedule(engine.now + between(1, 30), refresh_leaders, self);
}

static void give_producer_id(void *argument)
{
	struct sim_producer *simulated = argument;

	while (proxy.running && simulated->asking_for_id &&
	       !sender_set_producer_id(&simulated->client.sender,
	                               cluster_give_producer_id(simulated->app)))
		continue;
	simulated->asking_for_id = false;
}

static void want_producer_id(void *self)
{
	struct sim_producer *simulated = self;

	if (!simulated->asking_for_id)
		schedule(engine.now + between(1, 30), give_producer_id, simulated);
	simulated->asking_for_id = true;
}

static bool find_topic_id(void *self, const struct topic_partition *tp, msec since, struct uuid *id)
{
	*id = (struct uuid){{world.has_topic_ids ? world.topic_id : 0}};
	if (!proxy.dying && !uuid_equal(*id, proxy.topic_id)) {
		proxy.topic_id_since = uuid_is_zero(proxy.topic_id) ? 0 : engine.now;
		proxy.topic_id = *id;
	}
	return true;
}

static struct uuid kept_topic_id(void *keeper, const char *topic, msec *since)
{
	*since = proxy.topic_id_since;
	return proxy.topic_id;
}

static void send_batches(void *self, int32_t broker, const struct partition_queue *queues)
{
	if (proxy.dying)
		return;

	struct sim_request *upstream = xcalloc(1, sizeof(*upstream));
	*upstream = (struct sim_request){.app = ((struct sim_producer *)self)->app,
	                                 .broker = broker,
	                                 .process = proxy.process,
	                                 .sent_at = engine.now};
	LL_PREPEND2(world.upstream_requests, upstream, next_made);
	for (const struct partition_queue *queue = queues; queue; queue = queue->next) {
		upstream->results[upstream->count] =
		    (struct produced_partition){queue->tp.partition, .log_append_time = -1};
		/* A fourth error -1 in a row is a refusal, whatever the earlier attempts stored. */
		upstream->app->write_refused |= queue->inflight.server_errors >= 3;
		upstream->is_repeated[upstream->count] = queue->inflight.unknown;
		upstream->log_ends[upstream->count] =
		    collision_needs_log_end(queue, engine.now) ? 0 : -1;
		sink_put(&upstream->batches[upstream->count++], queue->inflight.payload.bytes,
		         queue->inflight.payload.len);
		trace("proxy sends %d records of app %d for partition %d as %d/%d/%d",
		      queue->inflight.count, upstream->app->id, queue->tp.partition,
		      (int)queue->seq.producer_id, queue->seq.epoch, queue->seq.sequence);
	}
	schedule(engine.now + REQUEST_TIMEOUT, proxy_upstream_failed, upstream);
	/* A request on a link that fails may be lost, or land long after its own retry. */
	if (!fault_strikes(world.link_fault_rate / 2))
		schedule(engine.now + between(1, 12), cluster_receive, upstream);
	else if (chance(50))
		schedule(engine.now + between(1, 4000), cluster_receive, upstream);
}

static void end_shipment(struct sim_request *upstream, const struct produce_response *response)
{
	struct sender *sender = &proxy.producers[upstream->app->id].client.sender;
	bool is_awaited = !upstream->over && proxy.running && upstream->process == proxy.process;

	upstream->over = true;
	if (!is_awaited)
		return;
	for (int i = 0; response && i < upstream->count; i++) {
		if (upstream->log_ends[i] >= 0)
			sender_set_log_end(
			    sender, &(struct topic_partition){upstream->results[i].index, TOPIC},
			    upstream->log_ends[i], engine.now);
	}
	sender_answered(sender, upstream->broker, response, engine.now);
}

void proxy_upstream_answered(void *argument)
{
	struct sim_request *upstream = argument;
	struct produced_topic topic = {span_of(TOPIC), {upstream->results, upstream->count}};

	end_shipment(upstream, &(struct produce_response){{&topic, 1}, fault_strikes(1) ? 200 : 0});
}

void proxy_upstream_failed(void *upstream)
{
	end_shipment(upstream, NULL);
}

static void report_failure(void *self, struct span topic, int32_t partition,
                           const struct outcome *outcome)
{
	struct app *app = ((struct sim_producer *)self)->app;

	trace("proxy fails a write of app %d with %d%s", app->id, outcome->error,
	      outcome->abandoned ? ", abandoned" : "");
	app->abandoned |= outcome->abandoned;
	app->write_failed = true;
	event_counts[EVENT_ABANDONED] += outcome->abandoned;
}

static void report_degraded(void *self, const struct topic_partition *tp, const char *why)
{
	world.forgot = true;
}

static void report_absorbed(void *self, const struct topic_partition *tp, struct retry_rules rule,
                            const struct absorbed *absorbed)
{
	trace("proxy absorbs %d records from offset %d by %s", absorbed->count,
	      (int)absorbed->first_offset, match_level_names[rule.match]);
	event_counts[EVENT_BY_UNACKED + rule.match] += (uint64_t)absorbed->count;
}

static void report_identified(void *self, const struct topic_partition *tp, bool observed,
                              const struct id_counts *counts)
{
	event_counts[EVENT_BY_ID] += counts->repeats;
}

static const struct sender_io io = {find_leader, note_retry, want_producer_id, send_batches,
                                    find_topic_id};
static const struct producer_reports reports = {report_failure, report_degraded, report_absorbed,
                                                report_identified};

/* --- Key checks --- */

static void read_log(struct key_check *check, const struct partition *partition)
{
	while (key_check_next(check) < check->end) {
		struct batch_builder storage = {0};
		struct record record = cluster_fetch(partition, check->position, &storage);

		key_check_record(check, &record);
		sink_free(&storage.out);
	}
}

static void carry_out_check(void *argument)
{
	struct open_check *open = argument;
	struct key_check *check = open->check;

	if (!check)
		return;

	const struct partition *partition = &partitions[check->tp.partition];
	bool is_reached = !fault_strikes(world.link_fault_rate / 4);
	check->end = is_reached ? partition->length : OFFSET_UNKNOWN;
	trace("proxy checks keys from offset %d to %d", (int)check->position, (int)check->end);
	if (world.may_read)
		read_log(check, partition);
	else
		key_check_consult(check, &proxy.histories);
	open->app->key_unchecked |=
	    !is_reached || (!world.may_read && (world.bypassed || world.client_count > 1));
	key_check_finish(check);
	open->check = NULL;
}

static void check_keys(struct history *history, struct key_check *check)
{
	struct open_check *open = xcalloc(1, sizeof(*open));

	*open = (struct open_check){
	    check, CONTAINER_OF(history, struct sim_producer, client.history)->app};
	LL_PREPEND(proxy.checks, open);
	event_counts[EVENT_KEY_CHECKS]++;
	schedule(engine.now + between(1, 30), carry_out_check, open);
}

static void drop_checks(void)
{
	for (struct open_check *open = proxy.checks; open; open = open->next) {
		if (open->check)
			key_check_free(open->check);
		open->check = NULL;
	}
}

/* --- The client side --- */

static msec downstream_arrival(struct connection *connection)
{
	return delay(&connection->down_clear_at, between(1, 3));
}

static bool last_answer_is_lost(const struct connection *connection)
{
	return connection->last_answer && !world.balanced &&
	       (connection->answer_dropped ||
	        (connection->app_closed &&
	         connection->last_answer_arrives > connection->closed_at));
}

static enum tcp_ack tcp_ack(void *argument, msec now)
{
	const struct connection *connection = argument;

	if (!last_answer_is_lost(connection))
		return now < connection->last_answer_arrives ? TCP_ACK_AWAITED : TCP_ACKED;
	return now - connection->last_answer < 500 ? TCP_ACK_AWAITED : TCP_ACK_OVERDUE;
}

static enum close_kind close_kind_of(const struct connection *connection)
{
	if (connection->reset && !world.balanced)
		return CLOSE_RESET;
	return last_answer_is_lost(connection) ? CLOSE_BROKEN : CLOSE_ORDERLY;
}

static void close_connection(struct connection *connection, enum close_kind close)
{
	if (connection->source)
		producer_source_lose(connection->source, close, engine.now);
	for (const struct request *request = connection->at_proxy; request;
	     request = request->next_at_proxy)
		produce_op_release(request->op, engine.now);
	if (connection->source)
		producer_source_close(connection->source);
	connection->at_proxy = NULL;
	connection->source = NULL;
}

void proxy_accept(void *argument)
{
	struct connection *connection = argument;
	struct app *app = connection->app;
	struct producer_source_setup setup = {
	    &proxy.config->listeners.items[app->client],
	    connection->id,
	    engine.now,
	    wake,
	    connection,
	    .tcp_ack = tcp_ack,
	    .correlation = {app->counts_on, .first = connection->first_correlation_id}};

	if (proxy.running)
		connection->source =
		    producer_source_open(&proxy.producers[app->client].client, &setup, engine.now);
	else
		schedule(downstream_arrival(connection), app_sees_close, connection);
}

void proxy_sees_close(void *argument)
{
	struct connection *connection = argument;

	if (!connection->source || connection->severed)
		return;
	connection->close_hidden = connection->unread && !connection->probed &&
	                           connection->at_proxy &&
	                           engine.now - connection->at_proxy->arrives > SILENCE;
	if (connection->close_hidden)
		return;
	trace("proxy sees connection %d close", (int)connection->id);
	close_connection(connection, close_kind_of(connection));
}

static void probe_for_close(struct connection *connection)
{
	producer_source_set_close_may_hide(connection->source, true);
	if (connection->probed || !produce_op_is_due(connection->at_proxy->op, engine.now))
		return;
	connection->probed = true;
	event_counts[EVENT_HIDDEN_CLOSES]++;
	schedule(engine.now + between(1, 40), proxy_sees_close, connection);
}

static struct produce_op *open_op(const struct request *request)
{
	struct produce_partition entries[PARTITIONS_MAX];
	struct produce_topic topic = {span_of(TOPIC), {entries, 0}};
	struct produce_request produce = {
	    .acks = request->connection->app->style->no_acks ? 0 : ACKS_ALL, .topics = {&topic, 1}};
	size_t len = 0;

	for (int i = 0; i < PARTITIONS_MAX; i++)
		len += request->batches[i].len;

	struct buffer *frame = must(buffer_new(POOL_REQUESTS, len));
	uint8_t *at = frame->data;
	for (int i = 0; i < PARTITIONS_MAX; i++) {
		if (request->batches[i].len == 0)
			continue;
		entries[topic.partitions.count++] =
		    (struct produce_partition){i, {at, request->batches[i].len}};
		at = mempcpy(at, request->batches[i].data, request->batches[i].len);
	}

	struct produce_op *op =
	    produce_op_open(request->connection->source, &produce, frame, engine.now, engine.now);
	buffer_unref(frame);
	return op;
}

void proxy_request(void *argument)
{
	struct request *request = argument;
	struct connection *connection = request->connection;
	struct app *app = connection->app;

	if (!connection->source || connection->severed) {
		app->dropped_unread = true;
		return;
	}
	trace("proxy reads the request of %d on connection %d",
	      (int)(request->sent_at - START_TIME), (int)connection->id);
	for (int i = 0; i < request->count; i++) {
		struct app_record *record = &app->records[request->records[i]];

		record->arrival = record->arrival ? record->arrival : ++world.arrivals;
	}
	/* The proxy waits for the close behind a late original only after a second of silence. */
	app->close_unseen |= connection->app_closed && engine.now > connection->last_read &&
	                     engine.now - connection->last_read < SILENCE;
	connection->last_read = engine.now;
	request->op = open_op(request);
	producer_source_note_correlation_id(connection->source, request->correlation_id);
	if (app->style->no_acks) {
		produce_op_release(request->op, engine.now);
		return;
	}
	LL_APPEND2(connection->at_proxy, request, next_at_proxy);
	schedule(request->op->deadline, wake, NULL);
}

static void give_answers(struct connection *connection)
{
	struct request *request;

	proxy.answering = connection->app;
	while ((request = connection->at_proxy) && produce_op_is_due(request->op, engine.now) &&
	       !proxy.dying && !connection->close_hidden) {
		EACH(result, produce_op_conclude(request->op, engine.now)->topics.items->partitions)
			request->results[result->index] = *result;
		produce_op_release(request->op, engine.now);
		connection->at_proxy = request->next_at_proxy;
		connection->last_answer = engine.now;
		connection->answer_dropped = connection->deaf;
		connection->last_answer_arrives = downstream_arrival(connection);
		if (!proxy.dying)
			schedule(connection->last_answer_arrives, app_answered, request);
	}
}

/* --- The process --- */

static void configure_message_ids(void)
{
	struct id_table table;
	struct reason why;

	memset(proxy.ids, 0, IDS_SIZE);
	id_table_create(&table, proxy.ids, IDS_SIZE, engine.seed);
	if (!option_set(option_find(SECTION_TOPIC, "message.id", &why),
	                config_section(proxy.config, SECTION_TOPIC, TOPIC),
	                "header:" ID_HEADER_NAME, &why))
		abort();
}

void proxy_configure(void)
{
	struct proxy_config *settings;

	proxy.config = config_new();
	proxy.boots = proxy.process = 0;
	proxy.journal_size = chance(30) ? JOURNAL_MIN_SIZE : JOURNAL_MAX_SIZE;
	memset(proxy.image, 0, KIB);
	memory_set_limit(chance(5) ? 48 * KIB : 256 * MIB);
	proxy.topic_id = (struct uuid){0};
	proxy.topic_id_since = 0;
	if (world.has_message_ids)
		configure_message_ids();
	settings = &proxy.config->proxy;
	settings->answer_timeout = 2500;
	settings->delivery_timeout = 15 * SECOND;
	settings->retry_window = 2 * MINUTE;
	for (int i = 0; i < world.client_count; i++) {
		const char name[] = {(char)('a' + i), '\0'};

		config_section(proxy.config, SECTION_LISTENER, name);
		proxy.config->listeners.items[i].retry_match = (int)world.apps[i].level;
	}
}

static struct producer *producer_named(void *owner, struct span name)
{
	return &proxy.producers[client_key_id(name).data[0] - 'a'].client;
}

static void seat_apps(void)
{
	for (int i = 0; i < world.client_count; i++) {
		struct sim_producer *simulated = &proxy.producers[i];
		struct span id = span_of(proxy.config->listeners.items[i].section.name);

		*simulated = (struct sim_producer){.app = &world.apps[i], .step_at = NEVER};
		simulated->name = client_key_make(&simulated->storage, &in6addr_loopback, "", id);
		refresh_leaders(simulated);
		producer_init(&simulated->client,
		              (struct producer_setup){proxy.config, &io, &reports, simulated,
		                                      simulated->name, &proxy.histories,
		                                      &proxy.journal, &proxy.id_index});
		simulated->client.sender.context.producer_ids = &proxy.producer_ids;
	}
}

void proxy_start(void *unused)
{
	struct journal_identity identity = {.seed = engine.seed};
	struct journal_contents contents;
	struct id_table table;

	if (world.has_message_ids && id_table_open(&table, proxy.ids, IDS_SIZE) == ID_IMAGE_SOUND)
		id_index_init(&proxy.id_index, table);
	snprintf(identity.boot, sizeof(identity.boot), "boot %d", proxy.boots);
	journal_scan((struct span){proxy.image, proxy.journal_size}, identity.boot,
	             engine.now - proxy.config->proxy.retry_window, &contents);
	if (contents.condition == JOURNAL_SOUND)
		journal_resume(&proxy.journal, proxy.image, proxy.journal_size, &contents);
	else
		journal_create(&proxy.journal, proxy.image, proxy.journal_size, &identity);
	if (contents.condition != JOURNAL_SOUND && world.crashed && !world.forgot)
		broken("a kill has damaged the journal: %s", contents.problem.text);
	history_table_init(&proxy.histories, &proxy.config->proxy, identity.seed);
	proxy.histories.check_keys = check_keys;
	seat_apps();
	contents.topic_id = kept_topic_id;

	struct recovered found =
	    recover(&proxy.journal, &contents, producer_named, NULL, engine.now);
	trace("proxy starts with %zu batches, %zu unacked, %zu answered", found.batches,
	      found.unacked_count, found.answered);
	event_counts[EVENT_RESENT] += found.batches;
	journal_contents_free(&contents);
	proxy.process++;
	proxy.running = true;
}

static void stop(void)
{
	for (struct connection *connection = world.connections; connection;
	     connection = connection->next_made) {
		if (connection->source && !connection->severed)
			schedule(downstream_arrival(connection), app_sees_close, connection);
		world.apps[connection->app->client].hung_up |= connection->source != NULL;
		close_connection(connection, CLOSE_BROKEN);
	}
	drop_checks();
	for (int i = 0; i < world.client_count; i++)
		producer_free(&proxy.producers[i].client, engine.now);
	journal_close(&proxy.journal);
	if (world.has_message_ids)
		id_index_free(&proxy.id_index);
	proxy.running = proxy.dying = false;
	proxy.writes_to_live = 0;
}

/* A reboot brings back an older state of the file; other damage hits a byte that is in use. */
static void spoil_journal(size_t ring_at, size_t ring_used)
{
	world.forgot = true;
	if (chance(50)) {
		proxy.boots++;
		for (size_t at = ring_at; at < ring_at + ring_used; at += sizeof(uint32_t)) {
			if (memcmp(proxy.image + at, "done", sizeof(uint32_t)) == 0 && chance(50))
				mempcpy(proxy.image + at, "open", sizeof(uint32_t));
		}
	} else {
		proxy.image[ring_at + (size_t)between(0, (int)ring_used)] ^=
		    (uint8_t)between(1, UINT8_MAX);
	}
}

static void crash(void)
{
	size_t ring_at = (size_t)(proxy.journal.ring - proxy.image);
	size_t ring_used =
	    MIN(proxy.journal.head - proxy.journal.ring_size, proxy.journal.ring_size - 1);

	trace("proxy is killed%s", proxy.spoil_journal ? ", and its journal spoilt" : "");
	world.crashed = true;
	world.forgot |= proxy.journal.tail != proxy.journal.ring_size;
	event_counts[EVENT_CRASHES]++;
	stop();
	memcpy(proxy.image, proxy.image_at_death, proxy.journal_size);
	memcpy(proxy.ids, proxy.ids_at_death, IDS_SIZE);
	if (proxy.spoil_journal)
		spoil_journal(ring_at, ring_used);
	promises_note_crash((struct span){proxy.image, proxy.journal_size});
	schedule(engine.now + between(1, 1500), proxy_start, NULL);
}

void proxy_after_event(void)
{
	if (!proxy.running)
		return;
	for (struct connection *connection = world.connections; connection;
	     connection = connection->next_made) {
		if (connection->close_hidden && connection->source)
			probe_for_close(connection);
	}
	for (struct sim_producer *simulated = proxy.producers;
	     simulated < proxy.producers + world.client_count; simulated++) {
		msec due = sender_step(&simulated->client.sender, engine.now);

		if (due < simulated->step_at || simulated->step_at <= engine.now) {
			simulated->step_at = due;
			schedule(due, wake, NULL);
		}
	}
	for (struct connection *connection = world.connections; connection;
	     connection = connection->next_made)
		give_answers(connection);
	world.forgot |= proxy.histories.evicted_answered + proxy.histories.evicted_unacked > 0;
	/* The tables of open connections and writes count too, and cannot be evicted. */
	if (proxy.histories.size > memory_size(POOL_TABLES) + 64 * KIB)
		broken("bounds: the ledger holds %zu bytes", proxy.histories.size);
	if (proxy.dying)
		crash();
}

void proxy_finish(void)
{
	if (!proxy.running)
		abort();
	history_table_tidy(&proxy.histories, engine.now + proxy.config->proxy.retry_window + 1);
	for (const struct sim_producer *simulated = proxy.producers;
	     simulated < proxy.producers + world.client_count; simulated++) {
		if (sender_busy(&simulated->client.sender) || simulated->client.history.sets ||
		    proxy.journal.blocks_used)
			broken("settling: the proxy still holds work or records of app %d",
			       simulated->app->id);
	}
	stop();
	for (struct open_check *open; (open = proxy.checks); free(open))
		proxy.checks = open->next;
	config_free(proxy.config);
	if (memory_used(POOL_REQUESTS) + memory_used(POOL_TABLES) > 0)
		broken("bounds: memory is still charged after everything was freed");
}
