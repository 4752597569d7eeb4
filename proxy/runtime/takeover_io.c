#include "proxy/runtime/takeover_io.h"

#include "proxy/base/log.h"
#include "proxy/cluster/partition_request.h"
#include "proxy/core/produce/partition_write.h"
#include "proxy/runtime/producer_table.h"

#define TAKEOVER_SIZE heap_size(sizeof(struct takeover_io))

struct takeover_io {
	struct takeover takeover;
	struct takeover_table *table;
	struct partition_request *request;
	struct timer timer;
	bool is_reported; /* its failure */
	UT_hash_handle hh;
};

static const int16_t keys[] = {
    [TAKEOVER_END] = API_LIST_OFFSETS,  [TAKEOVER_DESCRIBE] = API_DESCRIBE_PRODUCERS,
    [TAKEOVER_FIND] = API_LIST_OFFSETS, [TAKEOVER_READ] = API_FETCH,
    [TAKEOVER_EXTEND] = API_FETCH,      [TAKEOVER_GAP] = API_FETCH,
};

static void report(struct takeover_io *each, msec now)
{
	struct takeover *takeover = &each->takeover;
	const struct topic_partition *tp = &takeover->rules.tp;
	const struct producer_io *io = each->table->io;
	struct counters *counters = io->table->counters;

	if (takeover->late_batches > 0) {
		counters_degraded(counters, DEGRADED_TAKEOVER_LATE, now + DEGRADED_LASTS);
		log_warning("%s: its last home wrote to %s-%d during the takeover, so records just "
		            "before offset %lld may have been written again",
		            producer_io_format(io).text, tp->topic, tp->partition,
		            (long long)takeover->fence);
	}
	if (takeover->failure && !each->is_reported) {
		counters_degraded(counters, DEGRADED_TAKEOVER_INCOMPLETE, now + DEGRADED_LASTS);
		log_warning(
		    "%s: cannot read what its last home wrote to %s-%d, so a retry of that is "
		    "written again: %s",
		    producer_io_format(io).text, tp->topic, tp->partition, takeover->failure);
	}
	each->table->found_unsettled |= takeover_has_unsettled(takeover);
	counters->totals.late_batches += takeover->late_batches;
	counters->totals.recovered_records += takeover->recovered_records;
	takeover->late_batches = takeover->recovered_records = 0;
	each->is_reported = takeover->failure;
}

static void on_response(void *owner, const struct partition_response *response)
{
	struct takeover_io *each = owner;
	struct takeover *takeover = &each->takeover;
	msec now = clock_now();

	each->request = NULL;
	if (response->error)
		takeover_take_error(takeover, response->error, now);
	else if (keys[takeover->phase] == API_LIST_OFFSETS)
		takeover_take_offset(takeover, response->offset, now);
	else if (keys[takeover->phase] == API_FETCH)
		takeover_take_records(takeover, &response->fetched, now, clock_wall());
	else
		takeover_take_producers(takeover, &response->producers, now);
	timer_fire_now(&each->timer);
}

static void send_request(struct takeover_io *each)
{
	const struct takeover *takeover = &each->takeover;
	struct partition_query query = {keys[takeover->phase], takeover_argument(takeover),
	                                takeover->rules.tp};

	each->request = partition_request_start(each->table->io->table->upstream, &query,
	                                        (struct span){0}, on_response, each);
}

/* A partition that has lost its writes, as to a deleted topic, is checked again at the next. */
static void stop_if_unwanted(struct takeover_io *each)
{
	struct takeover *takeover = &each->takeover;
	const struct partition_queue *queue =
	    sender_find_queue(&each->table->io->producer.sender, &takeover->rules.tp);

	if (takeover->phase <= TAKEOVER_FIND && !(queue && partition_queue_has_work(queue)))
		takeover_pause(takeover);
}

