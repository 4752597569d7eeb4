#include "proxy/server/reload.h"

#include <stdlib.h>

#include "proxy/auth/config_ref.h"
#include "proxy/auth/keyring.h"
#include "proxy/config/arguments.h"
#include "proxy/config/changes.h"

static bool can_reload(const struct reloader *reloader, const struct config *fresh,
                       struct reason *why)
{
	bool ok = changes_can_reload(reloader->first, fresh, why) &&
	          changes_keep_logins(reloader->first, fresh, why);

	EACH(config, reloader->kept)
		ok = ok && changes_keep_logins(*config, fresh, why);
	return ok;
}

struct config *reloader_load(struct reloader *reloader, struct reason *why)
{
	struct config *fresh = config_new();
	enum action action;

	if (!arguments_read(reloader->argc, reloader->argv, &action, fresh, why) ||
	    !can_reload(reloader, fresh, why) || !keyring_load(fresh, why)) {
		reloader_discard(fresh);
		return NULL;
	}
	reloader->must_keep = changes_link_listeners(config_latest(reloader->first), fresh);
	return fresh;
}

void reloader_discard(struct config *fresh)
{
	keyring_free(fresh);
	config_free(fresh);
}

static void keep(struct reloader *reloader, struct config *config)
{
	reloader->kept.items = must(reallocarray(
	    reloader->kept.items, (size_t)reloader->kept.count + 1, sizeof(*reloader->kept.items)));
	reloader->kept.items[reloader->kept.count++] = config;
}

void reloader_publish(struct reloader *reloader, struct config *fresh, int refs)
{
	const struct config *current = config_latest(reloader->first);

	config_warn(fresh);
	keyring_warn(fresh);
	if (reloader->must_keep || changes_touch_topics(current, fresh))
		keep(reloader, fresh);
	else
		config_borrow_topics(fresh, current);
	fresh->refs += refs;
	reloader->first->latest = fresh;
}

void reloader_free(struct reloader *reloader)
{
	config_unref(config_latest(reloader->first));
	reloader->first->latest = NULL;
	EACH(config, reloader->kept)
		config_free(*config);
	free(reloader->kept.items);
}
