/*
 * Divides a message into items, and makes a message of items, by the roles in its table. An item
 * is a partition of a topic, or a group or a transaction. A request's items can so go to different
 * brokers, and the items of their responses can become one response.
 */
#ifndef PROTOCOL_SPLIT_H
#define PROTOCOL_SPLIT_H

#include "protocol/schema.h"

struct split_key {
	struct span name; /* null where a version has the topic's ID */
	struct uuid topic_id;
	int32_t partition;
};

struct split_item {
	struct split_key key;
	void *element; /* of the innermost array */
};

typedef ARRAY_OF(struct split_item) split_items;

/* A message's table, at one version. */
struct split_form {
	const struct schema *schema;
	int16_t version;
};

/* If not, a request goes whole, by its split_name(). */
bool split_has_items(struct split_form form);
struct span split_name(struct split_form form, const void *message);

/* This and the next two fail if the arena is full. The items point into `message`. */
MUST_CHECK bool split_list(struct split_form form, void *message, struct arena *arena,
                           split_items *items);
/* Makes a copy of `message`, or an empty message for NULL, with `items` in place of its own. */
void *split_join(struct split_form form, const void *message, split_items items,
                 struct arena *arena);
/* Makes an item of a response that says only the error. */
MUST_CHECK bool split_make_failure(struct split_form form, struct split_key key, int16_t error,
                                   struct arena *arena, struct split_item *item);

/* The item's own error, and not one of something inside it. */
int16_t split_item_error(struct split_form form, const struct split_item *item);
/* Where a response has its own error, that error's text, and its throttle time; or NULL. */
int16_t *split_error_of(struct split_form form, void *response);
struct span *split_error_message_of(struct split_form form, void *response);
int32_t *split_throttle_of(struct split_form form, void *response);

#endif
