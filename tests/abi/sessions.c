// Process groups and sessions.
#include "support.h"

TEST(setsid_makes_a_leader_unless_it_leads_a_group) {
    FAILS(setsid(), EPERM);
    IN_CHILD (child) {
        EQ(getpgrp(), getppid());
        EQ(setsid(), getpid());
        EQ(getsid(0), getpid());
        EQ(getpgrp(), getpid());
        FAILS(setpgid(0, getppid()), EPERM);
        FAILS(open("/dev/tty", O_RDWR), ENXIO);
    }
    EXITS(child, 0);
}

TEST(signal_to_a_group_reaches_its_members_alone) {
    IN_CHILD (leader) {
        wait_to_be_killed();
    }
    IN_CHILD (member) {
        wait_to_be_killed();
    }
    IN_CHILD (outsider) {
        wait_to_be_killed();
    }
    OK(setpgid(leader, leader));
    OK(setpgid(member, leader));
    EQ(getpgid(member), leader);
    OK(kill(-leader, SIGUSR1));
    KILLED(leader, SIGUSR1);
    KILLED(member, SIGUSR1);
    OK(kill(outsider, SIGTERM));
    KILLED(outsider, SIGTERM);
    FAILS(kill(-leader, 0), ESRCH);
}

TEST(setpgid_refuses_strangers_and_missing_groups) {
    IN_CHILD (gone) {
    }
    EXITS(gone, 0);
    FAILS(setpgid(getppid(), 0), ESRCH);
    FAILS(setpgid(0, gone), EPERM);
    FAILS(setpgid(0, -1), EINVAL);
    FAILS(getpgid(gone), ESRCH);
    FAILS(getsid(gone), ESRCH);
}

PROGRAM(post_and_stay) {
    put(1, "x");
    wait_to_be_killed();
}

TEST(setpgid_refuses_a_child_that_has_executed) {
    struct pipe started = make_pipe();
    IN_CHILD (child) {
        OK(dup2(started.write, 1));
        exec_program("post_and_stay");
    }
    await(started);
    FAILS(setpgid(child, child), EACCES);
}

TEST(orphaned_group_with_a_stopped_member_is_hung_up) {
    struct pipe hung_up = make_pipe();
    IN_CHILD (leader) {
        OK(setsid());
        IN_CHILD (member) {
            OK(setpgid(0, 0));
            handle(SIGHUP, count_signal, 0);
            OK(raise(SIGSTOP));
            EQ(signal_count, 1);
            post(hung_up);
        }
        STOPS(member, SIGSTOP);
    }
    OK(close(hung_up.write));
    EXITS(leader, 0);
    await(hung_up);
}

TEST(orphaned_group_ignores_terminal_stops) {
    IN_CHILD (child) {
        OK(setsid());
        OK(raise(SIGTSTP));
    }
    EQ(wait_status(child, WUNTRACED), 0);
}
