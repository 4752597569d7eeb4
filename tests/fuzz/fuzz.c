#include "tests/fuzz/fuzz.h"

#include <stdio.h>
#include <stdlib.h>

static const char *seed_folder;

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	seed_folder = getenv("SEED_FOLDER");
	if (seed_folder)
		make_seeds();
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct cursor input = cursor_over((struct span){data, size});

	fuzz(&input);
	return 0;
}

void add_seed(struct span options, struct sink *bytes)
{
	static int count;
	char *path = xasprintf("%s/seed-%d", seed_folder, count++);
	FILE *file = must(fopen(path, "we"));

	if (options.len > 0)
		fwrite(options.data, 1, options.len, file);
	fwrite(sink_span(bytes).data, 1, bytes->len, file);
	if (fclose(file) != 0)
		abort();
	sink_free(bytes);
	free(path);
}

unsigned choose(struct cursor *input, unsigned count)
{
	return (uint8_t)cursor_int8(input) % count;
}

bool same_span(struct span a, struct span b)
{
	return !a.data == !b.data && span_equal(a, b);
}

/*
 * The linker puts these in place of the libraries' functions. Every CRC becomes 0, so a changed
 * input still reaches the code behind its check, and one with another CRC is still refused.
 */

static void let_asan_check(const volatile uint8_t *bytes, size_t len)
{
	if (len > 0)
		(void)(bytes[0] + bytes[len - 1]);
}

unsigned __wrap_crc32_iscsi(uint8_t *bytes, int len, unsigned state)
{
	let_asan_check(bytes, (size_t)len);
	return state;
}

uint32_t __wrap_crc32_gzip_refl(uint32_t state, const uint8_t *bytes, uint64_t len)
{
	let_asan_check(bytes, len);
	return state;
}

/* With fixed nonces a recorded login is valid again. */
int __wrap_RAND_bytes(uint8_t *bytes, int len)
{
	memset(bytes, 'n', (size_t)len);
	return 1;
}
