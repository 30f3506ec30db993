// Raw disks, past the page cache. $DISK names one of $SIZE bytes, in sectors of $SECTOR. The host fills
// its first and last $AREA with `word(offset, 0)`, and afterwards expects `word(offset, 1)` in the last.
#include "words.h"
#include <linux/fs.h>
#include <sys/ioctl.h>

#define AREA setting("AREA")
#define SHARE (AREA / THREADS)
enum { THREADS = 8 };

static long setting(const char *name) { return atol(getenv(name)); }
static int open_disk(int flags) { return OK(open(getenv("DISK"), flags | O_DIRECT)); }

static uint64_t *buffer(void) {
    return memset(map_anonymous(AREA / PAGE, MAP_PRIVATE), 0xee, AREA);
}

GUEST_TEST(size_and_sector_are_the_devices) {
    int disk = open_disk(O_RDONLY), sector, read_only;
    uint64_t size;
    OK(ioctl(disk, BLKGETSIZE64, &size));
    OK(ioctl(disk, BLKSSZGET, &sector));
    OK(ioctl(disk, BLKROGET, &read_only));
    EQ(size, setting("SIZE"));
    EQ(sector, setting("SECTOR"));
    EQ(read_only, setting("READ_ONLY"));
}

GUEST_TEST(reads_of_any_size_give_what_the_host_wrote) {
    int disk = open_disk(O_RDONLY);
    long sector = setting("SECTOR");
    uint64_t *words = buffer();
    expect(disk, words, 0, AREA, 0);
    for (long len = sector; len < AREA / 4; len = 2 * len + sector)
        expect(disk, words, len + 2 * sector, len, 0);
    EQ(pread(disk, words, 2 * sector, setting("SIZE") - sector), sector);
}

// Writes a share of the last area in pieces of many sizes, and reads each back.
static void *rewrite_share(void *number) {
    int disk = open_disk(O_RDWR);
    unsigned seed = (long)number;
    long sector = setting("SECTOR"), start = setting("SIZE") - AREA + seed * SHARE;
    uint64_t *words = (uint64_t *)map_anonymous(SHARE / PAGE, MAP_PRIVATE);
    for (long done = 0, len; done < SHARE; done += len) {
        len = sector + (rand_r(&seed) % (SHARE >> rand_r(&seed) % 9) & -sector);
        len = len < SHARE - done ? len : SHARE - done;
        store(disk, words, start + done, len, 1);
        expect(disk, words, done, len, 0);
        expect(disk, words, start + done, len, 1);
    }
    OK(fsync(disk));
    expect(disk, words, start, SHARE, 1);
    return NULL;
}

static void rewrite(void (*meanwhile)(void)) {
    pthread_t threads[THREADS];
    for (long n = 0; n < THREADS; n++)
        threads[n] = start_thread(rewrite_share, (void *)n);
    if (meanwhile)
        meanwhile();
    for (long n = 0; n < THREADS; n++)
        join(threads[n]);
}

GUEST_TEST(threads_write_and_read_at_once) {
    if (setting("READ_ONLY")) {
        FAILS(pwrite(open_disk(O_RDWR), buffer(), PAGE, 0), EPERM);
        return;
    }
    int disk = open_disk(O_RDWR);
    store(disk, buffer(), setting("SIZE") - AREA, AREA, 2);
    expect(disk, buffer(), setting("SIZE") - AREA, AREA, 2);
    rewrite(NULL);
}

// For a host that has several disks to go through.
PROGRAM(every_case_of_a_disk) {
    size_and_sector_are_the_devices();
    reads_of_any_size_give_what_the_host_wrote();
    threads_write_and_read_at_once();
}

// The container of tests/systems/brittle.toml faults when one of its character devices is opened.
static void break_container(void) {
    int disk = open_disk(O_RDONLY);
    uint64_t *words = buffer();
    for (int faults = 0; faults < 3; faults++) {
        FAILS(open(access("/dev/fb0", F_OK) ? "/dev/rtc0" : "/dev/fb0", O_RDONLY), EIO);
        expect(disk, words, 0, 16 * PAGE, 0);
    }
}

PROGRAM(rewrite_through_faults) {
    bool has_clock = !access("/dev/rtc0", F_OK);
    OK(clock_settime(CLOCK_REALTIME, &(struct timespec){.tv_sec = 1000000000}));
    rewrite(break_container);
    CHECK(!has_clock || time(NULL) < 1000001000);
}
