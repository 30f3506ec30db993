// What a restart of tty leaves of terminals.
#include "faults.h"
#include <termios.h>

static void read_through_restarts(enum waiting how) {
    struct pty pty = open_pty();
    pid_t parrot = start_parrot(pty, how);
    for (int round = 0; round < 2; round++) {
        await_sleep(parrot);
        restart("tty");
        put(pty.master, "hellp\177o\r");
        STREQ(take(pty.master), "hello\n");
    }
    end_process(parrot);
}

GUEST_TEST(a_reader_in_read_goes_on) { read_through_restarts(BY_CALLING); }

GUEST_TEST(a_reader_in_poll_goes_on) { read_through_restarts(BY_POLL); }

GUEST_TEST(a_reader_in_epoll_goes_on) { read_through_restarts(BY_EPOLL); }

GUEST_TEST(settings_stay) {
    struct pty pty = open_pty();
    int terminals[] = {pty.slave, OK(open("/dev/console", O_RDWR | O_NOCTTY))};
    OK(chmod(pty.path, 0604));
    for (int *fd = terminals; fd < terminals + COUNT(terminals); fd++) {
        struct termios chosen = {}, found = {};
        struct winsize window = {31, 97, 0, 0};
        OK(tcgetattr(*fd, &chosen));
        chosen.c_cc[VKILL] = '@';
        OK(tcsetattr(*fd, TCSANOW, &chosen));
        OK(ioctl(*fd, TIOCSWINSZ, &window));
        restart("tty");
        OK(tcgetattr(*fd, &found));
        EQ(memcmp(&found, &chosen, sizeof found), 0);
        OK(ioctl(*fd, TIOCGWINSZ, memset(&window, 0, sizeof window)));
        CHECK(window.ws_row == 31 && window.ws_col == 97);
    }
    EQ(stat_of(pty.path).st_mode, S_IFCHR | 0604);
    OK(tcflow(pty.slave, TCOOFF));
    restart("tty");
    EQ(events_of(pty.slave), 0);
}

GUEST_TEST(keys_signal_the_same_foreground_group) {
    struct pty pty = open_pty();
    IN_CHILD(shell) {
        OK(setsid());
        OK(ioctl(pty.slave, TIOCSCTTY, 0));
        IN_CHILD(job) { wait_to_be_killed(); }
        OK(setpgid(job, job));
        OK(tcsetpgrp(pty.slave, job));
        restart("tty");
        EQ(tcgetpgrp(OK(open("/dev/tty", O_RDWR))), job);
        block(SIGTTIN);
        FAILS(read(pty.slave, &(char){0}, 1), EIO);
        put(pty.master, "\3");
        KILLED(job, SIGINT);
    }
    EXITS(shell, 0);
}

GUEST_TEST(closing_either_side_is_still_noticed) {
    int before = count_ptys();
    struct pty pty = open_pty();
    int second = OK(open(pty.path, O_RDWR | O_NOCTTY));
    restart("tty");
    OK(close(pty.slave));
    EQ(events_of(pty.master), POLLOUT);
    OK(close(second));
    restart("tty");
    FAILS(read(pty.master, &(char){0}, 1), EIO);

    pty.slave = OK(open(pty.path, O_RDWR | O_NOCTTY));
    IN_CHILD(leader) {
        OK(close(pty.master));
        OK(setsid());
        OK(ioctl(pty.slave, TIOCSCTTY, 0));
        wait_to_be_killed();
    }
    EVENTUALLY(tcgetpgrp(pty.master) == leader);
    restart("tty");
    OK(close(pty.master));
    KILLED(leader, SIGHUP);
    restart("tty");
    FAILS(write(pty.slave, "gone", 4), EIO);
    OK(close(pty.slave));
    restart("tty");
    EQ(count_ptys(), before);
    STREQ(open_pty().path, pty.path);
}
