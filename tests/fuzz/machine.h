// The instructions that workers need. They share no errno and no thread pointer with the C library.
#pragma once
#include <sys/syscall.h>
#include <ucontext.h>

#if defined(__x86_64__)
#define PROGRAM_COUNTER(context) (context)->uc_mcontext.gregs[REG_RIP]
#define TRAP(then) "syscall\n" then
#define EXIT_IF_CHILD "test %%eax, %%eax; jnz 1f; mov $60, %%eax; syscall; 1:"
#define INVOKE(then, number, a) ({                                                                 \
    register long r10 __asm__("r10") = a[3], r8 __asm__("r8") = a[4], r9 __asm__("r9") = a[5];     \
    __asm__ volatile(TRAP(then) : "+a"(number)                                                     \
                     : "D"(a[0]), "S"(a[1]), "d"(a[2]), "r"(r10), "r"(r8), "r"(r9)                 \
                     : "rcx", "r11", "memory", "cc");                                              \
    number; })
// Both accesses have this length.
#define ACCESS_LENGTH 2
#define LOAD(at) __asm__ volatile("movb (%%rdi), %%al" : : "D"(at) : "rax", "memory")
#define STORE(at) __asm__ volatile("movb %%al, (%%rdi)" : : "D"(at) : "memory")
#define SET_STACK "mov %0, %%rsp"
#define JUMP "jmp"
#define SIGRETURN "mov $15, %eax; syscall"
#else
#define PROGRAM_COUNTER(context) (context)->uc_mcontext.pc
#define TRAP(then) "svc #0\n" then
#define EXIT_IF_CHILD "cbnz x0, 1f; mov x8, #93; svc #0; 1:"
#define INVOKE(then, number, a) ({                                                                 \
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a[0], x1 __asm__("x1") = a[1],     \
        x2 __asm__("x2") = a[2], x3 __asm__("x3") = a[3], x4 __asm__("x4") = a[4],                 \
        x5 __asm__("x5") = a[5];                                                                   \
    __asm__ volatile(TRAP(then) : "+r"(x0)                                                         \
                     : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5) : "memory");           \
    x0; })
#define ACCESS_LENGTH 4
#define LOAD(at) __asm__ volatile("ldrb wzr, [%0]" : : "r"(at) : "memory")
#define STORE(at) __asm__ volatile("strb wzr, [%0]" : : "r"(at) : "memory")
#define SET_STACK "mov sp, %0"
#define JUMP "b"
#define SIGRETURN "mov x8, #139; svc #0"
#endif

// Each returns a negative error number if it fails.
static inline long invoke(long number, const long *arguments) {
    return INVOKE("", number, arguments);
}

// The child exits without touching memory.
static inline long invoke_for_brief_child(long number, const long *arguments) {
    return INVOKE(EXIT_IF_CHILD, number, arguments);
}

#define RAW(name, ...) invoke(SYS_##name, (const long[6]){__VA_ARGS__})
