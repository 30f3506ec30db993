// Work on disks. No request may fail, and what `fsync` has confirmed must be read back from the disk.
#include "faults.h"

enum { FILES = 4, PIECE = 2 * PAGE };

static struct disk *disk;
static int raw;

static long size_of(long n) { return 1 + n * 7919 % (3 * PAGE); }

static void mount_disk(const char *, struct disk *chosen) {
    mkdir(DATA, 0755);
    OK(mount((disk = chosen)->path, DATA, "ext4", 0, NULL));
}

static void read_back(long n) {
    int fd = OK(open(text(DATA "/%ld", n % FILES), O_RDONLY));
    EQ(posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED), 0);
    EQ(lseek(fd, 0, SEEK_END), size_of(n));
    check_pattern(fd, 0, size_of(n), n);
    OK(close(fd));
}

static bool replace_file(long n) {
    if (n >= FILES)
        read_back(n - FILES);
    int fd = make_file(text(DATA "/%ld", n % FILES), "");
    write_pattern(fd, 0, size_of(n), n);
    OK(fsync(fd));
    OK(close(fd));
    return true;
}

static void unmount_disk(long) { OK(umount(DATA)); }

const struct work files_work = {"files", mount_disk, replace_file, unmount_disk};

static void open_disk(const char *, struct disk *chosen) { raw = open_raw(disk = chosen); }

// Each pass over the last area finds what the one before wrote.
static bool replace_piece(long n) {
    long round = disk->seed + n * PIECE / disk->area;
    long offset = disk->size - disk->area + n * PIECE % disk->area;
    expect_words(raw, offset, PIECE, round);
    store_words(raw, offset, PIECE, round + 1);
    OK(fsync(raw));
    return true;
}

static void close_disk(long) { OK(close(raw)); }

const struct work sectors_work = {"sectors", open_disk, replace_piece, close_disk};
