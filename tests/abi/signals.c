// Signals: dispositions, masks, queues, stacks, restarting and stopping.
#include "support.h"
#include <poll.h>
#include <ucontext.h>

static bool is_blocked(int signal) {
    sigset_t mask;
    OK(sigprocmask(SIG_BLOCK, NULL, &mask));
    return sigismember(&mask, signal);
}

TEST(handler_learns_the_sender) {
    handle(SIGUSR1, count_signal, 0);
    IN_CHILD (child) {
        OK(kill(getppid(), SIGUSR1));
    }
    EXITS(child, 0);
    EQ(signal_count, 1);
    EQ(last_signal.si_signo, SIGUSR1);
    EQ(last_signal.si_code, SI_USER);
    EQ(last_signal.si_pid, child);
}

TEST(default_actions_kill_or_ignore) {
    int fatal[] = {SIGHUP, SIGINT, SIGQUIT, SIGABRT, SIGALRM, SIGTERM, SIGRTMAX};
    for (size_t i = 0; i < COUNT(fatal); i++) {
        IN_CHILD (child) {
            OK(raise(SIGCHLD) | raise(SIGURG) | raise(SIGWINCH) | raise(SIGCONT));
            raise(fatal[i]);
        }
        KILLED(child, fatal[i]);
    }
}

TEST(kill_and_stop_cannot_be_caught_or_blocked) {
    FAILS(signal(SIGKILL, SIG_IGN), EINVAL);
    FAILS(signal(SIGSTOP, SIG_IGN), EINVAL);
    FAILS(kill(getpid(), 65), EINVAL);
    block(SIGKILL);
    block(SIGSTOP);
    CHECK(!is_blocked(SIGKILL) && !is_blocked(SIGSTOP));
}

TEST(blocked_signals_merge_and_arrive_on_unblocking) {
    handle(SIGUSR1, count_signal, 0);
    block(SIGUSR1);
    OK(raise(SIGUSR1) | raise(SIGUSR1));
    EQ(signal_count, 0);
    unblock(SIGUSR1);
    EQ(signal_count, 1);
}

TEST(ignoring_discards_a_pending_signal) {
    block(SIGUSR1);
    OK(raise(SIGUSR1));
    signal(SIGUSR1, SIG_IGN);
    handle(SIGUSR1, count_signal, 0);
    unblock(SIGUSR1);
    EQ(signal_count, 0);
}

static volatile int mask_in_handler;

static void record_mask(int signal) {
    mask_in_handler = is_blocked(signal) + 2 * is_blocked(SIGUSR2);
}

TEST(handler_runs_under_its_mask_and_flags) {
    struct sigaction action = {.sa_handler = record_mask, .sa_mask = only(SIGUSR2)};
    OK(sigaction(SIGUSR1, &action, NULL));
    OK(raise(SIGUSR1));
    EQ(mask_in_handler, 3);
    CHECK(!is_blocked(SIGUSR1) && !is_blocked(SIGUSR2));
    action.sa_flags = SA_NODEFER | SA_RESETHAND;
    OK(sigaction(SIGUSR1, &action, NULL));
    OK(raise(SIGUSR1));
    EQ(mask_in_handler, 2);
    CHECK(signal(SIGUSR1, SIG_DFL) == SIG_DFL);
}

TEST(real_time_signals_queue_by_number_then_arrival) {
    sigset_t set = only(SIGRTMIN);
    sigaddset(&set, SIGRTMIN + 1);
    OK(sigprocmask(SIG_BLOCK, &set, NULL));
    for (int value = 0; value < 10; value++)
        OK(sigqueue(getpid(), SIGRTMIN + (value < 5), (union sigval){.sival_int = value}));
    for (int i = 0; i < 10; i++) {
        siginfo_t info;
        EQ(sigwaitinfo(&set, &info), SIGRTMIN + (i >= 5));
        EQ(info.si_code, SI_QUEUE);
        EQ(info.si_value.sival_int, (i + 5) % 10);
    }
    FAILS(sigtimedwait(&set, NULL, &(struct timespec){0, MILLISECOND}), EAGAIN);
}

TEST(sigsuspend_waits_and_restores_the_mask) {
    handle(SIGUSR1, count_signal, 0);
    block(SIGUSR1);
    IN_CHILD (child) {
        OK(kill(getppid(), SIGUSR1));
    }
    sigset_t other = only(SIGUSR2);
    FAILS(sigsuspend(&other), EINTR);
    EQ(signal_count, 1);
    CHECK(is_blocked(SIGUSR1) && !is_blocked(SIGUSR2));
}

static stack_t alternate;

static void check_stack(int signal, siginfo_t *info, void *context) {
    stack_t current;
    CHECK((size_t)((char *)&current - (char *)alternate.ss_sp) < alternate.ss_size);
    OK(sigaltstack(NULL, &current));
    EQ(current.ss_flags, SS_ONSTACK);
    FAILS(sigaltstack(&alternate, NULL), EPERM);
    count_signal(signal, info, context);
}

