#include "proxy/stats/clients.h"

#include <utlist.h>

#define IDLE_CLIENT_LASTS (7 * (24 * HOUR))
/* The client tables of all workers together get this fraction of POOL_TABLES. */
#define SHARE_DIVISOR 8
#define CURRENT_FORMAT 2

const char *protection_name(enum protection protection)
{
	static const char *const names[PROTECTION_COUNT] = {
	    [RULE_MESSAGE_ID] = "message.id",
	    [RULE_SEQUENCE] = "sequence",
	    [PROTECTION_BROKER_RETRIES] = "broker-retries",
	    [PROTECTION_OBSERVE] = "observe",
	    [PROTECTION_TRANSACTION] = "transaction",
	    [PROTECTION_OWN] = "own-producer-id",
	    [PROTECTION_DEGRADED] = "degraded"};

	return names[protection] ? names[protection] : match_level_names[protection];
}

void client_table_init(struct client_table *table, const struct proxy_config *config)
{
	*table = (struct client_table){.size_limit = memory_size(POOL_TABLES) / SHARE_DIVISOR /
	                                             (size_t)config->threads};
}

void client_table_free(struct client_table *table)
{
	memory_refund(POOL_TABLES, table->size);
	HASH_DESTROY(table->infos, free);
}

static size_t client_info_size(struct span name)
{
	return sizeof(struct client_info) + name.len;
}

static void forget_oldest(struct client_table *table)
{
	struct client_info *info = table->idle;

	DL_DELETE(table->idle, info);
	/* NOLINTNEXTLINE(clang-analyzer-*): it cannot know that an idle one is in the table */
	HASH_DEL(table->infos, info);
	table->size -= client_info_size(info->name);
	memory_refund(POOL_TABLES, client_info_size(info->name));
	free(info);
}

static struct client_info *add_client(struct client_table *table, struct span name)
{
	size_t size = client_info_size(name);

	while (table->idle && table->size + size > table->size_limit)
		forget_oldest(table);
	if (table->size + size > table->size_limit)
		return &table->unlisted;

	struct client_info *info = client_info_copy(&(struct client_info){.name = name});
	HASH_ADD_KEYPTR(hh, table->infos, info->name.data, (unsigned)name.len, info);
	table->size += size;
	memory_charge(POOL_TABLES, size);
	return info;
}

struct client_info *client_table_ref(struct client_table *table, struct span name)
{
	struct client_info *info;

	HASH_FIND(hh, table->infos, name.data, (unsigned)name.len, info);
	if (!info)
		info = add_client(table, name);
	else if (info->refs == 0)
		DL_DELETE(table->idle, info);
	info->refs++;
	info->seen_at = clock_now();
	return info;
}

void client_table_unref(struct client_table *table, struct client_info *info)
{
	if (--info->refs == 0 && info != &table->unlisted)
		DL_APPEND(table->idle, info);
}

void client_table_tidy(struct client_table *table, msec now)
{
	while (table->idle && now - table->idle->seen_at > IDLE_CLIENT_LASTS)
		forget_oldest(table);
}

void client_table_outdate(struct client_table *table)
{
	for (struct client_info *info = table->infos; info; info = info->hh.next)
		info->outdated = true;
}

void client_info_note_request(struct client_info *info, const struct request_header *header,
                              msec now)
{
	info->versions[header->key] |= (uint16_t)(1U << MIN(header->version, 15));
	info->seen_at = now;
}

/* A client writes one format, so the first partition tells it. */
void client_info_note_produce(struct client_info *info, const struct produce_request *request)
{
	const struct produce_topic *first = request->topics.items;
	int magic = request->topics.count > 0 && first->partitions.count > 0
	                ? records_magic(first->partitions.items->records)
	                : -1;

	if (magic >= 0 && magic <= CURRENT_FORMAT)
		info->formats |= (uint8_t)(1U << magic);
	if (request->acks >= ACKS_ALL && request->acks <= 1)
		info->acks |= (uint8_t)(1U << (request->acks + 1));
}

void client_info_note_protection(struct client_info *info, enum protection protection)
{
	info->protections = (info->outdated ? 0 : info->protections) | 1U << protection;
	info->outdated = false;
}

unsigned client_info_refused_versions(const struct client_info *info, int16_t key)
{
	unsigned sent = info->versions[key];

	return sent ? sent & ((1U << api_find(key)->modern_since) - 1) : 0;
}

unsigned client_info_refused_formats(const struct client_info *info)
{
	return info->formats & ((1U << CURRENT_FORMAT) - 1);
}

bool client_info_needs_proxy(const struct client_info *info)
{
	unsigned refused = client_info_refused_formats(info);

	for (int16_t key = 0; key < (int16_t)API_KEY_COUNT; key++)
		refused |= client_info_refused_versions(info, key);
	return refused;
}

struct client_info *client_info_copy(const struct client_info *info)
{
	struct client_info *copy = xcalloc(1, client_info_size(info->name));

	*copy = *info;
	copy->name.data = memcpy(copy + 1, info->name.data, info->name.len);
	return copy;
}
