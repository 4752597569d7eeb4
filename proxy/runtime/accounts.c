#include "proxy/runtime/accounts.h"

#include "protocol/errors.h"
#include "proxy/core/produce/share.h"
#include "proxy/core/retry/fingerprint.h"

static bool is_plain(const struct client *client, const struct topic_partition *tp)
{
	const struct lane *lane;

	HASH_FIND(hh, client->writer.lanes, tp, topic_partition_size(tp), lane);
	return lane && lane->plain;
}

/* The rule that is set, or the weaker one that is left to a client which cannot meet it. */
static enum protection retry_protection(const struct fingerprint_set *fingerprints)
{
	bool has_no_acks = fingerprints->answer == ANSWER_SUCCESS;

	if (fingerprints->rules.observe)
		return PROTECTION_OBSERVE;
	if (fingerprints->rules.match != MATCH_CONTENT && has_no_acks)
		return PROTECTION_BROKER_RETRIES;
	if (fingerprints->rules.match == MATCH_TIMESTAMP &&
	    !fingerprints->conn->has_fine_timestamps)
		return (enum protection)MATCH_UNACKNOWLEDGED;
	return (enum protection)fingerprints->rules.match;
}

static void note_protections(struct accounts *accounts, const struct client *client,
                             const struct share *share)
{
	const struct fingerprint_set *fingerprints = share->fingerprints;

	profile_note_protection(accounts->profile, retry_protection(fingerprints));
	if (share->rules && share->rules->id.kind && !fingerprints->rules.observe)
		profile_note_protection(accounts->profile, (enum protection)RULE_MESSAGE_ID);
	if (share->record_set.detour)
		profile_note_protection(accounts->profile, PROTECTION_TRANSACTION);
	if (accounts->has_plain_lanes && is_plain(client, &fingerprints->partition->tp))
		profile_note_protection(accounts->profile, PROTECTION_DEGRADED);
}

/* A share that was absorbed whole never passed the screen, and one from the journal has no ticket.
 */
void accounts_stored(struct accounts *accounts, const struct client *client,
                     const struct share *share, msec now)
{
	if (share->ticket && share->fingerprints)
		note_protections(accounts, client, share);
	if (!share->screened)
		return;

	struct topic_figures *topic = tally_topic(accounts->tally, share->topic);
	topic->records += share->record_set.count;
	topic->bytes += (int64_t)share->record_set.plain_len;
	accounts->profile->records += share->record_set.count;
	histogram_add(&accounts->tally->figures.write_time, now - share->record_set.arrived);
}

void accounts_duplicates(struct accounts *accounts, const struct topic_partition *tp, int rule,
                         bool observed, int64_t count)
{
	tally_topic(accounts->tally, span_of(tp->topic))->duplicates[observed][rule] += count;
	accounts->profile->duplicates[observed] += count;
}

void accounts_retry(struct accounts *accounts, int16_t error)
{
	accounts->tally->figures.retries[error > 0 && error < ERROR_CODES ? error : 0]++;
}

void accounts_failure(struct accounts *accounts, const struct outcome *outcome, msec now)
{
	accounts->tally->figures.failures[outcome->abandoned]++;
	if (outcome->abandoned)
		tally_lapse(accounts->tally, LAPSE_WRITE_ABANDONED, now + LAPSE_LASTS);
}

void accounts_degraded(struct accounts *accounts, const struct client *client,
                       const struct topic_partition *tp, msec now)
{
	if (is_plain(client, tp))
		accounts->has_plain_lanes = true;
	else
		tally_lapse(accounts->tally, LAPSE_BATCH_TOO_LARGE, now + LAPSE_LASTS);
}

void accounts_link_failed(struct accounts *accounts, const char *why, msec now)
{
	free(accounts->link_error);
	accounts->link_error = xstrdup(why);
	accounts->link_failed_at = now;
}

/* --- Open writes --- */

static void explain(struct stuck_partition *stuck, const struct accounts *accounts,
                    const struct lane *lane, const struct topology *topology)
{
	struct reason *error = &stuck->last_error;

	if (lane->last_error && lane->last_error != ERR_NETWORK_EXCEPTION)
		fail(error, "error %d (%s)", lane->last_error, error_name(lane->last_error));
	else if (accounts->link_failed_at >= lane_front(lane)->arrived)
		fail(error, "%s", accounts->link_error);

	int32_t leader = lane_detour(lane) ? 0
	                                   : topology_known_leader(topology, lane->tp.topic,
	                                                           lane->tp.partition, error);
	if (lane_detour(lane))
		fail(&stuck->waits_for, "its transaction");
	else if (leader < 0 || (lane->awaits_topic_id && !lane->flight.record_sets))
		fail(&stuck->waits_for, "a leader");
	else if (lane_needs_identity(lane))
		fail(&stuck->waits_for, "a producer ID");
	else if (lane->flight.record_sets ||
	         CONTAINER_OF(lane->queue, struct share, record_set)->screened)
		fail(&stuck->waits_for,
		     lane->flight.record_sets && !lane->flight.journalled ? "room in the journal"
		                                                          : "broker %d",
		     leader);
	else
		fail(&stuck->waits_for, "an earlier copy, or its group");
}

void accounts_survey(const struct accounts *accounts, const struct client *client,
                     const struct topology *topology, struct census *census)
{
	census->tally.figures.journal_blocks += (int64_t)client->journal_blocks;
	for (const struct lane *lane = client->writer.lanes; lane; lane = lane->hh.next) {
		msec age = lane_has_work(lane) ? census->taken_at - lane_front(lane)->arrived : 0;
		struct stuck_partition *stuck =
		    age >= STUCK_AFTER ? census_add_stuck(census, client->setup.name) : NULL;

		census_note_lapse(census, LAPSE_TOPIC_FORMAT, lane->plain);
		census->tally.figures.inherited +=
		    lane->flight.record_sets && lane->flight.inherited;
		census->oldest_write_age = MAX(census->oldest_write_age, age);
		if (!stuck)
			continue;
		stuck->tp = lane->tp;
		stuck->age = age;
		stuck->batches = lane->flight.set_count + lane->queued_sets;
		explain(stuck, accounts, lane, topology);
	}
}
