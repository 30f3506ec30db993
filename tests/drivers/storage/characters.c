// A Linux driver's character device: tests/drivers/linux/testbed.c, in a container called `nvme`.
#include "fixtures.h"
#include <poll.h>
#include <sys/epoll.h>

static int open_empty(int flags) {
    int fd = open_testbed(0, O_NONBLOCK);
    char rest[TESTBED_ROOM];
    CHECK(read(fd, rest, sizeof rest) > 0 || errno == EAGAIN);
    OK(fcntl(fd, F_SETFL, flags));
    return fd;
}

static void await_sleeper(void) {
    int fd = open_testbed(0, 0);
    EVENTUALLY(ioctl(fd, TESTBED_SLEEPERS) == 1);
    OK(close(fd));
}

static struct testbed_words words_of(int seed) {
    struct testbed_words made;
    for (unsigned n = 0; n < COUNT(made.words); n++)
        made.words[n] = (seed + n) * 0x0101010101010101;
    return made;
}

static bool are_words_of(struct testbed_words words, int seed) {
    struct testbed_words wanted = words_of(seed);
    return !memcmp(&words, &wanted, sizeof words);
}

static int readiness(int fd, int events, int timeout) {
    struct pollfd entry = {.fd = fd, .events = events};
    OK(poll(&entry, 1, timeout));
    return entry.revents;
}

GUEST_TEST(ioctl_carries_data_in_each_direction) {
    int fd = open_testbed(0, 0);
    struct testbed_words pair[2] = {words_of(1), words_of(9)};
    EQ(ioctl(fd, TESTBED_INCREMENT, 41), 42);
    OK(ioctl(fd, TESTBED_SET, pair));
    CHECK(are_words_of(pair[0], 1));
    pair[0] = words_of(2);
    OK(ioctl(fd, TESTBED_SWAP, pair));
    CHECK(are_words_of(pair[0], 1));
    OK(ioctl(fd, TESTBED_GET, pair));
    CHECK(are_words_of(pair[0], 2) && are_words_of(pair[1], 9));
    FAILS(ioctl(fd, _IOR(0xf5, 99, struct testbed_words), pair), ENOTTY);
    CHECK(are_words_of(pair[0], 2));
    CHECK(!isatty(fd) && errno == ENOTTY);
}

