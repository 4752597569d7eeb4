#include "proxy/runtime/producer_log_lines.h"

#include "protocol/errors.h"
#include "proxy/base/log.h"
#include "proxy/core/produce/partition_write.h"
#include "proxy/runtime/producer_table.h"
#include "proxy/runtime/term.h"

/* These come for thousands of partitions at once, and as often as clients retry. */
static bool is_retried(int16_t error)
{
	return error == ERR_UNKNOWN_TOPIC_OR_PARTITION || error == ERR_NOT_LEADER_OR_FOLLOWER ||
	       error == ERR_NOT_ENOUGH_REPLICAS || error == ERR_OUT_OF_ORDER_SEQUENCE_NUMBER;
}

static void log_failure(const struct producer_io *io, struct span topic, int32_t partition,
                        const struct outcome *outcome)
{
	if (outcome->abandoned)
		log_error("%s: abandoned a write to %.*s-%d, which no broker confirmed in time",
		          producer_io_format(io).text, SPAN_ARGS(topic), partition);
	else if (outcome->error == ERR_TOPIC_AUTHORIZATION_FAILED)
		log_warning("%s: a write to %.*s-%d failed with error %d (%s): its Kafka user "
		            "needs the ACL Write on that topic",
		            producer_io_format(io).text, SPAN_ARGS(topic), partition,
		            outcome->error, error_name(outcome->error));
	else
		log_warning("%s: a write to %.*s-%d failed with error %d (%s)%s%.*s",
		            producer_io_format(io).text, SPAN_ARGS(topic), partition,
		            outcome->error, error_name(outcome->error),
		            outcome->message.len ? ": " : "", SPAN_ARGS(outcome->message));
}

static void report_failure(void *self, struct span topic, int32_t partition,
                           const struct outcome *outcome)
{
	struct producer_io *io = self;
	bool is_to_be_retried = is_retried(outcome->error) && !outcome->abandoned;
	msec now = clock_now();

	topic.len = MIN(topic.len, TOPIC_MAX_LEN);
	producer_stats_failure(&io->stats, outcome, now);
	if (outcome->abandoned)
		io->abandoned_at = now;
	if (is_to_be_retried)
		producer_table_note_refusal(io, topic, now);
	if (is_to_be_retried && outcome->error == io->logged_error && now == io->failure_logged_at)
		return;
	io->logged_error = outcome->error;
	io->failure_logged_at = now;
	log_failure(io, topic, partition, outcome);
}

static void report_degraded(void *self, const struct topic_partition *tp, const char *why)
{
	struct producer_io *io = self;

	producer_stats_degraded(&io->stats, &io->producer, tp, clock_now());
	log_warning("%s: degraded on %s-%d: %s", producer_io_format(io).text, tp->topic,
	            tp->partition, why);
}

static void report_absorbed(void *self, const struct partition_write *write,
                            struct retry_rules rule, const struct absorbed *absorbed)
{
	struct producer_io *io = self;
	const struct topic_partition *tp = &write->fingerprints->partition->tp;

	producer_stats_duplicates(&io->stats, write, (int)rule.match, rule.observe,
	                          absorbed->count);
	log_info("%s: %s %d duplicate%s in %s-%d by rule %s, first offset %lld",
	         producer_io_format(io).text, rule.observe ? "observed" : "absorbed",
	         absorbed->count, absorbed->count == 1 ? "" : "s", tp->topic, tp->partition,
	         match_level_names[rule.match], (long long)absorbed->first_offset);
}

static void report_resent(void *self, const struct partition_write *write, int32_t count)
{
	struct producer_io *io = self;
	const struct topic_partition *tp = &write->fingerprints->partition->tp;

	producer_stats_duplicates(&io->stats, write, RULE_SEQUENCE, false, count);
	log_info("%s: absorbed %d duplicate%s in %s-%d by rule sequence",
	         producer_io_format(io).text, count, count == 1 ? "" : "s", tp->topic,
	         tp->partition);
}

static void report_identified(void *self, const struct partition_write *write,
                              const struct id_counts *counts)
{
	struct producer_io *io = self;
	const struct topic_partition *tp = &write->fingerprints->partition->tp;
	bool observed = write->observes_ids;
	msec now = clock_now();

	producer_stats_identified(&io->stats, write, counts);
	if (counts->missing + counts->bad_json > 0)
		counters_degraded(io->table->counters, DEGRADED_ID_MISSING, now + DEGRADED_LASTS);
	if (counts->unchecked > 0)
		counters_degraded(io->table->counters, DEGRADED_IDS_UNREAD, now + DEGRADED_LASTS);
	if (counts->repeats > 0) {
		producer_stats_duplicates(&io->stats, write, RULE_MESSAGE_ID, observed,
		                          (int64_t)counts->repeats);
		log_info("%s: %s %llu duplicate%s in %s-%d by rule message.id",
		         producer_io_format(io).text, observed ? "observed" : "absorbed",
		         (unsigned long long)counts->repeats, counts->repeats == 1 ? "" : "s",
		         tp->topic, tp->partition);
	}
	if (counts->differing + counts->missing + counts->bad_json == 0 ||
	    now < io->next_id_warning)
		return;
	io->next_id_warning = now + MINUTE;
	log_warning("%s: a record for %s %s", producer_io_format(io).text, tp->topic,
	            counts->differing ? "repeats a message ID with another value; if that is no "
	                                "retry, the ID is not unique"
	            : counts->missing ? "has no message ID, and is written"
	                              : "is not valid JSON, and is written");
}

static void report_stored(void *self, const struct partition_write *write, msec now)
{
	struct producer_io *io = self;

	producer_stats_stored(&io->stats, &io->producer, write, now);
	if (io->term)
		term_note_stored(io->term, write, now);
}

const struct producer_reports producer_log_reports = {
    .failed = report_failure,
    .degraded = report_degraded,
    .absorbed = report_absorbed,
    .resent = report_resent,
    .identified = report_identified,
    .stored = report_stored,
    .source_freed = client_info_unref,
};
