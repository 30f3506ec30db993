// Descriptors that name processes and threads.
#include "support.h"
#include <linux/sched.h>
#include <poll.h>

enum { NAMES_THREAD = O_EXCL, TO_GROUP = 4 };

static int open_pidfd(pid_t id, int flags) {
    return syscall(SYS_pidfd_open, id, flags);
}

static int send_through(int fd, int signal, siginfo_t *info, int flags) {
    return syscall(SYS_pidfd_send_signal, fd, signal, info, flags);
}

static int events_of(int fd, int timeout) {
    struct pollfd entry = {fd, POLLIN, 0};
    OK(poll(&entry, 1, timeout));
    return entry.revents;
}

TEST(readable_at_exit_and_hung_up_once_reaped) {
    struct pipe go = make_pipe();
    IN_CHILD (child) {
        await(go);
        exit(3);
    }
    int fd = OK(open_pidfd(child, 0)), eager = OK(open_pidfd(child, O_NONBLOCK));
    siginfo_t info;
    EQ(fcntl(fd, F_GETFD), FD_CLOEXEC);
    EQ(events_of(fd, 0), 0);
    FAILS(waitid(P_PIDFD, eager, &info, WEXITED), EAGAIN);
    FAILS(read(fd, &info, 8), EINVAL);
    post(go);
    EQ(events_of(fd, -1), POLLIN);
    OK(send_through(fd, 0, NULL, 0));
    OK(waitid(P_PIDFD, fd, &info, WEXITED));
    CHECK(info.si_pid == child && info.si_status == 3);
    EQ(events_of(fd, 0), POLLIN | POLLHUP);
    EQ(events_of(eager, 0), POLLIN | POLLHUP);
    FAILS(send_through(fd, 0, NULL, 0), ESRCH);
    FAILS(waitid(P_PIDFD, fd, &info, WEXITED), ECHILD);
    FAILS(waitid(P_PIDFD, go.read, &info, WEXITED), EBADF);
    FAILS(open_pidfd(child, 0), ESRCH);
    FAILS(open_pidfd(0, 0), EINVAL);
    FAILS(open_pidfd(getpid(), 1), EINVAL);
}

TEST(signals_carry_their_information) {
    int own = OK(open_pidfd(getpid(), 0));
    handle(SIGUSR1, count_signal, 0);
    OK(send_through(own, SIGUSR1, NULL, 0));
    CHECK(last_signal.si_code == SI_USER && last_signal.si_pid == getpid());
    siginfo_t info = {.si_signo = SIGUSR1, .si_code = SI_QUEUE};
    info.si_int = 9;
    OK(send_through(own, SIGUSR1, &info, 0));
    EQ(last_signal.si_int, 9);
    FAILS(send_through(own, SIGUSR2, &info, 0), EINVAL);
    FAILS(send_through(own, SIGUSR1, (siginfo_t *)unmapped_page(), 0), EFAULT);
    FAILS(send_through(own, SIGUSR1, NULL, 3), EINVAL);
    FAILS(send_through(make_pipe().read, SIGUSR1, NULL, 0), EBADF);
    signal(SIGUSR1, SIG_DFL);
    IN_CHILD (child) {
        wait_to_be_killed();
    }
    signal(SIGUSR1, SIG_IGN);
    info.si_code = SI_USER;
    FAILS(send_through(OK(open_pidfd(child, 0)), SIGUSR1, &info, 0), EPERM);
    OK(send_through(own, SIGUSR1, NULL, TO_GROUP));
    KILLED(child, SIGUSR1);
}

static struct pipe told;

static void *tell_tid_and_pause(void *unused) {
    block(SIGUSR1);
    pid_t tid = gettid();
    EQ(write(told.write, &tid, sizeof tid), sizeof tid);
    sigset_t set = only(SIGUSR1);
    EQ(sigwaitinfo(&set, NULL), SIGUSR1);
    return unused;
}

TEST(one_for_a_thread_signals_and_awaits_that_thread) {
    told = make_pipe();
    pthread_t thread = start_thread(tell_tid_and_pause, NULL);
    pid_t tid;
    EQ(read(told.read, &tid, sizeof tid), sizeof tid);
    EQ(open_pidfd(tid, 0), -1);
    int fd = OK(open_pidfd(tid, NAMES_THREAD));
    EQ(events_of(fd, 0), 0);
    OK(send_through(fd, SIGUSR1, NULL, 0));
    CHECK(events_of(fd, -1) & POLLIN);
    join(thread);
}

TEST(getfd_borrows_a_file_from_those_who_could_be_traced) {
    struct pipe ready = make_pipe();
    IN_CHILD (child) {
        OK(dup2(make_file("file", "text"), 50));
        post(ready);
        wait_to_be_killed();
    }
    await(ready);
    int fd = OK(open_pidfd(child, 0)), borrowed = OK(syscall(SYS_pidfd_getfd, fd, 50, 0));
    STREQ(take(borrowed), "text");
    EQ(fcntl(borrowed, F_GETFD), FD_CLOEXEC);
    FAILS(syscall(SYS_pidfd_getfd, fd, 51, 0), EBADF);
    FAILS(syscall(SYS_pidfd_getfd, fd, 50, 1), EINVAL);
    IN_CHILD (stranger) {
        become(USER);
        FAILS(syscall(SYS_pidfd_getfd, fd, 50, 0), EPERM);
    }
    EXITS(stranger, 0);
}

TEST(clone_gives_one_to_the_parent_alone) {
    int fd = -1, next = OK(dup(0));
    OK(close(next));
    struct clone_args request = {.flags = CLONE_PIDFD, .exit_signal = SIGCHLD};
    request.pidfd = (long)unmapped_page();
    FAILS(syscall(SYS_clone3, &request, sizeof request), EFAULT);
    request.pidfd = (long)&fd;
    pid_t child = OK(syscall(SYS_clone3, &request, sizeof request));
    if (child == 0)
        _exit(fcntl(next, F_GETFD) == -1 ? 7 : 1);
    EQ(fd, next);
    EQ(events_of(fd, -1), POLLIN);
    EXITS(child, 7);
    if (OK(syscall(SYS_clone, CLONE_PIDFD | SIGCHLD, 0L, &fd, 0L, 0L)) == 0)
        _exit(8);
    siginfo_t info;
    OK(waitid(P_PIDFD, fd, &info, WEXITED));
    EQ(info.si_status, 8);
    FAILS(syscall(SYS_clone, CLONE_PIDFD | CLONE_PARENT_SETTID, 0L, &fd, 0L, 0L), EINVAL);
}

PROGRAM(wait_for_the_end) {
    wait_to_be_killed();
}

TEST(getfd_never_finds_what_exec_closes_as_it_becomes_allowed) {
    become(USER);
    for (int round = 0; round < 8; round++) {
        IN_CHILD (child) {
            while (OK(open("/dev/null", O_RDONLY | O_CLOEXEC)) < 499)
                ;
            exec_program("wait_for_the_end");
        }
        int fd = OK(open_pidfd(child, 0));
        long got;
        while ((got = syscall(SYS_pidfd_getfd, fd, 499, 0)) == -1 && errno == EPERM)
            sched_yield();
        CHECK(got == -1 && errno == EBADF);
        OK(kill(child, SIGKILL));
        KILLED(child, SIGKILL);
    }
}
