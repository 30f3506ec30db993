// The watchdog and the back-off. The clock counts instructions, and the shortest watchdog is in force.
#include "faults.h"

enum { MANY_WATCHDOGS = 100000 };

GUEST_TEST(a_long_wait_or_long_work_is_no_hang) {
    long starts[] = {starts_of(domain_of("net")), starts_of("tty")};
    pid_t parrot = start_parrot(open_pty(), BY_CALLING);
    pid_t server = start_server(listening_socket(SOCK_STREAM, unix_address("@idle"), 1), BY_CALLING);
    OK(strike("net", "nap", MANY_WATCHDOGS));
    OK(strike("tty", "toil", MANY_WATCHDOGS));
    CHECK(is_in_state(domain_of("net"), "running") && starts_of(domain_of("net")) == starts[0]);
    CHECK(is_in_state("tty", "running") && starts_of("tty") == starts[1]);
    end_process(parrot);
    end_process(server);
}

GUEST_TEST(a_hang_is_detected_after_the_watchdogs_period) {
    const char *const ways[] = {"spin", "sleep", "cycle"};
    for (unsigned n = 0; n < COUNT(ways); n++) {
        long starts = starts_of("tty"), began = now(CLOCK_MONOTONIC);
        FAILS(strike("tty", ways[n], 0), EIO);
        long waited = end_of("tty") - began;
        CHECK(waited >= 20 * MILLISECOND && waited < 30 * MILLISECOND);
        await_start("tty", starts + 1);
    }
}

// `fragile` has the usual back-off, and `give-up-after = 8`.
GUEST_TEST(one_that_keeps_failing_waits_ever_longer_and_then_stays_stopped) {
    for (long faults = 1; faults < 8; faults++) {
        FAILS(strike("fragile", "overflow", 0), EIO);
        await_start("fragile", faults + 1);
        CHECK(now(CLOCK_MONOTONIC) - end_of("fragile") >= (faults - 2) * MILLISECOND);
    }
    FAILS(strike("fragile", "overflow", 0), EIO);
    EVENTUALLY(is_in_state("fragile", "stopped"));
    EQ(starts_of("fragile"), 8);
}
