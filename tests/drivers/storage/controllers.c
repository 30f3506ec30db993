// The steps of xtask/src/test/drivers/disks.rs. The first argument of most describes a disk.
#include "fixtures.h"

PROGRAM(name_disk) { puts(find_disk(arguments[0]).path); }

PROGRAM(name_drivers) {
    struct testbed_list list = {.disk_bytes = find_disk(arguments[0]).size};
    OK(ioctl(open_testbed(0, 0), TESTBED_DRIVERS, &list));
    puts(list.text);
}

// The argument is the container's number.
PROGRAM(name_functions) {
    struct testbed_list list;
    OK(ioctl(open_testbed(atoi(arguments[0]), 0), TESTBED_FUNCTIONS, &list));
    puts(list.text);
}

PROGRAM(write_and_flush) {
    struct disk disk = find_disk(arguments[0]);
    int fd = open_raw(&disk);
    store_words(fd, disk.area, PAGE, 7);
    OK(fsync(fd));
}

// The host makes the sector in the middle fail.
PROGRAM(meet_a_bad_sector) {
    struct disk disk = find_disk(arguments[0]);
    int fd = open_raw(&disk);
    char *pages = map_anonymous(64, MAP_PRIVATE);
    // Linux passes on NVMe's word that the medium is at fault.
    CHECK(pread(fd, pages, PAGE, disk.size / 2) == -1 && (errno == EIO || errno == ENODATA));
    EQ(pwrite(fd, pages, 64 * PAGE, disk.size / 2 - 32 * PAGE), -1);
    CHECK(errno == EIO || errno == ENODATA);
    store_words(fd, disk.size / 2 + MIB, 4 * PAGE, 7);
    expect_words(fd, disk.size / 2 + MIB, 4 * PAGE, 7);
    expect_words(fd, 0, 16 * PAGE, disk.seed);
}

// The argument is a node, which the shell has had open since before the disk was pulled out.
PROGRAM(await_return) {
    struct testbed_list list = {.disk_bytes = OK(lseek(STDIN_FILENO, 0, SEEK_END))};
    int testbed = open_testbed(0, 0), fd = OK(open(arguments[0], O_RDWR | O_DIRECT));
    char *page = map_anonymous(1, MAP_PRIVATE);
    EVENTUALLY(ioctl(testbed, TESTBED_DRIVERS, &list) == 0);
    for (int tries = 0; tries < 100; tries++, usleep(10000))
        FAILS(pwrite(fd, page, PAGE, 0), EIO);
}

// The argument is a node. A read may have been on its way while the disk was pulled out.
PROGRAM(await_removal) {
    int fd = OK(open(arguments[0], O_RDWR | O_DIRECT));
    char *page = map_anonymous(1, MAP_PRIVATE);
    EVENTUALLY(pread(fd, page, PAGE, 0) == -1);
    FAILS(pread(fd, page, PAGE, 0), EIO);
    FAILS(pwrite(fd, page, PAGE, 0), EIO);
}
