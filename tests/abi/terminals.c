// Pseudo-terminals, the line discipline and job control.
#include "support.h"
#include <poll.h>
#include <pty.h>
#include <termios.h>

static int master, slave;

static void change_modes(tcflag_t set, tcflag_t clear) {
    struct termios modes;
    OK(tcgetattr(slave, &modes));
    modes.c_lflag = (modes.c_lflag | set) & ~clear;
    OK(tcsetattr(slave, TCSANOW, &modes));
}

static void open_pair(void) {
    OK(openpty(&master, &slave, NULL, NULL, NULL));
}

// Output may come in pieces.
static void expect_output(const char *expected) {
    char output[256] = "";
    for (size_t length = 0; length < strlen(expected);)
        length += OK(read(master, output + length, strlen(expected) - length));
    STREQ(output, expected);
}

// Runs `body` as the leader of a session whose terminal is a new pair.
static void in_session(void (*body)(void)) {
    IN_CHILD (leader) {
        open_pair();
        OK(setsid());
        OK(ioctl(slave, TIOCSCTTY, 0));
        body();
    }
    EXITS(leader, 0);
}

// A process group that runs `body` once it has, or has not, been given the terminal.
static pid_t start_job(bool foreground, void (*body)(void)) {
    struct pipe placed = make_pipe();
    IN_CHILD (job) {
        alarm(20);
        await(placed);
        body();
    }
    OK(setpgid(job, job));
    if (foreground)
        OK(tcsetpgrp(slave, job));
    post(placed);
    return job;
}

static void read_a_line(void) {
    STREQ(take(slave), "line\n");
}

TEST(pair_has_a_name_and_only_terminals_are_terminals) {
    open_pair();
    STREQ(ttyname(slave), ptsname(master));
    CHECK(S_ISCHR(stat_of(ptsname(master)).st_mode));
    FAILS(tcgetattr(make_pipe().read, &(struct termios){0}), ENOTTY);
    FAILS(tcgetpgrp(slave), ENOTTY);
}

TEST(canonical_input_is_edited_and_read_by_lines) {
    open_pair();
    put(master, "junk\025one twx\177o bad\027three\rnext\npartial\004\004");
    STREQ(take(slave), "one two three\n");
    STREQ(take(slave), "next\n");
    STREQ(take(slave), "partial");
    STREQ(take(slave), "");
}

TEST(input_is_echoed_and_newlines_gain_a_return) {
    open_pair();
    put(master, "ab\177\001\n");
    expect_output("ab\b \b^A\r\n");
    change_modes(0, ECHO);
    put(master, "secret\n");
    STREQ(take(slave), "a\001\n");
    STREQ(take(slave), "secret\n");
    put(slave, "out\n");
    expect_output("out\r\n");
}

TEST(raw_mode_passes_every_byte_and_can_time_out) {
    struct termios modes;
    open_pair();
    OK(tcgetattr(slave, &modes));
    cfmakeraw(&modes);
    modes.c_cc[VMIN] = 5;
    OK(tcsetattr(slave, TCSANOW, &modes));
    put(master, "\003\r\177\004\023");
    STREQ(take(slave), "\003\r\177\004\023");
    put(slave, "a\nb");
    expect_output("a\nb");
    modes.c_cc[VMIN] = 0;
    modes.c_cc[VTIME] = 1;
    OK(tcsetattr(slave, TCSANOW, &modes));
    STREQ(take(slave), "");
}

TEST(poll_waits_for_a_whole_line) {
    open_pair();
    struct pollfd entry = {slave, POLLIN, 0};
    put(master, "li");
    expect_output("li");
    EQ(poll(&entry, 1, 0), 0);
    put(master, "ne\n");
    EQ(poll(&entry, 1, -1), 1);
    read_a_line();
}

TEST(closing_one_end_is_seen_at_the_other) {
    char byte;
    open_pair();
    put(slave, "last");
    OK(close(slave));
    expect_output("last");
    FAILS(read(master, &byte, 1), EIO);
    open_pair();
    OK(close(master));
    STREQ(take(slave), "");
    FAILS(write(slave, "x", 1), EIO);
}

static void use_dev_tty(void) {
    EQ(tcgetpgrp(slave), getpid());
    EQ(tcgetsid(slave), getpid());
    put(OK(open("/dev/tty", O_WRONLY)), "here");
    expect_output("here");
}

TEST(dev_tty_is_the_controlling_terminal) {
    in_session(use_dev_tty);
}

static void type_signals(void) {
    signal(SIGTTOU, SIG_IGN);
    pid_t job = start_job(true, read_a_line);
    put(master, "\003");
    KILLED(job, SIGINT);
    job = start_job(true, read_a_line);
    put(master, "\034");
    KILLED(job, SIGQUIT);
    job = start_job(true, read_a_line);
    put(master, "\032");
    STOPS(job, SIGTSTP);
    OK(kill(-job, SIGCONT));
    put(master, "line\n");
    EXITS(job, 0);
}

TEST(control_keys_signal_the_foreground_job) {
    in_session(type_signals);
}

static void read_in_the_background(void) {
    pid_t job = start_job(false, read_a_line);
    STOPS(job, SIGTTIN);
    OK(tcsetpgrp(slave, job));
    OK(kill(-job, SIGCONT));
    put(master, "line\n");
    EXITS(job, 0);
}

TEST(background_read_stops_until_brought_forward) {
    in_session(read_in_the_background);
}

static void write_a_word(void) {
    put(slave, "word");
}

static void write_in_the_background(void) {
    EXITS(start_job(false, write_a_word), 0);
    change_modes(TOSTOP, 0);
    pid_t job = start_job(false, write_a_word);
    STOPS(job, SIGTTOU);
    OK(kill(job, SIGKILL));
}

TEST(background_write_stops_only_with_tostop) {
    in_session(write_in_the_background);
}

static void await_signal(int signal) {
    sigset_t set = only(signal);
    EQ(sigtimedwait(&set, NULL, &(struct timespec){15, 0}), signal);
}

static void resize_then_hang_up(void) {
    struct winsize size = {.ws_row = 31, .ws_col = 97}, seen;
    block(SIGWINCH);
    block(SIGHUP);
    OK(ioctl(master, TIOCSWINSZ, &size));
    await_signal(SIGWINCH);
    OK(ioctl(slave, TIOCGWINSZ, &seen));
    CHECK(seen.ws_row == 31 && seen.ws_col == 97);
    OK(close(master));
    await_signal(SIGHUP);
}

TEST(resizing_and_hanging_up_send_signals) {
    in_session(resize_then_hang_up);
}
