#include "proxy/fleet/shard.h"

#include "proxy/base/log.h"
#include "proxy/config/fleet.h"
#include "proxy/fleet/fleet.h"

static void set_role(struct shard *shard, enum shard_role role)
{
	struct fleet *fleet = shard->fleet;

	shard->role = role;
	shard->role_view = fleet->view_serial + 1;
	shard->busy_workers = fleet->workers.count;
	fleet->view_is_stale = true;
	fleet_wake(fleet);
}

static void note_takeover(struct shard *shard, msec now)
{
	struct fleet *fleet = shard->fleet;

	fleet->planned_count += shard->last_home_agreed;
	fleet->takeovers[fleet->takeover_count++ % TAKEOVERS_KEPT] =
	    (struct past_takeover){shard->index, shard->last_home, shard->last_home_agreed, now};
	shard->last_home.port = 0;
}

static void take_up(struct shard *shard, msec now)
{
	if (shard->last_home.port)
		note_takeover(shard, now);
	shard->tenure++;
	shard->doubted_at = shard->proven_until = now;
	shard_log_open(&shard->log, shard->fleet, shard->index);
	set_role(shard, SHARD_HOME);
}

static void give_up(struct shard *shard)
{
	shard->lease_until = 0;
	shard_log_close(&shard->log);
	set_role(shard, SHARD_ELSEWHERE);
}

static void note_other_home(struct shard *shard, const struct shard_place *place)
{
	const struct member_info *home = &shard->fleet->map.members.items[place->home];

	shard->last_home = member_info_address(home);
	shard->last_home_agreed = place->next != place->home;
}

/* A map that was made before the shard was released still has it here. */
void shard_follow_map(struct shard *shard, bool was_out, msec now)
{
	const struct fleet *fleet = shard->fleet;
	const struct shard_place *place = &fleet->map.shards.items[shard->index];
	bool is_own = place->home != NO_MEMBER && place->home == fleet->own_index;

	if (!is_own && place->home != NO_MEMBER)
		note_other_home(shard, place);
	if (!is_own && shard->role != SHARD_ELSEWHERE) {
		give_up(shard);
	} else if (is_own && shard->role == SHARD_ELSEWHERE && !shard->is_listed) {
		take_up(shard, now);
	} else if (shard->role != SHARD_ELSEWHERE && was_out) {
		shard->doubted_at = shard->proven_until = now;
		shard->lease_until = 0;
	}
	if (shard->role == SHARD_HOME && place->next != place->home)
		set_role(shard, SHARD_DRAINING);
}

void shard_note_done(struct shard *shard, uint64_t view_serial)
{
	if (shard->role < SHARD_DRAINING || view_serial < shard->role_view ||
	    --shard->busy_workers > 0)
		return;
	if (shard->role == SHARD_DRAINING) {
		set_role(shard, SHARD_RELEASING);
		return;
	}
	shard->released = shard->tenure;
	give_up(shard);
	shard->fleet->has_released = true;
}

void shard_claim(struct shard *shard, struct claim_request *request)
{
	if (shard->role == SHARD_ELSEWHERE || request->tenure != shard->tenure)
		claim_request_finish(request, CLAIM_DROPPED);
	else
		shard_log_claim(&shard->log, request);
	fleet_wake(shard->fleet);
}

/*
 * If the cluster answers, and yet neither the coordinator nor the shard does, then no other member
 * can take the shard over either. Stopping its clients would only be an outage.
 */
static bool is_fleet_down(const struct shard *shard, msec now)
{
	const struct fleet *fleet = shard->fleet;
	const struct fleet_config *settings = fleet_settings(fleet);

	return now - fleet->reached_at < settings->session_timeout / 2 &&
	       now - MAX(fleet->reached_since, shard->proven_until) >=
	           fleet_config_patience(settings);
}

static void extend_lease(struct shard *shard, msec now)
{
	struct fleet *fleet = shard->fleet;
	msec timeout = fleet_settings(fleet)->session_timeout, read_at = shard->log.read_at;
	bool is_read = read_at >= shard->doubted_at;

	if (is_read)
		shard->proven_until =
		    MAX(fleet->membership.heard_at + timeout, read_at + timeout / 2);
	shard->log.must_read |= !is_read || (now - fleet->membership.heard_at >= timeout / 2 &&
	                                     now - read_at >= timeout / 8);
	if (now >= shard->proven_until && is_fleet_down(shard, now)) {
		fleet->unproven_at = now;
		shard->lease_until = now + timeout / 2;
	} else {
		shard->lease_until = is_read ? shard->proven_until : 0;
	}
	fleet->lacks_proof |= now >= shard->proven_until;
}

msec shard_step(struct shard *shard, msec now)
{
	if (shard->role != SHARD_ELSEWHERE && shard->log.is_overtaken) {
		log_warning("another instance has taken over shard %d", shard->index);
		give_up(shard);
		shard->fleet->has_released = true;
	}
	if (shard->role == SHARD_ELSEWHERE)
		return NEVER;
	extend_lease(shard, now);
	return shard_log_step(&shard->log, now);
}
