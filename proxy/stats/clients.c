#include "proxy/stats/clients.h"

#include <utlist.h>

#define IDLE_CLIENT_LASTS (7 * (24 * HOUR))
/* The client tables of all workers together get this fraction of POOL_TABLES. */
#define SHARE_DIVISOR 8
#define FREE_DIVISOR 4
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

/* --- Rows --- */

struct client_info *client_info_copy(const struct client_info *info, msec now)
{
	struct client_info *copy = xcalloc(1, sizeof(*copy) + info->name.len);
	struct topic_writes **topic = &copy->topics;
	struct group_commits **group = &copy->groups;

	/* Other workers change the activity's links, so it stays behind. */
	memcpy(copy, info, offsetof(struct client_info, activity));
	copy->table = NULL;
	copy->name.data = memcpy(copy + 1, info->name.data, info->name.len);
	for (const struct topic_writes *each = info->topics; each; each = each->next)
		topic = &(*topic = topic_writes_copy(each))->next;
	for (const struct group_commits *each = info->groups; each; each = each->next)
		group = &(*group = group_commits_copy(each, now))->next;
	return copy;
}

void client_info_free(struct client_info *info)
{
	struct topic_writes *topic, *next_topic;
	struct group_commits *group, *next_group;

	LL_FOREACH_SAFE(info->topics, topic, next_topic)
		free(topic);
	LL_FOREACH_SAFE(info->groups, group, next_group)
		group_commits_free(group);
	free(info);
}

void client_info_resize(struct client_info *info, size_t before, size_t after)
{
	if (after == before)
		return;
	info->size = info->size + after - before;
	info->table->size = info->table->size + after - before;
	memory_charge(POOL_TABLES, after);
	memory_refund(POOL_TABLES, before);
}

struct client_info *client_info_ref(struct client_info *info)
{
	info->refs++;
	return info;
}

void client_info_unref(struct client_info *info)
{
	struct client_table *table = info->table;

	if (--info->refs > 0 || info == &table->unlisted)
		return;
	activity_unlist(table->activity, &info->activity);
	DL_APPEND(table->idle, info);
}

/* --- The table --- */

void client_table_init(struct client_table *table, const struct proxy_config *config,
                       struct activity_table *activity)
{
	size_t share = memory_size(POOL_TABLES) / SHARE_DIVISOR / (size_t)config->threads;
	size_t for_samples = config->learns ? MIN(share / 4, SAMPLE_TABLE_MAX) : 0;

	*table = (struct client_table){.unlisted.table = table,
	                               .size_limit = share - for_samples,
	                               .learns = config->learns,
	                               .activity = activity};
	sample_table_init(&table->samples, for_samples);
}

void client_table_free(struct client_table *table)
{
	memory_refund(POOL_TABLES, table->size);
	HASH_DESTROY(table->infos, client_info_free);
	sample_table_free(&table->samples);
}

static void forget_oldest(struct client_table *table)
{
	struct client_info *info = table->idle;

	DL_DELETE(table->idle, info);
	/* NOLINTNEXTLINE(clang-analyzer-*): it cannot know that an idle one is in the table */
	HASH_DEL(table->infos, info);
	client_info_resize(info, info->size, 0);
	client_info_free(info);
}

static bool make_room(struct client_table *table, size_t size)
{
	while (table->idle && table->size + size > table->size_limit)
		forget_oldest(table);
	return table->size + size <= table->size_limit;
}

static struct client_info *add_row(struct client_table *table, struct span name, uint8_t number)
{
	static _Atomic uint64_t last_serial;
	size_t size = sizeof(struct client_info) + name.len;

	if (!make_room(table, size))
		return &table->unlisted;

	struct client_info *info = xcalloc(1, size + 1);
	info->table = table;
	info->serial = info->activity.client = ++last_serial;
	info->name = (struct span){memcpy(info + 1, name.data, name.len), name.len};
	((uint8_t *)(info + 1))[name.len] = number;
	HASH_ADD_KEYPTR(hh, table->infos, info->name.data, (unsigned)name.len + 1, info);
	client_info_resize(info, 0, size);
	return info;
}

