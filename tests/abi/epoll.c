// epoll.
#include "support.h"
#include <poll.h>
#include <pty.h>
#include <sys/epoll.h>

static int control(int set, int operation, int fd, uint32_t events) {
    return epoll_ctl(set, operation, fd, &(struct epoll_event){events, {.u64 = fd + (1UL << 40)}});
}

static int set_of(int fd, uint32_t events) {
    int set = OK(epoll_create1(0));
    OK(control(set, EPOLL_CTL_ADD, fd, events));
    return set;
}

// What the set reports now, which must be for `fd` alone.
static uint32_t reported(int set, int fd) {
    struct epoll_event found[2];
    if (OK(epoll_wait(set, found, 2, 0)) == 0)
        return 0;
    EQ(found[0].data.u64, fd + (1UL << 40));
    return found[0].events;
}

static int is_readable(int fd) { return OK(poll(&(struct pollfd){fd, POLLIN, 0}, 1, 0)); }

TEST(a_level_is_reported_for_as_long_as_it_lasts) {
    struct pipe pipe = make_pipe();
    int set = set_of(pipe.read, EPOLLIN);
    EQ(reported(set, pipe.read), 0);
    post(pipe);
    EQ(reported(set, pipe.read), EPOLLIN);
    EQ(reported(set, pipe.read), EPOLLIN);
    await(pipe);
    EQ(reported(set, pipe.read), 0);
    OK(close(pipe.write));
    EQ(reported(set, pipe.read), EPOLLHUP);
}

TEST(an_edge_is_reported_once_for_each_write) {
    struct pipe pipe = make_pipe();
    int set = set_of(pipe.read, EPOLLIN | EPOLLET);
    for (int round = 0; round < 2; round++) {
        post(pipe);
        EQ(reported(set, pipe.read), EPOLLIN);
        EQ(reported(set, pipe.read), 0);
    }
    await(pipe);
    EQ(reported(set, pipe.read), 0);
}

TEST(a_one_shot_entry_is_silent_until_it_is_modified) {
    struct pipe pipe = make_pipe();
    int set = set_of(pipe.read, EPOLLIN | EPOLLONESHOT);
    post(pipe);
    EQ(reported(set, pipe.read), EPOLLIN);
    post(pipe);
    EQ(reported(set, pipe.read), 0);
    OK(control(set, EPOLL_CTL_MOD, pipe.read, EPOLLIN));
    EQ(reported(set, pipe.read), EPOLLIN);
    OK(epoll_ctl(set, EPOLL_CTL_DEL, pipe.read, NULL));
    EQ(reported(set, pipe.read), 0);
}

TEST(an_entry_lasts_until_its_file_is_closed) {
    struct pipe pipe = make_pipe();
    int set = set_of(pipe.write, EPOLLOUT), copy = OK(dup(pipe.write));
    OK(close(pipe.write));
    EQ(reported(set, pipe.write), EPOLLOUT);
    OK(close(copy));
    EQ(is_readable(make_pipe().write), 0);
    EQ(reported(set, pipe.write), 0);
}

TEST(ready_entries_take_turns) {
    int set = OK(epoll_create1(0)), fds[3];
    for (int i = 0; i < 3; i++)
        OK(control(set, EPOLL_CTL_ADD, fds[i] = make_pipe().write, EPOLLOUT));
    for (int i = 0; i < 6; i++) {
        struct epoll_event found;
        EQ(epoll_wait(set, &found, 1, -1), 1);
        EQ((int)found.data.u64, fds[i % 3]);
    }
}

TEST(wrong_calls_are_refused) {
    struct pipe pipe = make_pipe();
    struct epoll_event found;
    int set = set_of(pipe.read, EPOLLIN | EPOLLEXCLUSIVE);
    FAILS(epoll_create1(1), EINVAL);
    FAILS(epoll_create(0), EINVAL);
    FAILS(control(set, EPOLL_CTL_ADD, pipe.read, EPOLLIN), EEXIST);
    FAILS(control(set, EPOLL_CTL_MOD, pipe.read, EPOLLIN), EINVAL);
    FAILS(control(set, EPOLL_CTL_MOD, pipe.write, EPOLLIN), ENOENT);
    FAILS(control(set, EPOLL_CTL_DEL, pipe.write, 0), ENOENT);
    FAILS(control(set, EPOLL_CTL_ADD, pipe.write, EPOLLEXCLUSIVE | EPOLLONESHOT), EINVAL);
    FAILS(control(set, EPOLL_CTL_ADD, make_file("file", ""), EPOLLIN), EPERM);
    FAILS(control(set, EPOLL_CTL_ADD, set, EPOLLIN), EINVAL);
    FAILS(control(set, EPOLL_CTL_ADD, 99, EPOLLIN), EBADF);
    FAILS(control(set, 9, pipe.write, EPOLLIN), EINVAL);
    FAILS(control(pipe.read, EPOLL_CTL_ADD, pipe.write, EPOLLIN), EINVAL);
    FAILS(epoll_ctl(set, EPOLL_CTL_ADD, pipe.write, (void *)unmapped_page()), EFAULT);
    FAILS(syscall(SYS_epoll_pwait, set, &found, 0, 0, NULL, 8), EINVAL);
    FAILS(epoll_wait(pipe.read, &found, 1, 0), EINVAL);
    FAILS(read(set, &found, sizeof found), EINVAL);
}

