#include "proxy/stats/trace_check.h"

#include <utlist.h>

#include "proxy/core/ids/id_extract.h"

#define INFLATED_MAX (16 * MIB)
#define NO_ID 0

typedef ARRAY_OF(uint64_t) id_list;

static uint64_t hash_text(const char *text, uint64_t seed)
{
	return XXH3_64bits_withSeed(text, text ? strlen(text) : 0, seed);
}

uint64_t trace_settings(const struct group_config *section)
{
	uint64_t hash = hash_text(section->section.name, section->trace_id.kind);

	EACH(output, section->outputs)
		hash = hash_text(*output, hash);
	hash = hash_text(section->listener, hash_text(section->producer_client_id, hash));
	return hash_text(section->trace_id.name, hash);
}

struct trace_check *trace_check_new(struct activity_table *table, struct span client_key)
{
	struct trace_check *check = xcalloc(1, sizeof(*check));

	check->table = table;
	pthread_mutex_lock(&table->lock);
	check->host = activity_get_host(table, client_key);
	DL_APPEND(check->host->checks, check);
	pthread_mutex_unlock(&table->lock);
	return check;
}

void trace_check_free(struct trace_check *check)
{
	if (!check)
		return;
	pthread_mutex_lock(&check->table->lock);
	DL_DELETE(check->host->checks, check);
	activity_free_host_if_empty(check->table, check->host);
	pthread_mutex_unlock(&check->table->lock);
	free(check);
}

/* This is the slow part, so it is done before the lock is taken. The caller frees the items. */
static id_list read_ids(const struct group_config *section, const struct batch *batch, int64_t from)
{
	struct batch_reader reader;
	struct record record;
	struct sink ids = {0};
	bool is_open = batch_reader_open(&reader, batch, INFLATED_MAX) == INFLATED;

	while (is_open && batch_reader_next(&reader, &record)) {
		XXH128_hash_t id;

		if (record.offset < from)
			continue;
		if (id_extract(&section->trace_id, &record, 0, &id) != ID_FOUND)
			id.low64 = NO_ID;
		sink_put(&ids, &id.low64, sizeof(id.low64));
	}
	batch_reader_close(&reader);
	return (id_list){(uint64_t *)(void *)ids.data, (int32_t)(ids.len / sizeof(uint64_t))};
}

static void note_input(struct trace_check *check, struct open_input input)
{
	struct open_input *slot = &check->inputs[input.id % OPEN_INPUTS_MAX];

	if (input.id == NO_ID)
		check->summary.without_id++;
	else if (!slot->fetched_at)
		*slot = input;
	else if (slot->id == input.id)
		check->summary.sharing_id++;
}

void trace_check_note_inputs(struct trace_check *check, const struct group_config *section,
                             const struct batch *batch, int64_t from, msec now)
{
	id_list ids = read_ids(section, batch, from);
	uint64_t settings = trace_settings(section);
	unsigned awaited = (1U << MAX(section->outputs.count, 1)) - 1;

	pthread_mutex_lock(&check->table->lock);
	if (check->summary.settings != settings) {
		check->summary = (struct trace_summary){.settings = settings};
		memset(check->inputs, 0, sizeof(check->inputs));
	}
	EACH(id, ids)
		note_input(check, (struct open_input){*id, now, awaited});
	pthread_mutex_unlock(&check->table->lock);
	free(ids.items);
}

void trace_check_drop_inputs(struct trace_check *check)
{
	pthread_mutex_lock(&check->table->lock);
	memset(check->inputs, 0, sizeof(check->inputs));
	pthread_mutex_unlock(&check->table->lock);
}

static void note_output(struct trace_check *check, uint64_t id, unsigned outputs, msec now)
{
	struct open_input *slot = &check->inputs[id % OPEN_INPUTS_MAX];

	if (!slot->fetched_at || slot->id != id || (slot->awaited &= ~outputs))
		return;
	check->summary.traced++;
	check->summary.longest_wait = MAX(check->summary.longest_wait, now - slot->fetched_at);
	*slot = (struct open_input){0};
}

void trace_checks_note_outputs(struct activity_table *table, struct span client_key,
                               const struct group_config *section, unsigned outputs,
                               const struct batch *batch, msec now)
{
	id_list ids = read_ids(section, batch, INT64_MIN);
	uint64_t settings = trace_settings(section);

	pthread_mutex_lock(&table->lock);
	const struct host *host = activity_find_host(table, client_key);
	for (struct trace_check *check = host ? host->checks : NULL; check; check = check->next) {
		for (int32_t i = 0; i < ids.count && check->summary.settings == settings; i++)
			note_output(check, ids.items[i], outputs, now);
	}
	pthread_mutex_unlock(&table->lock);
	free(ids.items);
}

struct trace_summary trace_check_summarize(struct trace_check *check, msec now)
{
	pthread_mutex_lock(&check->table->lock);
	struct trace_summary summary = check->summary;
	for (size_t i = 0; i < OPEN_INPUTS_MAX; i++) {
		if (!check->inputs[i].fetched_at)
			continue;
		summary.open++;
		summary.oldest_open_age =
		    MAX(summary.oldest_open_age, now - check->inputs[i].fetched_at);
	}
	pthread_mutex_unlock(&check->table->lock);
	return summary;
}
