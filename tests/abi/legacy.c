// The calls that only x86_64 has, made by number, since the C library prefers newer ones for many.
// On Arm, the library's function of the same name must behave alike.
#include "support.h"
#include <poll.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/time.h>
#include <utime.h>

#ifdef __x86_64__
#define LEGACY(name, ...) syscall(SYS_##name, ##__VA_ARGS__)
#else
#define LEGACY(name, ...) name(__VA_ARGS__)
#endif

TEST(open_creat_and_dup2_give_descriptors) {
    umask(022);
    int old = make_file("file", "old text");
    int emptied = OK(LEGACY(creat, "file", 0600));
    EQ(LEGACY(dup2, emptied, old), old);
    EQ(LEGACY(dup2, old, old), old);
    FAILS(LEGACY(dup2, 999, 999), EBADF);
    EQ(fcntl(old, F_GETFL) & O_ACCMODE, O_WRONLY);
    put(old, "new");
    STREQ(take(OK(LEGACY(open, "file", O_RDONLY))), "new");
    OK(LEGACY(open, "other", O_CREAT | O_EXCL | O_WRONLY, 0666));
    EQ(stat_of("other").st_mode, S_IFREG | 0644);
    FAILS(LEGACY(open, unmapped_page(), O_RDONLY), EFAULT);
    FAILS(LEGACY(creat, unmapped_page(), 0600), EFAULT);
}

TEST(names_are_made_changed_and_removed) {
    char target[16] = "";
    OK(LEGACY(mkdir, "folder", 0700));
    OK(LEGACY(mknod, "folder/fifo", S_IFIFO | 0600, 0));
    OK(LEGACY(link, "folder/fifo", "second"));
    OK(LEGACY(rename, "second", "third"));
    OK(LEGACY(symlink, "third", "link"));
    EQ(LEGACY(readlink, "link", target, sizeof target), 5);
    STREQ(target, "third");
    EQ(stat_of("third").st_nlink, 2);
    FAILS(LEGACY(unlink, "folder"), EISDIR);
    FAILS(LEGACY(rmdir, "folder"), ENOTEMPTY);
    OK(LEGACY(unlink, "folder/fifo"));
    OK(LEGACY(rmdir, "folder"));
    FAILS(LEGACY(access, "folder", F_OK), ENOENT);
    OK(LEGACY(access, "link", R_OK));
}

TEST(only_the_l_forms_stop_at_a_link) {
    struct stat file, link;
    make_file("file", "");
    OK(symlink("file", "link"));
    OK(LEGACY(chown, "link", USER, -1));
    OK(LEGACY(lchown, "link", OTHER_USER, -1));
    OK(LEGACY(chmod, "link", 0604));
    OK(LEGACY(stat, "link", &file));
    OK(LEGACY(lstat, "link", &link));
    EQ(file.st_uid, USER);
    EQ(file.st_mode, S_IFREG | 0604);
    EQ(link.st_uid, OTHER_USER);
    EQ(link.st_mode, S_IFLNK | 0777);
    FAILS(LEGACY(stat, "link", (struct stat *)unmapped_page()), EFAULT);
    FAILS(LEGACY(lstat, "link", (struct stat *)unmapped_page()), EFAULT);
}

TEST(times_are_set_in_seconds_or_microseconds) {
    struct utimbuf seconds = {.actime = 10, .modtime = 20};
    struct timeval fine[2] = {{30, 4}, {50, 6}};
    make_file("file", "");
    OK(LEGACY(utime, "file", &seconds));
    EQ(stat_of("file").st_atime, 10);
    EQ(stat_of("file").st_mtime, 20);
    OK(LEGACY(utimes, "file", fine));
    EQ(stat_of("file").st_atim.tv_nsec, 4000);
    fine[1].tv_usec = 7;
    OK(LEGACY(futimesat, OK(open(".", O_RDONLY)), "file", fine));
    EQ(stat_of("file").st_mtim.tv_nsec, 7000);
    fine[1].tv_usec = 1000000;
    FAILS(LEGACY(utimes, "file", fine), EINVAL);
}

TEST(select_poll_and_epoll_wait_see_a_pipe) {
    int ends[2];
    OK(LEGACY(pipe, ends));
    FAILS(LEGACY(epoll_create, 0), EINVAL);
    int set = OK(LEGACY(epoll_create, 1));
    struct epoll_event event = {.events = EPOLLIN};
    OK(epoll_ctl(set, EPOLL_CTL_ADD, ends[0], &event));
    for (int ready = 0; ready <= 1; ready++) {
        fd_set readers = {};
        FD_SET(ends[0], &readers);
        struct timeval patience = {.tv_usec = 1000};
        struct pollfd watch = {.fd = ends[0], .events = POLLIN};
        EQ(LEGACY(select, ends[0] + 1, &readers, NULL, NULL, &patience), ready);
        EQ(LEGACY(poll, &watch, 1, 1), ready);
        EQ(LEGACY(epoll_wait, set, &event, 1, 1), ready);
        put(ends[1], "x");
    }
}

TEST(fork_gives_a_child_in_the_same_group) {
    pid_t child = OK(LEGACY(fork));
    if (child == 0)
        _exit(LEGACY(getpgrp) == getppid() ? 7 : 1);
    EXITS(child, 7);
}

TEST(time_and_alarm_count_whole_seconds) {
    time_t stored, given = LEGACY(time, &stored);
    EQ(stored, given);
    CHECK(labs(now(CLOCK_REALTIME) / (1000 * MILLISECOND) - given) <= 10);
    LEGACY(alarm, 1000);
    long left = LEGACY(alarm, 0);
    CHECK(left > 990 && left <= 1000);
    EQ(LEGACY(alarm, 0), 0);
}
