// eventfd.
#include "support.h"
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

static eventfd_t drain(int fd) {
    eventfd_t value;
    OK(eventfd_read(fd, &value));
    return value;
}

static short readiness(int fd) {
    struct pollfd watch = {fd, POLLIN | POLLOUT, 0};
    OK(poll(&watch, 1, 0));
    return watch.revents;
}

TEST(writes_add_up_and_a_read_takes_all) {
    int fd = OK(eventfd(3, EFD_NONBLOCK | EFD_CLOEXEC));
    char path[32], name[32] = "";
    EQ(fcntl(fd, F_GETFL), O_RDWR | O_NONBLOCK);
    EQ(fcntl(fd, F_GETFD), FD_CLOEXEC);
    OK(eventfd_write(fd, 4));
    EQ(readiness(fd), POLLIN | POLLOUT);
    EQ(drain(fd), 7);
    EQ(readiness(fd), POLLOUT);
    FAILS(read(fd, name, 8), EAGAIN);
    OK(eventfd_write(fd, UINT64_MAX - 1));
    EQ(readiness(fd), POLLIN);
    FAILS(eventfd_write(fd, 1), EAGAIN);
    sprintf(path, "/proc/self/fd/%d", fd);
    OK(readlink(path, name, sizeof name));
    STREQ(name, "anon_inode:[eventfd]");
}

TEST(a_semaphore_gives_one_at_a_time) {
    int fd = OK(eventfd(2, EFD_SEMAPHORE | EFD_NONBLOCK));
    EQ(drain(fd), 1);
    EQ(drain(fd), 1);
    FAILS(eventfd_read(fd, &(eventfd_t){0}), EAGAIN);
}

TEST(bad_arguments_are_refused) {
    int fd = OK(eventfd(1, 0));
    char bytes[16] = "";
    FAILS(eventfd(0, 2), EINVAL);
    FAILS(read(fd, bytes, 7), EINVAL);
    FAILS(write(fd, bytes, 7), EINVAL);
    FAILS(write(fd, bytes, 16), EINVAL);
    FAILS(eventfd_write(fd, UINT64_MAX), EINVAL);
    FAILS(pread(fd, bytes, 8, 0), ESPIPE);
    FAILS(write(fd, unmapped_page(), 8), EFAULT);
    FAILS(read(fd, unmapped_page(), 8), EFAULT);
#ifdef SYS_eventfd
    EQ(drain(OK(syscall(SYS_eventfd, 5))), 5);
#endif
}

TEST(a_reader_waits_for_another_process) {
    int fd = OK(eventfd(0, 0));
    handle(SIGALRM, count_signal, 0);
    tick_every(5000);
    FAILS(eventfd_read(fd, &(eventfd_t){0}), EINTR);
    block(SIGALRM);
    IN_CHILD (child) {
        OK(eventfd_write(fd, 9));
    }
    EQ(drain(fd), 9);
    EXITS(child, 0);
}

TEST(every_write_is_an_edge) {
    int fd = OK(eventfd(0, 0)), set = OK(epoll_create1(0));
    struct epoll_event event = {.events = EPOLLIN | EPOLLET};
    OK(epoll_ctl(set, EPOLL_CTL_ADD, fd, &event));
    for (int round = 0; round < 2; round++) {
        EQ(epoll_wait(set, &event, 1, 0), 0);
        OK(eventfd_write(fd, 1));
        EQ(epoll_wait(set, &event, 1, 0), 1);
    }
}
