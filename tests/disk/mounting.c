// Mounting a disk, and what keeps it mounted or writable.
#include "disk.h"
#include <linux/magic.h>
#include <sys/statvfs.h>

TEST(a_file_outlasts_its_mount) {
    int fd = make_file("file", "");
    write_pattern(fd, 0, 100 * KIB + 1, 1);
    OK(close(fd));
    mount_again();
    EQ(stat_of("file").st_size, 100 * KIB + 1);
    check_pattern(OK(open("file", O_RDONLY)), 0, 100 * KIB + 1, 1);
}

TEST(the_volume_describes_itself) {
    struct statfs status = volume_status();
    EQ(status.f_type, EXT4_SUPER_MAGIC);
    EQ(status.f_bsize, 4096);
    EQ(status.f_namelen, 255);
    CHECK(0 < status.f_bavail && status.f_bavail < status.f_bfree);
    CHECK(status.f_bfree < status.f_blocks && status.f_ffree < status.f_files);
    EQ(stat_of(DATA).st_ino, 2);
    EQ(stat_of(".").st_dev, stat_of(device(0)).st_rdev);
    CHECK(strstr(contents("/proc/mounts"), text("%s " DATA " ext4 rw,relatime", device(0))));
    for (int version = 2; version <= 4; version++)
        CHECK(strstr(contents("/proc/filesystems"), text("\n\text%d\n", version)));
}

TEST(the_source_must_be_a_block_device) {
    OK(mkdir("point", 0755));
    make_file("file", "");
    FAILS(mount("missing", "point", "ext4", 0, NULL), ENOENT);
    FAILS(mount("file", "point", "ext4", 0, NULL), ENOTBLK);
    FAILS(mount("/dev/null", "point", "ext4", 0, NULL), ENOTBLK);
    OK(mknod("absent", S_IFBLK | 0600, stat_of(device(0)).st_rdev + 200));
    FAILS(mount("absent", "point", "ext4", 0, NULL), ENXIO);
}

TEST(a_second_mount_shows_the_same_files) {
    OK(mkdir("/tmp/second", 0755));
    FAILS(mount(device(0), DATA, "ext4", 0, NULL), EBUSY);
    FAILS(mount(device(0), "/tmp/second", "ext4", MS_RDONLY, NULL), EBUSY);
    OK(mount(device(0), "/tmp/second", "ext4", 0, NULL));
    OK(close(make_file("/tmp/second/shared", "one volume")));
    STREQ(contents(DATA "/shared"), "one volume");
    OK(unlink(DATA "/shared"));
    FAILS(access("/tmp/second/shared", F_OK), ENOENT);
    OK(umount("/tmp/second"));
    OK(rmdir("/tmp/second"));
}

TEST(a_mounted_device_is_taken) {
    FAILS(open(device(0), O_RDONLY | O_EXCL), EBUSY);
    leave_volume();
    int fd = OK(open(device(0), O_RDONLY | O_EXCL));
    FAILS(mount(device(0), DATA, "ext4", 0, NULL), EBUSY);
    OK(close(fd));
    enter_volume(0, 0, NULL);
}

TEST(open_and_mapped_files_keep_it_mounted) {
    int fd = make_file("file", "mapped");
    OK(chdir("/"));
    FAILS(umount(DATA), EBUSY);
    char *page = OK(mmap(NULL, PAGE, READ_WRITE, MAP_SHARED, fd, 0));
    OK(close(fd));
    FAILS(umount(DATA), EBUSY);
    FAILS(mount(NULL, DATA, NULL, MS_REMOUNT | MS_RDONLY, NULL), EBUSY);
    OK(munmap(page, PAGE));
    OK(umount(DATA));
    enter_volume(0, 0, NULL);
}

TEST(a_detached_volume_lasts_until_its_last_file_closes) {
    const char *path = strdup(text("%s/file", get_current_dir_name()));
    int fd = make_file(path, "before");
    OK(chdir("/"));
    OK(umount2(DATA, MNT_DETACH));
    EQ(pwrite(fd, " and after", 10, 6), 10);
    OK(close(fd));
    OK(close(OK(open(device(0), O_RDONLY | O_EXCL))));
    enter_volume(0, 0, NULL);
    STREQ(contents(path), "before and after");
}

TEST(remounting_stops_and_resumes_writing) {
    int fd = make_file("file", "kept");
    FAILS(mount(NULL, DATA, NULL, MS_REMOUNT | MS_RDONLY, NULL), EBUSY);
    OK(close(fd));
    OK(close(make_file("removed", "")));
    fd = OK(open("removed", O_RDONLY));
    OK(unlink("removed"));
    FAILS(mount(NULL, DATA, NULL, MS_REMOUNT | MS_RDONLY, NULL), EBUSY);
    OK(close(fd));

    OK(mount(NULL, DATA, NULL, MS_REMOUNT | MS_RDONLY, NULL));
    CHECK(strstr(mount_options(), ",ro,") && volume_status().f_flags & ST_RDONLY);
    FAILS(open("file", O_WRONLY), EROFS);
    FAILS(mkdir("directory", 0755), EROFS);
    FAILS(chmod("file", 0600), EROFS);
    STREQ(contents("file"), "kept");
    OK(mount(NULL, DATA, NULL, MS_REMOUNT, NULL));
    OK(mkdir("directory", 0755));
    mount_again();
    CHECK(S_ISDIR(stat_of("directory").st_mode));
}

TEST(a_volume_mounted_for_reading_can_become_writable) {
    char *here = get_current_dir_name();
    leave_volume();
    enter_volume(0, MS_RDONLY, NULL);
    OK(chdir(here));
    FAILS(creat("file", 0644), EROFS);
    OK(mount(NULL, DATA, NULL, MS_REMOUNT, NULL));
    OK(close(make_file("file", "written")));
    mount_again();
    STREQ(contents("file"), "written");
}

TEST(options_are_kept_or_refused) {
    leave_volume();
    FAILS(mount(device(0), DATA, "ext4", 0, "no_such_option"), EINVAL);
    FAILS(mount(device(0), DATA, "ext4", 0, "commit=soon"), EINVAL);
    FAILS(mount(device(0), DATA, "ext2", 0, NULL), EINVAL);
    FAILS(mount(device(0), DATA, "ext3", 0, NULL), EINVAL);
    enter_volume(0, MS_NOATIME | MS_SYNCHRONOUS, "errors=remount-ro,data=ordered,commit=7,barrier");
    const char *shown[] = {",noatime,", ",sync,", ",errors=remount-ro,", ",commit=7,"};
    for (size_t i = 0; i < COUNT(shown); i++)
        CHECK(strstr(mount_options(), shown[i]));
    FAILS(mount(NULL, DATA, NULL, MS_REMOUNT, "no_such_option"), EINVAL);
    mount_again();
}