TEST(handler_runs_on_the_alternate_stack) {
    alternate = (stack_t){.ss_sp = map_anonymous(16, MAP_PRIVATE), .ss_size = 1};
    FAILS(sigaltstack(&alternate, NULL), ENOMEM);
    alternate.ss_size = 16 * PAGE;
    OK(sigaltstack(&alternate, NULL));
    handle(SIGUSR1, check_stack, SA_ONSTACK);
    OK(raise(SIGUSR1));
    EQ(signal_count, 1);
}

static void repair_page(int signal, siginfo_t *info, void *context) {
    void *page = (void *)((long)info->si_addr & -PAGE);
    OK(mmap(page, PAGE, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0));
    count_signal(signal, info, context);
}

TEST(fault_handler_learns_the_address_and_can_resume) {
    volatile char *page = unmapped_page();
    handle(SIGSEGV, repair_page, 0);
    for (int code = SEGV_MAPERR; code <= SEGV_ACCERR; code++) {
        page[5] = code;
        EQ(page[5], code);
        OK(mprotect((char *)page, PAGE, PROT_READ));
        EQ(last_signal.si_code, code);
        EQ(last_signal.si_addr, page + 5);
    }
}

static void exit_33(void) {
    _exit(33);
}

static void (*volatile resume_at)(void);

static void redirect(int signal, siginfo_t *info, void *context) {
    (void)signal, (void)info;
    mcontext_t *machine = &((ucontext_t *)context)->uc_mcontext;
#ifdef __aarch64__
    machine->pc = (long)resume_at;
#else
    machine->gregs[REG_RIP] = (long)resume_at;
    machine->gregs[REG_RSP] = (machine->gregs[REG_RSP] & -16) - 8;
    // As after a system call, which tempts a kernel to return by SYSRET.
    machine->gregs[REG_RCX] = machine->gregs[REG_RIP];
    machine->gregs[REG_R11] = machine->gregs[REG_EFL];
#endif
}

static pid_t return_from_a_handler_to(void (*address)(void)) {
    IN_CHILD (child) {
        resume_at = address;
        handle(SIGUSR1, redirect, 0);
        raise(SIGUSR1);
    }
    return child;
}

TEST(handler_can_change_where_it_returns_but_only_to_user_code) {
    EXITS(return_from_a_handler_to(exit_33), 33);
    KILLED(return_from_a_handler_to((void (*)(void))KERNEL_ADDRESS), SIGSEGV);
    KILLED(return_from_a_handler_to((void (*)(void))(1UL << 52)), SIGSEGV);
}

static struct pipe feed;

static void feed_on_the_third(int signal, siginfo_t *info, void *context) {
    count_signal(signal, info, context);
    if (signal_count == 3)
        post(feed);
}

TEST(read_restarts_only_with_sa_restart) {
    char byte;
    feed = make_pipe();
    handle(SIGALRM, feed_on_the_third, SA_RESTART);
    tick_every(5000);
    EQ(read(feed.read, &byte, 1), 1);
    handle(SIGALRM, count_signal, 0);
    FAILS(read(feed.read, &byte, 1), EINTR);
}

TEST(sleeps_and_polls_never_restart) {
    struct timespec left;
    handle(SIGALRM, count_signal, SA_RESTART);
    tick_every(5000);
    FAILS(nanosleep(&(struct timespec){100, 0}, &left), EINTR);
    CHECK(left.tv_sec > 50 && left.tv_sec <= 100);
    FAILS(poll(NULL, 0, -1), EINTR);
    FAILS(pause(), EINTR);
}

TEST(interrupted_write_returns_what_it_wrote) {
    static char bytes[100000];
    struct pipe pipe = make_pipe();
    handle(SIGALRM, count_signal, SA_RESTART);
    tick_every(5000);
    EQ(write(pipe.write, bytes, sizeof bytes), 65536);
}

TEST(stop_and_continue_are_reported_and_a_read_goes_on) {
    struct pipe ready = make_pipe(), input = make_pipe();
    IN_CHILD (child) {
        post(ready);
        STREQ(take(input.read), "x");
    }
    await(ready);
    for (int round = 0; round < 3; round++) {
        OK(kill(child, SIGSTOP));
        STOPS(child, SIGSTOP);
        OK(kill(child, SIGCONT));
        CHECK(WIFCONTINUED(wait_status(child, WCONTINUED)));
    }
    post(input);
    EXITS(child, 0);
}

static void *count_for_ever(void *word) {
    for (;;)
        ++*(volatile long *)word;
    return NULL;
}

TEST(stop_halts_every_thread_and_kill_still_works) {
    volatile long *word = (long *)map_anonymous(1, MAP_SHARED);
    IN_CHILD (child) {
        join(start_thread(count_for_ever, (void *)word));
    }
    while (!*word)
        sched_yield();
    OK(kill(child, SIGSTOP));
    STOPS(child, SIGSTOP);
    long seen = *word;
    OK(kill(child, SIGTERM));
    OK(usleep(5000));
    EQ(*word, seen);
    EQ(waitpid(child, NULL, WNOHANG), 0);
    OK(kill(child, SIGKILL));
    KILLED(child, SIGKILL);
}
