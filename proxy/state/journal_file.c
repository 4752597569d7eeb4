#include "proxy/state/journal_file.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "proxy/base/file.h"
#include "proxy/base/log.h"
#include "proxy/state/instance.h"

#define ADVICE "; choose another state.dir, or set journal = false"

static const struct mapped_file_wording wording = {
    .name = "journal",
    .size_key = "journal.size",
    .advice = ADVICE,
};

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

static bool scan_file(struct journal_file *file, const char *boot, msec window, struct reason *why)
{
	struct journal_contents *contents = &file->contents;
	struct mapped_file *mapped = &file->mapped;

	if (!mapped_file_map(mapped, why))
		return false;
	journal_scan((struct span){mapped->image, mapped->size}, boot, clock_now() - window,
	             contents);
	mapped_file_unmap(mapped);

	if (contents->condition == JOURNAL_TOO_NEW)
		return fail(why,
		            "the journal %s has %s, and this oncegate reads format %d; run the "
		            "newer oncegate, or choose another state.dir",
		            file->mapped.path, contents->problem.text, JOURNAL_FORMAT);
	if (contents->condition == JOURNAL_DAMAGED)
		log_warning(
		    "the journal %s is damaged: %s. Nothing is resent, and clients' retries of "
		    "open writes may be duplicated; no acknowledged record is lost",
		    file->mapped.path, contents->problem.text);
	if (contents->condition == JOURNAL_REBOOTED)
		log_notice("the journal %s is from before a reboot and may be incomplete, so "
		           "nothing is resent",
		           file->mapped.path);
	return true;
}

static bool load(struct journal_file *file, const struct proxy_config *config, struct reason *why)
{
	const struct journal_contents *contents = &file->contents;
	struct journal_identity identity = {0};
	struct mapped_file *mapped = &file->mapped;
	size_t old_size = mapped->size, size = (size_t)config->journal_size;

	if (!read_boot_id(identity.boot, why) ||
	    (old_size > 0 && !scan_file(file, identity.boot, config->retry_window, why)))
		return false;

	bool resumed = old_size > 0 && contents->condition == JOURNAL_SOUND &&
	               (size == old_size || contents->batches.count > 0);
	if (resumed && size != old_size)
		log_notice("the journal keeps its old size until a start at which it has nothing "
		           "to resend");
	size = resumed ? old_size : size;

	if (!mapped_file_resize(mapped, size, why) || !mapped_file_map(mapped, why))
		return false;
	identity.seed = contents->identified ? contents->identity.seed : random_seed();
	memcpy(identity.cluster, contents->identity.cluster, sizeof(identity.cluster));
	if (resumed)
		journal_resume(&file->journal, mapped->image, size, contents);
	else
		journal_create(&file->journal, mapped->image, size, &identity);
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
		return fail(why, "%s" ADVICE, why->text);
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
	mapped_file_close(&file->mapped);
}

bool journal_file_open(struct journal_file *file, const struct proxy_config *config,
                       struct reason *why)
{
	*file = (struct journal_file){.mapped = MAPPED_FILE_CLOSED};
	if ((state_make_folder(config->state_dir, why) || fail(why, "%s" ADVICE, why->text)) &&
	    mapped_file_open(&file->mapped, &wording, config->state_dir, "journal", why) &&
	    load_with_topic_ids(file, config, why))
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
		    file->mapped.path, identity.cluster, cluster);
	if (identity.cluster[0])
		log_warning("the journal %s was for cluster %s. It has nothing to resend, and "
		            "starts anew for cluster %s",
		            file->mapped.path, identity.cluster, cluster);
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
	release(file);
}
