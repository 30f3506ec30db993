// Block devices as files: see xtask/src/test/disk/pages.rs.
#include "disk.h"
#include <linux/fs.h>
#include <linux/hdreg.h>
#include <sys/ioctl.h>
#include <sys/sysmacros.h>

// Each partition's, of which there are at least five.
#define SIZE (12 * MIB)

static char aligned[2 * PAGE] __attribute__((aligned(PAGE)));

static const char *in_sysfs(int partition, const char *name) {
    dev_t number = stat_of(device(partition)).st_rdev;
    return contents(text("/sys/dev/block/%u:%u/%s", major(number), minor(number), name));
}

static long start_of(int fd) {
    struct hd_geometry geometry;
    OK(ioctl(fd, HDIO_GETGEO, &geometry));
    return geometry.start * 512;
}

static void describe(int fd) {
    uint64_t bytes, sectors;
    int sector, read_only;
    OK(ioctl(fd, BLKGETSIZE64, &bytes));
    OK(ioctl(fd, BLKGETSIZE, &sectors));
    OK(ioctl(fd, BLKSSZGET, &sector));
    OK(ioctl(fd, BLKROGET, &read_only));
    CHECK(bytes == SIZE && sectors == SIZE / 512 && sector == 512 && !read_only);
    CHECK(S_ISBLK(stat_of(device(1)).st_mode) && stat_of(device(1)).st_size == 0);
    STREQ(in_sysfs(1, "size"), text("%ld\n", SIZE / 512));
    STREQ(in_sysfs(1, "start"), text("%ld\n", start_of(fd) / 512));
    STREQ(in_sysfs(0, "queue/logical_block_size"), "512\n");
    CHECK(strstr(contents("/proc/partitions"), text(" %ld %s\n", SIZE / KIB, device(1) + 5)));
}

static void transfer(int fd, int whole) {
    EQ(lseek(fd, -2, SEEK_END), SIZE - 2);
    EQ(write(fd, "end", 3), 2);
    FAILS(write(fd, "d", 1), ENOSPC);
    EQ(read(fd, aligned, 1), 0);
    FAILS(lseek(fd, 1, SEEK_END), EINVAL);
    FAILS(ftruncate(fd, 0), EINVAL);
    write_pattern(fd, 100, 3 * MIB, 1);
    char *mapping = OK(mmap(NULL, SIZE, READ_WRITE, MAP_SHARED, fd, 0));
    strcpy(mapping + 4 * MIB, "mapped");
    OK(fsync(fd));
    EQ(pread(whole, aligned, 512, start_of(fd) + 4 * MIB), 512);
    STREQ(aligned, "mapped");
    OK(ioctl(fd, BLKZEROOUT, (uint64_t[]){4 * MIB, 512}));
    EQ(mapping[4 * MIB], 0);
    FAILS(ioctl(fd, BLKZEROOUT, (uint64_t[]){SIZE, 512}), EINVAL);
    OK(munmap(mapping, SIZE));
    OK(ioctl(fd, BLKFLSBUF));
    check_pattern(fd, 100, 3 * MIB, 1);
    OK(ioctl(fd, BLKROSET, &(int){1}));
    FAILS(pwrite(fd, "x", 1, 0), EPERM);
    OK(ioctl(fd, BLKROSET, &(int){0}));
}

static void exclude(int whole) {
    enter_volume(2, 0, NULL);
    FAILS(open(device(2), O_RDONLY | O_EXCL), EBUSY);
    FAILS(open(device(0), O_RDONLY | O_EXCL), EBUSY);
    FAILS(ioctl(whole, BLKRRPART), EBUSY);
    leave_volume();
    int claim = OK(open(device(2), O_RDONLY | O_EXCL));
    FAILS(mount(device(2), DATA, "ext4", 0, NULL), EBUSY);
    OK(close(claim));
}

// Without its first sector's signature a disk has no partitions.
static void read_table_again(int whole) {
    const char *last = text("%s", device(5));
    EQ(pread(whole, aligned, 512, 0), 512);
    for (int round = 0; round < 2; round++) {
        aligned[510] ^= 1;
        EQ(pwrite(whole, aligned, 512, 0), 512);
        OK(ioctl(whole, BLKRRPART));
        EQ(access(last, F_OK), round ? 0 : -1);
    }
    IN_CHILD(child) {
        become(USER);
        FAILS(ioctl(whole, BLKRRPART), EACCES);
    }
    EXITS(child, 0);
}

// It overwrites the first partition.
PROGRAM(use_devices) {
    int fd = OK(open(device(1), O_RDWR)), whole = OK(open(device(0), O_RDWR | O_DIRECT));
    describe(fd);
    transfer(fd, whole);
    OK(close(fd));
    exclude(whole);
    read_table_again(whole);
}
