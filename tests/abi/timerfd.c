// Timers that are read through a descriptor.
#include "timing.h"
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/timerfd.h>

static long expirations(int fd) {
    uint64_t count;
    EQ(read(fd, &count, sizeof count), sizeof count);
    return count;
}

TEST(read_waits_for_the_expiry) {
    int fd = OK(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC));
    long begin = now(CLOCK_MONOTONIC);
    OK(timerfd_settime(fd, 0, SETTING(5 * MILLISECOND, 0), NULL));
    EQ(expirations(fd), 1);
    CHECK(now(CLOCK_MONOTONIC) - begin >= 5 * MILLISECOND);
    EQ(fcntl(fd, F_GETFD), FD_CLOEXEC);
    handle(SIGALRM, count_signal, 0);
    tick_every(2000);
    FAILS(read(fd, &begin, 8), EINTR);
}

TEST(read_counts_every_period_since_the_last) {
    struct itimerspec setting;
    int fd = OK(timerfd_create(CLOCK_REALTIME, TFD_NONBLOCK));
    long first = now(CLOCK_REALTIME) - 7 * HOUR / 2;
    OK(timerfd_settime(fd, TFD_TIMER_ABSTIME, SETTING(first, HOUR), NULL));
    EQ(ready_within(fd, -1), POLLIN);
    OK(timerfd_gettime(fd, &setting));
    CHECK(nanos_of(setting.it_value) <= HOUR / 2 && nanos_of(setting.it_value) > HOUR / 4);
    EQ(expirations(fd), 4);
    EQ(ready_within(fd, 0), 0);
    FAILS(read(fd, &first, 8), EAGAIN);
}

TEST(setting_forgets_expirations_and_returns_the_old_setting) {
    struct itimerspec old;
    int fd = OK(timerfd_create(CLOCK_BOOTTIME, 0));
    OK(timerfd_settime(fd, 0, SETTING(1, HOUR), NULL));
    EQ(ready_within(fd, -1), POLLIN);
    OK(timerfd_settime(fd, 0, SETTING(0, 0), &old));
    EQ(nanos_of(old.it_interval), HOUR);
    CHECK(nanos_of(old.it_value) > HOUR / 2);
    EQ(ready_within(fd, 0), 0);
}

TEST(each_period_is_an_edge_and_outlives_the_process_that_set_it) {
    int fd = OK(timerfd_create(CLOCK_MONOTONIC, 0)), set = OK(epoll_create1(0));
    struct epoll_event event = {.events = EPOLLIN | EPOLLET};
    OK(epoll_ctl(set, EPOLL_CTL_ADD, fd, &event));
    IN_CHILD (child) {
        OK(timerfd_settime(fd, 0, SETTING(MILLISECOND, MILLISECOND), NULL));
    }
    EXITS(child, 0);
    for (int i = 0; i < 3; i++) {
        EQ(epoll_wait(set, &event, 1, -1), 1);
        CHECK(expirations(fd) >= 1);
    }
}

TEST(expirations_can_be_restored) {
    int fd = OK(timerfd_create(CLOCK_MONOTONIC, 0));
    FAILS(ioctl(fd, _IOW('T', 0, uint64_t), &(uint64_t){0}), EINVAL);
    OK(ioctl(fd, _IOW('T', 0, uint64_t), &(uint64_t){7}));
    EQ(expirations(fd), 7);
}

TEST(bad_uses_are_refused) {
    int fd = OK(timerfd_create(CLOCK_MONOTONIC, 0));
    struct itimerspec setting;
    FAILS(timerfd_create(CLOCK_PROCESS_CPUTIME_ID, 0), EINVAL);
    FAILS(timerfd_create(CLOCK_MONOTONIC, 1), EINVAL);
    FAILS(timerfd_settime(fd, 4, SETTING(1, 0), NULL), EINVAL);
    FAILS(timerfd_gettime(make_pipe().read, &setting), EINVAL);
    FAILS(timerfd_gettime(999, &setting), EBADF);
    FAILS(read(fd, &setting, 7), EINVAL);
    FAILS(write(fd, &setting, 8), EINVAL);
    become(USER);
    FAILS(timerfd_create(CLOCK_BOOTTIME_ALARM, 0), EPERM);
}
