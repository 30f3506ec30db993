// The page cache of files on disks: mappings, direct transfers, advice and write-back.
#include "disk.h"

static char aligned[256 * KIB] __attribute__((aligned(PAGE)));

static void forget(int fd) {
    OK(fsync(fd));
    EQ(posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED), 0);
}

// A file with pattern 1, none of which is in memory.
static int stored_file(long size) {
    int fd = make_file("file", "");
    write_pattern(fd, 0, size, 1);
    forget(fd);
    return fd;
}

static char *map_file(int fd, long size, int sharing) {
    return OK(mmap(NULL, size, READ_WRITE, sharing, fd, 0));
}

static long resident_pages(int fd, long size) {
    unsigned char flags[size / PAGE];
    char *mapping = OK(mmap(NULL, size, PROT_READ, MAP_SHARED, fd, 0));
    OK(mincore(mapping, size, flags));
    OK(munmap(mapping, size));
    long count = 0;
    for (long i = 0; i < size / PAGE; i++)
        count += flags[i] & 1;
    return count;
}

static bool all_are(const char *bytes, long length, char value) {
    return bytes[0] == value && !memcmp(bytes, bytes + 1, length - 1);
}

// Mounts afresh, so that only what is on the disk is left.
static int reopen(int fd) {
    OK(close(fd));
    mount_again();
    return OK(open("file", O_RDWR));
}

TEST(stores_reach_the_disk_after_each_cleaning) {
    int fd = make_file("file", "");
    OK(ftruncate(fd, 40 * PAGE));
    char *mapping = map_file(fd, 40 * PAGE, MAP_SHARED);
    mapping[17 * PAGE] = 1;
    EQ(stat_of("file").st_blocks, PAGE / 512);
    OK(msync(mapping, 40 * PAGE, MS_SYNC));
    mapping[17 * PAGE + 1] = 2;
    OK(fsync(fd));
    IN_CHILD(child) {
        mapping[17 * PAGE + 2] = 3;
    }
    EXITS(child, 0);
    sync();
    struct pipe pipe = make_pipe();
    put(pipe.write, "\4");
    EQ(read(pipe.read, mapping + 17 * PAGE + 3, 1), 1);
    OK(munmap(mapping, 40 * PAGE));
    EQ(pread(reopen(fd), aligned, 5, 17 * PAGE), 5);
    STREQ(aligned, "\1\2\3\4");
}

TEST(a_store_changes_the_time_of_modification) {
    int fd = stored_file(PAGE);
    char *mapping = map_file(fd, PAGE, MAP_SHARED);
    OK(futimens(fd, (struct timespec[]){{1000, 0}, {1000, 0}}));
    mapping[0] = 1;
    CHECK(stat_of("file").st_mtime > 1000);
}

TEST(a_file_can_be_copied_onto_itself_through_a_mapping_that_is_not_read_yet) {
    int fd = stored_file(MIB);
    char *mapping = map_file(fd, MIB, MAP_SHARED);
    EQ(pwrite(fd, mapping + 100, 300 * KIB, 512 * KIB + 100), 300 * KIB);
    OK(munmap(mapping, MIB));
    forget(fd);
    mapping = map_file(fd, MIB, MAP_SHARED);
    EQ(pread(fd, mapping + 100, 300 * KIB, 512 * KIB + 100), 300 * KIB);
    check_pattern(fd, 0, 512 * KIB + 100, 1);
    check_pattern(fd, 812 * KIB + 100, 212 * KIB - 100, 1);
}

TEST(what_lay_past_the_end_never_shows) {
    int fd = stored_file(3 * PAGE);
    OK(ftruncate(fd, PAGE + 100));
    char *mapping = map_file(fd, 3 * PAGE, MAP_SHARED);
    EQ(load_signal(mapping + 2 * PAGE), SIGBUS);
    mapping[PAGE + 200] = 1;
    OK(munmap(mapping, 3 * PAGE));
    OK(fsync(fd));
    EQ(pwrite(fd, "x", 1, 3 * PAGE), 1);
    fd = reopen(fd);
    check_pattern(fd, 0, PAGE + 100, 1);
    EQ(pread(fd, aligned, 2 * PAGE - 100, PAGE + 100), 2 * PAGE - 100);
    CHECK(all_are(aligned, 2 * PAGE - 100, 0));
}

TEST(holes_show_before_and_after_write_back) {
    int fd = make_file("file", "");
    EQ(pwrite(fd, "x", 1, 100 * PAGE + 5), 1);
    OK(ftruncate(fd, 300 * PAGE));
    for (int round = 0; round < 2; round++, forget(fd)) {
        EQ(lseek(fd, 0, SEEK_DATA), 100 * PAGE);
        EQ(lseek(fd, 100 * PAGE, SEEK_HOLE), 101 * PAGE);
        FAILS(lseek(fd, 101 * PAGE, SEEK_DATA), ENXIO);
    }
}

