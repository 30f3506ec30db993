// What the parts of the fuzzer share. docs/fuzzing.md describes the whole.
#pragma once
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LENGTH(array) (sizeof(array) / sizeof *(array))
#define PAGE 4096L
#define MUST(call) ({ long done = (long)(call); if (done == -1) give_up(#call); done; })

// Workers map, unmap and protect only here, which is above the program and what follows.
#define PLAYGROUND 0x300000000000L
#define PLAYGROUND_PAGES 256
#define BOARD ((struct board *)0x234567890000L)
// Each slot's thread keeps its arguments in a part of this, which a hole follows.
#define SCRATCH 0x245678900000L
#define SCRATCH_SIZE (32 * PAGE)

#define SLOTS 32
#define MAX_ROWS 768
// It interrupts a call that waits.
#define NUDGE SIGURG
// Workers' root. It is deep, so that one that escapes is still on the round's own file system.
#define JAIL "/fuzz/1/2/3/4/5/6/jail"

// The memory that the supervisor shares with every worker.
struct board {
    // One for each thread that fuzzes.
    struct slot {
        _Atomic int thread; // 0 if it is free, and -1 until its thread has started
        _Atomic unsigned row, calls;
        uint64_t seed;
        long arguments[6];
    } __attribute__((aligned(128))) slots[SLOTS];
    struct tally {
        _Atomic unsigned long made, succeeded, nudged;
    } tallies[MAX_ROWS];
};

// What calls make, and later ones use.
enum pool {
    NO_POOL, FILES, FOLDERS, PIPES, SOCKETS, TERMINALS, POLLERS, WATCHERS, TIMER_FILES, PIDFDS,
    POSIX_QUEUES, NETLINK, OTHER_FILES, TIMERS, WATCHES, QUEUES, SETS, SEGMENTS, ATTACHMENTS, TRACEES, POOLS
};

struct worker {
    uint64_t state;
    struct slot *slot;
    int depth;
    long calls_left;
    char *next, *end; // the free part of its scratch memory
    int *output;      // the last buffer that a shape made
    long length;      // of the last buffer, string or record, or the count of the last array
};

// How to make one argument, or one field of a record.
struct shape {
    long (*make)(struct worker *, const struct shape *);
    const void *parts;
    long count, limit;
    int width; // in a record, in bytes; 0 stands for 8
};

// One way to make a call.
struct row {
    const char *name;
    long number;
    int weight;
    struct shape arguments[6];
    enum pool returns, stores;
    // For a call that cannot simply be made.
    long (*make)(struct worker *, long number, long *arguments);
};

// Each ends with a row that has no name.
extern const struct row file_rows[], memory_rows[], process_rows[], socket_rows[], event_rows[];
extern const struct row *rows[MAX_ROWS];
extern int row_count;

// SplitMix64.
static inline uint64_t next_random(uint64_t *state) {
    uint64_t z = *state += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
}

static inline long below(struct worker *w, long bound) {
    return (next_random(&w->state) >> 1) % bound;
}

static inline bool one_in(struct worker *w, long n) {
    return below(w, n) == 0;
}

// main.c
_Noreturn void give_up(const char *what);

// shapes.c
void remember(struct worker *w, enum pool pool, long value);

// worker.c
void prepare_workers(void);
struct slot *claim_slot(uint64_t seed);
_Noreturn void fuzz_linux(struct slot *slot);
long make_fork(struct worker *w, long number, long *arguments);
long make_clone(struct worker *w, long number, long *arguments);
long make_brief_child(struct worker *w, long number, long *arguments);
long make_sigreturn(struct worker *w, long number, long *arguments);
long make_attach(struct worker *w, long number, long *arguments);
void return_from_signal(void);
void on_signal(int signal, siginfo_t *info, void *context);

// jail.c
extern char *system_paths[];
extern int system_path_count;
void survey_system(void);
void build_jail(const char *disk);
void open_fixtures(struct worker *w);
void clean_up(void);

// service.c
long ask_service(const char *service, const char *format, ...);

// gauges.c
void print_gauges(const char *when);
