// Regular files and devices: reading, writing, sizes and attributes.
#include "support.h"
#include <sys/sysmacros.h>
#include <sys/uio.h>

TEST(data_survives_odd_sized_writes_across_pages) {
    enum { SIZE = 300000 };
    static char out[SIZE], in[SIZE + 1];
    for (int i = 0; i < SIZE; i++)
        out[i] = i % 251;
    int fd = make_file("file", "");
    for (int done = 0; done < SIZE; done += 7500)
        EQ(write(fd, out + done, 7500), 7500);
    EQ(pread(fd, in, sizeof in, 0), SIZE);
    CHECK(!memcmp(in, out, SIZE));
    EQ(read(fd, in, 1), 0);
    OK(fsync(fd));
}

TEST(open_flags_create_exclude_and_truncate) {
    FAILS(open("file", O_RDONLY), ENOENT);
    umask(027);
    put(OK(open("file", O_WRONLY | O_CREAT | O_EXCL, 0666)), "text");
    EQ(stat_of("file").st_mode, S_IFREG | 0640);
    FAILS(open("file", O_WRONLY | O_CREAT | O_EXCL, 0666), EEXIST);
    FAILS(open("file", O_RDONLY | O_DIRECTORY), ENOTDIR);
    FAILS(open(".", O_WRONLY), EISDIR);
    OK(open("file", O_WRONLY | O_TRUNC));
    EQ(stat_of("file").st_size, 0);
}

TEST(access_mode_is_enforced) {
    make_file("file", "text");
    char byte;
    FAILS(write(OK(open("file", O_RDONLY)), "x", 1), EBADF);
    FAILS(read(OK(open("file", O_WRONLY)), &byte, 1), EBADF);
    FAILS(read(OK(open("file", O_PATH)), &byte, 1), EBADF);
    FAILS(ftruncate(OK(open("file", O_RDONLY)), 0), EINVAL);
    FAILS(read(OK(open(".", O_RDONLY)), &byte, 1), EISDIR);
}

TEST(appends_from_two_processes_lose_nothing) {
    make_file("file", "");
    pid_t child = OK(fork());
    int fd = OK(open("file", O_WRONLY | O_APPEND));
    for (int i = 0; i < 200; i++)
        put(fd, "0123456789");
    if (child == 0)
        _exit(0);
    EXITS(child, 0);
    EQ(strlen(contents("file")), 4000);
}

TEST(seeks_are_relative_and_never_negative) {
    int fd = make_file("file", "abcdef");
    EQ(lseek(fd, -2, SEEK_END), 4);
    EQ(lseek(fd, -1, SEEK_CUR), 3);
    FAILS(lseek(fd, -4, SEEK_CUR), EINVAL);
    FAILS(lseek(fd, 0, 99), EINVAL);
    FAILS(pwrite(fd, "x", 1, -1), EINVAL);
    EQ(pwrite(fd, "F", 1, 5), 1);
    STREQ(take(fd), "deF");
}

TEST(hole_of_gigabytes_reads_as_zeros_and_takes_no_room) {
    int fd = make_file("file", "");
    long word = -1;
    EQ(pwrite(fd, "x", 1, 5L << 30), 1);
    EQ(pread(fd, &word, sizeof word, 1L << 32), sizeof word);
    EQ(word, 0);
    EQ(stat_of("file").st_size, (5L << 30) + 1);
    CHECK(stat_of("file").st_blocks < 10000);
}

TEST(truncated_data_does_not_come_back) {
    int fd = make_file("file", "abcdef");
    OK(truncate("file", 2));
    OK(ftruncate(fd, 6));
    CHECK(!memcmp(contents("file"), "ab\0\0\0\0", 6));
    FAILS(ftruncate(fd, -1), EINVAL);
    OK(fallocate(fd, 0, 0, 10000));
    EQ(stat_of("file").st_size, 10000);
}

TEST(vectors_are_gathered_and_scattered_in_order) {
    int fd = make_file("file", "");
    char first[3] = "", second[9] = "";
    EQ(writev(fd, (struct iovec[]){{"abc", 3}, {NULL, 0}, {"de", 2}}, 3), 5);
    EQ(preadv(fd, (struct iovec[]){{first, 2}, {second, 8}}, 2, 1), 4);
    STREQ(first, "bc");
    STREQ(second, "de");
    FAILS(syscall(SYS_readv, fd, calloc(1025, sizeof(struct iovec)), 1025), EINVAL);
}

TEST(unlinked_file_lives_while_open) {
    int fd = make_file("file", "text");
    struct stat status;
    OK(unlink("file"));
    make_file("file", "other");
    OK(fstat(fd, &status));
    EQ(status.st_nlink, 0);
    STREQ(take(fd), "text");
}

TEST(times_can_be_set_and_a_write_advances_them) {
    int fd = make_file("file", "");
    OK(futimens(fd, (struct timespec[]){{100, 1}, {200, 2}}));
    OK(utimensat(AT_FDCWD, "file", (struct timespec[]){{0, UTIME_OMIT}, {300, 3}}, 0));
    struct stat status = stat_of("file");
    CHECK(status.st_atim.tv_sec == 100 && status.st_atim.tv_nsec == 1);
    CHECK(status.st_mtim.tv_sec == 300 && status.st_mtim.tv_nsec == 3);
    put(fd, "x");
    CHECK(labs(stat_of("file").st_mtime - time(NULL)) < 60);
}

TEST(statx_agrees_with_stat) {
    make_file("file", "text");
    struct statx extended;
    OK(statx(AT_FDCWD, "file", 0, STATX_BASIC_STATS, &extended));
    struct stat status = stat_of("file");
    EQ(extended.stx_size, 4);
    EQ(extended.stx_ino, status.st_ino);
    EQ(extended.stx_mode, status.st_mode);
    EQ(makedev(extended.stx_dev_major, extended.stx_dev_minor), status.st_dev);
}

TEST(standard_devices_behave) {
    long word = -1, other = -1;
    int null = OK(open("/dev/null", O_RDWR)), random = OK(open("/dev/urandom", O_RDONLY));
    EQ(stat_of("/dev/null").st_rdev, makedev(1, 3));
    put(null, "gone");
    STREQ(take(null), "");
    EQ(read(OK(open("/dev/zero", O_RDONLY)), &word, 8), 8);
    EQ(word, 0);
    FAILS(write(OK(open("/dev/full", O_WRONLY)), "x", 1), ENOSPC);
    EQ(read(random, &word, 8) + read(random, &other, 8), 16);
    CHECK(word != other);
}
