#include "proxy/admin/fleet_status.h"

#include "proxy/fleet/fleet.h"

static void address_field(yajl_gen json, const char *name, const char *host, int port)
{
	text_field(json, name, port > 0 ? address_format(host, port).text : NULL);
}

static void write_member(yajl_gen json, struct fleet *fleet, int index, msec now)
{
	const struct member_info *member = &fleet->map.members.items[index];
	struct address address = member_info_address(member);

	yajl_gen_map_open(json);
	address_field(json, "address", address.host, address.port);
	address_field(json, "admin", address.host, member->admin_port);
	put_text(json, "release");
	put_span(json, member->release);
	open_list(json, "shards");
	for (int shard = 0; shard < fleet->map.shards.count; shard++) {
		if (fleet->map.shards.items[shard].home == index)
			yajl_gen_integer(json, shard);
	}
	yajl_gen_array_close(json);
	flag_field(json, "draining", member->draining);
	flag_field(json, "settings_differ",
	           index != fleet->own_index && fleet_settings_differ(fleet, member));
	flag_field(json, "reachable", fleet_reaches(fleet, member, now));
	yajl_gen_map_close(json);
}

/* The newest comes first. */
static void write_takeovers(yajl_gen json, const struct fleet *fleet, msec now)
{
	open_list(json, "takeovers");
	for (int64_t age = 1; age <= MIN(fleet->takeover_count, TAKEOVERS_KEPT); age++) {
		const struct past_takeover *takeover =
		    &fleet->takeovers[(fleet->takeover_count - age) % TAKEOVERS_KEPT];

		yajl_gen_map_open(json);
		number_field(json, "shard", takeover->shard);
		address_field(json, "from", takeover->from.host, takeover->from.port);
		flag_field(json, "planned", takeover->planned);
		number_field(json, "age_ms", now - takeover->at);
		yajl_gen_map_close(json);
	}
	yajl_gen_array_close(json);
}

static void write_summary(yajl_gen json, const struct fleet *fleet, msec now)
{
	const struct fleet_config *settings = fleet_settings(fleet);
	int hot_shard = fleet_hot_shard(fleet), moving = 0;

	EACH(place, fleet->map.shards)
		moving += place->home != place->next;
	text_field(json, "name", settings->name);
	address_field(json, "member", settings->advertised.host, settings->advertised.port);
	flag_field(json, "is_joined", !fleet_trouble(fleet, now));
	text_field(json, "trouble", fleet_trouble(fleet, now));
	number_field(json, "generation", fleet->generation);
	number_field(json, "shard_count", fleet->shards.count);
	number_field(json, "moving", moving);
	if (hot_shard < 0)
		text_field(json, "hot_shard", NULL);
	else
		number_field(json, "hot_shard", hot_shard);
}

void fleet_status_write(yajl_gen json, struct fleet *fleet, msec now)
{
	if (!fleet) {
		yajl_gen_null(json);
		return;
	}
	yajl_gen_map_open(json);
	write_summary(json, fleet, now);
	open_list(json, "members");
	for (int index = 0; index < fleet->map.members.count; index++)
		write_member(json, fleet, index, now);
	yajl_gen_array_close(json);
	write_takeovers(json, fleet, now);
	yajl_gen_map_close(json);
}
