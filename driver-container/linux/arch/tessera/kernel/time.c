// SPDX-License-Identifier: GPL-2.0
/* Tessera's clock, and a timer that is the deadline of the next wait. */
#include <linux/clockchips.h>
#include <linux/clocksource.h>
#include <linux/delay.h>
#include <linux/of_clk.h>
#include <linux/sched/clock.h>
#include <linux/timekeeping.h>
#include <asm/machine.h>

#define NEVER U64_MAX

u64 tessera_deadline = NEVER;
/* The one that Linux's wall clock goes by. */
static u64 epoch;
/* What the clock shows while Linux is told the time, so that none is lost in the telling. */
static u64 held;

static u64 read_clock(struct clocksource *source)
{
	return held ?: host_now();
}

static struct clocksource clock = {
	.name = "tessera",
	.rating = 400,
	.read = read_clock,
	.mask = CLOCKSOURCE_MASK(64),
	.flags = CLOCK_SOURCE_IS_CONTINUOUS | CLOCK_SOURCE_SUSPEND_NONSTOP,
};

/* Until it chose a better one, Linux would count ticks, and so fall behind for good. */
struct clocksource *__init clocksource_default_clock(void)
{
	/* It asks more than once. */
	if (!clock.mult)
		clocksource_register_hz(&clock, NSEC_PER_SEC);
	return &clock;
}

static int start_timer(unsigned long nanoseconds, struct clock_event_device *device)
{
	tessera_deadline = host_now() + nanoseconds;
	return 0;
}

static int stop_timer(struct clock_event_device *device)
{
	tessera_deadline = NEVER;
	return 0;
}

static struct clock_event_device timer = {
	.name = "tessera",
	.rating = 400,
	.features = CLOCK_EVT_FEAT_ONESHOT,
	.set_next_event = start_timer,
	.set_state_shutdown = stop_timer,
	.set_state_oneshot_stopped = stop_timer,
};

void tessera_timer_interrupt(void)
{
	stop_timer(&timer);
	timer.event_handler(&timer);
}

void __init time_init(void)
{
	held = 0;
	timer.cpumask = cpumask_of(0);
	clockevents_config_and_register(&timer, NSEC_PER_SEC, 1, 600 * NSEC_PER_SEC);
	of_clk_init(NULL);
}

/* So the times that drivers give applications agree with the applications' own. */
void __init read_persistent_wall_and_boot_offset(struct timespec64 *wall, struct timespec64 *boot)
{
	held = host_now();
	epoch = READ_ONCE(*tessera_boot.epoch);
	*wall = ns_to_timespec64(epoch + held);
	*boot = ns_to_timespec64(held);
}

/* Before each interrupt, since that is when drivers stamp events. */
void tessera_follow_wall_clock(void)
{
	u64 latest = READ_ONCE(*tessera_boot.epoch);
	struct timespec64 wall;

	if (likely(latest == epoch) || timekeeping_suspended)
		return;
	epoch = latest;
	held = host_now();
	wall = ns_to_timespec64(epoch + held);
	do_settimeofday64(&wall);
	held = 0;
}

unsigned long long sched_clock(void)
{
	return host_now();
}

void calibrate_delay(void)
{
	loops_per_jiffy = NSEC_PER_SEC / HZ;
}

void ndelay(unsigned long nanoseconds)
{
	u64 end = host_now() + nanoseconds;

	while (host_now() < end)
		cpu_relax();
}
