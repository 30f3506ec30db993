// Fixtures for the cases that need a disk.
//
// A TEST starts in an empty directory of the ext4 volume on /data, which it may unmount and mount
// again. A PROGRAM is a step of a case in xtask/src/test/disk, and starts with nothing mounted.
#pragma once
#include "../abi/support.h"
#include <sys/mount.h>
#include <sys/statfs.h>

#define DATA "/data"
#define KIB 1024L
#define MIB (1024 * KIB)
#define GIB (1024 * MIB)

// The path of a partition of the first disk, or for 0 of the disk, in a buffer that is reused.
const char *device(int partition);
// Mounts it on /data, and goes there.
void enter_volume(int partition, unsigned long flags, const char *options);
void leave_volume(void);
// Empties every cache by mounting /data afresh, and comes back to the same directory.
void mount_again(void);
struct statfs volume_status(void);
// The options of /data in /proc/mounts, between commas.
const char *mount_options(void);
__attribute__((noreturn)) void power_off(void);

// Writes and checks bytes that depend on `seed` and on their offset.
void write_pattern(int fd, long offset, long length, unsigned seed);
void check_pattern(int fd, long offset, long length, unsigned seed);
// Formats into one of a few buffers, which are used in turn.
__attribute__((format(printf, 1, 2))) const char *text(const char *format, ...);
