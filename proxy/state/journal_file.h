/* The file `journal` in state.dir, and the journal that lives in it. */
#ifndef PROXY_STATE_JOURNAL_FILE_H
#define PROXY_STATE_JOURNAL_FILE_H

#include "proxy/config/config.h"
#include "proxy/core/journal/journal.h"
#include "proxy/state/mapped_file.h"
#include "proxy/state/topic_id_file.h"

struct journal_file {
	struct mapped_file mapped;
	struct journal journal;
	struct topic_ids topic_ids;
	/* What the last process left, until the caller frees it. */
	struct journal_contents contents;
};

/* Logs what it finds. On failure the file is as it was, and there is nothing to close. */
MUST_CHECK bool journal_file_open(struct journal_file *file, const struct proxy_config *config,
                                  struct reason *why);
/* Ties the journal to the cluster. False if it has unsettled writes for another cluster. */
MUST_CHECK bool journal_file_bind(struct journal_file *file, const char *cluster,
                                  struct reason *why);
void journal_file_close(struct journal_file *file);

#endif
