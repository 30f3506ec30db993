// Holes in files, and limits on their size.
#include "support.h"
#include <linux/magic.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/statfs.h>
#include <sys/uio.h>

TEST(holes_take_no_blocks_and_can_be_found) {
    const off_t far = 1L << 40;
    int fd = make_file("file", "head");
    EQ(pwrite(fd, "tail", 4, far), 4);
    EQ(stat_of("file").st_blocks, 2 * PAGE / 512);
    EQ(lseek(fd, 1, SEEK_DATA), 1);
    EQ(lseek(fd, 1, SEEK_HOLE), PAGE);
    EQ(lseek(fd, PAGE + 1, SEEK_HOLE), PAGE + 1);
    EQ(lseek(fd, PAGE, SEEK_DATA), far);
    EQ(lseek(fd, far, SEEK_HOLE), far + 4);
    FAILS(lseek(fd, far + 4, SEEK_HOLE), ENXIO);
    FAILS(lseek(fd, -1, SEEK_DATA), ENXIO);
    OK(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, far, PAGE));
    FAILS(lseek(fd, PAGE, SEEK_DATA), ENXIO);
    EQ(stat_of("file").st_blocks, PAGE / 512);
}

TEST(only_a_disk_can_zero_a_range) {
    int fd = make_file("file", "head");
    struct statfs volume;
    OK(fstatfs(fd, &volume));
    if (volume.f_type == TMPFS_MAGIC) {
        FAILS(fallocate(fd, FALLOC_FL_ZERO_RANGE, 0, PAGE), EOPNOTSUPP);
        return;
    }
    OK(fallocate(fd, FALLOC_FL_ZERO_RANGE | FALLOC_FL_KEEP_SIZE, 2, 3 * PAGE));
    STREQ(contents("file"), "he");
    EQ(stat_of("file").st_size, 4);
    OK(fallocate(fd, FALLOC_FL_ZERO_RANGE, 0, 5 * PAGE));
    STREQ(contents("file"), "");
    EQ(stat_of("file").st_size, 5 * PAGE);
    EQ(stat_of("file").st_blocks, 5 * PAGE / 512);
}

TEST(pages_reserved_past_the_end_stay_while_the_file_grows) {
    int fd = make_file("file", "");
    OK(fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, 4 * PAGE));
    put(fd, "text");
    OK(ftruncate(fd, PAGE + 1));
    EQ(stat_of("file").st_blocks, 4 * PAGE / 512);
    OK(ftruncate(fd, 1));
    EQ(stat_of("file").st_blocks, PAGE / 512);
}

TEST(the_size_limit_cuts_a_write_and_then_signals) {
    int fd = make_file("file", "");
    handle(SIGXFSZ, count_signal, 0);
    OK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1000, RLIM_INFINITY}));
    EQ(pwrite(fd, "abcd", 4, 998), 2);
    EQ(signal_count, 0);
    FAILS(pwrite(fd, "abcd", 4, 1000), EFBIG);
    FAILS(ftruncate(fd, 1001), EFBIG);
    FAILS(truncate("file", 1001), EFBIG);
    FAILS(fallocate(fd, 0, 0, 1001), EFBIG);
    EQ(signal_count, 4);
    EQ(write(make_pipe().write, map_anonymous(1, MAP_PRIVATE), PAGE), PAGE);
}

TEST(one_write_can_append) {
    int fd = make_file("file", "one");
    EQ(pwritev2(fd, &(struct iovec){"two", 3}, 1, 0, RWF_APPEND), 3);
    STREQ(take(fd), "onetwo");
}

GUEST_TEST(a_tmpfs_keeps_to_its_size_and_inodes) {
    struct statfs room;
    OK(mkdir("small", 0755));
    OK(mount("none", "small", "tmpfs", 0, "size=16k,nr_inodes=3"));
    int fd = make_file("small/file", "");
    char *pages = map_anonymous(6, MAP_PRIVATE);
    EQ(write(fd, pages, 6 * PAGE), 4 * PAGE);
    FAILS(write(fd, pages, 1), ENOSPC);
    EQ(pwrite(fd, pages, PAGE, 0), PAGE);
    OK(mkdir("small/directory", 0755));
    FAILS(symlink("file", "small/link"), ENOSPC);
    OK(rename("small/directory", "small/renamed"));
    FAILS(mount(NULL, "small", NULL, MS_REMOUNT, "size=8k"), EINVAL);
    OK(mount(NULL, "small", NULL, MS_REMOUNT, "size=20k"));
    OK(statfs("small", &room));
    CHECK(room.f_blocks == 5 && room.f_bavail == 1 && room.f_files == 3 && room.f_ffree == 0);
    OK(unlink("small/file"));
    OK(close(fd));
    OK(statfs("small", &room));
    CHECK(room.f_bavail == 5 && room.f_ffree == 1);
    OK(umount("small"));
}
