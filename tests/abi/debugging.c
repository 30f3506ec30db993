// ptrace: a stopped thread's registers and memory, breakpoints and single steps.
#include "tracing.h"

#ifdef __x86_64__
#define PC rip
#define ARGUMENT rdi
#define RESULT rax
typedef struct user_fpregs_struct floating;
#define FIRST_VECTOR xmm_space
enum { BREAK_MASK = 0xff, BREAK = 0xcc, AFTER_BREAK = 1, NOP_SIZE = 1 };
__asm__(".text\nthree_nops: nop; nop; nop\n mov %rdi, %rax\n ret\n"
        "bare_getppid: mov $110, %eax\n syscall\nafter_call: nop\n ret\n");
#else
#define PC pc
#define ARGUMENT regs[0]
#define RESULT regs[0]
typedef struct user_fpsimd_struct floating;
#define FIRST_VECTOR vregs
#define BREAK_MASK 0xffffffffUL
#define BREAK 0xd4200000UL
enum { AFTER_BREAK = 0, NOP_SIZE = 4 };
__asm__(".text\nthree_nops: nop; nop; nop\n ret\n"
        "bare_getppid: mov x8, #173\n svc #0\nafter_call: nop\n ret\n");
#endif
// The first returns its argument.
__attribute__((visibility("hidden"))) long three_nops(long), bare_getppid(void), after_call(void);

static struct user_regs_struct registers_of(pid_t tracee) {
    struct user_regs_struct registers[2];
    struct iovec vector = {registers, sizeof registers};
    OK(TRACE(GETREGSET, tracee, NT_PRSTATUS, &vector));
    EQ(vector.iov_len, sizeof registers[0]);
    return registers[0];
}

static long set_registers(pid_t tracee, struct user_regs_struct registers) {
    return TRACE(SETREGSET, tracee, NT_PRSTATUS, (&(struct iovec){&registers, sizeof registers}));
}

// Leaves the tracee at `place`, with the code there as it was.
static void run_to(pid_t tracee, void *place) {
    long code = OK(TRACE(PEEKTEXT, tracee, place, 0));
    OK(TRACE(POKETEXT, tracee, place, (code & ~(long)BREAK_MASK) | BREAK));
    EQ(*(volatile long *)place, code);
    GOES_TO(CONT, tracee, SIGTRAP);
    struct user_regs_struct registers = registers_of(tracee);
    EQ(registers.PC, (char *)place + AFTER_BREAK);
    registers.PC = (long)place;
    OK(set_registers(tracee, registers));
    OK(TRACE(POKETEXT, tracee, place, code));
}

TEST(breakpoint_in_code_that_has_run_stops_and_steps_follow) {
    IN_CHILD (child) {
        three_nops(0);
        submit();
        exit(three_nops(1));
    }
    take_over(child, 0);
    run_to(child, three_nops);
    for (int step = 1; step <= 3; step++) {
        GOES_TO(SINGLESTEP, child, SIGTRAP);
        EQ(info_of(child).si_code, TRAP_TRACE);
        EQ(registers_of(child).PC, (char *)three_nops + step * NOP_SIZE);
    }
    struct user_regs_struct registers = registers_of(child);
    EQ(registers.ARGUMENT, 1);
    registers.ARGUMENT = 9;
    OK(set_registers(child, registers));
    finishes(child, 9);
}

TEST(step_ends_after_a_call_and_at_the_start_of_a_handler) {
    IN_CHILD (child) {
        handle(SIGUSR1, count_signal, 0);
        submit();
        bare_getppid();
        exit(signal_count);
    }
    take_over(child, 0);
    run_to(child, bare_getppid);
    GOES_TO(SINGLESTEP, child, SIGTRAP);
    GOES_TO(SINGLESTEP, child, SIGTRAP);
    EQ(registers_of(child).PC, after_call);
    EQ(registers_of(child).RESULT, getpid());
    OK(TRACE(SINGLESTEP, child, 0, SIGUSR1));
    TRAPS(child, SIGTRAP);
    EQ(registers_of(child).PC, count_signal);
    for (int steps = 0; registers_of(child).PC != (unsigned long)after_call; steps++) {
        CHECK(steps < 1000);
        GOES_TO(SINGLESTEP, child, SIGTRAP);
    }
    finishes(child, 1);
}

static void choose_call(pid_t tracee, int number, long result) {
    struct user_regs_struct registers = registers_of(tracee);
    registers.RESULT = result;
#ifdef __x86_64__
    registers.orig_rax = number;
#else
    OK(TRACE(SETREGSET, tracee, NT_ARM_SYSTEM_CALL, (&(struct iovec){&number, sizeof number})));
#endif
    OK(set_registers(tracee, registers));
}

TEST(tracer_replaces_or_cancels_a_call) {
    IN_CHILD (child) {
        pid_t own = getpid();
        submit();
        EQ(bare_getppid(), own);
        EQ(bare_getppid(), 77);
    }
    take_over(child, PTRACE_O_TRACESYSGOOD);
    run_to_call(child, SYS_getppid);
    choose_call(child, SYS_getpid, 0);
    run_to_call(child, SYS_getppid);
    choose_call(child, -1, 77);
    finishes(child, 0);
}

