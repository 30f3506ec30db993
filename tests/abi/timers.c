// POSIX timers, and interval timers on CPU time.
#include "timing.h"
#include <sys/resource.h>
#include <sys/time.h>

static int create(clockid_t clock, struct sigevent *event) {
    int timer;
    OK(syscall(SYS_timer_create, clock, event, &timer));
    return timer;
}

static int signalling(clockid_t clock, int signal, int value) {
    struct sigevent event = {.sigev_signo = signal, .sigev_value.sival_int = value};
    return create(clock, &event);
}

static void start(int timer, int flags, long value, long interval) {
    OK(syscall(SYS_timer_settime, timer, flags, SETTING(value, interval), NULL));
}

static long left(int timer) {
    struct itimerspec setting;
    OK(syscall(SYS_timer_gettime, timer, &setting));
    return nanos_of(setting.it_value);
}

static siginfo_t next(int signal) {
    siginfo_t info;
    sigset_t set = only(signal);
    OK(sigwaitinfo(&set, &info));
    return info;
}

static bool is_pending(int signal) {
    sigset_t set;
    OK(sigpending(&set));
    return sigismember(&set, signal);
}

TEST(default_event_is_an_alarm_that_names_the_timer) {
    block(SIGALRM);
    create(CLOCK_MONOTONIC, NULL);
    int timer = create(CLOCK_MONOTONIC, NULL);
    long begin = now(CLOCK_MONOTONIC);
    start(timer, 0, 5 * MILLISECOND, 0);
    siginfo_t info = next(SIGALRM);
    CHECK(now(CLOCK_MONOTONIC) - begin >= 5 * MILLISECOND);
    EQ(info.si_code, SI_TIMER);
    EQ(info.si_timerid, timer);
    EQ(info.si_int, timer);
    EQ(left(timer), 0);
}

TEST(absolute_timer_fires_on_each_clock) {
    block(SIGUSR1);
    clockid_t clocks[] = {CLOCK_REALTIME, CLOCK_MONOTONIC, CLOCK_BOOTTIME, CLOCK_TAI};
    for (unsigned i = 0; i < COUNT(clocks); i++) {
        long end = now(clocks[i]) + 2 * MILLISECOND;
        start(signalling(clocks[i], SIGUSR1, i), TIMER_ABSTIME, end, 0);
        EQ(next(SIGUSR1).si_int, i);
        CHECK(now(clocks[i]) >= end);
    }
}

TEST(missed_periods_are_counted_as_overruns) {
    block(SIGUSR1);
    int timer = signalling(CLOCK_MONOTONIC, SIGUSR1, 0);
    start(timer, TIMER_ABSTIME, 1, 0);
    EQ(next(SIGUSR1).si_overrun, 0);
    long first = now(CLOCK_MONOTONIC);
    start(timer, TIMER_ABSTIME, first, MILLISECOND);
    sleep_for(10 * MILLISECOND);
    int overruns = next(SIGUSR1).si_overrun;
    CHECK(overruns >= 10 && overruns <= (now(CLOCK_MONOTONIC) - first) / MILLISECOND);
    EQ(syscall(SYS_timer_getoverrun, timer), overruns);
    next(SIGUSR1);
}

TEST(timers_that_share_an_ordinary_signal_each_queue_it) {
    block(SIGUSR1);
    start(signalling(CLOCK_MONOTONIC, SIGUSR1, 1), 0, 1, 0);
    start(signalling(CLOCK_MONOTONIC, SIGUSR1, 2), 0, 1, 0);
    sleep_for(2 * MILLISECOND);
    EQ(next(SIGUSR1).si_int + next(SIGUSR1).si_int, 3);
}

TEST(periodic_timer_outlives_its_signal_being_ignored) {
    signal(SIGUSR1, SIG_IGN);
    start(signalling(CLOCK_MONOTONIC, SIGUSR1, 0), 0, 1000, MILLISECOND);
    sleep_for(10 * MILLISECOND);
    block(SIGUSR1);
    handle(SIGUSR1, count_signal, 0);
    EQ(next(SIGUSR1).si_code, SI_TIMER);
}

TEST(silent_timer_counts_down_and_repeats) {
    int timer = create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_notify = SIGEV_NONE});
    struct itimerspec old;
    start(timer, 0, 1, HOUR);
    sleep_for(MILLISECOND);
    CHECK(left(timer) > HOUR / 2 && left(timer) < HOUR);
    OK(syscall(SYS_timer_settime, timer, 0, SETTING(1, 0), &old));
    EQ(nanos_of(old.it_interval), HOUR);
    sleep_for(MILLISECOND);
    EQ(left(timer), 0);
}

static void *take_own_timer(void *unused) {
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGUSR1};
    event._sigev_un._tid = gettid();
    start(create(CLOCK_MONOTONIC, &event), 0, 1, 0);
    while (!is_pending(SIGUSR1))
        sleep_for(MILLISECOND);
    return unused;
}

TEST(signal_for_a_thread_goes_to_no_other) {
    block(SIGUSR1);
    join(start_thread(take_own_timer, NULL));
    CHECK(!is_pending(SIGUSR1));
}

