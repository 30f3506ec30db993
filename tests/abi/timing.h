// Spans and deadlines, for the cases of clocks, timers and queues.
#pragma once
#include "support.h"
#include <poll.h>

#define SECOND (1000 * MILLISECOND)
#define HOUR (3600 * SECOND)

static inline struct timespec span(long nanos) {
    return (struct timespec){nanos / SECOND, nanos % SECOND};
}

static inline long nanos_of(struct timespec time) {
    return time.tv_sec * SECOND + time.tv_nsec;
}

#define SPAN(nanos) ((struct timespec[]){span(nanos)})
#define SETTING(value, interval) (&(struct itimerspec){span(interval), span(value)})

static inline void sleep_for(long nanos) {
    OK(nanosleep(SPAN(nanos), NULL));
}

// What `fd` is ready for, out of reading and writing, within `millis`.
static inline int ready_within(int fd, int millis) {
    struct pollfd watch = {fd, POLLIN | POLLOUT, 0};
    OK(poll(&watch, 1, millis));
    return watch.revents;
}

// Returns once a process that has nothing else to wait for is blocked.
static inline void await_sleep_of(pid_t pid) {
    char path[32];
    sprintf(path, "/proc/%d/stat", pid);
    while (strrchr(contents(path), ')')[2] != 'S')
        sleep_for(MILLISECOND);
}
