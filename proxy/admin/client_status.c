#include "proxy/admin/client_status.h"

#include "proxy/admin/group_plan.h"

void client_key_fields(yajl_gen json, struct span key)
{
	text_field(json, "address", client_key_address(key).text);
	put_text(json, "client_id");
	put_span(json, client_key_id(key));
	put_text(json, "principal");
	put_span(json, client_key_principal(key));
}

void library_fields(yajl_gen json, const struct library *library)
{
	text_field(json, "library", *library->name ? library->name : NULL);
	text_field(json, "library_version", *library->version ? library->version : NULL);
	flag_field(json, "library_is_guess", *library->name && !library->is_stated);
}

/* --- What it speaks --- */

/* The numbers of the bits that are set, counted from `first`. */
static void bits_field(yajl_gen json, const char *name, unsigned bits, int first)
{
	open_list(json, name);
	for (int number = first; bits; bits >>= 1, number++) {
		if (bits & 1)
			yajl_gen_integer(json, number);
	}
	yajl_gen_array_close(json);
}

static void write_versions(yajl_gen json, const struct client_info *client)
{
	put_text(json, "versions");
	yajl_gen_map_open(json);
	for (int16_t key = 0; key < (int16_t)API_KEY_COUNT; key++) {
		if (client->versions[key])
			bits_field(json, api_find(key)->name, client->versions[key], 0);
	}
	yajl_gen_map_close(json);
}

static void put_lowest(yajl_gen json, const char *what, const char *mark, unsigned bits)
{
	char text[64];

	if (!bits)
		return;
	snprintf(text, sizeof(text), "%s %s%d", what, mark, __builtin_ctz(bits));
	put_text(json, text);
}

static void write_obstacles(yajl_gen json, const struct client_info *client)
{
	open_list(json, "kafka4_refuses");
	for (int16_t key = 0; key < (int16_t)API_KEY_COUNT; key++) {
		if (client->versions[key])
			put_lowest(json, api_find(key)->name, "v",
			           client_info_refused_versions(client, key));
	}
	put_lowest(json, "format", "", client_info_refused_formats(client));
	yajl_gen_array_close(json);
}

/* --- What has been learned --- */

static void write_topic(yajl_gen json, const struct topic_writes *writes,
                        const struct library *library)
{
	static const char *const timestamps[] = {[TIMESTAMPS_KEPT] = "kept",
	                                         [TIMESTAMPS_RENEWED] = "renewed",
	                                         [TIMESTAMPS_WHOLE_SECONDS] = "whole_seconds",
	                                         [TIMESTAMPS_UNUSABLE] = "unusable"};

	yajl_gen_map_open(json);
	put_text(json, "topic");
	put_span(json, writes->name);
	number_field(json, "records", writes->records);
	text_field(json, "retry_timestamps", timestamps[topic_writes_timestamps(writes, library)]);
	number_field(json, "compared", writes->compared);
	number_field(json, "repeats", writes->repeats);
	number_field(json, "replays", writes->replays);
	number_field(json, "likely_duplicates", topic_writes_likely_duplicates(writes));
	open_list(json, "unique_ids");
	for (int32_t i = 0; i < writes->ids.count; i++) {
		if (id_candidate_is_unique(&writes->ids.items[i]))
			put_text(json, writes->ids.items[i].source);
	}
	yajl_gen_array_close(json);
	yajl_gen_map_close(json);
}

static void duration_field(yajl_gen json, const char *name, msec duration, bool is_known)
{
	if (is_known)
		number_field(json, name, duration);
	else
		text_field(json, name, NULL);
}

static void write_group(yajl_gen json, const struct group_commits *group,
                        const struct commit_style *style)
{
	yajl_gen_map_open(json);
	put_text(json, "group");
	put_span(json, group->name);
	open_list(json, "topics");
	EACH(topic, group->topics)
		put_text(json, *topic);
	yajl_gen_array_close(json);
	number_field(json, "commits", group->commits);
	text_field(json, "commit_style", commit_kind_name(style->kind));
	duration_field(json, "commit_period_ms", style->period, style->kind == COMMITS_ON_TIMER);
	duration_field(json, "hold_ms", group_hold(group), group_hold(group) >= 0);
	yajl_gen_map_close(json);
}

static void write_learned(yajl_gen json, const struct client_info *client,
                          const struct inventory *inventory, const struct config *config)
{
	int64_t likely_duplicates = 0;

	open_list(json, "topics");
	for (const struct topic_writes *writes = client->topics; writes; writes = writes->next) {
		write_topic(json, writes, &client->library);
		likely_duplicates += topic_writes_likely_duplicates(writes);
	}
	yajl_gen_array_close(json);
	number_field(json, "likely_duplicates", likely_duplicates);
	open_list(json, "groups");
	for (const struct group_commits *group = client->groups; group; group = group->next) {
		struct commit_style style = commit_style_of(inventory, config, group);

		write_group(json, group, &style);
	}
	yajl_gen_array_close(json);
}

/* --- The whole --- */

static void write_client(yajl_gen json, const struct client_info *client, msec now)
{
	unsigned protections = client_info_protections(client);

	client_key_fields(json, client->name);
	library_fields(json, &client->library);
	number_field(json, "connections", client->connections);
	number_field(json, "idle_ms", MAX(now - client->seen_at, 0));
	write_versions(json, client);
	bits_field(json, "formats", client->formats, 0);
	bits_field(json, "acks", client->acks, ACKS_ALL);
	flag_field(json, "kafka4_direct", !client_info_needs_proxy(client));
	write_obstacles(json, client);
	open_list(json, "protection");
	for (enum protection protection = 0; protection < PROTECTION_COUNT; protection++) {
		if (protections & 1U << protection)
			put_text(json, protection_name(protection));
	}
	yajl_gen_array_close(json);
	number_field(json, "records", client->records);
	number_field(json, "duplicates_absorbed", client->duplicates[false]);
	number_field(json, "duplicates_observed", client->duplicates[true]);
}

void client_status_write(yajl_gen json, const struct overview *view)
{
	struct inventory inventory = inventory_of(view);

	EACH(client, inventory.rows) {
		yajl_gen_map_open(json);
		write_client(json, *client, view->now);
		write_learned(json, *client, &inventory, overview_config(view));
		yajl_gen_map_close(json);
	}
	inventory_free(&inventory);
}
