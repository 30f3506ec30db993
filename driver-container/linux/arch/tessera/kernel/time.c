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

static u64 read_clock(struct clocksource *source)
{
	return host_now();
}

static struct clocksource clock = {
	.name = "tessera",
	.rating = 400,
	.read = read_clock,
	.mask = CLOCKSOURCE_MASK(64),
	.flags = CLOCK_SOURCE_IS_CONTINUOUS | CLOCK_SOURCE_SUSPEND_NONSTOP,
};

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
	clocksource_register_hz(&clock, NSEC_PER_SEC);
	timer.cpumask = cpumask_of(0);
	clockevents_config_and_register(&timer, NSEC_PER_SEC, 1, 600 * NSEC_PER_SEC);
	of_clk_init(NULL);
}

/* So the times that drivers give applications agree with the applications' own. */
void __init read_persistent_wall_and_boot_offset(struct timespec64 *wall, struct timespec64 *boot)
{
	u64 now = host_now();

	*wall = ns_to_timespec64(tessera_boot.epoch + now);
	*boot = ns_to_timespec64(now);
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
