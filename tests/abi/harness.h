// Declaring cases and checking results. A failed check ends the case, from any of its processes.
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
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

// For the POSIX library.
#ifndef __GLIBC__
#define strerrorname_np strerror
#define W_EXITCODE(code, signal) ((code) << 8 | (signal))
#define W_STOPCODE(signal) ((signal) << 8 | 0x7f)
#define WCOREFLAG 0x80
#define TEMP_FAILURE_RETRY(call)                                                                   \
    ({                                                                                             \
        long outcome_;                                                                             \
        while ((outcome_ = (call)) == -1 && errno == EINTR) {}                                     \
        outcome_;                                                                                  \
    })
#endif

enum kind { ANYWHERE, GUEST_ONLY, PROGRAM };
void declare(enum kind kind, const char *file, const char *name, void (*body)(void));

#define DECLARE(kind, name)                                                                        \
    static void name(void);                                                                        \
    __attribute__((constructor)) static void declare_##name(void) {                                \
        declare(kind, __FILE__, #name, name);                                                      \
    }                                                                                              \
    static void name(void)

// A case, named FILE/name. It starts as root, leading a process group, in an empty directory.
#define TEST(name) DECLARE(ANYWHERE, name)
// A case that changes the whole machine, and so runs only with --guest.
#define GUEST_TEST(name) DECLARE(GUEST_ONLY, name)
// A program for cases to execute, as `self --program name ARG...`. Returning exits with 0.
#define PROGRAM(name) DECLARE(PROGRAM, name)

// The absolute path of this executable, and a PROGRAM's own arguments.
extern char self[];
extern char **arguments;

// Marks the case as failed and carries on.
__attribute__((format(printf, 3, 4))) void report(const char *file, int line, const char *, ...);
#define FAIL(...) (report(__FILE__, __LINE__, __VA_ARGS__), _exit(1))

#define CHECK(condition) ((condition) ? (void)0 : FAIL("%s is false", #condition))

#define EQ(actual, expected)                                                                       \
    ({                                                                                             \
        long got_ = (long)(actual), want_ = (long)(expected);                                      \
        if (got_ != want_)                                                                         \
            FAIL("%s is %ld, not %ld (errno %d)", #actual, got_, want_, errno);                    \
    })

#define STREQ(actual, expected)                                                                    \
    ({                                                                                             \
        const char *got_ = (actual), *want_ = (expected);                                          \
        if (!got_ || strcmp(got_, want_))                                                          \
            FAIL("%s is \"%s\", not \"%s\"", #actual, got_ ? got_ : "(null)", want_);              \
    })

// The result of a call that must not return -1.
#define OK(call)                                                                                   \
    ({                                                                                             \
        __auto_type result_ = (call);                                                              \
        if ((long)result_ == -1)                                                                   \
            FAIL("%s: %s", #call, strerrorname_np(errno));                                         \
        result_;                                                                                   \
    })

#define FAILS(call, error)                                                                         \
    ({                                                                                             \
        errno = 0;                                                                                 \
        long got_ = (long)(call);                                                                  \
        if (got_ != -1 || errno != (error))                                                        \
            FAIL("%s gave %ld (%s), not %s", #call, got_, strerrorname_np(errno), #error);         \
    })

// Declares `pid`, and runs the statement that follows in a child, which then exits with 0.
#define IN_CHILD(pid)                                                                              \
    pid_t pid = OK(fork());                                                                        \
    for (; pid == 0; _exit(0))

int wait_status(pid_t pid, int options);
#define EXITS(pid, code) EQ(wait_status(pid, 0), W_EXITCODE(code, 0))
#define KILLED(pid, signal) EQ(wait_status(pid, 0) & ~WCOREFLAG, signal)
#define STOPS(pid, signal) EQ(wait_status(pid, WUNTRACED), W_STOPCODE(signal))

#define COUNT(array) (sizeof(array) / sizeof(array)[0])
