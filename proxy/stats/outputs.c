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

void outputs_note_records(struct client_info *info, int32_t count)
{
	activity_add(&info->activity.records, MAX(count, 0));
}

void outputs_trace(struct client_info *info, const struct config *config, const char *topic,
                   const struct batch *batch, msec now)
{
	char *client_id = xspandup(client_key_id(info->name));

	EACH(section, config_latest(config)->groups) {
		if (section->commit == COMMIT_OBSERVE && section->trace_id.kind &&
		    info->activity.host &&
		    group_names_producer(section, info->listener, client_id, topic))
			trace_checks_note_outputs(info->table->activity, info->name, section,
			                          group_outputs_of(section, topic), batch, now);
	}
	free(client_id);
}
