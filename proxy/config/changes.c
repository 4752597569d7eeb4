#include "proxy/config/changes.h"

#include "proxy/config/access.h"
#include "proxy/config/options.h"

/* The sections of one kind. Each item starts with a struct section. */
struct sections {
	const char *items;
	int32_t count;
	size_t size;
};

#define SECTIONS(array)                                                                            \
	(struct sections)                                                                          \
	{                                                                                          \
		(const char *)(array).items, (array).count, sizeof(*(array).items)                 \
	}

static const struct section *section_at(struct sections sections, int32_t index)
{
	return (const struct section *)(sections.items + (size_t)index * sections.size);
}

static int32_t index_of(struct sections sections, const char *name)
{
	for (int32_t i = 0; i < sections.count; i++) {
		if (strcmp(section_at(sections, i)->name, name) == 0)
			return i;
	}
	return -1;
}

static void note(struct reason *list, const char *what, enum section_kind kind,
                 const struct section *section)
{
	fail(list, "%s%s%s [%s%s%s]", list->text, *list->text ? ", " : "", what,
	     section_rows[kind].word, section->name ? " " : "", section->name ? section->name : "");
}

static void note_keys(struct reason *list, enum section_kind kind, const struct section *running,
                      const struct section *fresh, bool even_reloadable)
{
	for (const struct option_row *row = option_rows; row < option_rows + option_count; row++) {
		char what[80];

		if (row->section != kind || (row->reloads && !even_reloadable) ||
		    !option_differs(row, running, fresh))
			continue;
		snprintf(what, sizeof(what), "%s in", row->key);
		note(list, what, kind, fresh);
	}
}

static void note_sections(struct reason *list, enum section_kind kind, struct sections running,
                          struct sections fresh)
{
	bool same_set = running.count == fresh.count;

	for (int32_t i = 0; i < running.count; i++) {
		if (index_of(fresh, section_at(running, i)->name) >= 0)
			continue;
		note(list, "removing", kind, section_at(running, i));
		same_set = false;
	}
	for (int32_t i = 0; i < fresh.count; i++) {
		const struct section *section = section_at(fresh, i);
		int32_t was = index_of(running, section->name);

		if (was < 0)
			note(list, "adding", kind, section);
		else
			note_keys(list, kind, section_at(running, was), section, true);
		if (same_set && was != i)
			note(list, "moving", kind, section);
	}
}

/* The running listener that this one goes on as, or NULL. */
static const struct listener_config *predecessor(const struct config *running,
                                                 const struct listener_config *listener)
{
	int32_t was = index_of(SECTIONS(running->listeners), listener->section.name);
	const struct listener_config *old = was < 0 ? NULL : &running->listeners.items[was];

	return old && !options_differ(SECTION_LISTENER, &old->section, &listener->section, false)
	           ? old
	           : NULL;
}

/*
 * The journal, message IDs and a fleet's shards go by a principal's name. So it must not change
 * under a listener whose connections stay.
 */
static void note_principals(struct reason *list, const struct config *running,
                            const struct config *fresh)
{
	EACH(listener, fresh->listeners) {
		const struct listener_config *old = predecessor(running, listener);

		if (old && strcmp(old->principal_name, listener->principal_name) != 0)
			note(list, "another identity in the cluster for", SECTION_LISTENER,
			     &listener->section);
	}
	if (!*list->text && config_has_fleet(running) &&
	    strcmp(running->principals.items->name, fresh->principals.items->name) != 0)
		note(list, "another principal in the first listener, which serves", SECTION_FLEET,
		     &fresh->fleet.section);
}

bool changes_keep_logins(const struct config *earlier, const struct config *fresh,
                         struct reason *why)
{
	EACH(principal, fresh->principals) {
		const struct principal_config *old = config_principal(earlier, principal->name);

		if (old && !access_same_login(&old->access, &principal->access))
			return fail(why,
			            "a restart is needed for [%s %s], since its principal has had "
			            "other cluster settings",
			            principal_kind(principal), principal->section->name);
	}
	return true;
}

bool changes_link_listeners(const struct config *running, struct config *fresh)
{
	bool adds = false;

	EACH(listener, fresh->listeners) {
		const struct listener_config *old = predecessor(running, listener);

		listener->origin = old ? old->origin : listener;
		adds |= !old;
	}
	EACH(principal, fresh->principals)
		adds |= !config_principal(running, principal->name);
	return adds;
}

bool changes_can_reload(const struct config *running, const struct config *fresh,
                        struct reason *why)
{
	struct reason list = {""};

	note_keys(&list, SECTION_PROXY, &running->proxy.section, &fresh->proxy.section, false);
	note_keys(&list, SECTION_CLUSTER, &running->cluster.section, &fresh->cluster.section,
	          false);
	note_keys(&list, SECTION_FLEET, &running->fleet.section, &fresh->fleet.section, false);
	if (!*list.text)
		note_principals(&list, config_latest(running), fresh);
	EACH(topic, fresh->topics) {
		if (topic->id.kind && !running->has_ids)
			note(&list, "the first message.id, in", SECTION_TOPIC, &topic->section);
	}
	return !*list.text || fail(why, "a restart is needed for %s", list.text);
}

bool changes_touch_topics(const struct config *running, const struct config *fresh)
{
	struct reason list = {""};

	note_sections(&list, SECTION_TOPIC, SECTIONS(running->topics), SECTIONS(fresh->topics));
	return *list.text;
}
