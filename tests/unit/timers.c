#include "proxy/net/loop.h"
#include "tests/unit/support.h"

static struct loop loop;
static struct timer timer, end;
static int fired;

static void count(void *unused)
{
	fired++;
}

static void stop_loop(void *unused)
{
	loop_stop(&loop);
}

static void start(void)
{
	struct reason why;

	cr_assert(loop_init(&loop, "/dev/null", &why), "%s", why.text);
	timer_init(&timer, &loop, count, NULL);
	timer_init(&end, &loop, stop_loop, NULL);
}

static void stop(void)
{
	timer_free(&timer);
	timer_free(&end);
	loop_free(&loop);
}

static void run_for(msec duration)
{
	timer_set(&end, clock_now() + duration);
	loop_run(&loop);
}

/* This leaves a timeout in the heap that the timer no longer wants. */
static void set_and_fire(msec wait)
{
	timer_set(&timer, clock_now() + wait);
	timer_fire_now(&timer);
	timer_fire_now(&timer);
	timer_fire_now(&end);
	loop_run(&loop);
	cr_assert_eq(fired, 1);
}

TestSuite(timers, .init = start, .fini = stop, .timeout = 60);

Test(timers, firing_clears_a_timer)
{
	set_and_fire(10);
	run_for(50);
	cr_assert_eq(fired, 1);
}

Test(timers, an_old_timeout_does_not_fire_a_later_one)
{
	set_and_fire(10);
	timer_set(&timer, clock_now() + 10 * MINUTE);
	run_for(50);
	cr_assert_eq(fired, 1);
}

/* In these the loop runs until the timer fires, so one that is lost ends in the suite's timeout. */
static void assert_fires_after(msec wait)
{
	timer.fire = stop_loop;
	timer_set(&timer, clock_now() + wait);
	loop_run(&loop);
	cr_assert_eq(timer.due, NEVER);
}

Test(timers, a_later_time_outlasts_an_old_timeout)
{
	set_and_fire(10);
	assert_fires_after(50);
}

Test(timers, an_earlier_time_replaces_an_old_timeout)
{
	set_and_fire(10 * MINUTE);
	assert_fires_after(10);
}

Test(timers, a_timeout_from_before_a_suspension_holds_nothing_up)
{
	set_and_fire(10 * MINUTE);
	clock_set(clock_now() + 20 * MINUTE, clock_uptime());
	assert_fires_after(10);
}
