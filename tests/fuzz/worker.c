// A thread that makes Linux calls, and the children and threads that it starts to do the same.
#include "fuzz.h"
#include "machine.h"
#include <sched.h>

#define CALLS_OF_A_WORKER 3000
#define CALLS_OF_A_CHILD 300
#define MAX_DEPTH 2

const struct row *rows[MAX_ROWS];
int row_count;
// Each row has as many tickets as its weight.
static unsigned short tickets[MAX_ROWS * 32];
static int ticket_count;
static _Alignas(16) char stacks[SLOTS][16 * PAGE];

static __attribute__((noinline, section("touching"))) void touch(long address, bool store) {
    if (store)
        STORE(address);
    else
        LOAD(address);
}

__asm__(".text; .globl return_from_signal; return_from_signal: " SIGRETURN);

// It steps over a touch that faults. Any other fault ends the process, perhaps with a core dump.
void on_signal(int signal, siginfo_t *info, void *untyped) {
    extern char __start_touching[], __stop_touching[];
    ucontext_t *context = untyped;
    char *at = (char *)PROGRAM_COUNTER(context);
    if ((signal != SIGSEGV && signal != SIGBUS && signal != SIGILL) || info->si_code <= 0)
        return;
    if (at >= __start_touching && at < __stop_touching)
        PROGRAM_COUNTER(context) += ACCESS_LENGTH;
    else
        RAW(rt_sigaction, signal, (long)(long[4]){0}, 0, 8);
}

void prepare_workers(void) {
    const struct row *tables[] = {file_rows, memory_rows, process_rows, socket_rows, event_rows};
    for (size_t i = 0; i < LENGTH(tables); i++) {
        for (const struct row *row = tables[i]; row->name; row++) {
            if (row_count == MAX_ROWS || ticket_count + row->weight > (int)LENGTH(tickets))
                give_up("finding room for a row");
            for (int n = 0; n < row->weight; n++)
                tickets[ticket_count++] = row_count;
            rows[row_count++] = row;
        }
    }
    struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO};
    for (int signal = 1; signal < NSIG; signal++)
        sigaction(signal, &action, 0);
    const int access = PROT_READ | PROT_WRITE, flags = MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
    MUST(mmap(BOARD, sizeof *BOARD, access, flags | MAP_SHARED, -1, 0));
}

struct slot *claim_slot(uint64_t seed) {
    for (struct slot *slot = BOARD->slots; slot < BOARD->slots + SLOTS; slot++) {
        if (__atomic_compare_exchange_n((int *)&slot->thread, &(int){0}, -1, 0, __ATOMIC_SEQ_CST,
                                        __ATOMIC_SEQ_CST)) {
            slot->seed = seed;
            return slot;
        }
    }
    return 0;
}

static long map_fixed(long address, long size, int sharing) {
    return RAW(mmap, address, size, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS | MAP_FIXED, -1);
}

static void make_one_call(struct worker *w) {
    int index = tickets[below(w, ticket_count)];
    const struct row *row = rows[index];
    long *arguments = w->slot->arguments, own[6];
    w->next = w->end - SCRATCH_SIZE;
    for (int i = 0; i < 6; i++) {
        const struct shape *shape = &row->arguments[i];
        arguments[i] = own[i] = shape->make ? shape->make(w, shape) : 0;
    }
    w->slot->row = index;
    w->slot->calls++;
    // First, since it may never return.
    BOARD->tallies[index].made++;
    long result = row->make ? row->make(w, row->number, own) : invoke(row->number, own);
    if (result < 0 && result > -PAGE)
        return;
    BOARD->tallies[index].succeeded++;
    if (row->returns)
        remember(w, row->returns, result);
    for (int i = 0; row->stores && i < (row->stores == TIMERS ? 1 : 2); i++)
        remember(w, row->stores, w->output[i]);
}

static struct worker start(struct slot *slot, int depth) {
    long scratch = SCRATCH + (slot - BOARD->slots) * 2 * SCRATCH_SIZE;
    slot->thread = RAW(gettid);
    bool has_scratch = map_fixed(scratch, SCRATCH_SIZE, MAP_PRIVATE) == scratch;
    long calls = !has_scratch ? 0 : depth ? CALLS_OF_A_CHILD : CALLS_OF_A_WORKER;
    return (struct worker){slot->seed, slot, depth, calls, .end = (char *)scratch + SCRATCH_SIZE};
}

static _Noreturn void work(struct worker *w) {
    while (w->calls_left-- > 0) {
        if (one_in(w, 12))
            touch(PLAYGROUND + PAGE * below(w, 48), one_in(w, 2));
        make_one_call(w);
    }
    for (;;)
        invoke(w->depth ? SYS_exit : SYS_exit_group, (long[6]){0});
}

// A child claims its own slot, so that none is lost if it never runs.
static int run_child(void *parent) {
    struct worker *from = parent;
    struct slot *slot = claim_slot(next_random(&from->state));
    if (!slot)
        RAW(exit);
    struct worker w = start(slot, from->depth + 1);
    work(&w);
}

void fuzz_linux(struct slot *slot) {
    struct worker w = start(slot, 0);
    open_fixtures(&w);
    map_fixed(PLAYGROUND, 2 * PAGE, MAP_SHARED);
    map_fixed(PLAYGROUND + 2 * PAGE, (PLAYGROUND_PAGES - 2) * PAGE, MAP_PRIVATE);
    const long thread = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD;
    for (int count = below(&w, 3); count > 0; count--)
        make_clone(&w, SYS_clone, (long[6]){thread | CLONE_SYSVSEM});
    work(&w);
}

long make_fork(struct worker *w, long number, long *arguments) {
    if (w->depth == MAX_DEPTH)
        return invoke_for_brief_child(number, arguments);
    long child = invoke(number, arguments);
    if (child == 0)
        run_child(w);
    next_random(&w->state);
    return child;
}

// The arguments are the flags, and the pointers to the parent's and the child's copy of the id.
long make_clone(struct worker *w, long number, long *arguments) {
    static _Atomic unsigned used;
    long flags = arguments[0];
    if (w->depth == MAX_DEPTH || flags & CLONE_VFORK || used >= SLOTS || one_in(w, 4))
        return invoke_for_brief_child(number, (long[6]){flags, 0, arguments[1], arguments[2], arguments[2]});
    // The child has the bottom of its stack for a copy of its parent.
    char *stack = stacks[used++ % SLOTS];
    *(struct worker *)stack = *w;
    w->state = next_random(&w->state);
    int child = clone(run_child, stack + sizeof *stacks, flags, stack, arguments[1], 0, arguments[2]);
    return child < 0 ? -EINVAL : child;
}

long make_brief_child(struct worker *, long number, long *arguments) {
    return invoke_for_brief_child(number, arguments);
}

// A child returns through a frame of noise.
long make_sigreturn(struct worker *, long, long *arguments) {
    long child = RAW(clone, SIGCHLD);
    if (child == 0) {
        __asm__ volatile(SET_STACK "; " JUMP " return_from_signal" : : "r"(arguments[0]));
        __builtin_trap();
    }
    return -EFAULT;
}

long make_attach(struct worker *w, long number, long *arguments) {
    long outcome = invoke(number, arguments);
    if (outcome == 0)
        remember(w, TRACEES, arguments[1]);
    return outcome;
}
