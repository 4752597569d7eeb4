/* Input: which kind of message, and then messages from the fleet's topic or group, with lengths. */
#include "proxy/core/fleet/claims.h"
#include "proxy/core/fleet/shard_map.h"
#include "tests/fuzz/fuzz.h"

enum {
	CLAIMS,
	MEMBERS,
	MAP,
	HELLO,
	KINDS
};

static struct span next_message(struct cursor *input)
{
	return cursor_take(input, (uint8_t)cursor_int8(input));
}

/* Whatever is in the shard, a successor gets epochs above the last winner's, or a new ID. */
static void fuzz_claims(struct cursor *input)
{
	struct claim_table table = {0};
	struct claim claim;
	struct reason why;

	for (int64_t offset = 0; cursor_left(input) > 0; offset++) {
		if (!claim_read(next_message(input), &claim, &why))
			continue;
		claim_table_add(&table, &claim, offset, SOME_TIME);

		const struct claim *winner = &claim_table_find(&table, claim.client)->winner;
		struct proposal next = {.claim.client = claim.client};
		assert(claim_table_judge(&table, &next) == CLAIM_NEEDS_ID ||
		       (next.claim.first_epoch >= winner->end_epoch &&
		        next.claim.end_epoch > next.claim.first_epoch));
	}
	claim_table_clear(&table);
}

static void fuzz_members(struct cursor *input)
{
	struct member_info items[8];
	member_info_list members = {items, 0};
	struct shard_map map = {0};
	struct arena arena = {0};
	struct sink bytes = {0};
	struct reason why;

	while (cursor_left(input) > 0 && members.count < (int)COUNT_OF(items))
		members.count +=
		    member_info_read(next_message(input), &arena, &items[members.count], &why);
	if (members.count > 0) {
		shard_map_write(members, &bytes);
		assert(shard_map_read(&map, sink_span(&bytes), &why) &&
		       map.members.count == members.count);
	}
	shard_map_free(&map);
	sink_free(&bytes);
	arena_free(&arena);
}

static void fuzz_map(struct cursor *input)
{
	struct shard_map map = {0};
	struct reason why;

	if (shard_map_read(&map, cursor_rest(input), &why)) {
		EACH(shard, map.shards)
			assert(shard->home == NO_MEMBER ||
			       member_info_address(&map.members.items[shard->home]).port > 0);
	}
	shard_map_free(&map);
}

static void fuzz_hello(struct cursor *input)
{
	struct hello hello;
	struct reason why;

	assert(!fleet_message_read(&hello_schema, cursor_rest(input), NULL, &hello, &why) ||
	       hello.listener.data);
}

void fuzz(struct cursor *input)
{
	static void (*const targets[KINDS])(struct cursor *) = {fuzz_claims, fuzz_members, fuzz_map,
	                                                        fuzz_hello};

	targets[choose(input, KINDS)](input);
}

static void add_twice(int kind, const struct schema *schema, const void *message)
{
	struct sink one = {0}, both = {0};

	fleet_message_write(schema, message, &one);
	for (int i = 0; i < 2; i++) {
		sink_int8(&both, (int8_t)one.len);
		sink_put(&both, one.data, one.len);
	}
	sink_free(&one);
	add_seed(OPTIONS(kind), &both);
}

void make_seeds(void)
{
	struct member_info member = {.host = LITERAL("host"),
	                             .port = 1,
	                             .shard_count = 4,
	                             .generation = 1,
	                             .shards = {(int32_t[]){0, 3}, 2}};
	struct sink bytes = {0};

	add_twice(CLAIMS, &claim_schema,
	          &(struct claim){.previous = -1, .end_epoch = EPOCHS_PER_TERM});
	add_twice(MEMBERS, &member_info_schema, &member);
	shard_map_write((member_info_list){&member, 1}, &bytes);
	add_seed(OPTIONS(MAP), &bytes);
	fleet_message_write(&hello_schema, &(struct hello){.listener = LITERAL("apps")}, &bytes);
	add_seed(OPTIONS(HELLO), &bytes);
}
