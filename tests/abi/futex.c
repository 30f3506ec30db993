// Futex operations.
#include "support.h"
#include <linux/futex.h>

static long futex(int *word, int operation, int value, const void *limit, int *other, int third) {
    return syscall(SYS_futex, word, operation, value, limit, other, third);
}

// A wake that counts a waiter proves that the waiter had gone to sleep.
#define UNTIL_ONE(call)                                                                            \
    while (OK(call) != 1)                                                                          \
    sched_yield()

static void *sleep_on(void *word) {
    OK(futex(word, FUTEX_WAIT_BITSET_PRIVATE, 0, NULL, NULL, 1));
    return NULL;
}

TEST(wait_checks_its_word_and_arguments) {
    int words[2] = {1, 0};
    FAILS(futex(words, FUTEX_WAIT, 0, NULL, NULL, 0), EAGAIN);
    FAILS(futex((int *)((char *)words + 1), FUTEX_WAIT, 0, NULL, NULL, 0), EINVAL);
    FAILS(futex(words, FUTEX_WAIT_BITSET, 1, NULL, NULL, 0), EINVAL);
    FAILS(futex(words, 99, 0, NULL, NULL, 0), ENOSYS);
    EQ(futex(words, FUTEX_WAKE, 1, NULL, NULL, 0), 0);
}

TEST(wait_times_out_after_a_span_or_at_a_deadline) {
    int word = 0;
    long start = now(CLOCK_MONOTONIC);
    FAILS(futex(&word, FUTEX_WAIT, 0, &(struct timespec){0, 5 * MILLISECOND}, NULL, 0), ETIMEDOUT);
    CHECK(now(CLOCK_MONOTONIC) - start >= 5 * MILLISECOND);
    long end = now(CLOCK_REALTIME) + 5 * MILLISECOND;
    struct timespec deadline = {end / 1000000000, end % 1000000000};
    FAILS(futex(&word, FUTEX_WAIT_BITSET | FUTEX_CLOCK_REALTIME, 0, &deadline, NULL, -1),
          ETIMEDOUT);
    CHECK(now(CLOCK_REALTIME) >= end);
}

TEST(requeue_moves_a_waiter_and_bitsets_select_it) {
    int from = 0, to = 0;
    pthread_t waiter = start_thread(sleep_on, &from);
    FAILS(futex(&from, FUTEX_CMP_REQUEUE_PRIVATE, 0, (void *)1, &to, 5), EAGAIN);
    UNTIL_ONE(futex(&from, FUTEX_CMP_REQUEUE_PRIVATE, 0, (void *)1, &to, 0));
    EQ(futex(&from, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0), 0);
    EQ(futex(&to, FUTEX_WAKE_BITSET_PRIVATE, 1, NULL, NULL, 2), 0);
    EQ(futex(&to, FUTEX_WAKE_BITSET_PRIVATE, 1, NULL, NULL, 3), 1);
    join(waiter);
}

TEST(wake_op_updates_the_second_word) {
    int first = 0, second = 5, add_three = FUTEX_OP(FUTEX_OP_ADD, 3, FUTEX_OP_CMP_EQ, 5);
    EQ(futex(&first, FUTEX_WAKE_OP_PRIVATE, 1, (void *)1, &second, add_three), 0);
    EQ(second, 8);
}

TEST(shared_word_works_across_processes_and_addresses) {
    int fd = make_file("file", "");
    OK(ftruncate(fd, PAGE));
    int *mine = OK(mmap(NULL, PAGE, READ_WRITE, MAP_SHARED, fd, 0));
    IN_CHILD (child) {
        OK(futex(OK(mmap(NULL, PAGE, READ_WRITE, MAP_SHARED, fd, 0)), FUTEX_WAIT, 0, 0, 0, 0));
    }
    UNTIL_ONE(futex(mine, FUTEX_WAKE, 1, NULL, NULL, 0));
    EXITS(child, 0);
}

static void *lock_and_leave(void *mutex) {
    EQ(pthread_mutex_lock(mutex), 0);
    return NULL;
}

TEST(robust_mutex_reports_its_dead_owner) {
    pthread_mutex_t mutex;
    pthread_mutexattr_t robust;
    pthread_mutexattr_init(&robust);
    pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST);
    EQ(pthread_mutex_init(&mutex, &robust), 0);
    join(start_thread(lock_and_leave, &mutex));
    EQ(pthread_mutex_lock(&mutex), EOWNERDEAD);
}
