/* Most seeds have few kinds of fault, so that the strictest promises stay in force. */
#include "tests/sim/fleet/sim.h"

#define MOVES [DRAIN_INSTANCE] = 2, [ADD_INSTANCE] = 2
#define LOSSES [KILL_INSTANCE] = 3, [LOSE_HOST] = 3
#define ZOMBIES [FREEZE_INSTANCE] = 3, [CUT_FROM_KAFKA] = 2
#define BROKERS [STALL_BROKER] = 1, [KILL_BROKER] = 1, [MOVE_LEADER] = 1, [FAIL_COORDINATOR] = 1

/* clang-format off */
static const struct theme themes[] = {
    {"planned moves", 16, 1, 4, {MOVES}, .is_planned = true, .is_timed = true},
    {"one loss", 10, 1, 1, {LOSSES}, .is_timed = true},
    {"a pool's process is overtaken", 2, 1, 1, {[RESET_AND_KILL] = 1}, .has_slow_pool = true},
    {"a drain with a batch on its way", 3, 1, 1, {[DRAIN_INSTANCE] = 1},
     .late_batch = 70, .slow_followers = 40},
    {"a loss with a batch on its way", 15, 1, 1, {LOSSES},
     .lost_answers = 40, .late_batch = 60, .slow_followers = 50},
    {"a home that comes back", 14, 1, 2, {ZOMBIES},
     .late_batch = 30, .late_claim = 30, .slow_followers = 15},
    {"a stalled cluster", 6, 1, 2, {[STALL_CLUSTER] = 2, [FAIL_COORDINATOR] = 1},
     .keeps_homes = true},
    {"brokers that fail", 5, 1, 4, {BROKERS}, .unreliable_brokers = 70},
    {"instances that are cut apart", 5, 1, 2, {[CUT_FROM_PEERS] = 3, [DRAIN_INSTANCE] = 1}},
    {"spent epochs", 2, 2, 3, {[SPEND_EPOCHS] = 6, LOSSES}},
    {"takeovers in a row", 8, 2, 4, {LOSSES, ZOMBIES, MOVES},
     .late_batch = 20, .late_claim = 40, .slow_followers = 20},
    {"everything", 14, 2, 6,
     {LOSSES, ZOMBIES, MOVES, BROKERS, [CUT_FROM_PEERS] = 1, [STALL_CLUSTER] = 1,
      [RESET_CONNECTION] = 2},
     .lost_answers = 15, .late_batch = 15, .late_claim = 15, .slow_followers = 25,
     .unreliable_brokers = 50},
};
/* clang-format on */

const struct theme *theme_choose(void)
{
	const struct theme *theme = themes;

	for (int left = (int)(engine.seed % 100); left >= theme->percent; theme++)
		left -= theme->percent;
	return theme;
}
