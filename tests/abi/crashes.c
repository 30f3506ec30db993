// A crashing program gets the right signal, and dies alone.
#include "support.h"

// The kernel half's first and last pages, and places where kernels put their image or frames.
static const unsigned long KERNEL_ADDRESSES[] = {
    0xffff000000000000, 0xffff800000000000, 0xffffff8000000000, 0xffffffff00000000,
    KERNEL_ADDRESS,     0xffffffffc0000000, 0xfffffffffffff000,
};

// A bystander, started before the crash, must still answer after it.
static void dies_alone(void (*crash)(void), int signal) {
    struct pipe over = make_pipe();
    IN_CHILD (bystander) {
        await(over);
    }
    IN_CHILD (child) {
        crash();
    }
    KILLED(child, signal);
    post(over);
    EXITS(bystander, 0);
}

static char *volatile null;

static void store_to_null(void) {
    *null = 1;
}

TEST(null_pointer_gives_sigsegv) {
    dies_alone(store_to_null, SIGSEGV);
}

TEST(store_to_code_gives_sigsegv) {
    EQ(store_signal((char *)store_to_null), SIGSEGV);
}

static void undefined_instruction(void) {
#ifdef __aarch64__
    __asm__ volatile("udf 0");
#else
    __asm__ volatile("ud2");
#endif
}

TEST(undefined_instruction_gives_sigill) {
    dies_alone(undefined_instruction, SIGILL);
}

#ifdef __aarch64__
enum { PRIVILEGE_SIGNAL = SIGILL };
#define PRIVILEGED "msr daifset, 2"
#define BREAKPOINT "brk 0"
#define CLEAR_STACK_POINTER "mov x9, 0\n mov sp, x9\n str x9, [sp]"
#else
enum { PRIVILEGE_SIGNAL = SIGSEGV };
#define PRIVILEGED "cli"
#define BREAKPOINT "int3"
#define CLEAR_STACK_POINTER "xor %esp, %esp\n push %rax"
#endif

static void mask_interrupts(void) {
    __asm__ volatile(PRIVILEGED);
}

TEST(privileged_instruction_is_fatal) {
    dies_alone(mask_interrupts, PRIVILEGE_SIGNAL);
}

static void breakpoint(void) {
    __asm__ volatile(BREAKPOINT);
}

TEST(breakpoint_gives_sigtrap) {
    dies_alone(breakpoint, SIGTRAP);
}

static void overflow_the_stack(void) {
    for (;;)
        *(volatile char *)__builtin_alloca(8 * PAGE) = 1;
}

TEST(stack_overflow_gives_sigsegv) {
    dies_alone(overflow_the_stack, SIGSEGV);
}

static void fault_without_a_stack(void) {
    handle(SIGSEGV, count_signal, 0);
    __asm__ volatile(CLEAR_STACK_POINTER);
}

TEST(handler_without_a_stack_is_fatal) {
    dies_alone(fault_without_a_stack, SIGSEGV);
}

static void fault_while_deaf(void) {
    signal(SIGSEGV, SIG_IGN);
    block(SIGSEGV);
    store_to_null();
}

TEST(fault_cannot_be_blocked_or_ignored) {
    dies_alone(fault_while_deaf, SIGSEGV);
}

TEST(kernel_addresses_cannot_be_loaded_stored_or_jumped_to) {
    for (size_t i = 0; i < COUNT(KERNEL_ADDRESSES); i++) {
        EQ(load_signal((char *)KERNEL_ADDRESSES[i]), SIGSEGV);
        EQ(store_signal((char *)KERNEL_ADDRESSES[i]), SIGSEGV);
        IN_CHILD (child) {
            ((void (*)(void))KERNEL_ADDRESSES[i])();
        }
        KILLED(child, SIGSEGV);
    }
}
