#include "proxy/core/produce/share.h"

#include "protocol/errors.h"
#include "proxy/core/group/gate.h"
#include "proxy/core/produce/identify.h"
#include "proxy/core/produce/logbook.h"
#include "proxy/core/produce/slices.h"
#include "proxy/core/retry/match.h"

static void report_absorbed(const struct client *client, const struct fingerprint_set *fingerprints,
                            const struct absorbed absorbed[MATCH_LEVELS])
{
	for (enum match_level rule = 0; rule < MATCH_LEVELS; rule++) {
		if (absorbed[rule].count > 0)
			client->setup.reports->absorbed(
			    client->setup.self, &fingerprints->partition->tp,
			    (struct retry_rules){rule, fingerprints->rules.observe},
			    &absorbed[rule]);
	}
}

static bool is_new(const void *fingerprints, int32_t index)
{
	return !(((const struct fingerprint_set *)fingerprints)->entries[index].flags &
	         ENTRY_ABSORBED);
}

static bool route_output(const struct client *client, struct share *share, msec now)
{
	if (!share->gate || share->is_routed)
		return true;

	enum output_route route = gate_route_output(share->gate, share->record_set.arrived, now);
	if (route == ROUTE_TO_TRANSACTION)
		share->record_set.detour =
		    -1 - (int32_t)(share->gate->config - client->setup.config->groups.items);
	return share->is_routed = route != ROUTE_LATER;
}

static enum screening screen(void *owner, struct record_set *record_set, msec now)
{
	struct share *share = CONTAINER_OF(record_set, struct share, record_set);
	struct absorbed absorbed[MATCH_LEVELS] = {0};

	if (share->screened)
		return SCREEN_WRITE;
	if (!route_output(owner, share, now))
		return SCREEN_WAIT;
	bool judged = history_judge(share->fingerprints, now, absorbed);
	report_absorbed(owner, share->fingerprints, absorbed);
	if (!judged || !identify_share(owner, share, now))
		return SCREEN_WAIT;

	int32_t count = share->fingerprints->count - share->fingerprints->absorbed;
	share->ticket->origin->has_absorbed |= count < record_set->count;
	if (count == 0)
		return SCREEN_DONE;
	if ((count < record_set->count &&
	     !record_set_select(record_set, is_new, share->fingerprints)) ||
	    (share->rules && share->rules->id_header &&
	     !add_id_header(record_set, share->rules->id_header,
	                    share->fingerprints->conn->wall_offset)))
		return SCREEN_WAIT;
	share->screened = true;
	return SCREEN_WRITE;
}

static void degraded(void *owner, const struct topic_partition *tp)
{
	const struct client_setup *setup = &((struct client *)owner)->setup;

	setup->reports->degraded(
	    setup->self, tp,
	    "the topic's message format has no producer IDs, so a retry can repeat records");
}

static void recreated(void *owner, const struct topic_partition *tp)
{
	history_forget_stored(&((struct client *)owner)->history, tp);
}

static bool hold(void *owner, struct lane *lane)
{
	struct client *client = owner;
	enum logged logged = logbook_hold_flight(client, lane);

	if (logged == LOGGED_TOO_LARGE)
		client->setup.reports->degraded(client->setup.self, &lane->tp,
		                                "a batch is too large for the journal, so a crash "
		                                "can repeat it; raise journal.size");
	return logged != LOGGED_NOT_YET;
}

static void release(void *owner, struct lane *lane)
{
	logbook_release_flight(owner, lane);
}

static void retire_if_done(struct share *share, msec now)
{
	if (share->fingerprints && share->settled && share->fingerprints->answer != ANSWER_OPEN) {
		fingerprints_retire(share->fingerprints, now);
		share->fingerprints = NULL;
	}
}

void share_settle(struct client *client, struct share *share, const struct outcome *written,
                  msec now)
{
	struct outcome outcome = *written;

	share->settled = true;

	if (outcome.error && !client->closing && !share->whole)
		client->setup.reports->failed(client->setup.self, share->topic, share->partition,
		                              &outcome);
	if (!outcome.error && !share->whole && client->setup.reports->stored)
		client->setup.reports->stored(client->setup.self, share, now);
	if (share->fingerprints && outcome.error == ERR_NONE) {
		fingerprints_stored(share->fingerprints, outcome.base_offset);
		outcome.base_offset = fingerprints_base_offset(share->fingerprints);
	} else if (share->fingerprints) {
		fingerprints_failed(share->fingerprints);
	}
	identify_settled(share, outcome.error == ERR_NONE, now);
	payload_unref(&share->record_set.payload);
	/* A crash aborts the transaction, so its records must not be remembered across one. */
	if (share->fingerprints && !share->record_set.detour)
		logbook_note_fingerprints(client, share->fingerprints, now);
	if (share->gate && !share->whole)
		gate_output_settled(share->gate, now);
	retire_if_done(share, now);
	if (share->whole)
		slices_continue(client, share, &outcome, now);
	else if (share->ticket)
		ticket_share_settled(share, &outcome);
	else
		free(share);
}

static void settled(void *owner, struct record_set *record_set, const struct outcome *outcome,
                    msec now)
{
	struct share *share = CONTAINER_OF(record_set, struct share, record_set);

	if (!slices_begin(owner, share, outcome, now))
		share_settle(owner, share, outcome, now);
}

void share_answered(struct client *client, struct share *share, bool delivered, msec now)
{
	bool success = delivered && share->result->error == ERR_NONE;

	if (!share->fingerprints)
		return;
	if (success && !share->record_set.detour)
		logbook_mark_fingerprints(client, share->fingerprints);
	fingerprints_answered(share->fingerprints, success ? ANSWER_SUCCESS : ANSWER_NEVER,
	                      delivered, now);
	retire_if_done(share, now);
}

const struct lane_hooks share_hooks = {screen, hold, release, settled, degraded, recreated};
