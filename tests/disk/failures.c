// Disks that are full, failing, damaged or switched off: see xtask/src/test/disk/failures.rs.
#include "disk.h"
#include <sys/statvfs.h>

// Writes until there is no space, and returns how much went in.
static long write_all_space(int fd) {
    static char chunk[48 * KIB] = {1};
    long total = 0;
    for (long written; (written = write(fd, chunk, sizeof chunk)) != -1;)
        total += written;
    EQ(errno, ENOSPC);
    return total;
}

static void run_out_of_blocks(void) {
    struct statfs empty = volume_status();
    OK(chmod(".", 0777));
    IN_CHILD(child) {
        become(USER);
        write_all_space(OK(creat("filler", 0644)));
    }
    EXITS(child, 0);
    int fd = OK(open("filler", O_WRONLY));
    OK(lseek(fd, 0, SEEK_END));
    // What is left is root's.
    CHECK(write_all_space(fd) >= (long)(empty.f_bfree - empty.f_bavail) * empty.f_bsize / 2);
    long size = stat_of("filler").st_size;
    CHECK(size > (long)empty.f_bavail * empty.f_bsize * 9 / 10);
    OK(fsync(fd));
    EQ(pwrite(fd, "overwritten", 11, 0), 11);
    OK(fsync(fd));
    int made = 0;
    while (mkdir(text("directory-%d", made), 0755) == 0)
        made++;
    EQ(errno, ENOSPC);
    FAILS(access(text("directory-%d", made), F_OK), ENOENT);
    while (made--)
        OK(rmdir(text("directory-%d", made)));
    OK(close(fd));

    // Freed blocks can be had at once, although no commit has been asked for.
    OK(unlink("filler"));
    fd = make_file("successor", "");
    write_pattern(fd, 0, size * 9 / 10, 1);
    OK(fsync(fd));
    check_pattern(fd, 0, size * 9 / 10, 1);
    OK(close(fd));
    OK(unlink("successor"));
}

static void run_out_of_inodes(void) {
    long left = volume_status().f_ffree;
    for (long i = 0; i < left; i++)
        OK(mknod(text("%ld", i), S_IFREG | 0644, 0));
    FAILS(creat("one-more", 0644), ENOSPC);
    OK(unlink("0"));
    OK(close(OK(creat("one-more", 0644))));
}

// The argument is the number of partitions.
PROGRAM(fill_volumes) {
    for (int partition = 1; partition <= atoi(arguments[0]); partition++) {
        enter_volume(partition, 0, NULL);
        run_out_of_blocks();
        run_out_of_inodes();
        leave_volume();
    }
}

PROGRAM(meet_bad_sectors) {
    char byte;
    enter_volume(0, 0, NULL);
    int fd = OK(open("unreadable", O_RDONLY));
    FAILS(read(fd, &byte, 1), EIO);
    char *page = OK(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, fd, 0));
    EQ(load_signal(page), SIGBUS);
    OK(munmap(page, PAGE));
    OK(close(fd));

    fd = OK(open("unwritable", O_RDWR));
    int other = OK(open("unwritable", O_RDWR | O_DSYNC));
    put(fd, "lost");
    FAILS(fsync(fd), EIO);
    // Each open file hears of a failure once.
    OK(fsync(fd));
    FAILS(fdatasync(other), EIO);
    FAILS(write(other, "lost", 4), EIO);
    OK(close(other));
    OK(close(fd));

    fd = make_file("sound", "the rest still works");
    OK(fsync(fd));
    OK(close(fd));
    leave_volume();
}

// Linux 6.12 stops reading a volume too, and gives EIO for everything.
static void check_stopped(void) {
    bool is_linux = !strcmp(arguments[0], "linux");
    CHECK(mkdir("directory", 0755) == -1 && (errno == EROFS || (is_linux && errno == EIO)));
    if (!is_linux) {
        CHECK(strstr(mount_options(), ",ro,") && volume_status().f_flags & ST_RDONLY);
        FAILS(mount(NULL, DATA, NULL, MS_REMOUNT, NULL), EROFS);
        int fd = OK(open("earlier", O_RDONLY));
        STREQ(take(fd), "earlier");
        OK(close(fd));
    }
}

// The argument names the kernel.
PROGRAM(lose_the_journal) {
    enter_volume(0, 0, "errors=remount-ro");
    int fd = make_file("doomed", "text");
    FAILS(fsync(fd), EIO);
    check_stopped();
    CHECK(fsync(fd) == -1 && (errno == EIO || errno == EROFS));
    OK(close(fd));
    leave_volume();
}

// Each argument stands for a partition: it is `refused` altogether, or is `readable` only.
PROGRAM(try_volumes) {
    OK(mkdir(DATA, 0755));
    for (int partition = 1; arguments[partition - 1]; partition++) {
        CHECK(mount(device(partition), DATA, "ext4", 0, NULL) == -1);
        if (!strcmp(arguments[partition - 1], "refused")) {
            CHECK(mount(device(partition), DATA, "ext4", MS_RDONLY, NULL) == -1);
            continue;
        }
        enter_volume(partition, MS_RDONLY, NULL);
        char found[16] = "";
        int fd = OK(open("earlier", O_RDONLY));
        OK(read(fd, found, sizeof found - 1));
        STREQ(found, "earlier");
        OK(close(fd));
        CHECK(mount(NULL, DATA, NULL, MS_REMOUNT, NULL) == -1);
        FAILS(creat("file", 0644), EROFS);
        leave_volume();
    }
}

// On each partition, something on the way to the first byte of `folder/victim` is damaged.
// The arguments are the kernel's name and the number of partitions.
PROGRAM(meet_damage) {
    for (int partition = 1; partition <= atoi(arguments[1]); partition++) {
        enter_volume(partition, 0, "errors=remount-ro");
        int fd = open("folder/victim", O_RDONLY);
        CHECK(fd == -1 || read(fd, &(char){0}, 1) == -1);
        if (errno != EUCLEAN && errno != EBADMSG && errno != EIO)
            FAIL("partition %d gave %s", partition, strerrorname_np(errno));
        close(fd);
        check_stopped();
        leave_volume();
    }
}

PROGRAM(sync_and_power_off) {
    enter_volume(0, 0, NULL);
    OK(mkdir("folder", 0755));
    write_pattern(make_file("folder/file", ""), 0, 3 * MIB + 1, 1);
    write_pattern(make_file("orphan", ""), 0, MIB, 2);
    OK(unlink("orphan"));
    write_pattern(OK(open(".", O_TMPFILE | O_RDWR, 0)), 0, MIB, 3);
    sync();
    power_off();
}

// Leaves a name and a time to the periodic commit.
PROGRAM(wait_and_power_off) {
    enter_volume(0, 0, "commit=1");
    int fd = OK(open("folder/file", O_RDWR));
    check_pattern(fd, 0, 3 * MIB + 1, 1);
    OK(futimens(fd, (struct timespec[]){{1, 0}, {1, 0}}));
    sync();
    write_pattern(fd, 0, 1, 1);
    OK(mkdir("unsynced", 0755));
    sleep(6);
    power_off();
}

PROGRAM(find_what_was_committed) {
    enter_volume(0, 0, NULL);
    CHECK(S_ISDIR(stat_of("unsynced").st_mode));
    CHECK(stat_of("folder/file").st_mtime > 1);
    // Eleven inodes come with the volume, and the orphans' have been freed.
    EQ(volume_status().f_files - volume_status().f_ffree, 11 + 3);
    leave_volume();
}