TEST(direct_transfers_agree_with_the_cache) {
    int cached = stored_file(64 * KIB), direct = OK(open("file", O_RDWR | O_DIRECT));
    const volatile char *mapping = map_file(cached, 64 * KIB, MAP_SHARED);
    EQ(pwrite(cached, "dirty", 6, 512), 6);
    EQ(pread(direct, aligned, 512, 512), 512);
    STREQ(aligned, "dirty");
    EQ(mapping[512], 'd');
    memset(aligned, 'n', sizeof aligned);
    EQ(pwrite(direct, aligned, 512, 512), 512);
    EQ(mapping[512], 'n');
    check_pattern(cached, 1024, 63 * KIB, 1);

    // Into a hole past the end, in whole blocks and in part of one.
    EQ(pwrite(direct, aligned, 128 * KIB, 128 * KIB), 128 * KIB);
    EQ(pwrite(direct, aligned, 512, 100 * KIB + 512), 512);
    char *untouched = map_anonymous(64, MAP_PRIVATE);
    EQ(pread(direct, untouched, 256 * KIB, 64 * KIB), 192 * KIB);
    CHECK(all_are(untouched, 36 * KIB + 512, 0) && all_are(untouched + 37 * KIB, 27 * KIB, 0));
    CHECK(all_are(untouched + 36 * KIB + 512, 512, 'n'));
    CHECK(all_are(untouched + 64 * KIB, 128 * KIB, 'n'));

    FAILS(pread(direct, aligned, 512, 100), EINVAL);
    FAILS(pwrite(direct, aligned, 100, 0), EINVAL);
    FAILS(pread(direct, unmapped_page(), 512, 0), EFAULT);
    FAILS(pwrite(direct, unmapped_page(), PAGE, 80 * KIB), EFAULT);
    EQ(pread(cached, aligned, PAGE, 80 * KIB), PAGE);
    CHECK(all_are(aligned, PAGE, 0));
    OK(ftruncate(cached, 1000));
    EQ(pread(direct, aligned, PAGE, 512), 488);
}

TEST(advice_decides_what_is_in_memory) {
    int fd = stored_file(MIB);
    EQ(resident_pages(fd, MIB), 0);
    EQ(posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM), 0);
    EQ(pread(fd, aligned, 1, 0), 1);
    EQ(resident_pages(fd, MIB), 1);
    forget(fd);
    EQ(posix_fadvise(fd, 0, 0, POSIX_FADV_NORMAL), 0);
    EQ(pread(fd, aligned, 1, 0), 1);
    // Linux may still be reading.
    while (resident_pages(fd, MIB) < 4)
        usleep(1000);
    OK(readahead(fd, 512 * KIB, 32 * PAGE));
    while (resident_pages(fd, MIB) < 36)
        usleep(1000);
    CHECK(resident_pages(fd, MIB) < 64);
}

TEST(dropping_caches_spares_locked_pages_and_private_copies) {
    int fd = stored_file(MIB);
    char *locked = map_file(fd, PAGE, MAP_SHARED), *copy = map_file(fd, MIB, MAP_PRIVATE);
    OK(mlock(locked, PAGE));
    memset(copy + 512 * KIB, 'p', PAGE);
    check_pattern(fd, 0, MIB, 1);
    OK(write_setting("/proc/sys/vm/drop_caches", "1"));
    FAILS(write_setting("/proc/sys/vm/drop_caches", "5"), EINVAL);
    long left = resident_pages(fd, MIB);
    CHECK(left >= 1 && left <= 16);
    CHECK(all_are(copy + 512 * KIB, PAGE, 'p'));
    check_pattern(fd, 0, MIB, 1);
}

TEST(meminfo_follows_pages_from_dirty_to_clean_to_gone) {
    sync();
    long cached = field("/proc/meminfo", "\nCached:"), shared = field("/proc/meminfo", "Shmem:");
    int fd = make_file("file", "");
    write_pattern(fd, 0, 16 * MIB, 1);
    OK(sync_file_range(fd, 0, 8 * MIB, SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER));
    CHECK(field("/proc/meminfo", "Dirty:") < 10 * KIB);
    write_pattern(fd, 0, 4 * MIB, 2);
    CHECK(field("/proc/meminfo", "Dirty:") + field("/proc/meminfo", "Writeback:") > 0);
    CHECK(field("/proc/meminfo", "\nCached:") > cached + 14 * KIB);
    CHECK(field("/proc/meminfo", "Shmem:") < shared + 2 * KIB);
    forget(fd);
    CHECK(field("/proc/meminfo", "Dirty:") < 2 * KIB);
    CHECK(field("/proc/meminfo", "\nCached:") < cached + 2 * KIB);
}

#define GROUP "/sys/fs/cgroup/cache"

TEST(a_full_control_group_gives_up_its_own_pages_and_loses_no_process) {
    int outsiders = stored_file(MIB);
    check_pattern(outsiders, 0, MIB, 1);
    OK(write_setting("/sys/fs/cgroup/cgroup.subtree_control", "+memory"));
    OK(mkdir(GROUP, 0755));
    OK(write_setting(GROUP "/memory.max", "3M"));
    IN_CHILD (member) {
        OK(write_setting(GROUP "/cgroup.procs", "0"));
        int own = make_file("own", "");
        write_pattern(own, 0, 5 * MIB, 2);
        check_pattern(own, 0, 5 * MIB, 2);
        CHECK(field(GROUP "/memory.stat", "file ") > MIB);
        memset(map_anonymous(2 * MIB / PAGE, MAP_PRIVATE), 1, 2 * MIB);
        const volatile char *mapping = map_file(own, 5 * MIB, MAP_SHARED);
        for (long at = 0; at < 5 * MIB; at += PAGE)
            (void)mapping[at];
    }
    EXITS(member, 0);
    CHECK(field(GROUP "/memory.events", "max") > 0);
    CHECK(field(GROUP "/memory.peak", "") < 4 * MIB);
    EQ(resident_pages(outsiders, MIB), MIB / PAGE);
    OK(rmdir(GROUP));
}
