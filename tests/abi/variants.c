// The forms of a call that programs seldom use, or that the C library hides on one architecture.
#include "support.h"
#include <sys/fsuid.h>
#include <sys/reboot.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/timex.h>
#include <sys/uio.h>
#include <sys/utsname.h>
#include <sys/vfs.h>
#include <sys/xattr.h>

#ifndef SYS_fchmodat2
#define SYS_fchmodat2 452
#endif

TEST(at_calls_start_from_their_directory) {
    char target[16] = "";
    OK(mkdir("top", 0700));
    int top = OK(open("top", O_PATH));
    OK(mkdirat(top, "folder", 0700));
    OK(mknodat(top, "fifo", S_IFIFO | 0600, 0));
    OK(linkat(top, "fifo", top, "second", 0));
    OK(renameat(top, "second", top, "folder/third"));
    OK(symlinkat("folder/third", top, "link"));
    EQ(readlinkat(top, "link", target, sizeof target), 12);
    OK(fchmodat(top, "link", 0640, 0));
    EQ(stat_of("top/fifo").st_mode, S_IFIFO | 0640);
    OK(syscall(SYS_fchmodat2, top, "fifo", 0604, AT_SYMLINK_NOFOLLOW));
    OK(fchownat(top, "link", USER, -1, 0));
    EQ(stat_of("top/fifo").st_mode, S_IFIFO | 0604);
    EQ(stat_of("top/fifo").st_uid, USER);
    OK(syscall(SYS_faccessat, top, "link", R_OK));
    OK(unlinkat(top, "folder/third", 0));
    FAILS(syscall(SYS_faccessat2, top, "link", F_OK, 0), ENOENT);
    OK(syscall(SYS_faccessat2, top, "link", F_OK, AT_SYMLINK_NOFOLLOW));
}

TEST(a_descriptor_reports_what_its_name_does) {
    int fd = make_file("file", "text");
    struct stat status;
    struct statfs by_name, by_descriptor;
    OK(syscall(SYS_fstat, fd, &status));
    EQ(status.st_ino, stat_of("file").st_ino);
    EQ(status.st_size, 4);
    OK(statfs("file", &by_name));
    OK(fstatfs(fd, &by_descriptor));
    EQ(by_descriptor.f_type, by_name.f_type);
    EQ(by_descriptor.f_bsize, by_name.f_bsize);
}

TEST(only_vectors_without_an_offset_move_the_position) {
    int fd = make_file("file", "......");
    char text[] = "abcd";
    struct iovec halves[] = {{text + 2, 2}, {text, 2}};
    EQ(pwritev(fd, halves, 2, 1), 4);
    STREQ(contents("file"), ".cdab.");
    EQ(preadv2(fd, halves, 2, 2, 0), 4);
    STREQ(text, "b.da");
    EQ(lseek(fd, 0, SEEK_CUR), 0);
    EQ(preadv2(fd, halves, 1, -1, 0), 2);
    EQ(lseek(fd, 0, SEEK_CUR), 2);
    EQ(readv(fd, halves, 2), 4);
    STREQ(text, "b.da");
    EQ(lseek(fd, 0, SEEK_CUR), 6);
}

TEST(attributes_are_reached_by_name_without_following) {
    char text[32] = "";
    make_file("file", "");
    OK(symlink("file", "link"));
    OK(setxattr("link", "user.note", "text", 4, 0));
    EQ(lgetxattr("file", "user.note", text, sizeof text), 4);
    STREQ(text, "text");
    FAILS(lgetxattr("link", "user.note", text, sizeof text), ENODATA);
    EQ(llistxattr("file", text, sizeof text), sizeof "user.note");
    OK(removexattr("link", "user.note"));
    EQ(llistxattr("file", text, sizeof text), 0);
}

GUEST_TEST(syncing_and_advice_keep_the_data_and_refuse_a_pipe) {
    int fd = make_file("file", "text"), pipe = make_pipe().write;
    OK(fsync(fd));
    OK(fdatasync(fd));
    OK(syncfs(fd));
    EQ(syscall(SYS_sync), 0);
    EQ(posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED), 0);
    STREQ(contents("file"), "text");
    FAILS(fdatasync(pipe), EINVAL);
    EQ(posix_fadvise(pipe, 0, 0, POSIX_FADV_NORMAL), ESPIPE);
}

