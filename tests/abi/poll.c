// poll and select.
#include "support.h"
#include <poll.h>
#include <sys/select.h>

static int ready(int fd) {
    struct pollfd entry = {fd, POLLIN | POLLOUT, -1};
    int count = OK(poll(&entry, 1, 0));
    EQ(count, entry.revents != 0);
    return entry.revents;
}

TEST(pipe_readiness_follows_its_state) {
    struct pipe pipe = make_pipe(), broken = make_pipe();
    EQ(ready(pipe.read), 0);
    EQ(ready(pipe.write), POLLOUT);
    post(pipe);
    EQ(ready(pipe.read), POLLIN);
    OK(close(pipe.write));
    EQ(ready(pipe.read), POLLIN | POLLHUP);
    await(pipe);
    EQ(ready(pipe.read), POLLHUP);
    OK(close(broken.read));
    EQ(ready(broken.write), POLLOUT | POLLERR);
}

TEST(files_are_ready_and_bad_descriptors_are_flagged) {
    EQ(ready(make_file("file", "")), POLLIN | POLLOUT);
    EQ(ready(99), POLLNVAL);
    EQ(ready(-1), 0);
}

TEST(wakes_for_exactly_the_pipe_that_was_written) {
    struct pipe pipes[8], next = make_pipe();
    struct pollfd entries[8];
    for (int i = 0; i < 8; i++)
        entries[i] = (struct pollfd){(pipes[i] = make_pipe()).read, POLLIN, 0};
    IN_CHILD (child) {
        for (int round = 0; round < 100; round++) {
            post(pipes[round % 8]);
            await(next);
        }
    }
    for (int round = 0; round < 100; round++) {
        EQ(poll(entries, 8, -1), 1);
        EQ(entries[round % 8].revents, POLLIN);
        await(pipes[round % 8]);
        post(next);
    }
    EXITS(child, 0);
}

TEST(timeouts_never_end_early) {
    long start = now(CLOCK_MONOTONIC);
    EQ(poll(&(struct pollfd){make_pipe().read, POLLIN, 0}, 1, 10), 0);
    struct timeval left = {0, 10000};
    EQ(select(0, NULL, NULL, NULL, &left), 0);
    CHECK(now(CLOCK_MONOTONIC) - start >= 20 * MILLISECOND);
    EQ(left.tv_usec, 0);
}

TEST(select_keeps_only_ready_descriptors) {
    struct pipe full = make_pipe(), empty = make_pipe();
    fd_set readers = {0}, writers = {0};
    post(full);
    FD_SET(full.read, &readers);
    FD_SET(empty.read, &readers);
    FD_SET(empty.write, &writers);
    EQ(select(64, &readers, &writers, NULL, NULL), 2);
    CHECK(FD_ISSET(full.read, &readers) && !FD_ISSET(empty.read, &readers));
    CHECK(FD_ISSET(empty.write, &writers));
    OK(close(full.read));
    FAILS(select(64, &readers, NULL, NULL, NULL), EBADF);
}

TEST(ppoll_and_pselect_swap_the_mask_for_the_wait_only) {
    sigset_t none;
    sigemptyset(&none);
    handle(SIGUSR1, count_signal, SA_RESTART);
    block(SIGUSR1);
    OK(raise(SIGUSR1));
    FAILS(ppoll(NULL, 0, NULL, &none), EINTR);
    OK(raise(SIGUSR1));
    EQ(signal_count, 1);
    FAILS(pselect(0, NULL, NULL, NULL, NULL, &none), EINTR);
    EQ(signal_count, 2);
}
