#include "proxy/core/fleet/claims.h"
#include "proxy/core/fleet/shard_map.h"
#include "tests/unit/support.h"

#define CLAIM_SIZE 61
#define SHARDS 48

static const struct uuid client = {{1}};

/* --- Formats --- */

Test(fleet, a_claim_of_format_1_is_read_and_written_unchanged)
{
	uint8_t image[CLAIM_SIZE];
	struct sink out = {0};
	struct claim claim;
	struct reason why;

	load_fixture(FIXTURES "/claim-format-1", image, sizeof(image));
	cr_assert(claim_read((struct span){image, sizeof(image)}, &claim, &why));
	cr_assert_eq(claim.client.bytes[15], 15);
	cr_assert_eq(claim.term, 0x0102030405060708);
	cr_assert_eq(claim.previous, 41);
	cr_assert_eq(claim.generation, 7);
	cr_assert_eq(claim.producer_id, 9000);
	cr_assert(claim.first_epoch == 256 && claim.end_epoch == 512);
	cr_assert(claim.settled_until == SOME_TIME && claim.expects_no_retry);

	fleet_message_write(&claim_schema, &claim, &out);
	assert_span(sink_span(&out), ((struct span){image, sizeof(image)}));
	sink_free(&out);
}

Test(fleet, a_later_version_is_read_unless_it_says_otherwise)
{
	uint8_t image[CLAIM_SIZE + 8] = {0};
	struct span bytes = {image, sizeof(image)};
	struct claim claim;
	struct reason why;

	load_fixture(FIXTURES "/claim-format-1", image, CLAIM_SIZE);
	store_int16(image, FLEET_VERSION + 1);
	cr_assert(claim_read(bytes, &claim, &why));
	cr_assert_eq(claim.producer_id, 9000);

	store_int16(image + 2, FLEET_VERSION + 1);
	cr_assert_not(claim_read(bytes, &claim, &why));
	cr_assert(strstr(why.text, "it needs version 3"));
}

/* --- Claims --- */

#define HOMES 4
#define STEPS 400

/* An instance with its own reading of the shard, which begins anywhere and lags at will. */
struct home {
	struct claim_table table;
	int position;
	struct proposal proposal;
};

struct shard_model {
	struct claim log[STEPS], late[STEPS], won[STEPS];
	int end, late_count, won_count, inherited;
	int64_t last_id;
	struct home homes[HOMES];
};

static void begin_term(struct shard_model *shard, struct home *home, struct random *random)
{
	claim_table_clear(&home->table);
	home->position = random_percent(random, 70) ? 0 : random_between(random, 0, shard->end);
	home->proposal = (struct proposal){
	    .claim = {.client = client, .term = (int64_t)random_next(random), .producer_id = -1}};
}

static void read_on(const struct shard_model *shard, struct home *home)
{
	for (; home->position < shard->end; home->position++)
		claim_table_add(&home->table, &shard->log[home->position], home->position,
		                SOME_TIME);
}

static void note_win(struct shard_model *shard, const struct claim *claim)
{
	for (const struct claim *other = shard->won; other < shard->won + shard->won_count; other++)
		cr_assert(other->term == claim->term || other->producer_id != claim->producer_id ||
		          other->end_epoch <= claim->first_epoch ||
		          claim->end_epoch <= other->first_epoch);
	shard->won[shard->won_count++] = *claim;
	shard->inherited += claim->first_epoch > 0;
}

static void take_turn(struct shard_model *shard, struct home *home, struct random *random)
{
	struct proposal *proposal = &home->proposal;
	enum claim_result result = claim_table_judge(&home->table, proposal);
	struct claim claim = proposal->claim;

	if (result == CLAIM_OPEN) {
		proposal->was_appended = true;
		if (random_percent(random, 70))
			shard->log[shard->end++] = claim;
		else
			shard->late[shard->late_count++] = claim;
	} else if (result == CLAIM_WON) {
		note_win(shard, &claim);
		*proposal = (struct proposal){CLAIM_RENEWED, true, claim};
	} else if (result == CLAIM_NEEDS_ID) {
		claim.producer_id = ++shard->last_id;
		claim.first_epoch = 0;
		claim.end_epoch = EPOCHS_PER_TERM;
		*proposal = (struct proposal){CLAIM_NEW_ID, proposal->has_won_before, claim};
	} else {
		begin_term(shard, home, random);
	}
}

static int play_claims(uint64_t seed)
{
	struct shard_model *shard = xcalloc(1, sizeof(*shard));
	struct random random = {seed};

	for (int i = 0; i < HOMES; i++)
		begin_term(shard, &shard->homes[i], &random);
	for (int step = 0; step < STEPS; step++) {
		struct home *home = &shard->homes[random_between(&random, 0, HOMES - 1)];

		if (shard->late_count > 0 && random_percent(&random, 5))
			shard->log[shard->end++] = shard->late[--shard->late_count];
		else if (random_percent(&random, 5))
			begin_term(shard, home, &random);
		else if (random_percent(&random, 40))
			read_on(shard, home);
		else
			take_turn(shard, home, &random);
	}

	int inherited = shard->inherited;
	for (int i = 0; i < HOMES; i++)
		claim_table_clear(&shard->homes[i].table);
	free(shard);
	return inherited;
}