TEST(copy_file_range_moves_the_offsets_that_it_is_given) {
    int from = make_file("from", "abcdef"), to = make_file("to", "");
    off64_t offset = 2;
    EQ(copy_file_range(from, &offset, to, NULL, 100, 0), 4);
    EQ(offset, 6);
    EQ(lseek(from, 0, SEEK_CUR), 0);
    EQ(lseek(to, 0, SEEK_CUR), 4);
    STREQ(contents("to"), "cdef");
}

TEST(signals_for_one_thread_say_how_they_were_sent) {
    handle(SIGUSR1, count_signal, 0);
    OK(syscall(SYS_tkill, gettid(), SIGUSR1));
    EQ(last_signal.si_code, SI_TKILL);
    OK(pthread_sigqueue(pthread_self(), SIGUSR1, (union sigval){.sival_int = 7}));
    EQ(last_signal.si_code, SI_QUEUE);
    EQ(last_signal.si_value.sival_int, 7);
    EQ(signal_count, 2);
}

TEST(ids_are_set_in_pairs_and_triples) {
    gid_t real, effective, saved;
    OK(setresgid(1, 2, 3));
    OK(getresgid(&real, &effective, &saved));
    CHECK(real == 1 && effective == 2 && saved == 3);
    OK(setregid(4, 5));
    OK(getresgid(&real, &effective, &saved));
    CHECK(real == 4 && effective == 5 && saved == 5);
    EQ(getgid(), 4);
    EQ(setfsgid(6), 5);
    EQ(setfsgid(-1), 6);
    OK(setreuid(USER, OTHER_USER));
    EQ(getuid(), USER);
    EQ(geteuid(), OTHER_USER);
    FAILS(setreuid(0, -1), EPERM);
}

TEST(the_old_limit_calls_agree_with_prlimit) {
    struct rlimit wanted = {50, 60}, old, new;
    OK(syscall(SYS_setrlimit, RLIMIT_NOFILE, &wanted));
    OK(syscall(SYS_getrlimit, RLIMIT_NOFILE, &old));
    OK(prlimit(0, RLIMIT_NOFILE, NULL, &new));
    CHECK(!memcmp(&old, &wanted, sizeof old) && !memcmp(&new, &wanted, sizeof new));
}

TEST(the_kernel_agrees_with_the_vdso) {
    struct timespec time, step;
    struct timeval day;
    unsigned core;
    long before = now(CLOCK_MONOTONIC);
    OK(syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &time));
    long between = time.tv_sec * 1000 * MILLISECOND + time.tv_nsec;
    CHECK(before <= between && between <= now(CLOCK_MONOTONIC));
    OK(syscall(SYS_clock_getres, CLOCK_MONOTONIC, &step));
    OK(clock_getres(CLOCK_MONOTONIC, &time));
    EQ(step.tv_nsec, time.tv_nsec);
    OK(syscall(SYS_gettimeofday, &day, NULL));
    CHECK(labs(now(CLOCK_REALTIME) / (1000 * MILLISECOND) - day.tv_sec) <= 10);
    pin_to_core(1);
    OK(syscall(SYS_getcpu, &core, NULL, NULL));
    EQ(core, sched_getcpu());
}

TEST(adjtimex_reads_what_clock_adjtime_does) {
    struct timex old = {}, new = {};
    OK(syscall(SYS_adjtimex, &old));
    OK(clock_adjtime(CLOCK_REALTIME, &new));
    EQ(old.tick, new.tick);
    CHECK(old.tick > 0 && labs(new.time.tv_sec - old.time.tv_sec) <= 10);
}

TEST(nanosleep_takes_at_least_its_time) {
    long start = now(CLOCK_MONOTONIC);
    OK(syscall(SYS_nanosleep, &(struct timespec){.tv_nsec = 2 * MILLISECOND}, NULL));
    CHECK(now(CLOCK_MONOTONIC) - start >= 2 * MILLISECOND);
}

GUEST_TEST(only_root_names_the_domain_or_controls_reboots) {
    struct utsname old, new;
    OK(uname(&old));
    OK(setdomainname("renamed", 7));
    OK(uname(&new));
    OK(setdomainname(old.domainname, strlen(old.domainname)));
    STREQ(new.domainname, "renamed");
    OK(reboot(RB_ENABLE_CAD));
    FAILS(syscall(SYS_reboot, 0, 0, RB_ENABLE_CAD), EINVAL);
    become(USER);
    FAILS(setdomainname("mine", 4), EPERM);
    FAILS(reboot(RB_ENABLE_CAD), EPERM);
}
