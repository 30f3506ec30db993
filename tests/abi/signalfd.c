// Signals that are read through a descriptor.
#include "timing.h"
#include <sys/epoll.h>
#include <sys/signalfd.h>

static int open_for(int signal, int flags) {
    sigset_t set = only(signal);
    block(signal);
    return OK(signalfd(-1, &set, flags));
}

static struct signalfd_siginfo next(int fd) {
    struct signalfd_siginfo info;
    EQ(read(fd, &info, sizeof info), sizeof info);
    return info;
}

static int watching(int fd, int events) {
    int set = OK(epoll_create1(0));
    OK(epoll_ctl(set, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = events}));
    return set;
}

static int reported(int set, int millis) {
    return epoll_wait(set, &(struct epoll_event){0}, 1, millis);
}

TEST(one_read_takes_all_that_fit) {
    struct signalfd_siginfo infos[3];
    int fd = open_for(SIGRTMIN, SFD_NONBLOCK);
    FAILS(read(fd, infos, sizeof infos), EAGAIN);
    for (int value = 1; value <= 2; value++)
        OK(sigqueue(getpid(), SIGRTMIN, (union sigval){.sival_int = value}));
    FAILS(read(fd, infos, sizeof *infos - 1), EINVAL);
    EQ(read(fd, infos, sizeof infos), 2 * sizeof *infos);
    EQ(infos[0].ssi_signo, SIGRTMIN);
    EQ(infos[0].ssi_code, SI_QUEUE);
    EQ(infos[0].ssi_pid, getpid());
    EQ(infos[0].ssi_int * 10 + infos[1].ssi_int, 12);
}

TEST(read_waits_for_a_child_and_for_a_timer) {
    timer_t timer;
    int fd = open_for(SIGCHLD, 0);
    IN_CHILD (child) {
        await_sleep_of(getppid());
        _exit(7);
    }
    struct signalfd_siginfo info = next(fd);
    EQ(info.ssi_code, CLD_EXITED);
    EQ(info.ssi_pid, child);
    EQ(info.ssi_status, 7);
    struct sigevent event = {.sigev_signo = SIGCHLD, .sigev_value.sival_ptr = &timer};
    OK(timer_create(CLOCK_REALTIME, &event, &timer));
    OK(timer_settime(timer, TIMER_ABSTIME, SETTING(now(CLOCK_REALTIME) - 2 * HOUR, HOUR), NULL));
    info = next(fd);
    EQ(info.ssi_overrun, 2);
    EQ(info.ssi_ptr, &timer);
}

TEST(readiness_follows_pending_signals_and_the_set) {
    int fd = open_for(SIGUSR1, 0), set = watching(fd, EPOLLIN);
    sigset_t other = only(SIGUSR2);
    block(SIGUSR2);
    OK(raise(SIGUSR2));
    EQ(ready_within(fd, 0) | reported(set, 0), 0);
    EQ(signalfd(fd, &other, 0), fd);
    EQ(ready_within(fd, 0), POLLIN);
    EQ(reported(set, 0), 1);
    EQ(sigwaitinfo(&other, NULL), SIGUSR2);
    EQ(ready_within(fd, 0) | reported(set, 0), 0);
    OK(kill(getpid(), SIGUSR2));
    signal(SIGUSR2, SIG_IGN);
    EQ(ready_within(fd, 0) | reported(set, 0), 0);
}

TEST(each_signal_is_an_edge) {
    int set = watching(open_for(SIGRTMIN, 0), EPOLLIN | EPOLLET);
    for (int i = 0; i < 2; i++) {
        OK(raise(SIGRTMIN));
        EQ(reported(set, 0), 1);
        EQ(reported(set, 0), 0);
    }
}

TEST(inherited_descriptor_gives_the_child_its_own_signals) {
    int fd = open_for(SIGUSR1, 0);
    struct pipe started = make_pipe();
    OK(raise(SIGUSR1));
    EQ(ready_within(fd, 0), POLLIN);
    IN_CHILD (child) {
        EQ(ready_within(fd, 0), 0);
        post(started);
        EQ(ready_within(fd, -1), POLLIN);
        EQ(next(fd).ssi_pid, getppid());
    }
    await(started);
    await_sleep_of(child);
    OK(kill(child, SIGUSR1));
    EXITS(child, 0);
    EQ(next(fd).ssi_code, SI_TKILL);
}

TEST(bad_uses_are_refused) {
    sigset_t set = only(SIGUSR1);
    FAILS(signalfd(-1, &set, 1), EINVAL);
    FAILS(signalfd(make_pipe().read, &set, 0), EINVAL);
    FAILS(signalfd(999, &set, 0), EBADF);
    FAILS(syscall(SYS_signalfd4, -1, &set, 4, 0), EINVAL);
#ifdef SYS_signalfd
    EQ(fcntl(OK(syscall(SYS_signalfd, -1, &set, 8)), F_GETFD), 0);
#endif
}
