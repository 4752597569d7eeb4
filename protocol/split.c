#include "protocol/split.h"

typedef ARRAY_OF(uint8_t) any_array;

static const struct field *field_in_role(struct split_form form, enum field_role role)
{
	for (size_t i = 0; i < form.schema->count; i++) {
		const struct field *field = &form.schema->fields[i];

		if (field->role == role && field_present(field, form.version))
			return field;
	}
	return NULL;
}

static void *member_in_role(struct split_form form, const void *value, enum field_role role)
{
	const struct field *field = field_in_role(form, role);

	return field ? (uint8_t *)value + field->offset : NULL;
}

bool split_has_items(struct split_form form)
{
	return field_in_role(form, ROLE_ITEMS);
}

/* The form of the elements of its array of items. */
static struct split_form inner(struct split_form form)
{
	return (struct split_form){field_in_role(form, ROLE_ITEMS)->element, form.version};
}

static struct split_form innermost(struct split_form form)
{
	while (split_has_items(form))
		form = inner(form);
	return form;
}

/* --- Keys --- */

static void read_key(struct split_form form, const void *value, struct split_key *key)
{
	const struct span *name = member_in_role(form, value, ROLE_NAME);
	const struct uuid *topic_id = member_in_role(form, value, ROLE_TOPIC_ID);
	const int32_t *partition = member_in_role(form, value, ROLE_PARTITION);

	key->name = name ? *name : key->name;
	key->topic_id = topic_id ? *topic_id : key->topic_id;
	key->partition = partition ? *partition : key->partition;
}

static void write_key(struct split_form form, void *value, const struct split_key *key)
{
	struct span *name = member_in_role(form, value, ROLE_NAME);
	struct uuid *topic_id = member_in_role(form, value, ROLE_TOPIC_ID);
	int32_t *partition = member_in_role(form, value, ROLE_PARTITION);

	if (name)
		*name = key->name;
	if (topic_id)
		*topic_id = key->topic_id;
	if (partition)
		*partition = key->partition;
}

struct span split_name(struct split_form form, const void *message)
{
	struct split_key key = {0};

	read_key(form, message, &key);
	return key.name;
}

/* --- From a message to items --- */

/* Only counts while `items` has no room yet. */
static void list_within(struct split_form form, void *value, struct split_key key,
                        split_items *items)
{
	const struct split_form each = inner(form);
	bool is_innermost = !split_has_items(each);
	any_array array;

	memcpy(&array, member_in_role(form, value, ROLE_ITEMS), sizeof(array));
	for (int32_t i = 0; i < array.count; i++) {
		void *element = array.items + (size_t)i * each.schema->size;

		read_key(each, element, &key);
		if (!is_innermost)
			list_within(each, element, key, items);
		else if (items->items)
			items->items[items->count++] = (struct split_item){key, element};
		else
			items->count++;
	}
}

bool split_list(struct split_form form, void *message, struct arena *arena, split_items *items)
{
	split_items counted = {0};

	list_within(form, message, (struct split_key){0}, &counted);
	if (!ARRAY_RESERVE(*items, counted.count, arena))
		return false;
	list_within(form, message, (struct split_key){0}, items);
	return true;
}

/* --- From items to a message --- */

/* How many items at the front have the same topic. */
static int32_t run_of_topic(split_items items)
{
	const struct split_key *first = &items.items->key;
	int32_t count = 1;

	while (count < items.count && span_equal(items.items[count].key.name, first->name) &&
	       uuid_equal(items.items[count].key.topic_id, first->topic_id))
		count++;
	return count;
}

static int32_t count_topics(split_items items)
{
	int32_t topics = 0;

	for (int32_t run; items.count > 0; items.items += run, items.count -= run, topics++)
		run = run_of_topic(items);
	return topics;
}

static bool fill(struct split_form form, void *value, split_items items, struct arena *arena)
{
	const struct split_form each = inner(form);
	bool is_topic = split_has_items(each);
	size_t size = each.schema->size;
	any_array array = {.count = is_topic ? count_topics(items) : items.count};

	if (!(array.items = arena_alloc(arena, (size_t)array.count, size)))
		return false;
	for (uint8_t *element = array.items; items.count > 0; element += size) {
		split_items run = {items.items, is_topic ? run_of_topic(items) : 1};

		if (!is_topic)
			memcpy(element, run.items->element, size);
		else if (fill(each, element, run, arena))
			write_key(each, element, &run.items->key);
		else
			return false;
		items.items += run.count;
		items.count -= run.count;
	}
	memcpy(member_in_role(form, value, ROLE_ITEMS), &array, sizeof(array));
	return true;
}

void *split_join(struct split_form form, const void *message, split_items items,
                 struct arena *arena)
{
	void *copy = arena_alloc(arena, 1, form.schema->size);

	if (copy && message)
		memcpy(copy, message, form.schema->size);
	return copy && fill(form, copy, items, arena) ? copy : NULL;
}

/* --- Errors --- */

int16_t *split_error_of(struct split_form form, void *response)
{
	for (size_t i = 0; i < form.schema->count; i++) {
		const struct field *field = &form.schema->fields[i];

		if (field->is_error && field_present(field, form.version))
			return (int16_t *)((uint8_t *)response + field->offset);
	}
	return NULL;
}

struct span *split_error_message_of(struct split_form form, void *response)
{
	return member_in_role(form, response, ROLE_ERROR_MESSAGE);
}

int32_t *split_throttle_of(struct split_form form, void *response)
{
	return member_in_role(form, response, ROLE_THROTTLE);
}

int16_t split_item_error(struct split_form form, const struct split_item *item)
{
	const int16_t *error = split_error_of(innermost(form), item->element);

	return (int16_t)(error ? *error : 0);
}

bool split_make_failure(struct split_form form, struct split_key key, int16_t error,
                        struct arena *arena, struct split_item *item)
{
	form = innermost(form);
	*item = (struct split_item){key, arena_alloc(arena, 1, form.schema->size)};
	if (!item->element)
		return false;
	schema_set_absent(form.schema, item->element);
	write_key(form, item->element, &key);
	*split_error_of(form, item->element) = error;
	return true;
}
