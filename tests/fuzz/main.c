// The supervisor. It runs workers in rounds, ends their waits, and cleans up after each round.
//
//   fuzz --guest KIND SEED CALLS [DISK]
//
// KIND is `linux`, or `native` or `services` for the calls that the service `fuzzer` makes. It kills every
// process and changes the whole machine, so it runs only as the command of a guest.
#include "fuzz.h"
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>

#define WORKERS 6
#define BATCHES 8
#define SERVICE "fuzzer"
#define TICK_MICROSECONDS 10000
// A thread that stays in one call for this many nudges is killed.
#define MOST_NUDGES 5
// For a killed process to end, and for any call to be made. Only a failure waits this long.
#define PATIENCE_SECONDS 45

static const char *kind, *disk;
static bool is_linux;
static uint64_t seeds;

void give_up(const char *what) {
    printf("failure: %s: %m\n", what);
    exit(1);
}

static long seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec;
}

static _Noreturn void report_hang(const char *what) {
    printf("failure: a hang: %s\n", what);
    for (struct slot *slot = BOARD->slots; slot < BOARD->slots + SLOTS; slot++) {
        const long *a = slot->arguments;
        if (slot->thread > 0 && syscall(SYS_tkill, slot->thread, 0) == 0)
            printf("thread %d, with seed %lu, is in %s(%#lx, %#lx, %#lx, %#lx, %#lx, %#lx)\n",
                   slot->thread, slot->seed, is_linux ? rows[slot->row]->name : kind, a[0], a[1],
                   a[2], a[3], a[4], a[5]);
    }
    fflush(stdout);
    if (!is_linux)
        ask_service(SERVICE, "pending");
    if (fork() == 0)
        execlp("sh", "sh", "-c", "cut -d' ' -f1-4 /proc/[0-9]*/task/*/stat", NULL);
    sleep(3);
    exit(1);
}

static long calls_made(void) {
    long sum = 0;
    for (int i = 0; i < row_count; i++)
        sum += BOARD->tallies[i].made;
    return is_linux ? sum : MUST(ask_service(SERVICE, "made"));
}

static pid_t start_worker(void) {
    uint64_t seed = next_random(&seeds);
    pid_t child = fork();
    if (child != 0)
        return child;
    struct slot *slot = claim_slot(seed);
    if (!slot)
        _exit(0);
    sigprocmask(SIG_SETMASK, &(sigset_t){0}, 0);
    if (is_linux)
        fuzz_linux(slot);
    slot->thread = gettid();
    // The service's calls act for this process, and so in its session.
    setsid();
    close_range(0, ~0U, 0);
    for (int batch = 0; batch < BATCHES; batch++, slot->calls++)
        ask_service(SERVICE, "%s %lu %d", kind, next_random(&seed), slot->thread);
    _exit(0);
}

// Frees the slots of threads that have gone, and moves on those that have made no call for a tick.
static void nudge_workers(void) {
    static unsigned seen[SLOTS], nudges[SLOTS];
    for (int i = 0; i < SLOTS; i++) {
        struct slot *slot = &BOARD->slots[i];
        unsigned calls = slot->calls;
        int thread = slot->thread;
        nudges[i] = thread != 0 && calls == seen[i] ? nudges[i] + 1 : 0;
        seen[i] = calls;
        if (nudges[i] == 0 || thread < 0)
            continue;
        bool fatal = nudges[i] > (is_linux ? MOST_NUDGES : 4 * MOST_NUDGES);
        if (syscall(SYS_tkill, thread, fatal ? SIGKILL : NUDGE) < 0)
            slot->thread = 0;
        else if (nudges[i] == 1)
            BOARD->tallies[slot->row].nudged++;
    }
}

static void end_workers(void) {
    for (long deadline = seconds() + PATIENCE_SECONDS;; usleep(TICK_MICROSECONDS)) {
        kill(-1, SIGKILL);
        pid_t ended;
        while ((ended = waitpid(-1, 0, WNOHANG | __WALL)) > 0)
            continue;
        if (ended < 0 && kill(-1, 0) < 0)
            break;
        if (seconds() > deadline)
            report_hang("a worker does not end");
    }
    memset(BOARD->slots, 0, sizeof BOARD->slots);
}

static void run_round(long until) {
    pid_t workers[WORKERS] = {0}, ended;
    build_jail(disk);
    long first = calls_made(), last_call = seconds();
    for (long made = first, now; (now = calls_made()) < until; made = now) {
        // Workers can make the machine unfit for more, as by a setting of /proc/sys/vm.
        if (now != made)
            last_call = seconds();
        else if (now != first && seconds() > last_call + 2)
            break;
        else if (seconds() > last_call + PATIENCE_SECONDS)
            report_hang("no call is made");
        while ((ended = waitpid(-1, 0, WNOHANG | __WALL)) > 0) {
            for (int i = 0; i < WORKERS; i++)
                workers[i] = workers[i] == ended ? 0 : workers[i];
        }
        for (int i = 0; i < WORKERS; i++)
            workers[i] = workers[i] > 0 ? workers[i] : start_worker();
        usleep(is_linux ? TICK_MICROSECONDS : 2 * TICK_MICROSECONDS);
        nudge_workers();
    }
    end_workers();
    clean_up();
}

static void run_until(long calls) {
    const long round = strcmp(kind, "native") == 0 ? 250000 : 25000;
    for (long made; (made = calls_made()) < calls; fflush(stdout)) {
        run_round(made + round < calls ? made + round : calls);
        printf("progress %ld %ld\n", calls_made(), seconds());
    }
}

int main(int argc, char **argv) {
    if (argc < 5 || strcmp(argv[1], "--guest") != 0 || getppid() != 1)
        return 2;
    kind = argv[2];
    is_linux = strcmp(kind, "linux") == 0;
    seeds = strtoull(argv[3], 0, 10);
    long calls = atol(argv[4]);
    disk = argv[5];

    sigset_t all;
    sigfillset(&all);
    MUST(sigprocmask(SIG_SETMASK, &all, 0));
    MUST(prctl(PR_SET_CHILD_SUBREAPER, 1));
    MUST(sched_setscheduler(0, SCHED_FIFO | SCHED_RESET_ON_FORK, &(struct sched_param){99}));
    int adjustment = MUST(open("/proc/self/oom_score_adj", O_WRONLY));
    MUST(write(adjustment, "-900", 4));
    close(adjustment);
    prepare_workers();
    survey_system();

    run_until(calls / 4);
    print_gauges("before");
    run_until(calls);
    print_gauges("after");
    for (int i = 0; is_linux && i < row_count; i++) {
        struct tally *tally = &BOARD->tallies[i];
        printf("call %s %lu %lu %lu\n", rows[i]->name, tally->made, tally->succeeded, tally->nudged);
    }
    if (!is_linux)
        MUST(ask_service(SERVICE, "report"));
    return 0;
}