Test(fleet, two_terms_never_win_the_same_epoch)
{
	int inherited = 0;

	for (uint64_t seed = 1; seed <= 300; seed++)
		inherited += play_claims(seed);
	cr_assert_gt(inherited, 300);
}

static enum claim_result follow(struct claim last, struct proposal *next)
{
	struct claim_table table = {0};

	last.client = client;
	*next = (struct proposal){.claim = {.client = client, .term = last.term + 1}};
	claim_table_add(&table, &last, 5, SOME_TIME);

	enum claim_result result = claim_table_judge(&table, next);
	claim_table_clear(&table);
	return result;
}

Test(fleet, an_id_is_inherited_only_from_a_checked_claim_with_epochs_left)
{
	struct proposal next;

	cr_assert_eq(
	    follow((struct claim){.previous = -1, .producer_id = 7, .end_epoch = 256}, &next),
	    CLAIM_OPEN);
	cr_assert(next.claim.producer_id == 7 && next.claim.first_epoch == 256);
	cr_assert_eq(next.claim.previous, 5);

	cr_assert_eq(
	    follow((struct claim){.previous = 2, .producer_id = 7, .end_epoch = 256}, &next),
	    CLAIM_NEEDS_ID);
	cr_assert(next.predecessor.id_count == 1 && next.predecessor.producer_ids[0] == 7);

	cr_assert_eq(
	    follow((struct claim){.previous = -1, .producer_id = 7, .end_epoch = 32512}, &next),
	    CLAIM_NEEDS_ID);
}

/* --- Maps --- */

#define MEMBERS 8

struct group_model {
	struct member_info members[MEMBERS];
	int count, generation;
	int64_t last_instance;
	struct shard_map map;
	struct arena arena;
};

static struct member_info *add_member(struct group_model *group)
{
	group->members[group->count] = (struct member_info){.instance = ++group->last_instance,
	                                                    .host = span_of("host"),
	                                                    .port = 1,
	                                                    .shard_count = SHARDS};
	return &group->members[group->count++];
}

/* Each member then has what the map gives it, and releases what is to move. Returns how much that
 * is. */
static int rebalance(struct group_model *group)
{
	struct sink bytes = {0};
	struct reason why;
	int moving = 0;

	shard_map_write((member_info_list){group->members, group->count}, &bytes);
	shard_map_free(&group->map);
	cr_assert(shard_map_read(&group->map, sink_span(&bytes), &why), "%s", why.text);
	sink_free(&bytes);
	EACH(place, group->map.shards) {
		moving += place->home != place->next;
		if (place->home != place->next)
			place->home = NO_MEMBER;
	}
	group->generation++;
	for (int i = 0; i < group->count; i++) {
		group->members[i].shards =
		    shard_map_member(&group->map, i, group->generation, &group->arena).shards;
		group->members[i].generation = group->generation;
	}
	return moving;
}

static void group_free(struct group_model *group)
{
	shard_map_free(&group->map);
	arena_free(&group->arena);
}

Test(fleet, shards_are_even_after_two_rebalances_and_few_move)
{
	struct group_model group = {0};
	struct random random = {1};

	for (int step = 0; step < 200; step++) {
		bool grows =
		    group.count < 2 || (group.count < MEMBERS && random_percent(&random, 50));

		if (grows) {
			add_member(&group);
		} else {
			int dead = random_between(&random, 0, --group.count);

			group.members[dead] = group.members[group.count];
		}
		cr_assert_eq(rebalance(&group),
		             grows && group.count > 1 ? SHARDS / group.count : 0);
		cr_assert_eq(rebalance(&group), 0);
		for (int i = 0; i < group.count; i++)
			cr_assert_lt(abs(group.members[i].shards.count * group.count - SHARDS),
			             group.count);
	}
	group_free(&group);
}

Test(fleet, a_member_that_drains_keeps_its_shards_only_if_nobody_can_take_them)
{
	struct group_model group = {0};

	add_member(&group);
	rebalance(&group);
	group.members[0].draining = true;
	add_member(&group)->secret = 1;
	cr_assert_eq(rebalance(&group), 0);
	cr_assert_eq(group.members[0].shards.count, SHARDS);

	add_member(&group);
	cr_assert_eq(rebalance(&group), SHARDS);
	rebalance(&group);
	cr_assert_eq(group.members[2].shards.count, SHARDS);
	group_free(&group);
}

Test(fleet, a_member_that_returns_does_not_get_back_what_others_have_taken)
{
	struct group_model group = {0};

	add_member(&group);
	rebalance(&group);

	struct member_info frozen = group.members[--group.count];
	add_member(&group);
	rebalance(&group);
	group.members[group.count++] = frozen;

	cr_assert_eq(rebalance(&group), SHARDS / 2);
	cr_assert_eq(group.members[1].shards.count, 0);
	group_free(&group);
}
