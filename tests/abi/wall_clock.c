// Setting the wall clock. Each case that does so puts it back.
#include "timing.h"
#include <semaphore.h>
#include <sys/time.h>
#include <sys/timerfd.h>
#include <sys/timex.h>

static void step(long nanos) {
    OK(clock_settime(CLOCK_REALTIME, SPAN(now(CLOCK_REALTIME) + nanos)));
}

static bool is_near(long time, long expected) {
    return labs(time - expected) < 60 * SECOND;
}

GUEST_TEST(step_shows_everywhere_but_on_the_monotonic_clock) {
    struct timespec direct;
    long wall = now(CLOCK_REALTIME), monotonic = now(CLOCK_MONOTONIC);
    OK(settimeofday(&(struct timeval){(wall + HOUR) / SECOND, 0}, NULL));
    OK(syscall(SYS_clock_gettime, CLOCK_REALTIME, &direct));
    make_file("file", "");
    long seen[] = {now(CLOCK_REALTIME), nanos_of(direct), time(NULL) * SECOND,
                   nanos_of(stat_of("file").st_mtim)};
    step(-HOUR);
    for (unsigned i = 0; i < COUNT(seen); i++)
        CHECK(is_near(seen[i], wall + HOUR));
    CHECK(is_near(now(CLOCK_MONOTONIC), monotonic));
}

GUEST_TEST(absolute_waits_and_timers_follow_a_step_and_relative_ones_do_not) {
    long end = now(CLOCK_REALTIME) + HOUR;
    int absolute = OK(timerfd_create(CLOCK_REALTIME, 0));
    int relative = OK(timerfd_create(CLOCK_REALTIME, 0));
    OK(timerfd_settime(absolute, TFD_TIMER_ABSTIME, SETTING(end, 0), NULL));
    OK(timerfd_settime(relative, 0, SETTING(HOUR, 0), NULL));
    IN_CHILD (sleeper) {
        EQ(clock_nanosleep(CLOCK_REALTIME, TIMER_ABSTIME, SPAN(end), NULL), 0);
    }
    IN_CHILD (waiter) {
        sem_t never;
        OK(sem_init(&never, 0, 0));
        FAILS(sem_timedwait(&never, SPAN(end)), ETIMEDOUT);
    }
    await_sleep_of(sleeper);
    await_sleep_of(waiter);
    step(2 * HOUR);
    EXITS(sleeper, 0);
    EXITS(waiter, 0);
    EQ(ready_within(absolute, -1), POLLIN);
    EQ(ready_within(relative, 0), 0);
    step(-2 * HOUR);
}

GUEST_TEST(step_cancels_a_timerfd_that_asks_for_it) {
    uint64_t count;
    int fd = OK(timerfd_create(CLOCK_REALTIME, TFD_NONBLOCK));
    int flags = TFD_TIMER_ABSTIME | TFD_TIMER_CANCEL_ON_SET;
    struct itimerspec *setting = SETTING(now(CLOCK_REALTIME) + 2 * HOUR, 0);
    OK(timerfd_settime(fd, flags, setting, NULL));
    step(HOUR);
    EQ(ready_within(fd, -1), POLLIN);
    FAILS(read(fd, &count, 8), ECANCELED);
    FAILS(read(fd, &count, 8), EAGAIN);
    step(-HOUR);
    FAILS(timerfd_settime(fd, flags, setting, NULL), ECANCELED);
}

GUEST_TEST(adjtimex_steps_the_clock_and_sets_atomic_time) {
    long wall = now(CLOCK_REALTIME);
    struct timex ahead = {.modes = ADJ_SETOFFSET | ADJ_TAI, .time = {3600, 0}, .constant = 600};
    struct timex back = {.modes = ADJ_SETOFFSET | ADJ_TAI, .time = {-3600, 0}};
    EQ(adjtimex(&ahead), TIME_ERROR);
    long atomic = now(CLOCK_TAI);
    OK(clock_adjtime(CLOCK_REALTIME, &back));
    EQ(ahead.tai, 600);
    CHECK(is_near(atomic, wall + HOUR + 600 * SECOND));
    CHECK(is_near(now(CLOCK_TAI), wall));
}

GUEST_TEST(time_zone_is_kept) {
    struct timezone direct;
    OK(syscall(SYS_settimeofday, NULL, &(struct timezone){0, 0}));
    OK(syscall(SYS_settimeofday, NULL, &(struct timezone){-60, 1}));
    OK(syscall(SYS_gettimeofday, NULL, &direct));
    OK(syscall(SYS_settimeofday, NULL, &(struct timezone){0, 0}));
    EQ(direct.tz_minuteswest, -60);
    EQ(direct.tz_dsttime, 1);
    FAILS(syscall(SYS_settimeofday, NULL, &(struct timezone){16 * 60, 0}), EINVAL);
}

GUEST_TEST(bad_settings_are_refused) {
    FAILS(clock_settime(CLOCK_MONOTONIC, SPAN(HOUR)), EINVAL);
    FAILS(clock_settime(CLOCK_REALTIME, SPAN(1)), EINVAL);
    FAILS(clock_settime(CLOCK_REALTIME, &(struct timespec){INT64_MAX, 0}), EINVAL);
    FAILS(adjtimex(&(struct timex){.modes = ADJ_TICK, .tick = 1}), EINVAL);
    FAILS(adjtimex(&(struct timex){.modes = ADJ_SETOFFSET, .time = {0, -1}}), EINVAL);
    FAILS(clock_adjtime(CLOCK_MONOTONIC, &(struct timex){0}), EOPNOTSUPP);
}

GUEST_TEST(anyone_may_read_the_discipline_but_not_set_it) {
    struct timex state = {0};
    become(USER);
    OK(adjtimex(&state));
    CHECK(is_near(state.time.tv_sec * SECOND, now(CLOCK_REALTIME)));
    EQ(state.tick, 10000);
    EQ(state.tolerance, 500 << 16);
    OK(adjtimex(&(struct timex){.modes = ADJ_OFFSET_SS_READ}));
    FAILS(adjtimex(&(struct timex){.modes = ADJ_MAXERROR}), EPERM);
    FAILS(clock_settime(CLOCK_REALTIME, SPAN(now(CLOCK_REALTIME))), EPERM);
    FAILS(syscall(SYS_settimeofday, NULL, &(struct timezone){0}), EPERM);
}
