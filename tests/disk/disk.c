#include "disk.h"
#include <limits.h>
#include <mntent.h>
#include <stdarg.h>
#include <sys/reboot.h>

const char *text(const char *format, ...) {
    static __thread char buffers[4][PATH_MAX];
    static __thread unsigned turn;
    char *buffer = buffers[turn++ % COUNT(buffers)];
    va_list list;
    va_start(list, format);
    vsnprintf(buffer, PATH_MAX, format, list);
    va_end(list);
    return buffer;
}

const char *device(int partition) {
    static char path[32];
    const char *disks[][2] = {{"nvme0n1", "p"}, {"vda", ""}, {"mmcblk0", "p"}, {"mmcblk1", "p"}};
    // Linux finds an SD card in the background.
    for (unsigned tries = 0; tries < 3000; tries++) {
        const char **disk = disks[tries % COUNT(disks)];
        snprintf(path, sizeof path, partition ? "/dev/%s%s%d" : "/dev/%s", disk[0], disk[1],
                 partition);
        if (access(path, F_OK) == 0)
            return path;
        if (tries >= COUNT(disks))
            usleep(10000);
    }
    FAIL("there is no disk with a partition %d", partition);
}

void enter_volume(int partition, unsigned long flags, const char *options) {
    CHECK(mkdir(DATA, 0755) == 0 || errno == EEXIST);
    OK(mount(device(partition), DATA, "ext4", flags, options));
    OK(chdir(DATA));
}

void leave_volume(void) {
    OK(chdir("/"));
    OK(umount(DATA));
}

void mount_again(void) {
    char here[PATH_MAX];
    CHECK(getcwd(here, sizeof here));
    leave_volume();
    enter_volume(0, 0, NULL);
    OK(chdir(here));
}

struct statfs volume_status(void) {
    struct statfs status;
    OK(statfs(DATA, &status));
    return status;
}

const char *mount_options(void) {
    FILE *mounts = setmntent("/proc/mounts", "r");
    const char *options = NULL;
    for (struct mntent *entry; (entry = getmntent(mounts));)
        if (!strcmp(entry->mnt_dir, DATA))
            options = text(",%s,", entry->mnt_opts);
    endmntent(mounts);
    CHECK(options);
    return options;
}

void power_off(void) {
    puts("switching off");
    OK(fflush(stdout));
    // The output needs time to leave the machine.
    usleep(500000);
    OK(reboot(RB_POWER_OFF));
    FAIL("the machine is still on");
}

enum { CHUNK = 64 * KIB };

static void make_pattern(unsigned char *bytes, long offset, long length, unsigned seed) {
    for (long i = 0; i < length; i++) {
        uint64_t at = offset + i;
        bytes[i] = at * 7 + (at >> 8) * 13 + (at >> 16) * 29 + (at >> 32) * 31 + seed;
    }
}

void write_pattern(int fd, long offset, long length, unsigned seed) {
    unsigned char bytes[CHUNK];
    for (long part; (part = length < CHUNK ? length : CHUNK); offset += part, length -= part) {
        make_pattern(bytes, offset, part, seed);
        EQ(pwrite(fd, bytes, part, offset), part);
    }
}

void check_pattern(int fd, long offset, long length, unsigned seed) {
    unsigned char wanted[CHUNK], found[CHUNK];
    for (long part; (part = length < CHUNK ? length : CHUNK); offset += part, length -= part) {
        make_pattern(wanted, offset, part, seed);
        EQ(pread(fd, found, part, offset), part);
        if (memcmp(found, wanted, part))
            FAIL("the %ld bytes from %ld are wrong", part, offset);
    }
}
