// Stands in for the parts of musl that are written in assembly because they make system calls. It is
// compiled as one of musl's own files.
#define _GNU_SOURCE
#include "pthread_impl.h"
#include "syscall.h"
#include <stdarg.h>
#include <stdbool.h>
#include <ucontext.h>

// As in src/calls/life.rs and src/entry.rs.
enum { SPAWN_THREAD = 500, BEGIN_THREAD, EXIT_UNMAPPING, SET_THREAD_POINTER };
struct slot {
    long opaque[3];
};
long __tessera_call(long number, const long arguments[6], bool may_cancel);

// By this the launcher tells such a program from Linux's.
__asm__(".pushsection .note.tessera, \"a\", %note\n"
        ".balign 4\n"
        ".long 8, 0, 1\n"
        ".asciz \"Tessera\"\n"
        ".popsection");

// The first thread makes calls before it has a thread pointer.
static struct slot first_slot;
static __thread struct slot *own_slot;
static bool has_thread_pointer;

struct slot *__tessera_slot(void) {
    return has_thread_pointer && own_slot ? own_slot : &first_slot;
}

long __tessera_syscall(long number, long a, long b, long c, long d, long e, long f) {
    return __tessera_call(number, (long[]){a, b, c, d, e, f}, false);
}

int __set_thread_area(void *pointer) {
    __syscall(SET_THREAD_POINTER, pointer);
    has_thread_pointer = true;
    return 0;
}

struct start {
    int (*function)(void *);
    void *argument;
};

static _Noreturn void run_thread(struct start *start, long task) {
    struct slot slot = {0};
    own_slot = &slot;
    __syscall(BEGIN_THREAD, task);
    for (int code = start->function(start->argument);;)
        __syscall(SYS_exit, code);
}

// posix_spawn's child gets a copy of the memory. It reports through a pipe, so it does not notice.
int __clone(int (*function)(void *), void *stack, int flags, void *argument, ...) {
    if (!(flags & CLONE_THREAD)) {
        if ((flags & ~(CLONE_VM | CLONE_VFORK)) != SIGCHLD || (flags & CLONE_VM && !(flags & CLONE_VFORK)))
            return -EINVAL;
        int child = __syscall(SYS_clone, SIGCHLD, 0);
        return child ? child : __syscall(SYS_exit, function(argument));
    }
    va_list rest;
    va_start(rest, argument);
    void *id_word = va_arg(rest, void *), *pointer = va_arg(rest, void *), *tid_word = va_arg(rest, void *);
    va_end(rest);
    struct start *start = (struct start *)((uintptr_t)stack & -16) - 1;
    *start = (struct start){function, argument};
    return __syscall(SPAWN_THREAD, run_thread, start, start, pointer, id_word, tid_word);
}

void __unmapself(void *base, size_t size) {
    __syscall(EXIT_UNMAPPING, base, size);
}

// musl's handler cancels a thread whose program counter is from the first of these to the second, by
// moving it to the third.
static const char marks[2] __attribute__((used));
__asm__(".global __cp_begin, __cp_end, __cp_cancel\n"
        ".hidden __cp_begin, __cp_end, __cp_cancel\n"
        "__cp_begin = marks; __cp_end = marks + 1; __cp_cancel = marks + 1");
hidden long __cancel(void);

long __syscall_cp_asm(volatile int *is_cancelled, long number, long a, long b, long c, long d, long e, long f) {
    return *is_cancelled ? __cancel() : __tessera_call(number, (long[]){a, b, c, d, e, f}, true);
}

// The context has the mask, and no registers.
void __tessera_handle(void (*handler)(int, siginfo_t *, void *), siginfo_t *info, unsigned long *mask, bool may_cancel) {
    ucontext_t context = {.uc_sigmask.__bits[0] = *mask};
    context.uc_mcontext.MC_PC = may_cancel ? (uintptr_t)marks : 0;
    handler(info->si_signo, info, &context);
    *mask = context.uc_sigmask.__bits[0];
    if (context.uc_mcontext.MC_PC == (uintptr_t)marks + 1)
        __cancel();
}
