/* Input: the file's length, its header, and the start of its first page of IDs. */
#include <stdlib.h>

#include "proxy/core/ids/id_table.h"
#include "tests/fuzz/fuzz.h"

#define PAGE (4 * KIB)
#define HEADER 40
#define SAMPLE_IDS 24
#define WINDOW (3600 * SECOND)

static struct id_entry entry_numbered(uint32_t number)
{
	/* They all have the first two buckets of the first page to choose from. */
	return (struct id_entry){{(uint64_t)number * 2, 0}, number};
}

static bool contains(const struct id_table *table, struct id_entry entry)
{
	struct id_entry found = {entry.id};

	return id_table_find(table, &found) > SOME_TIME && found.value == entry.value;
}

/* Whatever the file held, an ID that is put in is found, there and in a copy of another size. */
static void check_table(struct id_table *table, struct id_entry entry)
{
	uint8_t *image = xcalloc(1, 4 * PAGE);
	struct id_table copy;

	id_table_create(&copy, image, 4 * PAGE, table->seed);
	id_table_copy(&copy, table, SOME_TIME);
	id_table_put(&copy, &entry, SOME_TIME + WINDOW, SOME_TIME);
	assert(contains(&copy, entry));
	id_table_put(table, &entry, SOME_TIME + WINDOW, SOME_TIME);
	assert(contains(table, entry));
	free(image);
}

void fuzz(struct cursor *input)
{
	size_t size = (uint16_t)cursor_int16(input) % (4 * PAGE);
	struct id_entry entry = entry_numbered(choose(input, 2 * SAMPLE_IDS));
	struct span header = cursor_take(input, HEADER), page = cursor_rest(input);
	struct id_table table;

	if (!header.data || !page.data || size == 0)
		return;

	uint8_t *image = xcalloc(1, size);
	memcpy(image, header.data, MIN(header.len, size));
	if (size > PAGE)
		memcpy(image + PAGE, page.data, MIN(page.len, size - PAGE));
	if (id_table_open(&table, image, size) == ID_IMAGE_SOUND)
		check_table(&table, entry);
	free(image);
}

void make_seeds(void)
{
	uint8_t *image = xcalloc(1, 2 * PAGE);
	struct id_table table;
	struct sink bytes = {0};

	id_table_create(&table, image, 2 * PAGE, 7);
	for (uint32_t number = 1; number < 2 * SAMPLE_IDS; number++) {
		struct id_entry entry = entry_numbered(number);

		id_table_put(&table, &entry, SOME_TIME + number * SECOND, SOME_TIME);
	}
	sink_put(&bytes, image, HEADER);
	sink_put(&bytes, image + PAGE, KIB);
	add_seed(OPTIONS(2 * PAGE >> 8, 0, 1), &bytes);
	free(image);
}
