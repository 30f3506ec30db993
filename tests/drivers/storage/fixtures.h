// Fixtures for the cases on containers' disks and lives. Their hosts are in xtask/src/test/drivers.
#pragma once
#include "../../disk/disk.h"
#include "../linux/testbed.h"
#include <sys/ioctl.h>

#define SECOND (1000 * MILLISECOND)

// Looks again and again. Only a failure waits long.
#define EVENTUALLY(condition)                                                                      \
    for (long end_ = now(CLOCK_MONOTONIC) + 60 * SECOND; !(condition); usleep(2000))               \
        if (now(CLOCK_MONOTONIC) > end_)                                                           \
    FAIL("%s stays false", #condition)

bool is_in_state(const char *service, const char *state);
long starts_of(const char *service);
void kill_service(const char *service);
// Waits until a service is running after so many starts.
void await_start(const char *service, long starts);
void restart_service(const char *service);

// Of the nth container.
int open_testbed(int nth, int flags);

// A disk whose first and last `area` the host has filled with `word(offset, seed)`.
struct disk {
    long size, area, seed;
    char path[32];
};
// Waits for the one that `SIZE:AREA:SEED` describes. With no area, any of that size will do.
struct disk find_disk(const char *description);
// Past the page cache.
int open_raw(const struct disk *disk);
void store_words(int fd, long offset, long len, long round);
void expect_words(int fd, long offset, long len, long round);

// Does one thing to the service `twin`, or to its first controller, which has `disk`.
void disturb_twin(const char *how, const struct disk *disk, int round);

// Puts the calling thread on the first core, under SCHED_FIFO or, for 0, SCHED_OTHER.
void run_on_first_core(int priority);
// A process that spins there until it is given to `end_process`.
pid_t start_hog(int priority);
void end_process(pid_t pid);
