// Preloaded, it makes LMbench see time pass FACTOR times as fast. Some of its programs time for seconds whatever they
// are told, which is minutes under emulation. The kernel's own clock and ticks are left alone.
#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/time.h>
#include <time.h>

#define FACTOR 64

int gettimeofday(struct timeval *restrict into, void *restrict zone) {
    struct timespec now;
    (void)zone;
    if (clock_gettime(CLOCK_MONOTONIC, &now) != 0)
        abort();
    long long micros = (now.tv_sec * 1000000000LL + now.tv_nsec) * FACTOR / 1000;
    *into = (struct timeval){micros / 1000000, micros % 1000000};
    return 0;
}