static void post_to(union sigval pipe) {
    post(*(struct pipe *)pipe.sival_ptr);
}

TEST(library_runs_a_thread_for_each_period) {
    timer_t timer;
    static struct pipe pipe;
    pipe = make_pipe();
    struct sigevent event = {.sigev_notify = SIGEV_THREAD, .sigev_notify_function = post_to};
    event.sigev_value.sival_ptr = &pipe;
    OK(timer_create(CLOCK_MONOTONIC, &event, &timer));
    OK(timer_settime(timer, 0, SETTING(MILLISECOND, 20 * MILLISECOND), NULL));
    await(pipe);
    await(pipe);
    OK(timer_delete(timer));
}

TEST(cpu_timers_count_only_work) {
    block(SIGUSR1);
    clockid_t clocks[] = {CLOCK_PROCESS_CPUTIME_ID, CLOCK_THREAD_CPUTIME_ID};
    for (unsigned i = 0; i < COUNT(clocks); i++) {
        int timer = signalling(clocks[i], SIGUSR1, 0);
        long end = now(clocks[i]) + 20 * MILLISECOND;
        start(timer, TIMER_ABSTIME, end, 0);
        sleep_for(30 * MILLISECOND);
        while (!is_pending(SIGUSR1)) {
        }
        CHECK(now(clocks[i]) >= end);
        next(SIGUSR1);
    }
}

TEST(timer_follows_another_process_until_it_is_reaped) {
    clockid_t clock;
    block(SIGUSR1);
    IN_CHILD (child) {
        for (;;) {
        }
    }
    EQ(clock_getcpuclockid(child, &clock), 0);
    int timer = signalling(clock, SIGUSR1, 0);
    start(timer, 0, 5 * MILLISECOND, 0);
    next(SIGUSR1);
    long end = now(clock) + 5 * MILLISECOND;
    EQ(clock_nanosleep(clock, TIMER_ABSTIME, SPAN(end), NULL), 0);
    CHECK(now(clock) >= end);
    OK(kill(child, SIGKILL));
    KILLED(child, SIGKILL);
    FAILS(syscall(SYS_timer_settime, timer, 0, SETTING(1, 0), NULL), ESRCH);
    FAILS(clock_gettime(clock, SPAN(0)), EINVAL);
}

TEST(virtual_and_profiling_timers_repeat) {
    int timers[][2] = {{ITIMER_VIRTUAL, SIGVTALRM}, {ITIMER_PROF, SIGPROF}};
    for (unsigned i = 0; i < COUNT(timers); i++) {
        struct itimerval every = {{0, 4000}, {0, 4000}}, old;
        signal_count = 0;
        handle(timers[i][1], count_signal, 0);
        OK(setitimer(timers[i][0], &every, NULL));
        while (signal_count < 2) {
        }
        OK(setitimer(timers[i][0], &(struct itimerval){0}, &old));
        EQ(last_signal.si_signo, timers[i][1]);
        EQ(old.it_interval.tv_usec, 4000);
    }
}

PROGRAM(has_no_timer) {
    FAILS(syscall(SYS_timer_getoverrun, 0), EINVAL);
    CHECK(!is_pending(SIGUSR1));
}

TEST(timers_pass_through_neither_fork_nor_exec) {
    block(SIGUSR1);
    int timer = signalling(CLOCK_MONOTONIC, SIGUSR1, 0);
    IN_CHILD (child) {
        FAILS(syscall(SYS_timer_delete, timer), EINVAL);
        start(signalling(CLOCK_MONOTONIC, SIGUSR1, 0), 0, 1, MILLISECOND);
        while (!is_pending(SIGUSR1)) {
        }
        exec_program("has_no_timer");
    }
    EXITS(child, 0);
    OK(syscall(SYS_timer_delete, timer));
    FAILS(syscall(SYS_timer_delete, timer), EINVAL);
}

TEST(bad_timers_are_refused) {
    int id;
    struct sigevent stranger = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGUSR1};
    stranger._sigev_un._tid = getppid();
    FAILS(syscall(SYS_timer_create, 99, NULL, &id), EINVAL);
    FAILS(syscall(SYS_timer_create, CLOCK_MONOTONIC_RAW, NULL, &id), EOPNOTSUPP);
    FAILS(syscall(SYS_timer_create, CLOCK_REALTIME, &stranger, &id), EINVAL);
    FAILS(syscall(SYS_timer_create, 0, &(struct sigevent){.sigev_signo = 65}, &id), EINVAL);
    id = create(CLOCK_REALTIME, NULL);
    FAILS(syscall(SYS_timer_settime, id, 0, NULL, NULL), EINVAL);
    FAILS(syscall(SYS_timer_settime, id, 0, SETTING(-SECOND, 0), NULL), EINVAL);
    OK(setrlimit(RLIMIT_SIGPENDING, &(struct rlimit){1, 1}));
    FAILS(syscall(SYS_timer_create, CLOCK_REALTIME, NULL, &id), EAGAIN);
}
