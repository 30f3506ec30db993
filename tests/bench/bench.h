// What the benchmark's driver and its operations share.
#pragma once

// `run` is on the clock, and `prepare` and `finish` are not. Those two may be null.
struct operation {
    const char *name;
    void (*run)(long count);
    void (*prepare)(long count);
    void (*finish)(void);
};

// It ends with a null name.
extern const struct operation operations[];

_Noreturn void fail(const char *what);

#define CHECK(condition) (__builtin_expect(!!(condition), 1) ? (void)0 : fail(#condition))
#define REPEAT(count) for (long left = (count); left > 0; left--)