TEST(interrupted_call_resumes_after_a_detour) {
    struct pipe go = make_pipe();
    IN_CHILD (child) {
        char byte;
        submit();
        exit(read(go.read, &byte, 1));
    }
    take_over(child, PTRACE_O_TRACESYSGOOD);
    run_to_call(child, SYS_read);
    OK(kill(child, SIGWINCH));
    GOES_TO(CONT, child, SIGWINCH);
    struct user_regs_struct saved = registers_of(child), detour = saved;
    detour.PC = (long)three_nops;
#ifdef __x86_64__
    detour.orig_rax = -1;
#endif
    OK(set_registers(child, detour));
    GOES_TO(SINGLESTEP, child, SIGTRAP);
    EQ(registers_of(child).PC, (char *)three_nops + NOP_SIZE);
    OK(set_registers(child, saved));
    post(go);
    finishes(child, 1);
}

__attribute__((noipa)) static double stop_with(double value) {
    three_nops(0);
    return value;
}

TEST(floating_point_registers_can_be_read_and_written) {
    IN_CHILD (child) {
        submit();
        exit(stop_with(1.5));
    }
    take_over(child, 0);
    run_to(child, stop_with);
    floating state;
    struct iovec vector = {&state, sizeof state};
    OK(TRACE(GETREGSET, child, NT_PRFPREG, &vector));
    CHECK(!memcmp(state.FIRST_VECTOR, &(double){1.5}, sizeof(double)));
    memcpy(state.FIRST_VECTOR, &(double){8}, sizeof(double));
    OK(TRACE(SETREGSET, child, NT_PRFPREG, &vector));
    FAILS(TRACE(GETREGSET, child, 0x999, &vector), EINVAL);
    vector.iov_len = 3;
    FAILS(TRACE(GETREGSET, child, NT_PRSTATUS, &vector), EINVAL);
    finishes(child, 8);
}

TEST(thread_pointer_shows_and_privileged_state_is_refused) {
    IN_CHILD (child) {
        submit();
    }
    take_over(child, 0);
    struct user_regs_struct registers = registers_of(child);
#ifdef __x86_64__
    struct user_regs_struct older;
    OK(TRACE(GETREGS, child, 0, &older));
    CHECK(!memcmp(&older, &registers, sizeof older));
    EQ(TRACE(PEEKUSER, child, __builtin_offsetof(struct user, regs.fs_base), 0), pthread_self());
    EQ(TRACE(PEEKUSER, child, __builtin_offsetof(struct user, u_debugreg[7]), 0), 0);
    FAILS(TRACE(POKEUSER, child, sizeof(struct user), 0), EIO);
    registers.cs = 0x10;
    FAILS(set_registers(child, registers), EIO);
#else
    void *pointer;
    OK(TRACE(GETREGSET, child, NT_ARM_TLS, (&(struct iovec){&pointer, sizeof pointer})));
    EQ(pointer, __builtin_thread_pointer());
    registers.pstate |= 5;
    FAILS(set_registers(child, registers), EINVAL);
#endif
    finishes(child, 0);
}

TEST(pokes_pass_protection_but_never_reach_a_read_only_file) {
    int file = make_file("file", "contents");
    long *hidden = OK(mmap(NULL, PAGE, PROT_NONE, MAP_PRIVATE, file, 0));
    long *shared = OK(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, file, 0));
    long *zeros = OK(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    char *hole = unmapped_page();
    IN_CHILD (child) {
        EQ(*zeros, 0);
        submit();
        OK(mprotect(hidden, PAGE, PROT_READ));
        IN_CHILD (grandchild) {
            CHECK(*hidden == 5 && *zeros == 6);
        }
        EQ(store_signal((char *)zeros), SIGSEGV);
        EXITS(grandchild, 0);
    }
    take_over(child, 0);
    EQ(TRACE(PEEKDATA, child, hidden, 0), *shared);
    OK(TRACE(POKEDATA, child, hidden, 5));
    OK(TRACE(POKEDATA, child, zeros, 6));
    FAILS(TRACE(POKEDATA, child, shared, 7), EIO);
    FAILS(TRACE(PEEKDATA, child, hole - 4, 0), EIO);
    FAILS(TRACE(POKEDATA, child, KERNEL_ADDRESS, 0), EIO);
    OK(TRACE(DETACH, child, 0, 0));
    EXITS(child, 0);
    STREQ(contents("file"), "contents");
    EQ(*zeros, 0);
}

TEST(proc_mem_reaches_code_until_the_program_changes) {
    IN_CHILD (child) {
        submit();
        three_nops(0);
        exec_program("exit_42");
    }
    take_over(child, 0);
    char path[64], code[4];
    sprintf(path, "/proc/%d/task/%d/mem", child, child);
    int memory = OK(open(path, O_RDWR));
    OK(lseek(memory, (long)three_nops, SEEK_SET));
    EQ(read(memory, code, sizeof code), sizeof code);
    CHECK(!memcmp(code, three_nops, sizeof code));
    EQ(lseek(memory, 0, SEEK_CUR), (char *)three_nops + sizeof code);
    EQ(pwrite(memory, &(long){BREAK}, NOP_SIZE, (long)three_nops), NOP_SIZE);
    FAILS(pread(memory, code, 1, 0), EIO);
    FAILS(pread(memory, unmapped_page(), 1, (long)three_nops), EFAULT);
    GOES_TO(CONT, child, SIGTRAP);
    EQ(pwrite(memory, code, sizeof code, (long)three_nops), sizeof code);
    sprintf(path, "/proc/%d/status", child);
    CHECK(strstr(contents(path), "State:\tt (tracing stop)"));
    EQ(atoi(strstr(contents(path), "TracerPid:") + 10), getpid());
    GOES_TO(CONT, child, SIGTRAP);
    EQ(pread(memory, code, 1, (long)three_nops), 0);
    finishes(child, 42);
}
