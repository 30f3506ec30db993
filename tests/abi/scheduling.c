// Policies, shares, balancing and the accounts of time. Threads that compete are pinned to one core.
#include "support.h"
#include <linux/membarrier.h>
#include <sys/resource.h>
#include <sys/times.h>

struct attributes {
    uint32_t size, policy;
    uint64_t flags;
    int32_t nice;
    uint32_t priority;
    uint64_t deadline[3];
};

static int set_policy(pid_t id, int policy, int priority) {
    return sched_setscheduler(id, policy, &(struct sched_param){priority});
}

struct board {
    volatile long rounds[8], stop;
    volatile int core[8];
};

// All run one copy of this, because under emulation the speed of a loop depends on its address.
__attribute__((noipa)) static void spin(struct board *board, int who) {
    while (!board->stop) {
        if (board->rounds[who]++ % 4096 == 0)
            board->core[who] = sched_getcpu();
    }
}

static struct board *new_board(void) { return (struct board *)map_anonymous(1, MAP_SHARED); }

TEST(a_policy_is_kept_and_inherited_unless_it_resets) {
    struct sched_param param;
    OK(set_policy(0, SCHED_RR, 7));
    IN_CHILD(heir) {
        EQ(sched_getscheduler(0), SCHED_RR);
        OK(sched_setparam(0, &(struct sched_param){9}));
        OK(sched_getparam(0, &param));
        EQ(param.sched_priority, 9);
    }
    EXITS(heir, 0);
    OK(set_policy(0, SCHED_FIFO | SCHED_RESET_ON_FORK, 7));
    EQ(sched_getscheduler(0), SCHED_FIFO | SCHED_RESET_ON_FORK);
    IN_CHILD(plain) { EQ(sched_getscheduler(0), SCHED_OTHER); }
    EXITS(plain, 0);
}

TEST(wrong_policies_are_refused) {
    EQ(sched_get_priority_max(SCHED_FIFO), 99);
    EQ(sched_get_priority_min(SCHED_RR), 1);
    FAILS(sched_get_priority_max(42), EINVAL);
    FAILS(set_policy(0, SCHED_FIFO, 0), EINVAL);
    FAILS(set_policy(0, SCHED_FIFO, 100), EINVAL);
    FAILS(set_policy(0, SCHED_BATCH, 1), EINVAL);
    FAILS(set_policy(0, 42, 0), EINVAL);
    FAILS(set_policy(-1, SCHED_OTHER, 0), EINVAL);
    FAILS(set_policy(0x3fffffff, SCHED_OTHER, 0), ESRCH);
    FAILS(sched_setscheduler(0, SCHED_OTHER, (void *)unmapped_page()), EFAULT);
    FAILS(sched_getparam(0, (void *)unmapped_page()), EFAULT);
}

TEST(a_user_may_be_as_urgent_as_its_limits_say) {
    OK(setrlimit(RLIMIT_RTPRIO, &(struct rlimit){0, 0}));
    OK(setrlimit(RLIMIT_NICE, &(struct rlimit){0, 0}));
    OK(set_policy(0, SCHED_FIFO, 5));
    pid_t parent = getppid();
    become(USER);
    FAILS(set_policy(0, SCHED_FIFO, 6), EPERM);
    FAILS(set_policy(0, SCHED_RR, 4), EPERM);
    OK(set_policy(0, SCHED_FIFO, 4));
    FAILS(set_policy(parent, SCHED_BATCH, 0), EPERM);
    OK(set_policy(0, SCHED_IDLE, 0));
    FAILS(set_policy(0, SCHED_OTHER, 0), EPERM);
}

TEST(attributes_carry_the_policy_and_niceness) {
    struct attributes wanted = {.size = sizeof wanted, .policy = SCHED_BATCH, .nice = 3}, found;
    OK(syscall(SYS_sched_setattr, 0, &wanted, 0));
    OK(syscall(SYS_sched_getattr, 0, &found, sizeof found, 0));
    CHECK(found.size == sizeof found && found.policy == SCHED_BATCH && found.nice == 3);
    EQ(getpriority(PRIO_PROCESS, 0), 3);
    wanted.size = 4;
    FAILS(syscall(SYS_sched_setattr, 0, &wanted, 0), E2BIG);
    EQ(wanted.size, 56);
    FAILS(syscall(SYS_sched_getattr, 0, &found, 4, 0), EINVAL);
    FAILS(syscall(SYS_sched_setattr, 0, unmapped_page(), 0), EFAULT);
    FAILS(syscall(SYS_sched_getattr, 0, unmapped_page(), sizeof found, 0), EFAULT);
}

TEST(only_round_robin_has_a_fixed_turn) {
    struct timespec turn;
    OK(set_policy(0, SCHED_RR, 1));
    OK(sched_rr_get_interval(0, &turn));
    EQ(turn.tv_nsec, 100 * MILLISECOND);
    OK(set_policy(0, SCHED_FIFO, 1));
    OK(sched_rr_get_interval(0, &turn));
    EQ(turn.tv_nsec, 0);
    FAILS(syscall(SYS_sched_rr_get_interval, 0, unmapped_page()), EFAULT);
}

