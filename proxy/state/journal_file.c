#include "proxy/state/journal_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proxy/base/file.h"
#include "proxy/base/log.h"
#include "proxy/state/instance.h"

#define CURE "; choose another state.dir, or set journal = false"

static bool open_locked(struct journal_file *file, struct reason *why)
{
	file->fd = open(file->path, O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
	if (file->fd < 0)
		return fail(why, "cannot open the journal %s: %s" CURE, file->path,
		            strerror(errno));
	if (flock(file->fd, LOCK_EX | LOCK_NB) == 0)
		return true;
	if (errno == EWOULDBLOCK)
		return fail(why,
		            "another oncegate is using the journal %s; give each its own state.dir",
		            file->path);
	return fail(why, "cannot lock the journal %s: %s" CURE, file->path, strerror(errno));
}

static bool read_boot_id(char boot[JOURNAL_ID_SIZE], struct reason *why)
{
	FILE *file = fopen(BOOT_ID_PATH, "re");
	bool ok = (file && fgets(boot, JOURNAL_ID_SIZE, file)) ||
	          fail(why, "the journal needs %s, which cannot be read: %s", BOOT_ID_PATH,
	               strerror(errno));

	if (file)
		fclose(file);
	boot[strcspn(boot, "\n")] = '\0';
	return ok;
}

static uint8_t *map(const struct journal_file *file, size_t size, struct reason *why)
{
	void *image = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file->fd, 0);

	if (image != MAP_FAILED)
		return image;
	fail(why, "cannot map the journal %s: %s" CURE, file->path, strerror(errno));
	return NULL;
}

static bool scan_file(struct journal_file *file, size_t size, const char *boot, msec window,
                      struct reason *why)
{
	struct journal_contents *contents = &file->contents;
	uint8_t *image = map(file, size, why);

	if (!image)
		return false;
	journal_scan((struct span){image, size}, boot, clock_now() - window, contents);
	munmap(image, size);

	if (contents->condition == JOURNAL_TOO_NEW)
		return fail(why,
		            "the journal %s has %s, and this oncegate reads format %d; run the "
		            "newer oncegate, or choose another state.dir",
		            file->path, contents->problem.text, JOURNAL_FORMAT);
	if (contents->condition == JOURNAL_DAMAGED)
		log_warning(
		    "the journal %s is damaged: %s. Nothing is resent, and clients' retries of "
		    "open writes may be duplicated; no acknowledged record is lost",
		    file->path, contents->problem.text);
	if (contents->condition == JOURNAL_REBOOTED)
		log_notice("the journal %s is from before a reboot and may be incomplete, so "
		           "nothing is resent",
		           file->path);
	return true;
}

/* A store into a mapped hole on a full disk would kill the process, so there are no holes. */
static bool set_size(const struct journal_file *file, size_t old_size, size_t size,
                     struct reason *why)
{
	int error = posix_fallocate(file->fd, 0, (off_t)size);

	if (ftruncate(file->fd, (off_t)(error ? old_size : size)) != 0 && !error)
		error = errno;
	return !error || fail(why,
	                      "cannot reserve %zu bytes for the journal %s: %s; free some space, "
	                      "or lower journal.size",
	                      size, file->path, strerror(error));
}

static bool load(struct journal_file *file, const struct proxy_config *config, struct reason *why)
{
	const struct journal_contents *contents = &file->contents;
	struct journal_identity identity = {0};
	size_t old_size = (size_t)lseek(file->fd, 0, SEEK_END), size = (size_t)config->journal_size;

	if (!read_boot_id(identity.boot, why) ||
	    (old_size > 0 && !scan_file(file, old_size, identity.boot, config->retry_window, why)))
		return false;

	bool resumed = old_size > 0 && contents->condition == JOURNAL_SOUND &&
	               (size == old_size || contents->batches.count > 0);
	if (resumed && size != old_size)
		log_notice("the journal keeps its old size until a start at which it has nothing "
		           "to resend");
	size = resumed ? old_size : size;

	uint8_t *image = set_size(file, old_size, size, why) ? map(file, size, why) : NULL;
	if (!image)
		return false;
	identity.seed = contents->identified ? contents->identity.seed : random_seed();
	memcpy(identity.cluster, contents->identity.cluster, sizeof(identity.cluster));
	if (resumed)
		journal_resume(&file->journal, image, size, contents);
	else
		journal_create(&file->journal, image, size, &identity);
	return true;
}

static struct uuid topic_id(void *ids, const char *topic, msec *since)
{
	return topic_ids_get(ids, topic, since);
}

static bool load_with_topic_ids(struct journal_file *file, const struct proxy_config *config,
                                struct reason *why)
{
	if (!topic_ids_open(&file->topic_ids, config->state_dir, why))
		return fail(why, "%s" CURE, why->text);
	if (!load(file, config, why)) {
		topic_ids_close(&file->topic_ids);
		return false;
	}
	file->contents.topic_id = topic_id;
	file->contents.topic_ids = &file->topic_ids;
	return true;
}

static void release(struct journal_file *file)
{
	journal_contents_free(&file->contents);
	if (file->fd >= 0)
		close(file->fd);
	free(file->path);
}

bool journal_file_open(struct journal_file *file, const struct proxy_config *config,
                       struct reason *why)
{
	*file = (struct journal_file){.path = xasprintf("%s/journal", config->state_dir), .fd = -1};
	if ((state_make_folder(config->state_dir, why) || fail(why, "%s" CURE, why->text)) &&
	    open_locked(file, why) && load_with_topic_ids(file, config, why))
		return true;
	release(file);
	return false;
}

bool journal_file_bind(struct journal_file *file, const char *cluster, struct reason *why)
{
	struct journal *journal = &file->journal;
	struct journal_identity identity = journal->identity;

	if (strncmp(identity.cluster, cluster, JOURNAL_ID_SIZE - 1) == 0)
		return true;
	if (file->contents.condition == JOURNAL_SOUND && file->contents.batches.count > 0)
		return fail(
		    why,
		    "the journal %s has unsettled writes for cluster %s, and the brokers are "
		    "cluster %s; run oncegate against the first, or choose another state.dir",
		    file->path, identity.cluster, cluster);
	if (identity.cluster[0])
		log_warning("the journal %s was for cluster %s. It has nothing to resend, and "
		            "starts anew for cluster %s",
		            file->path, identity.cluster, cluster);
	snprintf(identity.cluster, sizeof(identity.cluster), "%s", cluster);
	journal_contents_free(&file->contents);
	journal_close(journal);
	journal_create(journal, journal->image, journal->size, &identity);
	return true;
}

void journal_file_close(struct journal_file *file)
{
	journal_close(&file->journal);
	topic_ids_close(&file->topic_ids);
	munmap(file->journal.image, file->journal.size);
	release(file);
}
