// Fixtures for the cases that use ptrace.
#pragma once
#include "support.h"
#include <elf.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/user.h>

enum { AT_CALL = SIGTRAP | 0x80 };
#define EVENT(name) (SIGTRAP | PTRACE_EVENT_##name << 8)

// ptrace, with arguments of any type.
#define TRACE(request, pid, address, data)                                                         \
    ptrace(PTRACE_##request, pid, (void *)(long)(address), (void *)(long)(data))

#define TRAPS(pid, status) EQ(wait_status(pid, __WALL), W_STOPCODE(status))
// Resumes a tracee, and expects its next stop.
#define GOES_TO(request, pid, status) (OK(TRACE(request, pid, 0, 0)), TRAPS(pid, status))

// Has the parent trace this process, and stops.
static inline void submit(void) {
    OK(TRACE(TRACEME, 0, 0, 0));
    OK(syscall(SYS_kill, getpid(), SIGSTOP));
}

static inline void take_over(pid_t child, long options) {
    TRAPS(child, SIGSTOP);
    OK(TRACE(SETOPTIONS, child, 0, options));
}

static inline unsigned long message_of(pid_t tracee) {
    unsigned long message;
    OK(TRACE(GETEVENTMSG, tracee, 0, &message));
    return message;
}

static inline siginfo_t info_of(pid_t tracee) {
    siginfo_t info;
    OK(TRACE(GETSIGINFO, tracee, 0, &info));
    return info;
}

static inline struct __ptrace_syscall_info call_of(pid_t tracee) {
    struct __ptrace_syscall_info call = {0};
    OK(TRACE(GET_SYSCALL_INFO, tracee, sizeof call, &call));
    return call;
}

// Runs a tracee from call to call, up to the entry to this one.
static inline void run_to_call(pid_t tracee, unsigned long number) {
    struct __ptrace_syscall_info call;
    do {
        GOES_TO(SYSCALL, tracee, AT_CALL);
        call = call_of(tracee);
    } while (call.op != PTRACE_SYSCALL_INFO_ENTRY || call.entry.nr != number);
}

static inline void finishes(pid_t tracee, int code) {
    OK(TRACE(CONT, tracee, 0, 0));
    EXITS(tracee, code);
}
