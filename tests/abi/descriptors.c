// The table of descriptors.
#include "support.h"
#include <sys/resource.h>

TEST(lowest_free_number_is_used) {
    int first = make_file("file", ""), second = OK(dup(first));
    OK(close(first));
    FAILS(close(first), EBADF);
    EQ(dup(second), first);
    EQ(fcntl(second, F_DUPFD, 70), 70);
    EQ(fcntl(second, F_DUPFD_CLOEXEC, 70), 71);
}

TEST(duplicates_share_status_flags_but_not_close_on_exec) {
    int fd = OK(open("file", O_RDWR | O_CREAT | O_CLOEXEC, 0644)), copy = OK(dup(fd));
    EQ(fcntl(fd, F_GETFD), FD_CLOEXEC);
    EQ(fcntl(copy, F_GETFD), 0);
    OK(fcntl(fd, F_SETFL, O_APPEND | O_RDONLY));
    EQ(fcntl(copy, F_GETFL) & (O_ACCMODE | O_APPEND), O_RDWR | O_APPEND);
}

TEST(dup2_closes_its_target_unless_it_fails) {
    struct pipe pipe = make_pipe();
    EQ(dup2(pipe.write, pipe.write), pipe.write);
    FAILS(dup3(pipe.write, pipe.write, 0), EINVAL);
    FAILS(dup2(99, pipe.write), EBADF);
    FAILS(dup2(pipe.read, -1), EBADF);
    put(pipe.write, "open");
    STREQ(take(pipe.read), "open");
    OK(dup2(pipe.read, pipe.write));
    STREQ(take(pipe.read), "");
}

TEST(limit_gives_emfile) {
    OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){20, 20}));
    while (OK(open(".", O_RDONLY)) < 19) {
    }
    FAILS(open(".", O_RDONLY), EMFILE);
    FAILS(dup(19), EMFILE);
    FAILS(dup2(19, 20), EBADF);
    OK(close(19));
    FAILS(pipe((int[2]){0}), EMFILE);
    EQ(dup(18), 19);
}

TEST(close_range_closes_exactly_its_range) {
    int fd = make_file("file", "");
    for (int copy = 60; copy < 64; copy++)
        OK(dup2(fd, copy));
    OK(close_range(61, 62, 0));
    for (int copy = 60; copy < 64; copy++)
        EQ(fcntl(copy, F_GETFD), copy == 60 || copy == 63 ? 0 : -1);
}