TEST(an_edge_survives_a_bad_buffer) {
    struct pipe pipe = make_pipe();
    int set = set_of(pipe.write, EPOLLOUT | EPOLLET);
    FAILS(epoll_wait(set, (void *)unmapped_page(), 1, 0), EFAULT);
    EQ(reported(set, pipe.write), EPOLLOUT);
}

TEST(a_set_is_readable_while_an_entry_is_ready) {
    struct pipe pipe = make_pipe();
    int inner = set_of(pipe.read, EPOLLIN), outer = set_of(inner, EPOLLIN);
    post(pipe);
    EQ(is_readable(outer), 1);
    EQ(reported(outer, inner), EPOLLIN);
    await(pipe);
    EQ(is_readable(outer), 0);
    EQ(reported(outer, inner), 0);
}

TEST(sets_nest_five_deep_and_never_in_a_loop) {
    int innermost = OK(epoll_create1(0)), set = innermost;
    for (int depth = 1; depth < 5; depth++)
        set = set_of(set, EPOLLIN);
    FAILS(control(innermost, EPOLL_CTL_ADD, set, EPOLLIN), ELOOP);
    FAILS(control(OK(epoll_create1(0)), EPOLL_CTL_ADD, set, EPOLLIN), ELOOP);
}

TEST(no_wake_up_is_lost_between_processes) {
    struct pipe there = make_pipe(), back = make_pipe();
    struct epoll_event found;
    IN_CHILD(child) {
        for (int round = 0; round < 500; round++) {
            EQ(poll(&(struct pollfd){there.read, POLLIN, 0}, 1, -1), 1);
            await(there);
            post(back);
        }
    }
    int set = set_of(set_of(back.read, EPOLLIN), EPOLLIN | EPOLLET);
    for (int round = 0; round < 500; round++) {
        post(there);
        EQ(epoll_wait(set, &found, 1, -1), 1);
        await(back);
    }
    EXITS(child, 0);
}

TEST(a_wait_ends_at_its_timeout_or_at_any_handled_signal) {
    struct epoll_event found;
    int set = set_of(make_pipe().read, EPOLLIN);
    long start = now(CLOCK_MONOTONIC);
    EQ(epoll_wait(set, &found, 1, 5), 0);
    EQ(epoll_pwait2(set, &found, 1, &(struct timespec){0, 5 * MILLISECOND}, NULL), 0);
    CHECK(now(CLOCK_MONOTONIC) - start >= 10 * MILLISECOND);

    sigset_t open = only(SIGUSR2), after;
    handle(SIGUSR1, count_signal, SA_RESTART);
    block(SIGUSR1);
    raise(SIGUSR1);
    FAILS(epoll_pwait(set, &found, 1, -1, &open), EINTR);
    EQ(signal_count, 1);
    OK(sigprocmask(SIG_BLOCK, NULL, &after));
    CHECK(sigismember(&after, SIGUSR1) && !sigismember(&after, SIGUSR2));
}

TEST(a_terminal_stops_being_ready_once_it_is_read) {
    int master, slave;
    struct epoll_event found;
    OK(openpty(&master, &slave, NULL, NULL, NULL));
    int set = set_of(slave, EPOLLIN);
    put(master, "line\n");
    EQ(epoll_wait(set, &found, 1, -1), 1);
    STREQ(take(slave), "line\n");
    EQ(reported(set, slave), 0);
}

TEST(a_set_is_an_anonymous_file) {
    char path[32], name[32] = "";
    int set = OK(epoll_create1(EPOLL_CLOEXEC));
    sprintf(path, "/proc/self/fd/%d", set);
    OK(readlink(path, name, sizeof name - 1));
    STREQ(name, "anon_inode:[eventpoll]");
    EQ(fcntl(set, F_GETFD), FD_CLOEXEC);
    EQ(fcntl(set, F_GETFL), O_RDWR);
    struct stat status;
    OK(fstat(set, &status));
    EQ(status.st_mode, 0600);
}
