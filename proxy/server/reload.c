#include "proxy/server/reload.h"

#include <stdlib.h>

#include "proxy/auth/config_ref.h"
#include "proxy/auth/keyring.h"
#include "proxy/config/arguments.h"
#include "proxy/config/changes.h"

static struct config *load(const struct reloader *reloader, struct reason *why)
{
	struct config *fresh = config_new();
	enum action action;

	if (arguments_read(reloader->argc, reloader->argv, &action, fresh, why) &&
	    changes_can_reload(reloader->first, fresh, why) && keyring_load(fresh, why))
		return fresh;
	keyring_free(fresh);
	config_free(fresh);
	return NULL;
}

static void keep(struct reloader *reloader, struct config *config)
{
	reloader->kept.items = must(reallocarray(
	    reloader->kept.items, (size_t)reloader->kept.count + 1, sizeof(*reloader->kept.items)));
	reloader->kept.items[reloader->kept.count++] = config;
}

bool reloader_publish(struct reloader *reloader, int refs, struct reason *why)
{
	const struct config *current = config_latest(reloader->first);
	struct config *fresh = load(reloader, why);

	if (!fresh)
		return false;
	config_warn(fresh);
	keyring_warn(fresh);
	if (changes_touch_topics(current, fresh))
		keep(reloader, fresh);
	else
		config_borrow_topics(fresh, current);
	fresh->refs += refs;
	reloader->first->latest = fresh;
	return true;
}

void reloader_free(struct reloader *reloader)
{
	config_unref(config_latest(reloader->first));
	reloader->first->latest = NULL;
	EACH(config, reloader->kept)
		config_free(*config);
	free(reloader->kept.items);
}