TEST(a_nice_process_gets_a_small_share_but_some) {
    struct board *board = new_board();
    pin_to_core(0);
    OK(set_policy(0, SCHED_FIFO | SCHED_RESET_ON_FORK, 1));
    IN_CHILD(plain) { spin(board, 0); }
    IN_CHILD(meek) { spin(board, 1); }
    OK(setpriority(PRIO_PROCESS, meek, 12));
    // The weights are 15 to 1.
    while (board->rounds[1] == 0 || board->rounds[0] < 4 * board->rounds[1])
        usleep(100000);
    board->stop = 1;
    EXITS(plain, 0);
    EXITS(meek, 0);
}

TEST(fifo_keeps_the_core_from_equals_until_it_yields) {
    struct board *board = new_board();
    pin_to_core(0);
    OK(set_policy(0, SCHED_FIFO, 10));
    struct rusage before, after;
    OK(getrusage(RUSAGE_SELF, &before));
    IN_CHILD(child) { board->rounds[0] = 1; }
    for (long end = now(CLOCK_MONOTONIC) + 20 * MILLISECOND; now(CLOCK_MONOTONIC) < end;) {}
    // A fault may have had to wait for a lock, which gives the core up too.
    long has_run = board->rounds[0];
    OK(getrusage(RUSAGE_SELF, &after));
    CHECK(!has_run || after.ru_nvcsw > before.ru_nvcsw);
    while (board->rounds[0] == 0)
        OK(sched_yield());
    EXITS(child, 0);
}

TEST(round_robin_equals_take_turns) {
    struct board *board = new_board();
    pin_to_core(0);
    OK(set_policy(0, SCHED_RR, 10));
    IN_CHILD(child) { board->stop = 1; }
    spin(board, 0);
    EXITS(child, 0);
}

TEST(a_more_urgent_thread_runs_as_soon_as_it_wakes) {
    struct board *board = new_board();
    struct pipe ready = make_pipe(), go = make_pipe();
    pin_to_core(0);
    OK(set_policy(0, SCHED_FIFO, 10));
    IN_CHILD(child) {
        OK(set_policy(0, SCHED_FIFO, 11));
        post(ready);
        await(go);
        board->stop = 1;
    }
    await(ready);
    post(go);
    spin(board, 0);
    EXITS(child, 0);
}

TEST(busy_processes_spread_over_the_cores) {
    struct board *board = new_board();
    cpu_set_t all, two;
    OK(sched_getaffinity(0, sizeof all, &all));
    if (CPU_COUNT(&all) < 2)
        return;
    // All start on one of two cores, while the other is never idle.
    pid_t children[4];
    int cores[2];
    CPU_ZERO(&two);
    for (int i = 0; i < 4; i++) {
        OK(sched_setaffinity(0, sizeof all, &all));
        pin_to_core(i == 0);
        CPU_SET(cores[i == 0] = sched_getcpu(), &two);
        board->core[i] = sched_getcpu();
        IN_CHILD(child) { spin(board, i); }
        children[i] = child;
    }
    for (int i = 1; i < 4; i++)
        OK(sched_setaffinity(children[i], sizeof two, &two));
    while (board->core[1] == cores[0] && board->core[2] == cores[0] && board->core[3] == cores[0])
        usleep(5000);
    board->stop = 1;
    for (int i = 0; i < 4; i++)
        EXITS(children[i], 0);
}

static long micros(struct timeval time) { return time.tv_sec * 1000000 + time.tv_usec; }

TEST(time_is_the_users_or_the_systems_and_never_goes_back) {
    static char buffer[1 << 20];
    struct rusage before = {0}, after;
    struct tms ticks;
    int zero = OK(open("/dev/zero", O_RDONLY));
    while (micros(before.ru_utime) < 20000 || micros(before.ru_stime) < 20000) {
        if (micros(before.ru_stime) < 20000)
            OK(read(zero, buffer, sizeof buffer));
        else
            for (volatile int i = 0; i < 1000000; i++) {
            }
        OK(getrusage(RUSAGE_SELF, &after));
        CHECK(micros(after.ru_utime) >= micros(before.ru_utime));
        CHECK(micros(after.ru_stime) >= micros(before.ru_stime));
        before = after;
    }
    OK(times(&ticks));
    CHECK(ticks.tms_utime >= 2 && ticks.tms_stime >= 2);
}

static long barrier(int command) { return syscall(SYS_membarrier, command, 0, 0); }

TEST(a_private_barrier_must_be_registered) {
    CHECK(OK(barrier(MEMBARRIER_CMD_QUERY)) & MEMBARRIER_CMD_PRIVATE_EXPEDITED);
    FAILS(barrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED), EPERM);
    OK(barrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED));
    IN_CHILD(child) {
        for (int round = 0; round < 20; round++)
            OK(barrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED));
    }
    for (int round = 0; round < 20; round++)
        OK(barrier(MEMBARRIER_CMD_GLOBAL_EXPEDITED));
    EXITS(child, 0);
    FAILS(barrier(3), EINVAL);
}
