// /sys/services, and how init restarts. The system has the isolation tests' probes, and `doomed`.
#include "fixtures.h"
#include <poll.h>
#include <sys/socket.h>

static const char *const PROBES[] = {"probe-ic1", "probe-ic2"};

static long ask(const char *probe, const char *command) {
    union {
        char text[128];
        long answer;
    } lease = {};
    strcpy(lease.text, command);
    int node = OK(open(text("/dev/%s", probe), O_RDWR));
    long answer = ioctl(node, _IOWR('t', 0, lease), &lease) ? -1 : lease.answer;
    close(node);
    return answer;
}

// A process that has given a command which never ends, and exits with 0 if that gives EIO.
static pid_t get_stuck(const char *probe, const char *way, const char *command) {
    long before = OK(ask(probe, text("%smarked", way)));
    IN_CHILD(child) {
        OK(sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){0}));
        FAILS(ask(probe, text("%s%s", way, command)), EIO);
    }
    EVENTUALLY(ask(probe, text("%smarked", way)) == before + 1);
    return child;
}

GUEST_TEST(only_root_kills_and_never_to_a_panic) {
    FAILS(write_setting("/sys/services/init/kill", "1"), EPERM);
    FAILS(write_setting("/sys/services/vital-ic1/kill", "1"), EPERM);
    FAILS(write_setting("/sys/services/probe-ic1/kill", "2"), EINVAL);
    FAILS(write_setting("/sys/services/probe-ic1/kill", "now"), EINVAL);
    FAILS(access("/sys/services/core", F_OK), ENOENT);
    CHECK(is_in_state("init", "running") && starts_of("init") == 1);
    CHECK(is_in_state("vital-ic1", "running") && starts_of("vital-ic1") == 1);
    become(USER);
    FAILS(open("/sys/services/probe-ic1/kill", O_WRONLY), EACCES);
    CHECK(is_in_state("probe-ic1", "running"));
}

GUEST_TEST(one_that_does_not_restart_stays_stopped) {
    kill_service("sysv");
    CHECK(is_in_state("sysv", "stopped") && starts_of("sysv") == 1);
    FAILS(write_setting("/sys/services/sysv/kill", "1"), ESRCH);
}

GUEST_TEST(polling_what_it_kept_ends_with_an_error) {
    int sockets[2];
    struct pipe other = make_pipe();
    OK(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
    struct pollfd polled[] = {{other.read, POLLIN, 0}, {sockets[0], POLLIN, 0}, {sockets[1], POLLIN, 0}};
    EQ(poll(polled, 2, 0), 0);
    IN_CHILD(poller) { CHECK(poll(polled, 2, -1) == 1 && polled[1].revents & POLLERR); }
    EVENTUALLY(strstr(contents(text("/proc/%d/stat", poller)), ") S "));
    restart_service(access("/sys/services/net", F_OK) ? "drivers+net" : "net");
    EXITS(poller, 0);
    CHECK(poll(polled, 3, 0) == 2 && polled[2].revents & POLLERR);
    FAILS(read(sockets[0], &(char){0}, 1), EIO);
}

GUEST_TEST(threads_that_sleep_or_spin_in_it_are_thrown_out) {
    for (unsigned n = 0; n < COUNT(PROBES); n++) {
        EQ(ask(PROBES[n], "sleepers"), 2);
        pid_t spinner = get_stuck(PROBES[n], "", "spin"), sleeper = get_stuck(PROBES[n], "", "hang");
        restart_service(PROBES[n]);
        EXITS(spinner, 0);
        EXITS(sleeper, 0);
        EQ(ask(PROBES[n], "marked"), 0);
    }
}

GUEST_TEST(a_restart_that_must_wait_holds_up_no_other) {
    long starts = starts_of("probe-ic2");
    pid_t guest = get_stuck("probe-ic2", "via peer-ic2 ", "hang");
    kill_service("probe-ic2");
    restart_service("probe-ic1");
    CHECK(is_in_state("probe-ic2", "restarting") && starts_of("probe-ic2") == starts);
    FAILS(write_setting("/sys/services/probe-ic2/kill", "1"), ESRCH);
    restart_service("peer-ic2");
    await_start("probe-ic2", starts + 1);
    EXITS(guest, 0);
}

GUEST_TEST(a_hog_does_not_keep_a_thread_in_a_dead_service) {
    run_on_first_core(20);
    for (unsigned n = 0; n < COUNT(PROBES); n++) {
        pid_t spinner = get_stuck(PROBES[n], "", "spin"), hog = start_hog(10);
        restart_service(PROBES[n]);
        // Once it is out, it is below the hog again.
        usleep(200000);
        EQ(waitpid(spinner, NULL, WNOHANG), 0);
        end_process(hog);
        EXITS(spinner, 0);
    }
}

GUEST_TEST(one_that_always_fails_is_tried_ever_more_seldom) {
    EVENTUALLY(starts_of("doomed") >= 10);
    // The pauses double from a millisecond or more, until they last five seconds.
    long starts = starts_of("doomed");
    CHECK(starts <= 14 + now(CLOCK_MONOTONIC) / (5 * SECOND));
    EVENTUALLY(starts_of("doomed") > starts);
    CHECK(is_in_state("doomed", "restarting"));
}
