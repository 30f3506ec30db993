// Clocks, sleeps and timers. Only lower bounds are checked: a busy host may add any delay.
#include "support.h"
#include <sys/resource.h>
#include <sys/time.h>

TEST(monotonic_clock_never_goes_back_and_agrees_with_the_system_call) {
    for (int i = 0; i < 200; i++) {
        struct timespec direct;
        long before = now(CLOCK_MONOTONIC);
        OK(syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &direct));
        long between = direct.tv_sec * 1000000000 + direct.tv_nsec;
        CHECK(before <= between && between <= now(CLOCK_MONOTONIC));
    }
}

TEST(wall_clocks_agree) {
    struct timeval day;
    long before = now(CLOCK_REALTIME) / 1000;
    OK(gettimeofday(&day, NULL));
    long between = day.tv_sec * 1000000 + day.tv_usec;
    CHECK(before <= between && between <= now(CLOCK_REALTIME) / 1000);
    CHECK(labs(time(NULL) - day.tv_sec) < 60);
}

TEST(bad_clocks_and_spans_give_einval) {
    FAILS(clock_gettime(99, &(struct timespec){0}), EINVAL);
    FAILS(nanosleep(&(struct timespec){0, 1000000000}, NULL), EINVAL);
    FAILS(nanosleep(&(struct timespec){-1, 0}, NULL), EINVAL);
    FAILS(setitimer(9, &(struct itimerval){0}, NULL), EINVAL);
}

TEST(sleeps_never_end_early) {
    long start = now(CLOCK_MONOTONIC), end = start + 20 * MILLISECOND;
    OK(nanosleep(&(struct timespec){0, 10 * MILLISECOND}, NULL));
    CHECK(now(CLOCK_MONOTONIC) - start >= 10 * MILLISECOND);
    struct timespec deadline = {end / 1000000000, end % 1000000000};
    EQ(clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &deadline, NULL), 0);
    CHECK(now(CLOCK_MONOTONIC) >= end);
}

TEST(longest_sleep_does_not_overflow) {
    handle(SIGALRM, count_signal, 0);
    tick_every(5000);
    FAILS(nanosleep(&(struct timespec){INT64_MAX, 999999999}, NULL), EINTR);
}

TEST(interval_timer_repeats_and_interrupts_a_loop) {
    long start = now(CLOCK_MONOTONIC);
    struct itimerval timer;
    handle(SIGALRM, count_signal, 0);
    tick_every(5000);
    while (signal_count < 3) {
    }
    CHECK(now(CLOCK_MONOTONIC) - start >= 15 * MILLISECOND);
    OK(getitimer(ITIMER_REAL, &timer));
    EQ(timer.it_interval.tv_usec, 5000);
}

TEST(alarm_returns_what_was_left) {
    EQ(alarm(100), 0);
    unsigned left = alarm(0);
    CHECK(left > 50 && left <= 100);
    EQ(alarm(0), 0);
}

TEST(processor_time_is_counted_and_passed_to_the_parent) {
    struct rusage usage;
    IN_CHILD (child) {
        while (now(CLOCK_THREAD_CPUTIME_ID) < 30 * MILLISECOND) {
        }
        CHECK(now(CLOCK_PROCESS_CPUTIME_ID) >= 30 * MILLISECOND);
    }
    EXITS(child, 0);
    OK(getrusage(RUSAGE_CHILDREN, &usage));
    timeradd(&usage.ru_utime, &usage.ru_stime, &usage.ru_utime);
    CHECK(usage.ru_utime.tv_sec > 0 || usage.ru_utime.tv_usec >= 20000);
}