static void step(void *argument)
{
	struct takeover_io *each = argument;
	struct takeover *takeover = &each->takeover;
	struct producer_io *io = each->table->io;
	msec now = clock_now();

	stop_if_unwanted(each);
	takeover_check_deadline(takeover, now);
	report(each, now);
	if (takeover->phase == TAKEOVER_IDLE) {
		partition_request_cancel(each->request);
		each->request = NULL;
		sender_wake_queue(&io->producer.sender, &takeover->rules.tp);
		producer_io_wake(&io->producer);
		return;
	}
	if (!each->request && now >= takeover->not_before)
		send_request(each);
	timer_set(&each->timer, each->request ? takeover->deadline : takeover->not_before);
}

/* The header that the proxy adds to this client's records, or NULL. */
static const char *added_header(const struct partition_write *write)
{
	const char *header = write->rules ? write->rules->id_header : NULL;
	struct batch_reader reader;
	struct record record;
	struct span value;

	if (!header)
		return NULL;

	bool has_own = payload_open(&write->record_set.payload, &reader) &&
	               batch_reader_next(&reader, &record) &&
	               record_header(&record, span_of(header), &value) && value.len > 0;
	batch_reader_close(&reader);
	return has_own ? NULL : header;
}

static struct takeover_io *find(const struct takeover_table *table,
                                const struct topic_partition *tp)
{
	struct takeover_io *found;

	HASH_FIND(hh, table->takeovers, tp, topic_partition_size(tp), found);
	return found;
}

static struct takeover_io *add(struct takeover_table *table, const struct partition_write *write)
{
	const struct upstream *upstream = table->io->table->upstream;
	const struct topic_partition *tp = &write->fingerprints->partition->tp;
	struct takeover_io *each = xcalloc(1, sizeof(*each));
	struct recovery_rules rules = {.history = &table->io->producer.history,
	                               .tp = *tp,
	                               .salt = write->fingerprints->salt,
	                               .id_header = added_header(write),
	                               .settled_until = table->setup.predecessor.settled_until,
	                               .inflate_limit =
	                                   (size_t)upstream_settings(upstream)->batch_max_bytes};

	memory_charge(POOL_TABLES, TAKEOVER_SIZE);
	each->table = table;
	takeover_init(&each->takeover, &table->setup, &rules);
	timer_init(&each->timer, upstream->loop, step, each);
	HASH_ADD(hh, table->takeovers, takeover.rules.tp, topic_partition_size(tp), each);
	return each;
}

bool takeover_table_allows(struct takeover_table *table, const struct partition_write *write,
                           msec now)
{
	const struct fingerprint_set *set = write->fingerprints;

	/* A set that has been judged in part must not find other records in the history halfway. */
	if (!takeover_is_needed(&table->setup, set) || set->decided > 0)
		return true;

	struct takeover_io *each = find(table, &set->partition->tp);
	if (!each)
		each = add(table, write);

	if (!write->queue->inflight.record_sets && write->queue->unsent == &write->record_set)
		takeover_note_nothing_to_write(&each->takeover);

	bool was_idle = each->takeover.phase == TAKEOVER_IDLE;
	bool allows = takeover_allows(&each->takeover, set, now);
	if (was_idle && !allows)
		timer_fire_now(&each->timer);
	return allows;
}

/* A queue has learnt its batch's offset by the time that the batch's record sets settle. */
void takeover_table_note_stored(struct takeover_table *table, const struct partition_queue *queue,
                                msec now)
{
	struct takeover_io *each = table->takeovers ? find(table, &queue->tp) : NULL;

	if (!each || !queue->inflight.has_seq)
		return;
	takeover_note_stored(&each->takeover, queue->next_offset - queue->inflight.count, now);
	if (each->takeover.phase != TAKEOVER_IDLE)
		timer_fire_now(&each->timer);
}

static void takeover_io_free(struct takeover_io *each)
{
	partition_request_cancel(each->request);
	timer_free(&each->timer);
	memory_refund(POOL_TABLES, TAKEOVER_SIZE);
	free(each);
}

void takeover_table_clear(struct takeover_table *table)
{
	HASH_DESTROY(table->takeovers, takeover_io_free);
	table->setup.predecessor = (struct predecessor){0};
}
