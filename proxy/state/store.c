#include "proxy/state/store.h"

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
#include "proxy/state/state.h"

#define CURE "; choose another state.dir, or set journal = false"

static bool open_locked(struct store *store, struct reason *why)
{
	store->fd = open(store->path, O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
	if (store->fd < 0)
		return fail(why, "cannot open the journal %s: %s" CURE, store->path,
		            strerror(errno));
	if (flock(store->fd, LOCK_EX | LOCK_NB) == 0)
		return true;
	if (errno == EWOULDBLOCK)
		return fail(why,
		            "another oncegate is using the journal %s; give each its own state.dir",
		            store->path);
	return fail(why, "cannot lock the journal %s: %s" CURE, store->path, strerror(errno));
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

static uint8_t *map(const struct store *store, size_t size, struct reason *why)
{
	void *image = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, store->fd, 0);

	if (image != MAP_FAILED)
		return image;
	fail(why, "cannot map the journal %s: %s" CURE, store->path, strerror(errno));
	return NULL;
}

static bool take_survey(struct store *store, size_t size, const char *boot, msec window,
                        struct reason *why)
{
	struct journal_survey *survey = &store->survey;
	uint8_t *image = map(store, size, why);

	if (!image)
		return false;
	journal_survey((struct span){image, size}, boot, clock_now() - window, survey);
	munmap(image, size);

	if (survey->condition == JOURNAL_TOO_NEW)
		return fail(why,
		            "the journal %s has %s, and this oncegate reads format %d; run the "
		            "newer oncegate, or choose another state.dir",
		            store->path, survey->problem.text, JOURNAL_FORMAT);
	if (survey->condition == JOURNAL_DAMAGED)
		log_warning(
		    "the journal %s is damaged: %s. Nothing is resent, and clients' retries of "
		    "open writes may be duplicated; no acknowledged record is lost",
		    store->path, survey->problem.text);
	if (survey->condition == JOURNAL_REBOOTED)
		log_notice("the journal %s is from before a reboot and may be incomplete, so "
		           "nothing is resent",
		           store->path);
	return true;
}

/* A store into a mapped hole on a full disk would kill the process, so there are no holes. */
static bool set_size(const struct store *store, size_t old_size, size_t size, struct reason *why)
{
	int error = posix_fallocate(store->fd, 0, (off_t)size);

	if (ftruncate(store->fd, (off_t)(error ? old_size : size)) != 0 && !error)
		error = errno;
	return !error || fail(why,
	                      "cannot reserve %zu bytes for the journal %s: %s; free some space, "
	                      "or lower journal.size",
	                      size, store->path, strerror(error));
}

static bool load(struct store *store, const struct proxy_config *config, struct reason *why)
{
	const struct journal_survey *survey = &store->survey;
	struct journal_identity identity = {0};
	size_t old_size = (size_t)lseek(store->fd, 0, SEEK_END),
	       size = (size_t)config->journal_size;

	if (!read_boot_id(identity.boot, why) ||
	    (old_size > 0 &&
	     !take_survey(store, old_size, identity.boot, config->retry_window, why)))
		return false;

	bool resumed = old_size > 0 && survey->condition == JOURNAL_SOUND &&
	               (size == old_size || survey->flights.count > 0);
	if (resumed && size != old_size)
		log_notice("the journal keeps its old size until a start at which it has nothing "
		           "to resend");
	size = resumed ? old_size : size;

	uint8_t *image = set_size(store, old_size, size, why) ? map(store, size, why) : NULL;
	if (!image)
		return false;
	identity.seed = survey->identified ? survey->identity.seed : random_seed();
	memcpy(identity.cluster, survey->identity.cluster, sizeof(identity.cluster));
	if (resumed)
		journal_resume(&store->journal, image, size, survey);
	else
		journal_create(&store->journal, image, size, &identity);
	return true;
}

static struct uuid topic_id(void *ids, const char *topic, msec *since)
{
	return topic_ids_get(ids, topic, since);
}

static bool load_with_topic_ids(struct store *store, const struct proxy_config *config,
                                struct reason *why)
{
	if (!topic_ids_open(&store->topic_ids, config->state_dir, why))
		return fail(why, "%s" CURE, why->text);
	if (!load(store, config, why)) {
		topic_ids_close(&store->topic_ids);
		return false;
	}
	store->survey.topic_id = topic_id;
	store->survey.keeper = &store->topic_ids;
	return true;
}

static void release(struct store *store)
{
	journal_survey_free(&store->survey);
	if (store->fd >= 0)
		close(store->fd);
	free(store->path);
}

bool store_open(struct store *store, const struct proxy_config *config, struct reason *why)
{
	*store = (struct store){.path = xasprintf("%s/journal", config->state_dir), .fd = -1};
	if ((state_make_folder(config->state_dir, why) || fail(why, "%s" CURE, why->text)) &&
	    open_locked(store, why) && load_with_topic_ids(store, config, why))
		return true;
	release(store);
	return false;
}

bool store_bind(struct store *store, const char *cluster, struct reason *why)
{
	struct journal *journal = &store->journal;
	struct journal_identity identity = journal->identity;

	if (strncmp(identity.cluster, cluster, JOURNAL_ID_SIZE - 1) == 0)
		return true;
	if (store->survey.condition == JOURNAL_SOUND && store->survey.flights.count > 0)
		return fail(
		    why,
		    "the journal %s has unsettled writes for cluster %s, and the brokers are "
		    "cluster %s; run oncegate against the first, or choose another state.dir",
		    store->path, identity.cluster, cluster);
	if (identity.cluster[0])
		log_warning("the journal %s was for cluster %s. It has nothing to resend, and "
		            "starts anew for cluster %s",
		            store->path, identity.cluster, cluster);
	snprintf(identity.cluster, sizeof(identity.cluster), "%s", cluster);
	journal_survey_free(&store->survey);
	journal_close(journal);
	journal_create(journal, journal->image, journal->size, &identity);
	return true;
}

void store_close(struct store *store)
{
	journal_close(&store->journal);
	topic_ids_close(&store->topic_ids);
	munmap(store->journal.image, store->journal.size);
	release(store);
}
