// What an inode keeps on a disk, and how long it keeps its space.
#include "disk.h"
#include <linux/fs.h>
#include <sys/file.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>

static bool same_time(struct timespec a, struct timespec b) {
    return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

static long free_blocks(void) {
    sync();
    return volume_status().f_bfree;
}

TEST(attributes_outlast_the_mount) {
    int fd = make_file("file", "text"), flags;
    struct timespec times[] = {{-86400, 1}, {5000000000, 999999999}};
    OK(fchown(fd, 100000, 200000));
    OK(fchmod(fd, 04751));
    OK(fsetxattr(fd, "user.colour", "blue", 4, 0));
    OK(ioctl(fd, FS_IOC_GETFLAGS, &flags));
    OK(ioctl(fd, FS_IOC_SETFLAGS, &(int){flags | FS_NODUMP_FL}));
    OK(futimens(fd, times));
    OK(close(fd));
    struct stat before = stat_of("file");
    mount_again();

    struct stat after = stat_of("file");
    CHECK(after.st_uid == 100000 && after.st_gid == 200000 && after.st_mode == (S_IFREG | 04751));
    CHECK(same_time(after.st_atim, times[0]) && same_time(after.st_mtim, times[1]));
    CHECK(same_time(after.st_ctim, before.st_ctim));
    CHECK(after.st_ino == before.st_ino && after.st_blocks == 8 && before.st_blocks == 8);
    char value[8] = "";
    EQ(getxattr("file", "user.colour", value, sizeof value), 4);
    STREQ(value, "blue");
    OK(ioctl(OK(open("file", O_RDONLY)), FS_IOC_GETFLAGS, &flags));
    EQ(flags, FS_EXTENT_FL | FS_NODUMP_FL);
}

TEST(times_of_reads_and_writes_outlast_the_mount) {
    OK(close(make_file("file", "text")));
    OK(utimensat(AT_FDCWD, "file", (struct timespec[]){{1, 0}, {2, 0}}, 0));
    mount_again();
    int fd = OK(open("file", O_RDWR));
    STREQ(take(fd), "text");
    EQ(pwrite(fd, "n", 1, 0), 1);
    OK(close(fd));
    struct stat before = stat_of("file");
    CHECK(before.st_atime > 2 && before.st_mtime > 2);
    mount_again();
    CHECK(same_time(stat_of("file").st_atim, before.st_atim));
    CHECK(same_time(stat_of("file").st_mtim, before.st_mtim));
}

TEST(a_write_takes_set_id_bits_off_the_disk) {
    int fd = make_file("file", "text");
    OK(fchmod(fd, 06777));
    OK(close(fd));
    IN_CHILD(child) {
        become(USER);
        put(OK(open("file", O_WRONLY)), "n");
    }
    EXITS(child, 0);
    mount_again();
    EQ(stat_of("file").st_mode, S_IFREG | 0777);
}

TEST(special_files_work_after_a_new_mount) {
    OK(mkfifo("fifo", 0644));
    OK(mknod("zero", S_IFCHR | 0644, makedev(1, 5)));
    OK(mknod("large", S_IFBLK | 0644, makedev(3000, 70000)));
    OK(mknod("socket", S_IFSOCK | 0644, 0));
    mount_again();
    EQ(stat_of("large").st_rdev, makedev(3000, 70000));
    CHECK(S_ISSOCK(stat_of("socket").st_mode));
    char byte = 1;
    EQ(read(OK(open("zero", O_RDONLY)), &byte, 1), 1);
    EQ(byte, 0);
    int reader = OK(open("fifo", O_RDONLY | O_NONBLOCK));
    put(OK(open("fifo", O_WRONLY)), "through");
    STREQ(take(reader), "through");
}

TEST(a_removed_file_keeps_its_space_while_it_is_open_or_mapped) {
    long empty = free_blocks(), inodes = volume_status().f_ffree;
    int fd = make_file("file", "");
    write_pattern(fd, 0, MIB, 1);
    OK(unlink("file"));
    write_pattern(fd, MIB, MIB, 1);
    OK(fsync(fd));
    check_pattern(fd, 0, 2 * MIB, 1);
    unsigned char *bytes = OK(mmap(NULL, 2 * MIB, PROT_READ, MAP_SHARED, fd, 0));
    OK(close(fd));
    EQ(free_blocks(), empty - 2 * MIB / PAGE);
    EQ(bytes[1], 8);
    OK(munmap(bytes, 2 * MIB));
    EQ(free_blocks(), empty);
    EQ(volume_status().f_ffree, inodes);
}

TEST(a_temporary_file_stays_only_if_it_is_linked) {
    long inodes = volume_status().f_ffree;
    int kept = OK(open(".", O_TMPFILE | O_RDWR, 0644)), lost = OK(open(".", O_TMPFILE | O_RDWR, 0));
    put(kept, "kept");
    put(lost, "lost");
    OK(linkat(kept, "", AT_FDCWD, "name", AT_EMPTY_PATH));
    OK(close(kept));
    OK(close(lost));
    mount_again();
    STREQ(contents("name"), "kept");
    EQ(volume_status().f_ffree, inodes - 1);
}

TEST(renames_and_exchanges_outlast_the_mount) {
    const char *directories[] = {"a", "a/inner", "b", "b/empty"};
    for (size_t i = 0; i < COUNT(directories); i++)
        OK(mkdir(directories[i], 0755));
    OK(close(make_file("a/inner/file", "inner")));
    OK(close(make_file("b/file", "outer")));
    FAILS(rename("b/empty", "a/inner"), ENOTEMPTY);
    OK(rename("a/inner", "b/empty"));
    OK(renameat2(AT_FDCWD, "b/file", AT_FDCWD, "a", RENAME_EXCHANGE));
    for (int round = 0; round < 2; round++) {
        CHECK(S_ISREG(stat_of("a").st_mode) && S_ISREG(stat_of("b/empty/file").st_mode));
        EQ(stat_of(".").st_nlink, 3);
        EQ(stat_of("b").st_nlink, 4);
        EQ(stat_of("b/file").st_nlink, 2);
        EQ(stat_of("b/file/..").st_ino, stat_of("b").st_ino);
        FAILS(access("b/file/inner", F_OK), ENOENT);
        mount_again();
    }
}

// It makes far more names than fs caches on a small machine. The host runs it there.
PROGRAM(evict_names) {
    enter_volume(0, 0, NULL);
    OK(mkdir("watched", 0755));
    OK(close(make_file("idle", "dirty")));
    int fd = make_file("watched/file", "first"), events = OK(inotify_init1(IN_NONBLOCK));
    OK(flock(fd, LOCK_EX));
    for (int i = 0; i < 20000; i++)
        FAILS(access(text("missing-%d", i), F_OK), ENOENT);
    OK(inotify_add_watch(events, "watched", IN_MODIFY));
    EQ(pwrite(fd, "F", 1, 0), 1);
    STREQ(take(events) + sizeof(struct inotify_event), "file");
    FAILS(flock(OK(open("watched/file", O_RDONLY)), LOCK_EX | LOCK_NB), EWOULDBLOCK);
    STREQ(contents("watched/file"), "First");
    STREQ(contents("idle"), "dirty");
    OK(close_range(3, 99, 0));
    leave_volume();
}

enum { WORKERS = 4, ROUNDS = 25 };

static void *commit_often(void *argument) {
    long id = (long)argument;
    for (int round = 0; round < ROUNDS; round++) {
        int flags = O_CREAT | O_EXCL | O_WRONLY | (int[]){0, O_SYNC, O_DSYNC}[round % 3];
        int fd = OK(open(text("new-%ld", id), flags, 0644)), here = OK(open(".", O_RDONLY));
        write_pattern(fd, 0, 9000, id + round);
        OK(round % 2 ? fsync(fd) : fdatasync(fd));
        OK(rename(text("new-%ld", id), text("file-%ld", id)));
        OK(round % 5 ? fsync(here) : syncfs(here));
        OK(close(fd));
        OK(close(here));
    }
    return NULL;
}

TEST(threads_commit_at_once) {
    pthread_t threads[WORKERS];
    for (long id = 0; id < WORKERS; id++)
        threads[id] = start_thread(commit_often, (void *)id);
    for (int id = 0; id < WORKERS; id++)
        join(threads[id]);
    mount_again();
    for (int id = 0; id < WORKERS; id++)
        check_pattern(OK(open(text("file-%d", id), O_RDONLY)), 0, 9000, id + ROUNDS - 1);
}

static void *shuffle_names(void *argument) {
    unsigned seed = (long)argument;
    for (int round = 0; round < 600; round++) {
        const char *a = text("%d/%d", rand_r(&seed) % 2, rand_r(&seed) % 6);
        const char *b = text("%d/%d", rand_r(&seed) % 2, rand_r(&seed) % 6);
        int result, fd;
        switch (rand_r(&seed) % 6) {
        case 0: result = rename(a, b); break;
        case 1: result = link(a, b); break;
        case 2: result = remove(a); break;
        case 3: result = mkdir(a, 0755); break;
        case 4: result = truncate(a, rand_r(&seed) % 9000); break;
        default:
            if ((result = fd = open(a, O_CREAT | O_WRONLY, 0644)) != -1) {
                write_pattern(fd, rand_r(&seed) % 9000, 5000, 0);
                OK(round % 16 ? 0 : fsync(fd));
                OK(close(fd));
            }
        }
        int e = errno;
        if (result == -1 && e != ENOENT && e != EEXIST && e != EISDIR && e != ENOTDIR && e != EPERM)
            FAIL("round %d: %s", round, strerrorname_np(e));
    }
    return NULL;
}

TEST(racing_changes_leave_the_disk_as_the_cache_shows_it) {
    pthread_t threads[WORKERS];
    OK(mkdir("0", 0755));
    OK(mkdir("1", 0755));
    for (long id = 0; id < WORKERS; id++)
        threads[id] = start_thread(shuffle_names, (void *)id);
    for (int id = 0; id < WORKERS; id++)
        join(threads[id]);
    struct stat seen[2][12] = {0};
    for (int round = 0; round < 2; round++, mount_again())
        for (int i = 0; i < 12; i++)
            CHECK(stat(text("%d/%d", i / 6, i % 6), &seen[round][i]) == 0 || errno == ENOENT);
    for (int i = 0; i < 12; i++) {
        struct stat *cached = &seen[0][i], *stored = &seen[1][i];
        EQ(stored->st_ino, cached->st_ino);
        EQ(stored->st_nlink, cached->st_nlink);
        EQ(stored->st_size, cached->st_size);
        CHECK(same_time(stored->st_ctim, cached->st_ctim));
    }
}
