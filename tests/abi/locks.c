// flock and record locks.
#include "support.h"
#include <sys/file.h>

static int lock(int fd, int command, short type, off_t start, off_t length) {
    return fcntl(fd, command, &(struct flock){.l_type = type, .l_start = start, .l_len = length});
}

TEST(flock_belongs_to_the_open_file) {
    int first = make_file("file", ""), second = OK(open("file", O_RDONLY)), copy = OK(dup(first));
    OK(flock(first, LOCK_SH));
    OK(flock(second, LOCK_SH));
    OK(flock(second, LOCK_UN));
    OK(flock(first, LOCK_EX));
    OK(close(first));
    FAILS(flock(second, LOCK_SH | LOCK_NB), EWOULDBLOCK);
    OK(close(copy));
    OK(flock(second, LOCK_EX | LOCK_NB));
}

TEST(record_locks_conflict_by_range_and_name_their_holder) {
    int fd = make_file("file", "");
    OK(lock(fd, F_SETLK, F_WRLCK, 0, 30));
    OK(lock(fd, F_SETLK, F_UNLCK, 10, 10));
    OK(lock(fd, F_SETLK, F_RDLCK, 100, 0));
    IN_CHILD (child) {
        OK(lock(fd, F_SETLK, F_WRLCK, 10, 10));
        FAILS(lock(fd, F_SETLK, F_RDLCK, 9, 1), EAGAIN);
        OK(lock(fd, F_SETLK, F_RDLCK, 1000, 1));
        FAILS(lock(fd, F_SETLK, F_WRLCK, 1000, 1), EAGAIN);
        struct flock found = {.l_type = F_WRLCK, .l_start = 25, .l_len = 1};
        OK(fcntl(fd, F_GETLK, &found));
        CHECK(found.l_type == F_WRLCK && found.l_start == 20 && found.l_len == 10);
        EQ(found.l_pid, getppid());
    }
    EXITS(child, 0);
}

TEST(closing_any_descriptor_drops_record_locks) {
    int fd = make_file("file", "");
    OK(lock(fd, F_SETLK, F_WRLCK, 0, 0));
    OK(close(OK(open("file", O_RDONLY))));
    IN_CHILD (child) {
        OK(lock(fd, F_SETLK, F_WRLCK, 0, 0));
    }
    EXITS(child, 0);
}

TEST(waiter_can_be_interrupted_and_wins_when_the_holder_dies) {
    int fd = make_file("file", "");
    struct pipe held = make_pipe();
    IN_CHILD (holder) {
        OK(lock(fd, F_SETLK, F_WRLCK, 0, 0));
        post(held);
        wait_to_be_killed();
    }
    await(held);
    handle(SIGALRM, count_signal, 0);
    tick_every(5000);
    FAILS(lock(fd, F_SETLKW, F_WRLCK, 0, 0), EINTR);
    block(SIGALRM);
    OK(kill(holder, SIGKILL));
    OK(lock(fd, F_SETLKW, F_WRLCK, 0, 0));
}

TEST(open_file_locks_conflict_within_a_process_and_end_with_the_file) {
    int first = make_file("file", ""), second = OK(open("file", O_RDWR)), copy = OK(dup(first));
    OK(lock(first, F_OFD_SETLK, F_WRLCK, 5, 10));
    OK(lock(copy, F_OFD_SETLKW, F_WRLCK, 5, 10));
    FAILS(lock(second, F_OFD_SETLK, F_RDLCK, 0, 0), EAGAIN);
    FAILS(lock(first, F_SETLK, F_RDLCK, 0, 0), EAGAIN);
    struct flock found = {.l_type = F_RDLCK};
    OK(fcntl(second, F_OFD_GETLK, &found));
    CHECK(found.l_type == F_WRLCK && found.l_start == 5 && found.l_len == 10 && found.l_pid == -1);
    FAILS(fcntl(second, F_OFD_SETLK, &found), EINVAL);
    FAILS(fcntl(second, F_OFD_GETLK, unmapped_page()), EFAULT);
    OK(flock(first, LOCK_UN));
    OK(close(first));
    FAILS(lock(second, F_OFD_SETLK, F_RDLCK, 0, 0), EAGAIN);
    OK(close(copy));
    OK(lock(second, F_OFD_SETLK, F_WRLCK, 0, 0));
}

TEST(one_of_two_crossed_waiters_is_told_of_the_deadlock) {
    int fd = make_file("file", "");
    struct pipe held = make_pipe();
    OK(lock(fd, F_SETLK, F_WRLCK, 0, 1));
    IN_CHILD (child) {
        OK(lock(fd, F_SETLK, F_WRLCK, 1, 1));
        post(held);
        _exit(lock(fd, F_SETLKW, F_WRLCK, 0, 1) ? errno : 0);
    }
    await(held);
    int own = lock(fd, F_SETLKW, F_WRLCK, 1, 1) ? errno : 0;
    OK(close(fd));
    EQ(own + WEXITSTATUS(wait_status(child, 0)), EDEADLK);
}