GUEST_TEST(a_bad_pointer_gives_efault) {
    int fd = open_empty(0);
    char *fixed = OK(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    char *hole = unmapped_page();
    struct testbed_words words = words_of(3);
    OK(ioctl(fd, TESTBED_SET, &words));
    void *bad[] = {NULL, hole, hole - 8, (void *)KERNEL_ADDRESS};
    for (unsigned n = 0; n < COUNT(bad); n++) {
        FAILS(ioctl(fd, TESTBED_SET, bad[n]), EFAULT);
        FAILS(ioctl(fd, TESTBED_GET, bad[n]), EFAULT);
        FAILS(ioctl(fd, TESTBED_SWAP, bad[n]), EFAULT);
    }
    FAILS(ioctl(fd, TESTBED_GET, fixed), EFAULT);
    // The driver says what a command is, before anyone looks at the pointer.
    FAILS(ioctl(fd, _IOW(0xf5, 99, long), hole), ENOTTY);
    OK(ioctl(fd, TESTBED_GET, &words));
    CHECK(are_words_of(words, 3));
    FAILS(write(fd, hole, 1), EFAULT);
    put(fd, "x");
    FAILS(read(fd, hole, 1), EFAULT);
    OK(ioctl(fd, TESTBED_SET, fixed));
}

GUEST_TEST(without_blocking_it_gives_eagain) {
    int fd = open_empty(O_NONBLOCK);
    char bytes[2 * TESTBED_ROOM] = "first";
    FAILS(read(fd, bytes, 1), EAGAIN);
    EQ(write(fd, bytes, sizeof bytes), TESTBED_ROOM);
    FAILS(write(fd, bytes, 1), EAGAIN);
    STREQ(take(fd), "first");
    FAILS(lseek(fd, 0, SEEK_SET), ESPIPE);
}

GUEST_TEST(a_read_waits_for_a_write_and_blocks_no_other_call) {
    int fd = open_empty(0);
    IN_CHILD(reader) { STREQ(take(fd), "hello"); }
    await_sleeper();
    put(fd, "hello");
    EXITS(reader, 0);
}

GUEST_TEST(a_signal_ends_a_read_or_restarts_it) {
    int fd = open_empty(0);
    char byte;
    handle(SIGALRM, count_signal, 0);
    tick_every(50000);
    FAILS(read(fd, &byte, 1), EINTR);
    tick_every(0);
    EQ(ioctl(fd, TESTBED_SLEEPERS), 0);

    handle(SIGUSR1, count_signal, SA_RESTART);
    signal_count = 0;
    IN_CHILD(reader) {
        STREQ(take(fd), "again");
        EQ(signal_count, 1);
    }
    await_sleeper();
    OK(kill(reader, SIGUSR1));
    EVENTUALLY(field(text("/proc/%d/status", reader), "ShdPnd:") == 0);
    put(fd, "again");
    EXITS(reader, 0);
}

GUEST_TEST(a_reader_that_is_killed_closes_its_file) {
    int fd = open_empty(0), files = OK(ioctl(fd, TESTBED_FILES));
    IN_CHILD(reader) { take(open_testbed(0, 0)); }
    await_sleeper();
    EQ(ioctl(fd, TESTBED_FILES), files + 1);
    end_process(reader);
    EVENTUALLY(ioctl(fd, TESTBED_FILES) == files && ioctl(fd, TESTBED_SLEEPERS) == 0);
}

GUEST_TEST(poll_follows_the_driver) {
    int fd = open_empty(0), other = open_testbed(0, 0);
    char bytes[TESTBED_ROOM] = {};
    EQ(readiness(fd, POLLIN | POLLOUT, 0), POLLOUT);
    IN_CHILD(waiter) { EQ(readiness(fd, POLLIN, -1), POLLIN); }
    put(other, "x");
    EXITS(waiter, 0);
    STREQ(take(fd), "x");
    EQ(readiness(fd, POLLIN, 0), 0);
    // A call on one file changes what another is ready for, by the time that it returns.
    for (int round = 0; round < 50; round++) {
        EQ(write(other, bytes, sizeof bytes), sizeof bytes);
        EQ(readiness(fd, POLLIN | POLLOUT, 0), POLLIN);
        EQ(read(other, bytes, sizeof bytes), sizeof bytes);
        EQ(readiness(fd, POLLIN | POLLOUT, 0), POLLOUT);
    }
}

GUEST_TEST(epoll_reports_levels_and_edges) {
    int fd = open_empty(0), other = open_testbed(0, 0);
    int level = OK(epoll_create1(0)), edge = OK(epoll_create1(0));
    struct epoll_event event = {.events = EPOLLIN};
    OK(epoll_ctl(level, EPOLL_CTL_ADD, fd, &event));
    event.events |= EPOLLET;
    OK(epoll_ctl(edge, EPOLL_CTL_ADD, fd, &event));
    EQ(epoll_wait(level, &event, 1, 0) + epoll_wait(edge, &event, 1, 0), 0);
    for (int round = 0; round < 2; round++) {
        put(other, "x");
        CHECK(epoll_wait(edge, &event, 1, -1) == 1 && event.events == EPOLLIN);
        EQ(epoll_wait(edge, &event, 1, 50), 0);
        EQ(epoll_wait(level, &event, 1, 0) + epoll_wait(level, &event, 1, 0), 2);
    }
    STREQ(take(fd), "xx");
    EQ(epoll_wait(level, &event, 1, 0), 0);
}

GUEST_TEST(a_restart_leaves_old_descriptors_stale) {
    int fd = open_empty(0), unpolled = open_testbed(0, 0);
    char byte;
    EQ(readiness(fd, POLLIN, 0), 0);
    IN_CHILD(reader) { FAILS(read(fd, &byte, 1), EIO); }
    IN_CHILD(poller) { CHECK(readiness(fd, POLLIN, -1) & (POLLERR | POLLHUP)); }
    await_sleeper();
    restart_service("nvme");
    EXITS(reader, 0);
    EXITS(poller, 0);

    // Numbers are given out afresh, and an old one must not lead to a new file.
    int fresh[] = {open_testbed(0, 0), open_testbed(0, 0), open_testbed(0, 0)};
    put(fresh[0], "new");
    FAILS(read(fd, &byte, 1), EIO);
    FAILS(write(fd, "x", 1), EIO);
    FAILS(ioctl(fd, TESTBED_INCREMENT, 0), EIO);
    CHECK(readiness(fd, POLLIN, 0) & (POLLERR | POLLHUP));
    CHECK(readiness(unpolled, POLLIN, 0) & (POLLERR | POLLHUP));
    OK(close(fd));
    OK(close(unpolled));
    EQ(ioctl(fresh[1], TESTBED_FILES), COUNT(fresh));
    EQ(readiness(fresh[2], POLLIN, 0), POLLIN);
    STREQ(take(fresh[2]), "new");
}
