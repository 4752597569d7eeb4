#include "proxy/state/id_file.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "proxy/base/log.h"
#include "proxy/state/instance.h"

static const struct mapped_file_wording wording = {
    .name = "ID index",
    .size_key = "message.id.capacity",
    .advice = "",
};

static void take_over(struct id_table *table, const struct id_table *old, enum id_image found,
                      const char *path)
{
	if (found == ID_IMAGE_FORMAT_1)
		log_notice("the ID index %s is migrated to format %d; %" PRIu64 " IDs did not fit",
		           path, ID_TABLE_FORMAT, id_table_migrate(table, old, clock_now()));
	else if (found == ID_IMAGE_SOUND)
		log_notice("the ID index %s is copied for the new message.id.capacity; %" PRIu64
		           " IDs did not fit",
		           path, id_table_copy(table, old, clock_now()));
}

/*
 * Makes `table` anew in a file of `size` bytes, with the IDs that it has unless it is damaged. The
 * new file replaces the old one only when it is complete.
 */
static bool rebuild(struct mapped_file *file, const char *folder, size_t size, enum id_image found,
                    struct id_table *table, struct reason *why)
{
	struct id_table old = *table;
	struct mapped_file draft;
	bool ok = mapped_file_open(&draft, &wording, folder, "ids.new", why) &&
	          mapped_file_reset(&draft, size, why) && mapped_file_map(&draft, why);

	if (ok) {
		id_table_create(table, draft.image, size,
		                found == ID_IMAGE_DAMAGED ? random_seed() : old.seed);
		take_over(table, &old, found, file->path);
	}
	if (ok && mapped_file_replace(file, &draft, why))
		return true;
	unlink(draft.path);
	mapped_file_close(&draft);
	return false;
}

static bool load(struct mapped_file *file, const struct proxy_config *config,
                 struct id_table *table, struct reason *why)
{
	size_t size = id_table_size((uint64_t)config->id_capacity);
	enum id_image found = id_table_open(table, file->image, file->size);

	if (found == ID_IMAGE_TOO_NEW)
		return fail(why,
		            "the ID index %s has a newer format than %d; run the newer oncegate, "
		            "or choose another state.dir",
		            file->path, ID_TABLE_FORMAT);
	if (found == ID_IMAGE_DAMAGED && file->size > 0)
		log_warning("the ID index %s is damaged, and starts anew; each ID that it held can "
		            "be written once more",
		            file->path);
	return (found == ID_IMAGE_SOUND && file->size == size) ||
	       rebuild(file, config->state_dir, size, found, table, why);
}

bool id_file_open(struct id_file *id_file, const struct proxy_config *config, struct reason *why)
{
	struct mapped_file *file = &id_file->file;
	struct id_table table = {0};

	*id_file = (struct id_file){.file = MAPPED_FILE_CLOSED};
	if (!state_make_folder(config->state_dir, why) ||
	    !mapped_file_open(file, &wording, config->state_dir, "ids", why) ||
	    !mapped_file_map(file, why) || !load(file, config, &table, why)) {
		mapped_file_close(file);
		return false;
	}
	id_index_init(&id_file->id_index, table);

	struct instance host = state_host();
	id_file->id_index.boot = XXH3_64bits(host.id, strlen(host.id));
	return true;
}

void id_file_bind(struct id_file *id_file, const char *cluster)
{
	id_file->id_index.seed =
	    XXH3_64bits_withSeed(cluster, strlen(cluster), id_file->id_index.table.seed);
}

void id_file_report(struct id_file *id_file)
{
	struct id_counts counts = id_index_counts(&id_file->id_index);

	if (counts.evicted > id_file->reported.evicted)
		log_warning("the ID index is full, so repeats within message.id.window can be "
		            "written; raise message.id.capacity");
	if (memcmp(&counts, &id_file->reported, sizeof(counts)) != 0)
		log_notice("message IDs since the start: %" PRIu64 " stored, %" PRIu64
		           " repeats, %" PRIu64 " of them with another value, %" PRIu64
		           " missing, %" PRIu64 " in bad JSON, %" PRIu64 " evicted",
		           counts.stored, counts.repeats, counts.differing, counts.missing,
		           counts.bad_json, counts.evicted);
	if (counts.rewritten > id_file->reported.rewritten)
		log_notice("%" PRIu64 " records with known message IDs were written again, so that "
		           "their keys end with the right value",
		           counts.rewritten - id_file->reported.rewritten);
	id_file->reported = counts;
}

void id_file_close(struct id_file *id_file)
{
	id_file_report(id_file);
	id_index_free(&id_file->id_index);
	mapped_file_close(&id_file->file);
}
