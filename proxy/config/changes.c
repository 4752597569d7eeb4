#include "proxy/config/changes.h"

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
                          struct sections fresh, bool even_reloadable)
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
			note_keys(list, kind, section_at(running, was), section, even_reloadable);
		if (same_set && was != i)
			note(list, "moving", kind, section);
	}
}

/*
 * The journal knows a principal by its name, and the workers by its index, so neither may change.
 */
static void note_principals(struct reason *list, const struct config *running,
                            const struct config *fresh)
{
	EACH(listener, fresh->listeners) {
		int was = running->listeners.items[listener->index].principal;

		if (was != listener->principal || strcmp(running->principals.items[was].name,
		                                         fresh->principals.items[was].name) != 0)
			note(list, "another identity in the cluster for", SECTION_LISTENER,
			     &listener->section);
	}
}

bool changes_can_reload(const struct config *running, const struct config *fresh,
                        struct reason *why)
{
	struct reason list = {""};

	note_keys(&list, SECTION_PROXY, &running->proxy.section, &fresh->proxy.section, false);
	note_keys(&list, SECTION_CLUSTER, &running->cluster.section, &fresh->cluster.section,
	          false);
	note_keys(&list, SECTION_FLEET, &running->fleet.section, &fresh->fleet.section, false);
	note_sections(&list, SECTION_LISTENER, SECTIONS(running->listeners),
	              SECTIONS(fresh->listeners), false);
	if (!*list.text)
		note_principals(&list, running, fresh);
	note_sections(&list, SECTION_GROUP, SECTIONS(running->groups), SECTIONS(fresh->groups),
	              false);
	EACH(topic, fresh->topics) {
		if (topic->id.kind && !running->has_ids)
			note(&list, "the first message.id, in", SECTION_TOPIC, &topic->section);
	}
	return !*list.text || fail(why, "a restart is needed for %s", list.text);
}

bool changes_touch_topics(const struct config *running, const struct config *fresh)
{
	struct reason list = {""};

	note_sections(&list, SECTION_TOPIC, SECTIONS(running->topics), SECTIONS(fresh->topics),
	              true);
	return *list.text;
}
