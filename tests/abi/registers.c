// Floating-point and vector state belongs to its thread.
#include "support.h"
#include <fenv.h>
#include <stdatomic.h>

#ifdef __aarch64__
#define NUMBERS                                                                                    \
    "0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31"
enum { VECTORS = 32 };
#else
#define NUMBERS "0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15"
enum { VECTORS = 16 };
#endif

// Loads every vector register from `in`, adds one to `*arrived`, spins until that reaches `goal`,
// and stores them all to `out`. With `wide`, x86 uses the 32 bytes of AVX.
static void hold_vectors(const void *in, void *out, atomic_int *arrived, int goal, bool wide) {
#ifdef __aarch64__
    (void)wide;
    __asm__ volatile(".irp n," NUMBERS "\n ldr q\\n, [%0, 16*\\n]\n .endr\n"
                     "1: ldxr w9, [%2]\n add w9, w9, 1\n stxr w10, w9, [%2]\n cbnz w10, 1b\n"
                     "2: yield\n ldr w9, [%2]\n cmp w9, %w3\n b.lt 2b\n"
                     ".irp n," NUMBERS "\n str q\\n, [%1, 16*\\n]\n .endr"
                     :
                     : "r"(in), "r"(out), "r"(arrived), "r"(goal)
                     : "memory", "cc", "x9", "x10", "v0", "v1", "v2", "v3", "v4", "v5", "v6", "v7",
                       "v8", "v9", "v10", "v11", "v12", "v13", "v14", "v15", "v16", "v17", "v18",
                       "v19", "v20", "v21", "v22", "v23", "v24", "v25", "v26", "v27", "v28", "v29",
                       "v30", "v31");
#else
#define HOLD(move, name, size)                                                                     \
    __asm__ volatile(".irp n," NUMBERS "\n" move " " size "*\\n(%0), %%" name "\\n\n .endr\n"      \
                     "lock incl (%2)\n 1: pause\n cmpl %3, (%2)\n jl 1b\n"                         \
                     ".irp n," NUMBERS "\n" move " %%" name "\\n, " size "*\\n(%1)\n .endr"        \
                     :                                                                             \
                     : "r"(in), "r"(out), "r"(arrived), "r"(goal)                                  \
                     : "memory", "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6",     \
                       "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14",        \
                       "xmm15")
    if (wide)
        HOLD("vmovdqu", "ymm", "32");
    else
        HOLD("movdqu", "xmm", "16");
#endif
}

static void check_vectors_survive(int seed, atomic_int *arrived, int goal) {
#ifdef __aarch64__
    bool wide = false;
#else
    bool wide = __builtin_cpu_supports("avx");
#endif
    unsigned char in[VECTORS * 32], out[VECTORS * 32];
    for (size_t i = 0; i < sizeof in; i++)
        in[i] = i % 251 + seed;
    hold_vectors(in, out, arrived, goal, wide);
    CHECK(!memcmp(in, out, VECTORS * (wide ? 32 : 16)));
}

static atomic_int arrived;

static void *hold_with_the_others(void *seed) {
    check_vectors_survive((long)seed, &arrived, 3);
    return NULL;
}

TEST(vectors_survive_preemption) {
    pin_to_core(0);
    pthread_t first = start_thread(hold_with_the_others, (void *)1);
    pthread_t second = start_thread(hold_with_the_others, (void *)2);
    hold_with_the_others((void *)3);
    join(first);
    join(second);
}

static void overwrite_state(int signal, siginfo_t *info, void *context) {
    (void)info, (void)context;
    check_vectors_survive(signal, &(atomic_int){0}, 1);
    fesetround(FE_DOWNWARD);
    if (arrived)
        arrived++;
}

TEST(vectors_and_rounding_survive_a_signal_handler) {
    handle(SIGALRM, overwrite_state, 0);
    fesetround(FE_UPWARD);
    tick_every(5000);
    check_vectors_survive(1, &arrived, 3);
    EQ(fegetround(), FE_UPWARD);
}

PROGRAM(check_default_rounding) {
    EQ(fegetround(), FE_TONEAREST);
}

TEST(rounding_is_copied_by_fork_and_reset_by_exec) {
    fesetround(FE_UPWARD);
    IN_CHILD (child) {
        EQ(fegetround(), FE_UPWARD);
        exec_program("check_default_rounding");
    }
    EXITS(child, 0);
}

static int damage;

static void damage_the_saved_state(int signal, siginfo_t *info, void *context) {
    (void)signal, (void)info;
    mcontext_t *machine = &((ucontext_t *)context)->uc_mcontext;
#ifdef __aarch64__
    // The first record's magic number, and its size.
    machine->__reserved[4 * damage + 3] ^= 0x80;
#else
    // A component that no CPU has, and a reserved word of the XSAVE header.
    ((char *)machine->fpregs)[damage ? 528 : 519] ^= 0x40;
#endif
}

TEST(damaged_state_in_a_signal_frame_gives_sigsegv) {
    for (damage = 0; damage < 2; damage++) {
        IN_CHILD (child) {
            handle(SIGUSR1, damage_the_saved_state, 0);
            raise(SIGUSR1);
        }
        KILLED(child, SIGSEGV);
    }
}

// On x86 these include the direction flag, which the kernel's own copies must not inherit.
TEST(flags_survive_a_system_call_and_do_not_change_it) {
    struct pipe through = make_pipe();
    const char *text = "from the first byte to the last";
    unsigned long flags;
#ifdef __aarch64__
    const unsigned long chosen = 0x90000000;
    register long number __asm__("x8") = SYS_write, result __asm__("x0") = through.write;
    register const char *from __asm__("x1") = text;
    register long length __asm__("x2") = 31;
    __asm__ volatile("msr nzcv, %2\n svc 0\n mrs %0, nzcv"
                     : "=r"(flags), "+r"(result)
                     : "r"(chosen), "r"(number), "r"(from), "r"(length)
                     : "memory", "cc");
#else
    // Carry, direction and alignment check.
    const unsigned long chosen = 0x40401;
    long result = SYS_write;
    __asm__ volatile("sub $128, %%rsp\n push %2\n popf\n syscall\n pushf\n pop %0\n"
                     "push $0\n popf\n add $128, %%rsp"
                     : "=r"(flags), "+a"(result)
                     : "r"(chosen), "D"(through.write), "S"(text), "d"(31L)
                     : "memory", "cc", "rcx", "r11");
#endif
    EQ(flags & chosen, chosen);
    STREQ(take(through.read), text);
}
