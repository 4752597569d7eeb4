#include "proxy/core/group/berth.h"

#include <utlist.h>

struct mark {
	int64_t offset;
	msec opened, made_at; /* of the first and the last commit that it stands for */
	size_t size;
	struct mark *prev, *next;
	char metadata[];
};

struct berth *berth_new(const struct member *member, const struct topic_partition *tp)
{
	struct berth *berth = xcalloc(1, sizeof(*berth));

	memory_charge(POOL_TABLES, sizeof(*berth));
	*berth = (struct berth){member,
	                        .asked = OFFSET_NONE,
	                        .ready = OFFSET_NONE,
	                        .sent = OFFSET_NONE,
	                        .released = OFFSET_NONE,
	                        .tp = *tp};
	return berth;
}

static void drop_mark(struct berth *berth, struct mark *mark)
{
	if (berth->due == mark)
		berth->due = NULL;
	DL_DELETE(berth->marks, mark);
	berth->mark_count--;
	memory_refund(POOL_TABLES, mark->size);
	free(mark);
}

void berth_free(struct berth *berth)
{
	while (berth->marks)
		drop_mark(berth, berth->marks);
	memory_refund(POOL_TABLES, sizeof(*berth));
	free(berth->ready_metadata);
	free(berth);
}

static struct mark *newest(const struct berth *berth)
{
	return berth->marks ? berth->marks->prev : NULL;
}

static void make_ready(struct berth *berth, int64_t offset, const char *metadata)
{
	berth->ready = offset;
	free(berth->ready_metadata);
	berth->ready_metadata = metadata ? xstrdup(metadata) : NULL;
}

static struct mark *add_mark(struct berth *berth, int64_t offset, struct span metadata, msec opened,
                             msec now)
{
	size_t size = sizeof(struct mark) + metadata.len + 1;
	struct mark *mark = xcalloc(1, size);

	*mark = (struct mark){offset, opened, now, size};
	if (metadata.len > 0)
		memcpy(mark->metadata, metadata.data, metadata.len);
	memory_charge(POOL_TABLES, size);
	/* NOLINTNEXTLINE(clang-analyzer-*): it cannot know that the head has a prev */
	DL_APPEND(berth->marks, mark);
	berth->mark_count++;
	return mark;
}

/* A commit that goes back takes the later ones with it, and needs no delay. */
void berth_hold(struct berth *berth, int64_t offset, struct span metadata, msec delay, msec now)
{
	struct mark *last;
	msec opened = now;

	if (offset == berth->asked)
		return;
	berth->asked = offset;
	while ((last = newest(berth)) && last->offset >= offset)
		drop_mark(berth, last);
	if (last && last != berth->due &&
	    (now - last->opened < delay / MARKS_PER_DELAY || berth->mark_count >= MARKS_MAX)) {
		opened = last->opened;
		drop_mark(berth, last);
	}
	last = add_mark(berth, offset, metadata, opened, now);
	if (offset <= berth->ready) {
		make_ready(berth, offset, last->metadata);
		drop_mark(berth, last);
	}
}

void berth_ripen(struct berth *berth, msec made_by, msec now)
{
	if (berth->due)
		return;
	for (struct mark *mark = berth->marks; mark && mark->made_at <= made_by; mark = mark->next)
		berth->due = mark;
	berth->writes_until = now;
}

void berth_ripen_all(struct berth *berth, msec now)
{
	berth->due = newest(berth);
	berth->writes_until = now;
}

/* Marks are in the order of their offsets too. */
static void free_up_to(struct berth *berth, int64_t offset)
{
	make_ready(berth, offset, NULL);
	while (berth->marks && berth->marks->offset <= offset) {
		if (berth->marks->offset == offset)
			make_ready(berth, offset, berth->marks->metadata);
		drop_mark(berth, berth->marks);
	}
}

int64_t berth_free_due(struct berth *berth)
{
	free_up_to(berth, berth->due->offset);
	return berth->ready;
}

void berth_advance(struct berth *berth, int64_t frontier)
{
	if (MIN(frontier, berth->asked) > berth->ready)
		free_up_to(berth, MIN(frontier, berth->asked));
}

msec berth_held_since(const struct berth *berth)
{
	return berth->marks ? berth->marks->opened : NEVER;
}

bool berth_has_news(const struct berth *berth)
{
	return berth->ready != berth->released;
}
