#include "proxy/core/group/held_partition.h"

#include <utlist.h>

struct held_offset {
	int64_t offset;
	msec opened, made_at; /* of the first and the last commit that it stands for */
	size_t size;
	struct held_offset *prev, *next;
	char metadata[];
};

struct held_partition *held_partition_new(const struct member *member,
                                          const struct topic_partition *tp)
{
	struct held_partition *held = xcalloc(1, sizeof(*held));

	memory_charge(POOL_TABLES, sizeof(*held));
	*held = (struct held_partition){.member = member,
	                                .requested = OFFSET_NONE,
	                                .ready = OFFSET_NONE,
	                                .sent = OFFSET_NONE,
	                                .released = OFFSET_NONE,
	                                .tp = *tp};
	return held;
}

static void drop_offset(struct held_partition *held, struct held_offset *held_offset)
{
	if (held->due == held_offset)
		held->due = NULL;
	DL_DELETE(held->offsets, held_offset);
	held->offset_count--;
	memory_refund(POOL_TABLES, held_offset->size);
	free(held_offset);
}

void held_partition_free(struct held_partition *held)
{
	while (held->offsets)
		drop_offset(held, held->offsets);
	memory_refund(POOL_TABLES, sizeof(*held));
	free(held->ready_metadata);
	free(held);
}

static struct held_offset *newest(const struct held_partition *held)
{
	return held->offsets ? held->offsets->prev : NULL;
}

static void make_ready(struct held_partition *held, int64_t offset, const char *metadata)
{
	held->ready = offset;
	free(held->ready_metadata);
	held->ready_metadata = metadata ? xstrdup(metadata) : NULL;
}

static struct held_offset *add_offset(struct held_partition *held, int64_t offset,
                                      struct span metadata, msec opened, msec now)
{
	size_t size = sizeof(struct held_offset) + metadata.len + 1;
	struct held_offset *held_offset = xcalloc(1, size);

	*held_offset =
	    (struct held_offset){.offset = offset, .opened = opened, .made_at = now, .size = size};
	if (metadata.len > 0)
		memcpy(held_offset->metadata, metadata.data, metadata.len);
	memory_charge(POOL_TABLES, size);
	/* NOLINTNEXTLINE(clang-analyzer-*): it cannot know that the head has a prev */
	DL_APPEND(held->offsets, held_offset);
	held->offset_count++;
	return held_offset;
}

/* A commit of a lower offset drops the held commits above it. One below `ready` needs no delay. */
void held_partition_hold(struct held_partition *held, int64_t offset, struct span metadata,
                         msec delay, msec now)
{
	struct held_offset *last;
	msec opened = now;

	if (offset == held->requested)
		return;
	held->requested = offset;
	while ((last = newest(held)) && last->offset >= offset)
		drop_offset(held, last);
	if (last && last != held->due &&
	    (now - last->opened < delay / OFFSETS_PER_DELAY || held->offset_count >= OFFSETS_MAX)) {
		opened = last->opened;
		drop_offset(held, last);
	}
	last = add_offset(held, offset, metadata, opened, now);
	if (offset <= held->ready) {
		make_ready(held, offset, last->metadata);
		drop_offset(held, last);
	}
}

void held_partition_make_due(struct held_partition *held, msec made_by, msec now)
{
	if (held->due)
		return;
	for (struct held_offset *held_offset = held->offsets;
	     held_offset && held_offset->made_at <= made_by; held_offset = held_offset->next)
		held->due = held_offset;
	held->writes_until = now;
}

void held_partition_make_all_due(struct held_partition *held, msec now)
{
	held->due = newest(held);
	held->writes_until = now;
}

/* Held commits are sorted by offset as well as by age. */
static void free_up_to(struct held_partition *held, int64_t offset)
{
	make_ready(held, offset, NULL);
	while (held->offsets && held->offsets->offset <= offset) {
		if (held->offsets->offset == offset)
			make_ready(held, offset, held->offsets->metadata);
		drop_offset(held, held->offsets);
	}
}

int64_t held_partition_free_due(struct held_partition *held)
{
	free_up_to(held, held->due->offset);
	return held->ready;
}

void held_partition_advance(struct held_partition *held, int64_t frontier)
{
	if (MIN(frontier, held->requested) > held->ready)
		free_up_to(held, MIN(frontier, held->requested));
}

void held_partition_go_back(struct held_partition *held, int64_t committed)
{
	if (held->ready == OFFSET_NONE && held->offsets && held->offsets->offset < committed)
		free_up_to(held, held->offsets->offset);
}

const char *held_partition_metadata(const struct held_partition *held)
{
	if (held->offsets)
		return newest(held)->metadata;
	return held->ready_metadata ? held->ready_metadata : "";
}

msec held_partition_held_since(const struct held_partition *held)
{
	return held->offsets ? held->offsets->opened : NEVER;
}

bool held_partition_can_release(const struct held_partition *held)
{
	return held->ready != held->released;
}