static struct client_info *find_row(struct client_table *table, struct span name, uint8_t number)
{
	uint8_t key[sizeof(struct client_key) + 1];
	struct client_info *info;

	memcpy(key, name.data, name.len);
	key[name.len] = number;
	HASH_FIND(hh, table->infos, key, (unsigned)name.len + 1, info);
	return info;
}

static bool may_join(const struct library *row, const struct library *library)
{
	return !row->is_stated && !library->is_stated && (!*row->name || !*library->name);
}

/* Returns NULL and sets `vacant`, if a row has to be added. */
static struct client_info *choose_row(struct client_table *table, struct span name,
                                      const struct library *library, uint8_t *vacant)
{
	struct client_info *joined = NULL, *last = NULL;

	*vacant = LIBRARIES_PER_CLIENT_MAX;
	for (uint8_t number = 0; number < LIBRARIES_PER_CLIENT_MAX; number++) {
		last = find_row(table, name, number);
		if (!last)
			*vacant = MIN(*vacant, number);
		else if (library_equal(&last->library, library))
			return last;
		else if (!joined && may_join(&last->library, library))
			joined = last;
	}
	return joined || *vacant < LIBRARIES_PER_CLIENT_MAX ? joined : last;
}

struct client_info *client_table_ref(struct client_table *table, struct span name,
                                     const struct library *library)
{
	uint8_t vacant;
	struct client_info *info = choose_row(table, name, library, &vacant);

	if (!info)
		info = add_row(table, name, vacant);
	else if (info->refs == 0)
		DL_DELETE(table->idle, info);
	if (!*info->library.name)
		info->library = *library;
	info->seen_at = clock_now();
	return client_info_ref(info);
}

struct client_info *client_table_find(struct client_table *table, struct span name)
{
	struct client_info *info = NULL;

	for (uint8_t number = 0; !info && number < LIBRARIES_PER_CLIENT_MAX; number++)
		info = find_row(table, name, number);
	return info ? info : &table->unlisted;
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

/* --- Topics and groups --- */

/* What is learned leaves a part of the table free, so that new clients are at least listed. */
bool client_info_may_grow(struct client_info *info)
{
	struct client_table *table = info->table;

	return table->learns && info != &table->unlisted && info->refs > 0 &&
	       make_room(table, table->size_limit / FREE_DIVISOR);
}

struct topic_writes *client_info_topic(struct client_info *info, struct span topic)
{
	struct topic_writes **place = &info->topics;
	int count = 0;

	for (; *place; place = &(*place)->next, count++) {
		if (span_equal((*place)->name, topic))
			return *place;
	}
	if (count == TOPICS_PER_CLIENT_MAX || !client_info_may_grow(info)) {
		info->is_incomplete = true;
		return NULL;
	}
	client_info_resize(info, 0, topic_writes_size(topic));
	return *place = topic_writes_new(topic, info->serial);
}

struct group_commits *client_info_group(struct client_info *info, struct span group)
{
	struct group_commits **place = &info->groups;
	int count = 0;

	for (; *place; place = &(*place)->next, count++) {
		if (span_equal((*place)->name, group))
			return *place;
	}
	if (count == GROUPS_PER_CLIENT_MAX || group.len > GROUP_NAME_MAX ||
	    !client_info_may_grow(info)) {
		info->is_incomplete = true;
		return NULL;
	}
	*place = group_commits_new(group);
	client_info_resize(info, 0, group_commits_size(*place));
	return *place;
}

/* --- What a client speaks --- */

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

unsigned client_info_protections(const struct client_info *info)
{
	unsigned timestamp = 1U << MATCH_TIMESTAMP, left = 0;

	if (!(info->protections & timestamp))
		return info->protections;
	for (const struct topic_writes *writes = info->topics; writes; writes = writes->next) {
		if (writes->rules.match == MATCH_TIMESTAMP)
			left |= timestamps_are_weak(topic_writes_timestamps(writes, &info->library))
			            ? 1U << MATCH_UNACKNOWLEDGED
			            : timestamp;
	}
	if (!left)
		left = timestamps_are_weak(library_timestamps(&info->library))
		           ? 1U << MATCH_UNACKNOWLEDGED
		           : timestamp;
	return (info->protections & ~timestamp) | left;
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
