/*
 * A verdict for each app in the inventory, with its evidence and the config that would mend it.
 * A section applies to all clients of its topic or group, so it is planned once for all of them:
 *
 *    inventory --+--> topic_plan.c --> producer_advice.c --+--> advice_json.c, page.c
 *                +--> group_plan.c --> consumer_advice.c --+
 */
#ifndef PROXY_ADMIN_ADVICE_H
#define PROXY_ADMIN_ADVICE_H

#include "proxy/admin/commit_style.h"
#include "proxy/admin/suggestion.h"

/* An app with several findings gets the highest. */
enum app_verdict {
	APP_PROTECTED,
	APP_UNKNOWN,
	APP_MAY_DUPLICATE,
	APP_MAY_LOSE,
	APP_VERDICTS,
};

enum contract {
	CONTRACT_NOT_OBSERVED,
	CONTRACT_UNKNOWN,
	CONTRACT_KEPT,
	CONTRACT_BROKEN,
};

/* A client's writes, or its part in one group. */
struct app {
	const struct client_info *client;
	const struct group_commits *group; /* NULL for its writes */
	struct commit_style style;
	enum contract transaction, trace;
	enum app_verdict verdict;
	name_list evidence;
	ARRAY_OF(const struct suggestion *) suggestions;
};

struct advice {
	const struct overview *view;
	const struct config *config;
	struct inventory inventory;
	ARRAY_OF(struct app) apps;
	struct topic_plan *topics;
	struct group_plan *groups;
	name_list config_lines; /* of all suggestions */
};

extern const char *const app_verdict_names[APP_VERDICTS], *const app_verdict_words[APP_VERDICTS];

/* The result borrows from the view. */
void advice_make(struct advice *advice, const struct overview *view);
void advice_free(struct advice *advice);
/* What the app may expect of its suggestions, each promise once; or NULL. The caller frees it. */
char *app_promise(const struct app *app);

/* For the two that judge apps. The first adds a sentence of evidence, and may raise the verdict. */
void app_note(struct app *app, enum app_verdict verdict, const char *format, ...) PRINTF(3);
/* Adds the suggestion's reason too. */
void app_suggest(struct app *app, const struct suggestion *suggestion);

void producer_advice_judge(const struct advice *advice, struct app *app);
void consumer_advice_judge(const struct advice *advice, struct app *app);

#endif
