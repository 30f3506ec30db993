// `posix_spawn`, `exec`, signals and clocks.
#include "../abi/support.h"
#include <setjmp.h>
#include <spawn.h>
#include <sys/random.h>

PROGRAM(describe) {
    printf("%s %s %s %d", arguments[0], getenv("KEY"), take(0), fcntl(atoi(arguments[1]), F_GETFD));
    exit(5);
}

TEST(spawn_passes_arguments_environment_and_descriptors) {
    struct pipe output = make_pipe();
    close(make_file("input", "read"));
    char secret[8];
    sprintf(secret, "%d", OK(open("input", O_RDONLY | O_CLOEXEC)));
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, output.write, 1);
    posix_spawn_file_actions_addopen(&actions, 0, "input", O_RDONLY, 0);
    pid_t child;
    char *argv[] = {"name", "--program", "describe", "two words", secret, 0}, *envp[] = {"KEY=value", 0};
    EQ(posix_spawn(&child, self, &actions, 0, argv, envp), 0);
    EXITS(child, 5);
    STREQ(take(output.read), "two words value read -1");
    EQ(posix_spawn(&child, "missing", 0, 0, argv, envp), ENOENT);
    EQ(posix_spawn(&child, "input", 0, 0, argv, envp), EACCES);
    FAILS(wait(0), ECHILD);
}

static sigjmp_buf escape;
static volatile int heard;
static void *volatile where;

static void note(int signal, siginfo_t *info, void *context) {
    (void)context;
    heard++, where = info->si_addr;
    if (signal == SIGSEGV)
        siglongjmp(escape, 1);
}

TEST(a_handler_interrupts_a_call_or_lets_it_restart) {
    struct pipe pipe = make_pipe();
    handle(SIGUSR1, note, 0);
    pid_t parent = getpid();
    IN_CHILD(child) {
        EQ(getppid(), parent);
        for (int i = 0; i < 20; i++, usleep(10000))
            kill(parent, SIGUSR1);
        post(pipe);
    }
    FAILS(read(pipe.read, &(char){0}, 1), EINTR);
    handle(SIGUSR1, note, SA_RESTART);
    EQ(read(pipe.read, &(char){0}, 1), 1);
    CHECK(heard > 1);
}

TEST(a_blocked_signal_waits) {
    handle(SIGUSR1, note, 0);
    block(SIGUSR1);
    raise(SIGUSR1);
    sigset_t set;
    OK(sigpending(&set));
    CHECK(!heard && sigismember(&set, SIGUSR1));
    unblock(SIGUSR1);
    EQ(heard, 1);
    block(SIGUSR1);
    raise(SIGUSR1);
    sigemptyset(&set);
    FAILS(sigsuspend(&set), EINTR);
    OK(sigprocmask(SIG_BLOCK, 0, &set));
    CHECK(heard == 2 && sigismember(&set, SIGUSR1));
}

static void clobber(int signal, siginfo_t *info, void *context) {
    char text[32];
    snprintf(text, sizeof text, "%f", heard * 1.5);
    close(open("/dev/null", O_RDONLY));
    note(signal, info, context);
}

// They come in the program's own code and in the library's, whose locks the handler needs.
TEST(handlers_leave_registers_and_the_library_as_they_were) {
    handle(SIGALRM, clobber, SA_RESTART);
    tick_every(2000);
    double sum = 0;
    long rounds = 0;
    for (; heard < 100; rounds++) {
        for (int i = 0; i < 20000; i++)
            sum += 0.5;
        OK(close(OK(dup(0))));
    }
    CHECK(sum == rounds * 10000.0);
}

static int descend(volatile int depth) {
    return depth < 0 ? 0 : descend(depth + 1) + depth;
}

TEST(faults_raise_their_signals) {
    handle(SIGSEGV, note, 0);
    char *hole = unmapped_page();
    if (!sigsetjmp(escape, 1))
        *(volatile char *)hole = 1;
    CHECK(heard == 1 && where == hole);
    IN_CHILD(deep) { _exit(descend(0)); }
    KILLED(deep, SIGSEGV);
    IN_CHILD(aborting) { abort(); }
    KILLED(aborting, SIGABRT);
}

TEST(a_busy_process_stops_goes_on_and_ends) {
    IN_CHILD(child) {
        for (;;) {}
    }
    OK(kill(child, SIGSTOP));
    STOPS(child, SIGSTOP);
    OK(kill(child, SIGCONT));
    OK(kill(child, SIGTERM));
    KILLED(child, SIGTERM);
}

GUEST_TEST(clocks_advance_and_follow_a_step) {
    long start = now(CLOCK_MONOTONIC), wall = now(CLOCK_REALTIME);
    OK(nanosleep(&(struct timespec){0, 30000000}, 0));
    CHECK(now(CLOCK_MONOTONIC) - start >= 30000000 && now(CLOCK_PROCESS_CPUTIME_ID) > 0);
    struct timespec later = {wall / 1000000000 + 1000, 0};
    IN_CHILD(sleeper) { EQ(clock_nanosleep(CLOCK_REALTIME, TIMER_ABSTIME, &later, 0), 0); }
    usleep(50000);
    OK(clock_settime(CLOCK_REALTIME, &later));
    EXITS(sleeper, 0);
    CHECK(time(0) >= later.tv_sec);
}

TEST(a_fork_has_other_random_bytes) {
    long *drawn = (long *)map_anonymous(1, MAP_SHARED);
    EQ(getrandom(drawn, 8, 0), 8);
    IN_CHILD(child) { EQ(getrandom(drawn + 1, 8, 0), 8); }
    EQ(getrandom(drawn + 2, 8, 0), 8);
    EXITS(child, 0);
    CHECK(drawn[1] != drawn[2]);
}
