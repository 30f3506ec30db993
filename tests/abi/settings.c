// A thread's lesser settings, and the limits that count a whole user's use.
#include "support.h"
#include <linux/ioprio.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/resource.h>

PROGRAM(check_settings) {
    EQ(personality(0xffffffff), ADDR_NO_RANDOMIZE);
    EQ(prctl(PR_GET_TIMERSLACK), 1234);
    EQ(prctl(PR_GET_THP_DISABLE, 0, 0, 0, 0), 1);
    EQ(syscall(SYS_ioprio_get, IOPRIO_WHO_PROCESS, 0), IOPRIO_PRIO_VALUE(IOPRIO_CLASS_BE, 6));
}

TEST(they_pass_through_fork_and_exec) {
    EQ(personality(ADDR_NO_RANDOMIZE), PER_LINUX);
    EQ(prctl(PR_GET_TIMERSLACK), 50000);
    OK(prctl(PR_SET_TIMERSLACK, 1234));
    OK(prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0));
    OK(syscall(SYS_ioprio_set, IOPRIO_WHO_PROCESS, 0, IOPRIO_PRIO_VALUE(IOPRIO_CLASS_BE, 6)));
    IN_CHILD (child) {
        exec_program("check_settings");
    }
    EXITS(child, 0);
}

TEST(prctl_gives_the_tid_address) {
    static int word, *found;
    syscall(SYS_set_tid_address, &word);
    OK(prctl(PR_GET_TID_ADDRESS, &found));
    EQ(found, &word);
    FAILS(prctl(PR_GET_TID_ADDRESS, unmapped_page()), EFAULT);
    FAILS(prctl(9999), EINVAL);
}

TEST(io_priorities_are_checked) {
    int urgent = IOPRIO_PRIO_VALUE(IOPRIO_CLASS_RT, 1), idle = IOPRIO_CLASS_IDLE << 13;
    EQ(syscall(SYS_ioprio_get, IOPRIO_WHO_PGRP, 0), IOPRIO_PRIO_VALUE(IOPRIO_CLASS_BE, 4));
    OK(syscall(SYS_ioprio_set, IOPRIO_WHO_PGRP, 0, urgent));
    EQ(syscall(SYS_ioprio_get, IOPRIO_WHO_PROCESS, getpid()), urgent);
    FAILS(syscall(SYS_ioprio_set, IOPRIO_WHO_PROCESS, 0, 5 << 13), EINVAL);
    FAILS(syscall(SYS_ioprio_get, 0, 0), EINVAL);
    FAILS(syscall(SYS_ioprio_get, IOPRIO_WHO_PROCESS, INT32_MAX), ESRCH);
    IN_CHILD (child) {
        become(USER);
        FAILS(syscall(SYS_ioprio_set, IOPRIO_WHO_PROCESS, 0, urgent), EPERM);
        FAILS(syscall(SYS_ioprio_set, IOPRIO_WHO_PROCESS, getppid(), idle), EPERM);
        OK(syscall(SYS_ioprio_set, IOPRIO_WHO_PROCESS, 0, idle));
    }
    EXITS(child, 0);
}

// Each of these has a user of its own, whom no other case's leftovers count against.
TEST(process_limit_counts_zombies) {
    OK(setrlimit(RLIMIT_NPROC, &(struct rlimit){2, 2}));
    become(4301);
    IN_CHILD (child) {}
    siginfo_t info;
    OK(waitid(P_PID, child, &info, WEXITED | WNOWAIT));
    FAILS(fork(), EAGAIN);
    EXITS(child, 0);
    IN_CHILD (next) {}
    EXITS(next, 0);
}

TEST(exec_fails_after_setuid_to_a_user_over_the_limit) {
    struct pipe ready = make_pipe();
    OK(setrlimit(RLIMIT_NPROC, &(struct rlimit){1, 1}));
    for (int i = 0; i < 2; i++) {
        IN_CHILD (holder) {
            become(4302);
            post(ready);
            wait_to_be_killed();
        }
        await(ready);
    }
    become(4302);
    FAILS(execl(self, self, "--program", "exit_42", NULL), EAGAIN);
}

TEST(queued_signal_limit_counts_all_of_a_users_processes) {
    union sigval value = {0};
    OK(setrlimit(RLIMIT_SIGPENDING, &(struct rlimit){3, 3}));
    become(4303);
    block(SIGRTMIN);
    IN_CHILD (child) {
        wait_to_be_killed();
    }
    OK(sigqueue(child, SIGRTMIN, value));
    OK(sigqueue(child, SIGRTMIN, value));
    OK(sigqueue(getpid(), SIGRTMIN, value));
    FAILS(sigqueue(getpid(), SIGRTMIN, value), EAGAIN);
    FAILS(tgkill(getpid(), gettid(), SIGRTMIN), EAGAIN);
    OK(kill(getpid(), SIGRTMIN));
    OK(kill(child, SIGKILL));
    KILLED(child, SIGKILL);
    OK(sigqueue(getpid(), SIGRTMIN, value));
}
