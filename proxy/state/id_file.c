#include "proxy/state/id_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proxy/base/log.h"
#include "proxy/state/instance.h"

static void file_close(struct mapped_ids *file)
{
	if (file->image)
		munmap(file->image, file->size);
	if (file->fd >= 0)
		close(file->fd);
}

/* With a `size`, it starts the file anew. A hole on a full disk would kill the process, so it has
 * none. */
static bool file_open(struct mapped_ids *file, const char *path, size_t size, struct reason *why)
{
	*file = (struct mapped_ids){open(path, O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR)};
	if (file->fd < 0)
		return fail(why, "cannot open the ID index %s: %s", path, strerror(errno));
	if (flock(file->fd, LOCK_EX | LOCK_NB) != 0)
		return fail(
		    why, "another oncegate is using the ID index %s; give each its own state.dir",
		    path);
	if (size > 0 &&
	    (ftruncate(file->fd, 0) != 0 || (errno = posix_fallocate(file->fd, 0, (off_t)size))))
		return fail(why,
		            "cannot reserve %zu bytes for the ID index %s: %s; free some space, or "
		            "lower message.id.capacity",
		            size, path, strerror(errno));
	file->size = (size_t)lseek(file->fd, 0, SEEK_END);
	if (file->size == 0)
		return true;

	void *image = mmap(NULL, file->size, PROT_READ | PROT_WRITE, MAP_SHARED, file->fd, 0);
	if (image == MAP_FAILED)
		return fail(why, "cannot map the ID index %s: %s", path, strerror(errno));
	file->image = image;
	return true;
}

/* The new file takes the old one's place only when it is whole. */
static bool rebuild(struct mapped_ids *file, bool sound, const char *path, size_t size,
                    struct reason *why)
{
	char *draft_path = xasprintf("%s.new", path);
	struct mapped_ids draft;
	bool ok = file_open(&draft, draft_path, size, why);

	if (ok)
		id_table_create(&draft.table, draft.image, size,
		                sound ? file->table.seed : random_seed());
	if (ok && sound)
		log_notice("the ID index %s is copied for the new message.id.capacity; %" PRIu64
		           " IDs did not fit",
		           path, id_table_copy(&draft.table, &file->table, clock_now()));
	ok = ok && (rename(draft_path, path) == 0 ||
	            fail(why, "cannot replace the ID index %s: %s", path, strerror(errno)));
	file_close(ok ? file : &draft);
	if (ok)
		*file = draft;
	else
		unlink(draft_path);
	free(draft_path);
	return ok;
}

static bool load(struct mapped_ids *file, const char *path, size_t size, struct reason *why)
{
	enum id_image found = id_table_open(&file->table, file->image, file->size);

	if (found == ID_IMAGE_TOO_NEW)
		return fail(why,
		            "the ID index %s has a newer format than %d; run the newer oncegate, "
		            "or choose another state.dir",
		            path, ID_TABLE_FORMAT);
	if (found == ID_IMAGE_DAMAGED && file->size > 0)
		log_warning("the ID index %s is damaged, and starts anew; each ID that it held can "
		            "be written once more",
		            path);
	return (found == ID_IMAGE_SOUND && file->size == size) ||
	       rebuild(file, found == ID_IMAGE_SOUND, path, size, why);
}

bool id_file_open(struct id_file *id_file, const struct proxy_config *config, struct reason *why)
{
	char *path = xasprintf("%s/ids", config->state_dir);

	*id_file = (struct id_file){.file.fd = -1};
	bool ok = state_make_folder(config->state_dir, why) &&
	          file_open(&id_file->file, path, 0, why) &&
	          load(&id_file->file, path, id_table_size((uint64_t)config->id_capacity), why);
	if (ok)
		id_index_init(&id_file->id_index, id_file->file.table);
	else
		file_close(&id_file->file);
	free(path);
	return ok;
}

void id_file_bind(struct id_file *id_file, const char *cluster)
{
	id_file->id_index.seed =
	    XXH3_64bits_withSeed(cluster, strlen(cluster), id_file->file.table.seed);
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
	file_close(&id_file->file);
}
