#include "proxy/fleet/shard_log.h"

#include <utlist.h>

#include "protocol/errors.h"
#include "proxy/base/log.h"
#include "proxy/config/fleet.h"
#include "proxy/core/fetch/record_filter.h"
#include "proxy/fleet/fleet.h"

#define NO_POSITION (-1)
#define RETRY_DELAY ((msec)50)
#define RETRY_AFTER_REFUSAL SECOND
#define CLAIMS_PER_BATCH 2000
/* However short memory is, each shard remembers this many clients. */
#define CLIENTS_KEPT 1024

void claim_request_finish(struct claim_request *request, enum claim_result result)
{
	request->result = result;
	if (request->worker->fleet->stopped)
		free(request);
	else
		loop_post(request->worker->loop, request->worker->take_result, request);
}

void shard_log_open(struct shard_log *log, struct fleet *fleet, int index)
{
	*log = (struct shard_log){.fleet = fleet,
	                          .index = index,
	                          .topic_id = fleet->topic.id,
	                          .position = NO_POSITION,
	                          .must_read = true};
}

void shard_log_close(struct shard_log *log)
{
	struct claim_request *request, *next;

	partition_request_cancel(log->request);
	DL_CONCAT(log->waiting, log->appended);
	DL_FOREACH_SAFE(log->waiting, request, next)
		claim_request_finish(request, CLAIM_DROPPED);
	claim_table_clear(&log->table);
	*log = (struct shard_log){0};
}

void shard_log_claim(struct shard_log *log, struct claim_request *request)
{
	DL_APPEND(log->waiting, request);
}

/* What was read is no longer in the log. The terms go on, each under a new producer ID. */
static void start_over(struct shard_log *log)
{
	claim_table_clear(&log->table);
	log->topic_id = log->fleet->topic.id;
	log->position = NO_POSITION;
	log->must_read = true;
	DL_CONCAT(log->waiting, log->appended);
	log->appended = NULL;
	for (struct claim_request *request = log->waiting; request; request = request->next)
		request->proposal.claim.previous = -1;
}

/* --- Responses --- */

static void complain(const struct shard_log *log, int16_t error)
{
	const struct fleet *fleet = log->fleet;

	if (error == ERR_TOPIC_AUTHORIZATION_FAILED)
		log_error(
		    "the fleet may not read and write its topic; to allow it: %s",
		    fleet_acl_command(fleet_settings(fleet), fleet->setup.upstream.username).text);
	else
		log_error("the fleet's topic %s refuses a claim with error %d (%s); it must not be "
		          "compacted, nor have a small max.message.bytes",
		          fleet_settings(fleet)->topic, error, error_name(error));
}

/* Ends the request. Returns whether it has succeeded. */
static bool check_response(struct shard_log *log, int16_t error)
{
	bool is_refused = error == ERR_TOPIC_AUTHORIZATION_FAILED || error == ERR_INVALID_RECORD ||
	                  error == ERR_MESSAGE_TOO_LARGE;

	log->request = NULL;
	fleet_wake(log->fleet);
	if (!error)
		return true;
	log->failing_since = log->failing_since ? log->failing_since : log->sent_at;
	log->not_before = clock_now() + (is_refused ? RETRY_AFTER_REFUSAL : RETRY_DELAY);
	if (is_refused) {
		complain(log, error);
		log->fleet->unproven_at = clock_now();
	}
	if (error == ERR_UNKNOWN_TOPIC_OR_PARTITION || error == ERR_OFFSET_OUT_OF_RANGE)
		log->fleet->topic.is_wanted = true;
	if (error == ERR_OFFSET_OUT_OF_RANGE)
		start_over(log);
	return false;
}

static void tell_loser(struct fleet_worker *worker, const struct claim *claim)
{
	struct claim_request *notice = xcalloc(1, sizeof(*notice));

	*notice =
	    (struct claim_request){.worker = worker, .proposal.claim = *claim, .is_notice = true};
	claim_request_finish(notice, CLAIM_LOST);
}

static void add_claim(struct shard_log *log, const struct claim *claim, const struct record *record)
{
	const struct claimed_client *before = claim_table_find(&log->table, claim->client);
	struct fleet_worker *owner = before ? before->owner : NULL;
	struct claim earlier = before ? before->winner : (struct claim){0};

	claim_table_add(&log->table, claim, record->offset, record->timestamp);
	if (owner && !before->owner)
		tell_loser(owner, &earlier);
}

static void take_record(void *visitor, const struct record *record)
{
	struct shard_log *log = visitor;
	struct claim claim;
	struct reason why;

	if (!claim_read(record->value, &claim, &why)) {
		log->fleet->malformed_records++;
		log_error("skipping offset %lld of %s-%d, which is no claim: %s",
		          (long long)record->offset, fleet_settings(log->fleet)->topic, log->index,
		          why.text);
		return;
	}
	if (record->timestamp < clock_wall() - CLAIM_LIFETIME)
		return;
	log->is_overtaken |= log->read_at && claim.generation > log->fleet->membership.generation;
	if (!uuid_equal(claim.client, (struct uuid){0}))
		add_claim(log, &claim, record);
}

static void read_records(struct shard_log *log, struct fetched_partition fetched)
{
	struct record_filter filter = {
	    .inflate_limit = MIB, .visit = take_record, .visitor = log, .offset = log->position};

	if (record_filter_run(&filter, &fetched, NULL) != ERR_NONE) {
		log->fleet->malformed_records++;
		log_error("skipping offset %lld of %s-%d, which cannot be read: %s",
		          (long long)filter.offset, fleet_settings(log->fleet)->topic, log->index,
		          filter.complaint);
		filter.offset++;
	}
	log->position = MAX(log->position, filter.offset);
	claim_table_tidy(&log->table, CLIENTS_KEPT, clock_wall());
}

