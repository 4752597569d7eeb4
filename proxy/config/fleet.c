#include "proxy/config/fleet.h"

#include <stdlib.h>
#include <xxhash.h>

#include "proxy/config/options.h"
#include "proxy/config/ports.h"

#define NAME_MAX_LEN 100
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

static bool check_addresses(const struct config *config, struct reason *why)
{
	const struct fleet_config *fleet = &config->fleet;

	if (fleet->listen.port == 0)
		return fail(why, "[fleet] needs listen, where the other instances connect");
	if (!fleet->advertised_host && host_is_wildcard(fleet->listen.host))
		return fail(why, "with a wildcard in listen, [fleet] needs advertised.host");
	EACH(listener, config->listeners) {
		if (ports_surely_collide(&listener->listen, &fleet->listen))
			return fail(why, "[fleet] and listener \"%s\" have the same address",
			            listener->section.name);
	}
	return !ports_surely_collide(&config->proxy.admin, &fleet->listen) ||
	       fail(why, "[fleet] and admin.listen have the same address");
}

static bool check(const struct config *config, struct reason *why)
{
	const struct fleet_config *fleet = &config->fleet;
	const struct option_row *journal = option_find(SECTION_PROXY, "journal", why);

	if (strlen(fleet->name) > NAME_MAX_LEN || fleet->name[strspn(fleet->name, NAME_CHARACTERS)])
		return fail(why,
		            "a fleet's name has up to %d letters, digits, \".\", \"_\" or \"-\"",
		            NAME_MAX_LEN);
	if (!fleet->secret == !fleet->secret_file)
		return fail(why, "[fleet] needs either secret or secret.file");
	if (config->proxy.journal && option_given(journal, &config->proxy.section))
		return fail(why, "a fleet has no journal, since it reads the topics; remove "
		                 "journal = true");
	return check_addresses(config, why);
}

bool fleet_config_finish(struct config *config, struct reason *why)
{
	static char listener_name[] = "[fleet]";
	struct fleet_config *fleet = &config->fleet;

	if (!check(config, why))
		return false;
	config->proxy.journal = false;
	fleet->topic = xasprintf("oncegate-fleet-%s", fleet->name);
	fleet->advertised = fleet->listen;
	if (fleet->advertised_host)
		snprintf(fleet->advertised.host, HOST_SIZE, "%s", fleet->advertised_host);
	if (fleet->advertised_port)
		fleet->advertised.port = (uint16_t)fleet->advertised_port;
	fleet->listener = (struct listener_config){.section.name = listener_name,
	                                           .index = -1,
	                                           .origin = &fleet->listener,
	                                           .listen = fleet->listen,
	                                           .routing = ROUTING_SINGLE};
	return true;
}

static bool must_agree(const struct option_row *row)
{
	static const char *const keys[] = {
	    "retry.window",   "routing",         "retry.match",       "dedup",
	    "acks",           "isolation.level", "security.protocol", "sasl.passthrough",
	    "proxy.protocol", "producer.adopt",  "deny.apis",         "user.required"};
	bool is_listed = row->section == SECTION_TOPIC || row->section == SECTION_GROUP;

	for (size_t i = 0; i < COUNT_OF(keys); i++)
		is_listed |= strcmp(row->key, keys[i]) == 0;
	return is_listed;
}

static uint64_t add_text(uint64_t digest, const char *text)
{
	return XXH3_64bits_withSeed(text, strlen(text), digest);
}

/* Defaults are left out, so that a release with a new key agrees with the one before it. */
static uint64_t add_section(uint64_t digest, enum section_kind kind, const struct section *section)
{
	digest = add_text(digest, section->name ? section->name : "");
	for (const struct option_row *row = option_rows; row < option_rows + option_count; row++) {
		if (row->section != kind || !must_agree(row) || option_is_default(row, section))
			continue;

		char *text = option_as_text(row, section);
		digest = add_text(add_text(digest, row->key), text);
		free(text);
	}
	return digest;
}

/* Only the order of topics matters, so the other sections' hashes are added up. */
uint64_t fleet_config_digest(const struct config *config)
{
	uint64_t digest = add_section(0, SECTION_PROXY, &config->proxy.section);

	EACH(topic, config->topics)
		digest = add_section(digest, SECTION_TOPIC, &topic->section);
	EACH(group, config->groups)
		digest += add_section(0, SECTION_GROUP, &group->section);
	EACH(user, config->users)
		digest += add_text(0, user->principal_name);
	EACH(listener, config->listeners)
		digest +=
		    add_section(add_text(0, config->principals.items[listener->principal].name),
		                SECTION_LISTENER, &listener->section);
	return digest;
}
