// Exit statuses, waiting and SIGCHLD.
#include "support.h"

TEST(status_holds_the_low_byte_of_the_exit_code) {
    IN_CHILD (child) {
        _exit(0x1ff);
    }
    EXITS(child, 255);
    FAILS(waitpid(child, NULL, 0), ECHILD);
}

TEST(only_children_can_be_waited_for) {
    FAILS(wait(NULL), ECHILD);
    FAILS(waitpid(getppid(), NULL, WNOHANG), ECHILD);
    FAILS(waitpid(-1, NULL, 0x100), EINVAL);
}

TEST(wnohang_returns_zero_while_the_child_lives) {
    IN_CHILD (child) {
        wait_to_be_killed();
    }
    EQ(waitpid(child, NULL, WNOHANG), 0);
    OK(kill(child, SIGTERM));
    KILLED(child, SIGTERM);
}

TEST(wnowait_leaves_a_zombie) {
    IN_CHILD (child) {
        _exit(5);
    }
    siginfo_t info;
    OK(waitid(P_PID, child, &info, WEXITED | WNOWAIT));
    EQ(info.si_pid, child);
    EQ(info.si_code, CLD_EXITED);
    EQ(info.si_status, 5);
    OK(kill(child, 0));
    EXITS(child, 5);
    FAILS(kill(child, 0), ESRCH);
}

TEST(process_group_selects_the_child) {
    IN_CHILD (stays) {
        _exit(1);
    }
    struct pipe moved = make_pipe();
    IN_CHILD (leaves) {
        OK(setpgid(0, 0));
        post(moved);
    }
    await(moved);
    EQ(waitpid(-leaves, NULL, 0), leaves);
    EQ(waitpid(0, NULL, 0), stays);
}

TEST(sigchld_describes_the_exit) {
    block(SIGCHLD);
    IN_CHILD (child) {
        _exit(9);
    }
    sigset_t set = only(SIGCHLD);
    siginfo_t info;
    EQ(sigwaitinfo(&set, &info), SIGCHLD);
    EQ(info.si_pid, child);
    EQ(info.si_code, CLD_EXITED);
    EQ(info.si_status, 9);
}

TEST(ignoring_sigchld_leaves_no_zombies) {
    signal(SIGCHLD, SIG_IGN);
    IN_CHILD (child) {
    }
    FAILS(wait(NULL), ECHILD);
}

TEST(orphan_gets_a_new_parent) {
    struct pipe orphaned = make_pipe(), checked = make_pipe();
    IN_CHILD (parent) {
        pid_t old = getpid();
        IN_CHILD (orphan) {
            await(orphaned);
            CHECK(getppid() != old && getppid() > 0);
            post(checked);
        }
    }
    OK(close(checked.write));
    EXITS(parent, 0);
    post(orphaned);
    await(checked);
    FAILS(wait(NULL), ECHILD);
}

TEST(signal_interrupts_a_wait) {
    IN_CHILD (child) {
        wait_to_be_killed();
    }
    handle(SIGALRM, count_signal, 0);
    tick_every(5000);
    FAILS(waitpid(child, NULL, 0), EINTR);
}
