#include "proxy/stats/outputs.h"

#include "proxy/config/groups.h"

void outputs_note_request(struct client_info *info)
{
	struct client_table *table = info->table;

	if (!info->activity.host && table->learns && info != &table->unlisted)
		activity_list(table->activity, &info->activity, info->name);
	activity_add(&info->activity.open, 1);
}

void outputs_note_answer(struct client_info *info, msec now)
{
	atomic_store_explicit(&info->activity.answered_at, now, memory_order_relaxed);
	activity_add(&info->activity.open, -1);
}

static void trace(struct client_info *info, const struct config *config, const char *topic,
                  const struct batch *batch, msec now)
{
	char *client_id = xspandup(client_key_id(info->name));

	EACH(section, config->groups) {
		if (section->commit == COMMIT_OBSERVE && section->trace_id.kind &&
		    group_names_producer(section, info->listener, client_id, topic))
			trace_checks_note_outputs(info->table->activity, info->name, section,
			                          group_outputs_of(section, topic), batch, now);
	}
	free(client_id);
}

void outputs_note_batch(struct client_info *info, const struct config *config, const char *topic,
                        const struct batch *batch, msec now)
{
	activity_add(&info->activity.records, MAX(batch->count, 0));
	config = config_latest(config);
	if (config->has_observed_traces && info->activity.host)
		trace(info, config, topic, batch, now);
}
