/* A config section that the advice suggests. It is whole: it has the keys that are set today too.
 */
#ifndef PROXY_ADMIN_SUGGESTION_H
#define PROXY_ADMIN_SUGGESTION_H

#include "proxy/config/config.h"

struct suggestion {
	name_list lines; /* none if nothing is suggested */
	const char *promise;
	struct reason reason; /* for the suggestion or against one; may be empty */
};

/* Takes over the text. */
void lines_add(name_list *lines, char *text);
void lines_free(name_list *lines);

/* Whether a client's text means the same in a config file, and is no glob there. */
bool is_plain_name(struct span name);

/* These start from the section that applies today, if there is one. Free them by options_free(). */
void suggestion_begin_topic(struct topic_config *draft, const struct config *config,
                            const char *topic);
void suggestion_begin_group(struct group_config *draft, const struct config *config,
                            struct span group);
void suggestion_set(enum section_kind kind, struct section *draft, const char *key,
                    const char *format, ...) PRINTF(4);
/* `today` is the section that applies now, or NULL. */
void suggestion_finish(struct suggestion *suggestion, enum section_kind kind,
                       const struct section *draft, const struct section *today,
                       const char *promise);

#endif
