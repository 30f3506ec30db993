// System V's semaphores.
#include "timing.h"
#include <sys/sem.h>

#define LIST(...) (struct sembuf[]){__VA_ARGS__}
#define OPERATE(set, ...) semop(set, LIST(__VA_ARGS__), COUNT((LIST(__VA_ARGS__))))

static int new_set(void) {
    return OK(semget(IPC_PRIVATE, 2, 0600));
}

// The two values, as two digits.
static int values(int set) {
    unsigned short both[2];
    OK(semctl(set, 0, GETALL, both));
    return both[0] * 10 + both[1];
}

static void await_waiters(int set, int number, int command, int count) {
    while (OK(semctl(set, number, command)) != count)
        sleep_for(MILLISECOND);
}

TEST(operations_happen_together_or_not_at_all) {
    int set = new_set();
    OK(semctl(set, 0, SETALL, (unsigned short[]){1, 2}));
    FAILS(OPERATE(set, {1, 5, 0}, {0, -2, IPC_NOWAIT}), EAGAIN);
    FAILS(OPERATE(set, {0, -1, 0}, {1, 32767, 0}), ERANGE);
    FAILS(OPERATE(set, {0, -1, 0}, {2, 1, 0}), EFBIG);
    EQ(values(set), 12);
    OK(OPERATE(set, {0, -1, 0}, {0, 0, 0}, {1, 3, 0}));
    EQ(values(set), 5);
    OK(syscall(SYS_semop, set, LIST({1, -1, 0}), 1));
    EQ(semctl(set, 1, GETVAL), 4);
    EQ(semctl(set, 1, GETPID), getpid());
    OK(semctl(set, 0, IPC_RMID));
}

TEST(waiters_are_counted_and_see_a_zero_that_does_not_last) {
    int set = new_set();
    OK(semctl(set, 0, SETVAL, 1));
    IN_CHILD (zero) {
        OK(OPERATE(set, {0, 0, 0}));
    }
    IN_CHILD (taker) {
        OK(OPERATE(set, {1, -2, 0}));
        FAILS(OPERATE(set, {1, -1, 0}), EIDRM);
    }
    await_waiters(set, 0, GETZCNT, 1);
    await_waiters(set, 1, GETNCNT, 1);
    OK(OPERATE(set, {0, -1, 0}) | OPERATE(set, {0, 1, 0}));
    EXITS(zero, 0);
    OK(OPERATE(set, {1, 1, 0}) | OPERATE(set, {1, 1, 0}));
    EQ(values(set), 10);
    await_waiters(set, 1, GETNCNT, 1);
    OK(semctl(set, 0, IPC_RMID));
    EXITS(taker, 0);
}

TEST(wait_ends_with_its_timeout_or_any_handler) {
    int set = new_set();
    long begin = now(CLOCK_MONOTONIC);
    FAILS(semtimedop(set, LIST({0, -1, 0}), 1, SPAN(3 * MILLISECOND)), EAGAIN);
    CHECK(now(CLOCK_MONOTONIC) - begin >= 3 * MILLISECOND);
    handle(SIGALRM, count_signal, SA_RESTART);
    tick_every(2000);
    FAILS(OPERATE(set, {0, -1, 0}), EINTR);
    EQ(semctl(set, 0, GETNCNT), 0);
    OK(semctl(set, 0, IPC_RMID));
}

static void *raise_first(void *set) {
    OK(OPERATE((long)set, {0, 1, SEM_UNDO}));
    return NULL;
}

TEST(undo_waits_for_the_last_thread_and_survives_exec) {
    long set = new_set();
    OK(OPERATE(set, {1, 1, SEM_UNDO}));
    IN_CHILD (child) {
        join(start_thread(raise_first, (void *)set));
        OK(OPERATE(set, {0, 2, SEM_UNDO}, {1, 2, 0}));
        EQ(values(set), 33);
        exec_program("exit_42");
    }
    EXITS(child, 42);
    EQ(values(set), 3);
    OK(unshare(CLONE_SYSVSEM));
    EQ(values(set), 2);
    OK(semctl(set, 0, IPC_RMID));
}

TEST(killed_holder_frees_a_waiter_unless_the_value_was_set) {
    int set = new_set();
    OK(semctl(set, 0, SETALL, (unsigned short[]){1, 1}));
    IN_CHILD (holder) {
        OK(OPERATE(set, {0, -1, SEM_UNDO}, {1, -1, SEM_UNDO}));
        wait_to_be_killed();
    }
    OK(OPERATE(set, {0, 0, 0}));
    OK(semctl(set, 1, SETVAL, 5));
    OK(kill(holder, SIGKILL));
    OK(OPERATE(set, {0, -1, 0}));
    KILLED(holder, SIGKILL);
    EQ(values(set), 5);
    OK(semctl(set, 0, IPC_RMID));
}

TEST(sets_are_described_and_bad_requests_refused) {
    struct semid_ds status;
    struct seminfo info;
    key_t key = 0x54000000 | getpid();
    FAILS(semget(key, 0, IPC_CREAT), EINVAL);
    int set = OK(semget(key, 3, IPC_CREAT | 0640)), found = 0;
    FAILS(semget(key, 4, 0), EINVAL);
    OK(semctl(set, 0, IPC_STAT, &status));
    CHECK(status.sem_nsems == 3 && status.sem_perm.mode == 0640 && !status.sem_otime);
    CHECK(labs(status.sem_ctime - time(NULL)) < 60);
    for (int index = OK(semctl(0, 0, SEM_INFO, &info)); index >= 0; index--)
        found += semctl(index, 0, SEM_STAT, &status) == set;
    CHECK(found == 1 && info.semusz >= 1 && info.semaem >= 3 && info.semvmx == 32767);
    STREQ(contents("/proc/sys/kernel/sem"), "32000\t1024000000\t500\t32000\n");
    FAILS(semctl(set, 0, SETVAL, 32768), ERANGE);
    FAILS(semctl(set, 3, GETVAL), EINVAL);
    FAILS(semop(set, LIST({0, 1, 0}), 0), EINVAL);
    FAILS(semop(set, (struct sembuf[501]){0}, 501), E2BIG);
    OK(semctl(set, 0, IPC_RMID));
}