static void on_records(void *owner, const struct partition_response *response)
{
	struct shard_log *log = owner;

	if (!check_response(log, response->error))
		return;
	read_records(log, response->fetched);
	if (log->position < response->fetched.high_watermark)
		return;
	log->read_at = log->sent_at;
	log->must_read = false;
	if (!log->appended && !log->waiting)
		log->failing_since = 0;
	DL_CONCAT(log->appended, log->waiting);
	log->waiting = log->appended;
	log->appended = NULL;
}

/* Whatever the answer, only the log shows which claims are there, and which have won. */
static void on_appended(void *owner, const struct partition_response *response)
{
	struct shard_log *log = owner;

	log->must_read = true;
	if (!response->error) {
		log->failing_since = 0;
		log->announce_at = NEVER;
	}
	if (check_response(log, response->error) && response->offset < log->position) {
		log->fleet->topic.is_wanted = true;
		start_over(log);
	}
}

static void ask(struct shard_log *log, int16_t key, int64_t argument, struct span batch,
                partition_request_done *done)
{
	struct partition_query query = {.key = key, .argument = argument};

	topic_partition_make(&query.tp, span_of(fleet_settings(log->fleet)->topic), log->index);
	log->sent_at = clock_now();
	log->request =
	    partition_request_start(&log->fleet->setup.upstream, &query, batch, done, log);
}

static void on_recent_offset(void *owner, const struct partition_response *response)
{
	struct shard_log *log = owner;

	if (!check_response(log, response->error))
		return;
	log->position = response->offset >= 0 ? response->offset : log->end;
}

/* The end is asked for first, so that no claim falls between the two answers. */
static void on_end(void *owner, const struct partition_response *response)
{
	struct shard_log *log = owner;

	if (!check_response(log, response->error))
		return;
	log->end = MAX(response->offset, 0);
	ask(log, API_LIST_OFFSETS, clock_wall() - CLAIM_LIFETIME, (struct span){0},
	    on_recent_offset);
}

/* --- Claims --- */

static void finish(struct shard_log *log, struct claim_request *request, enum claim_result result)
{
	if (result == CLAIM_WON) {
		claim_table_find(&log->table, request->proposal.claim.client)->owner =
		    request->worker;
		log->fleet->claims++;
	}
	claim_request_finish(request, result);
}

static void add_to_batch(const struct shard_log *log, struct claim *claim,
                         struct batch_builder *builder)
{
	struct sink value = {0};

	claim->generation = log->fleet->generation;
	fleet_message_write(&claim_schema, claim, &value);
	batch_builder_add_plain(builder, clock_wall(), (struct span){0}, sink_span(&value));
	sink_free(&value);
}

static void append_waiting(struct shard_log *log, msec now)
{
	struct batch_builder builder = {0};

	while (log->waiting && builder.count < CLAIMS_PER_BATCH) {
		struct claim_request *request = log->waiting;
		enum claim_result result = claim_table_judge(&log->table, &request->proposal);

		DL_DELETE(log->waiting, request);
		if (result != CLAIM_OPEN) {
			finish(log, request, result);
			continue;
		}
		add_to_batch(log, &request->proposal.claim, &builder);
		request->proposal.was_appended = true;
		DL_APPEND(log->appended, request);
	}
	/* Transactions need no claims. Without this one, the last home would not see the change. */
	if (builder.count == 0 && now >= log->announce_at) {
		add_to_batch(log, &(struct claim){.previous = -1, .end_epoch = 1}, &builder);
		log->announce_at = now + RETRY_AFTER_REFUSAL;
	}
	if (builder.count == 0)
		return;

	struct sink batch = batch_builder_finish(&builder, CODEC_NONE);
	ask(log, API_PRODUCE, 0, sink_span(&batch), on_appended);
	sink_free(&batch);
}

/*
 * A client that no home has claimed need not wait for the appends of others. Nor does any wait once
 * the shard has been out of order for as long as a term would wait.
 */
static void finish_first_claims(struct shard_log *log, msec now)
{
	bool is_down = log->failing_since && now - log->failing_since >=
	                                         fleet_config_patience(fleet_settings(log->fleet));
	struct claim_request *request, *next;

	DL_FOREACH_SAFE(log->waiting, request, next) {
		struct proposal *proposal = &request->proposal;
		const struct claimed_client *client =
		    claim_table_find(&log->table, proposal->claim.client);

		if (proposal->kind != CLAIM_FIRST || proposal->was_appended ||
		    (!is_down && (client || !log->read_at)))
			continue;
		if (client)
			proposal->predecessor = client->predecessor;
		if (is_down)
			log->fleet->unproven_at = now;
		DL_DELETE(log->waiting, request);
		claim_request_finish(request, CLAIM_NEEDS_ID);
	}
}

msec shard_log_step(struct shard_log *log, msec now)
{
	finish_first_claims(log, now);
	if (log->request)
		return NEVER;
	if (!uuid_equal(log->topic_id, log->fleet->topic.id))
		start_over(log);
	if (now < log->not_before)
		return log->not_before;
	if (log->position == NO_POSITION)
		ask(log, API_LIST_OFFSETS, LATEST_OFFSET, (struct span){0}, on_end);
	else if (log->must_read)
		ask(log, API_FETCH, log->position, (struct span){0}, on_records);
	else
		append_waiting(log, now);
	return NEVER;
}
