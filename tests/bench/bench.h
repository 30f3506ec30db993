// What the benchmark's driver and its operations share.
#pragma once

// `run` is on the clock, and `prepare` and `finish` are not. Those two may be null.
struct operation {
    const char *name;
    void (*run)(long count);
    void (*prepare)(long count);
    void (*finish)(void);
};

// Up to MOST things of a kind. One operation ends a member, and makes another in its place.
#define MOST 10000
struct crowd {
    const char *name;
    void (*make)(long index);
    void (*end)(long index);
};

// Each ends with a null name.
extern const struct operation operations[];
extern const struct crowd crowds[];

_Noreturn void fail(const char *what);

#define CHECK(condition) (__builtin_expect(!!(condition), 1) ? (void)0 : fail(#condition))
#define REPEAT(count) for (long left = (count); left > 0; left--)
