// Times operations for `cargo xtask bench`: bench SETTLE_SECONDS [COUNT OPERATION]...
//
// An operation is a name from operations.c, NAME@SIZE from crowds.c, or DEVICE:COMMAND for a service to
// repeat. The output is `boot NANOSECONDS`, then for each operation two pairs of lines, first for the empty loop and then
// for the real one: `begin`, and `end NANOSECONDS [TRAPS SWITCHES]`.
#include "bench.h"

#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define NANOS 1000000000

void fail(const char *what) {
    fprintf(stderr, "bench: not so: %s (%s)\n", what, strerror(errno));
    _exit(1);
}

// The kernels' clocks start at different points of the boot, but the CPU's counter starts at reset.
static uint64_t since_reset(void) {
#ifdef __aarch64__
    uint64_t ticks, frequency;
    __asm__ volatile("isb; mrs %0, cntvct_el0; mrs %1, cntfrq_el0" : "=r"(ticks), "=r"(frequency));
    return (unsigned __int128)ticks * NANOS / frequency;
#else
    // Under -icount, QEMU's time-stamp counter counts nanoseconds.
    return __builtin_ia32_rdtsc();
#endif
}

// The host times each line as it arrives, so let the launcher pass it on before going further.
static void deliver(void) {
    CHECK(fflush(stdout) == 0);
    CHECK(usleep(5000) == 0);
}

struct counters {
    long traps, switches;
};

// Linux has none.
static int read_counters(struct counters *into) {
    char text[512] = "";
    int file = open("/proc/tessera/counters", O_RDONLY);
    if (file < 0)
        return 0;
    CHECK(read(file, text, sizeof text - 1) > 0 && close(file) == 0);
    CHECK(sscanf(text, "traps %ld space_switches %ld", &into->traps, &into->switches) == 2);
    return 1;
}

static void measure(void (*run)(long), long count) {
    struct counters before, after;
    puts("begin");
    deliver();
    int counted = read_counters(&before);
    uint64_t start = since_reset();
    run(count);
    uint64_t time = since_reset() - start;
    if (counted && read_counters(&after))
        printf("end %lu %ld %ld\n", time, after.traps - before.traps,
               after.switches - before.switches);
    else
        printf("end %lu\n", time);
    deliver();
}

static void empty_loop(long count) {
    REPEAT(count) {
        __asm__ volatile("");
    }
}

static void measure_own(const char *name, long count) {
    const struct operation *operation = operations;
    while (operation->name && strcmp(operation->name, name) != 0)
        operation++;
    CHECK(operation->name);
    measure(empty_loop, count);
    // The first pass warms caches and pools, and leaves behind as much work as the second will.
    for (int timed = 0; timed <= 1; timed++) {
        long rounds = timed ? count : count / 8;
        if (operation->prepare)
            operation->prepare(rounds);
        if (timed)
            measure(operation->run, rounds);
        else
            operation->run(rounds);
        if (operation->finish)
            operation->finish();
    }
}

static const struct crowd *crowd;
static long crowd_size;

// In an order that favours neither the newest nor the oldest.
static void replace_members(long count) {
    static long turn;
    REPEAT(count) {
        long index = (turn += 7919) % crowd_size;
        crowd->end(index);
        crowd->make(index);
    }
}

static void measure_crowded(const char *name, long size, long count) {
    for (crowd = crowds; crowd->name && strcmp(crowd->name, name) != 0;)
        crowd++;
    CHECK(crowd->name && (crowd_size = size) <= MOST);
    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){3 * MOST, 3 * MOST}) == 0);
    measure(empty_loop, count);
    for (long index = 0; index < size; index++)
        crowd->make(index);
    // The crowd has time to fall asleep.
    CHECK(sleep(1) == 0);
    replace_members(count / 8);
    measure(replace_members, count);
    for (long index = 0; index < size; index++)
        crowd->end(index);
}

static int device;
static const char *command;

static void ask_service(long count) {
    char line[128];
    int length = snprintf(line, sizeof line, "%ld %s", count, command);
    CHECK(write(device, line, length) == length);
}

static void measure_service(const char *path, const char *wanted, long count) {
    CHECK((device = open(path, O_WRONLY)) >= 0);
    command = wanted;
    ask_service(2);
    command = "nothing";
    measure(ask_service, count);
    command = wanted;
    measure(ask_service, count);
    CHECK(close(device) == 0);
}

static void measure_named(char *rest, long count) {
    char *first = strsep(&rest, ":");
    char *size = first, *name = strsep(&size, "@");
    if (size)
        measure_crowded(name, atol(size), count);
    else if (rest)
        measure_service(first, rest, count);
    else
        measure_own(first, count);
}

int main(int argc, char **argv) {
    printf("boot %lu\n", since_reset());
    deliver();
    CHECK(argc % 2 == 0);
    CHECK(sleep(atoi(argv[1])) == 0);
    // Each has a process of its own, so that its figure does not depend on which others were chosen: after a first
    // thread, for one, the C library does more at every fork.
    for (char **pair = argv + 2; *pair; pair += 2) {
        int status;
        pid_t child = fork();
        if (child == 0) {
            measure_named(pair[1], atol(pair[0]));
            _exit(0);
        }
        CHECK(child > 0 && waitpid(child, &status, 0) == child && status == 0);
    }
    return 0;
}
