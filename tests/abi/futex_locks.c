// Priority-inheritance futexes, and waiting on several words.
#include "support.h"
#include <linux/futex.h>

enum { WAKE_CALL = 454, WAIT_CALL = 455, REQUEUE_CALL = 456, WORD = FUTEX_32 | FUTEX_PRIVATE_FLAG };

static volatile unsigned lock, other;

static long operate(volatile unsigned *word, int operation, const struct timespec *limit) {
    return syscall(SYS_futex, word, operation | FUTEX_PRIVATE_FLAG, 0, limit, NULL, 0);
}

static void await_contender(volatile unsigned *word) {
    while (!(*word & FUTEX_WAITERS))
        usleep(1000);
}

static void be_urgent(int priority) {
    OK(sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){priority}));
}

static struct timespec soon(clockid_t clock) {
    long end = now(clock) + 5 * MILLISECOND;
    return (struct timespec){end / 1000000000, end % 1000000000};
}

TEST(a_lock_names_its_owner) {
    OK(operate(&lock, FUTEX_LOCK_PI, NULL));
    EQ(lock, gettid());
    FAILS(operate(&lock, FUTEX_TRYLOCK_PI, NULL), EDEADLK);
    OK(operate(&lock, FUTEX_UNLOCK_PI, NULL));
    EQ(lock, 0);
    FAILS(operate(&lock, FUTEX_UNLOCK_PI, NULL), EPERM);
    lock = 0x3fffffff;
    FAILS(operate(&lock, FUTEX_LOCK_PI, NULL), ESRCH);
    FAILS(operate((void *)unmapped_page(), FUTEX_LOCK_PI, NULL), EFAULT);
}

static void *give_up(void *unused) {
    FAILS(operate(&lock, FUTEX_TRYLOCK_PI, NULL), EAGAIN);
    FAILS(operate(&lock, FUTEX_LOCK_PI, (struct timespec[]){soon(CLOCK_REALTIME)}), ETIMEDOUT);
    FAILS(operate(&lock, FUTEX_LOCK_PI2, (struct timespec[]){soon(CLOCK_MONOTONIC)}), ETIMEDOUT);
    return unused;
}

TEST(a_contender_may_give_up) {
    lock = gettid();
    join(start_thread(give_up, NULL));
    OK(operate(&lock, FUTEX_UNLOCK_PI, NULL));
    EQ(lock, 0);
}

static long total;

static void *count_under(void *mutex) {
    for (int round = 0; round < 200; round++) {
        EQ(pthread_mutex_lock(mutex), 0);
        long seen = total;
        if (round % 8 == 0)
            sched_yield();
        total = seen + 1;
        EQ(pthread_mutex_unlock(mutex), 0);
    }
    return NULL;
}

TEST(an_inheriting_mutex_excludes) {
    pthread_mutexattr_t attributes;
    pthread_mutex_t mutex;
    pthread_mutexattr_init(&attributes);
    EQ(pthread_mutexattr_setprotocol(&attributes, PTHREAD_PRIO_INHERIT), 0);
    EQ(pthread_mutex_init(&mutex, &attributes), 0);
    pthread_t first = start_thread(count_under, &mutex), second = start_thread(count_under, &mutex);
    count_under(&mutex);
    join(first);
    join(second);
    EQ(total, 600);
}

static volatile bool finished;

static void *hold_until_wanted(void *pipe) {
    be_urgent(1);
    OK(operate(&lock, FUTEX_LOCK_PI, NULL));
    post(*(struct pipe *)pipe);
    while (!(lock & FUTEX_WAITERS)) {
    }
    OK(operate(&lock, FUTEX_UNLOCK_PI, NULL));
    return NULL;
}

static void *hog(void *unused) {
    be_urgent(2);
    while (!finished) {
    }
    return unused;
}

TEST(an_owner_runs_at_its_waiters_priority) {
    struct pipe held = make_pipe();
    pin_to_core(0);
    be_urgent(3);
    pthread_t owner = start_thread(hold_until_wanted, &held);
    await(held);
    pthread_t middle = start_thread(hog, NULL);
    OK(operate(&lock, FUTEX_LOCK_PI, NULL));
    EQ(lock & FUTEX_TID_MASK, gettid());
    finished = true;
    join(middle);
    join(owner);
}

static void *die_holding(void *pipe) {
    OK(operate(&lock, FUTEX_LOCK_PI, NULL));
    post(*(struct pipe *)pipe);
    await_contender(&lock);
    return NULL;
}

TEST(a_waiter_inherits_from_an_owner_that_dies) {
    struct pipe held = make_pipe();
    // It is sure to be asleep by the time that the owner runs again.
    pin_to_core(0);
    pthread_t owner = start_thread(die_holding, &held);
    be_urgent(1);
    await(held);
    OK(operate(&lock, FUTEX_LOCK_PI, NULL));
    EQ(lock & ~FUTEX_WAITERS, gettid() | FUTEX_OWNER_DIED);
    join(owner);
}

static void *take_both(void *unused) {
    be_urgent(1);
    OK(operate(&other, FUTEX_LOCK_PI, NULL));
    OK(operate(&lock, FUTEX_LOCK_PI, NULL));
    return unused;
}

TEST(a_cycle_of_locks_is_a_deadlock) {
    pin_to_core(0);
    lock = gettid();
    pthread_t rival = start_thread(take_both, NULL);
    await_contender(&lock);
    FAILS(operate(&other, FUTEX_LOCK_PI, NULL), EDEADLK);
    OK(operate(&lock, FUTEX_UNLOCK_PI, NULL));
    join(rival);
}

static void *wait_to_be_requeued(void *unused) {
    OK(syscall(SYS_futex, &other, FUTEX_WAIT_REQUEUE_PI_PRIVATE, 0, NULL, &lock, 0));
    EQ(lock & FUTEX_TID_MASK, gettid());
    return unused;
}

TEST(a_requeued_waiter_returns_with_the_lock) {
    lock = gettid();
    pthread_t waiter = start_thread(wait_to_be_requeued, NULL);
    FAILS(syscall(SYS_futex, &other, FUTEX_CMP_REQUEUE_PI_PRIVATE, 1, 1L, &lock, 5), EAGAIN);
    while (OK(syscall(SYS_futex, &other, FUTEX_CMP_REQUEUE_PI_PRIVATE, 1, 1L, &lock, 0)) == 0)
        sched_yield();
    OK(operate(&lock, FUTEX_UNLOCK_PI, NULL));
    join(waiter);
}

static struct futex_waitv *both(void) {
    static struct futex_waitv items[2];
    items[0] = (struct futex_waitv){.uaddr = (uintptr_t)&lock, .flags = WORD};
    items[1] = (struct futex_waitv){.uaddr = (uintptr_t)&other, .flags = WORD};
    return items;
}

static void *wait_on_both(void *unused) {
    EQ(syscall(SYS_futex_waitv, both(), 2, 0, NULL, 0), 1);
    return unused;
}

TEST(a_vector_wait_says_which_word_woke_it) {
    struct timespec limit = soon(CLOCK_MONOTONIC);
    FAILS(syscall(SYS_futex_waitv, both(), 2, 0, &limit, CLOCK_MONOTONIC), ETIMEDOUT);
    FAILS(syscall(SYS_futex_waitv, both(), 0, 0, NULL, 0), EINVAL);
    FAILS(syscall(SYS_futex_waitv, unmapped_page(), 1, 0, NULL, 0), EFAULT);
    pthread_t waiter = start_thread(wait_on_both, NULL);
    while (OK(operate(&other, FUTEX_WAKE, NULL)) == 0)
        sched_yield();
    join(waiter);
    other = 1;
    FAILS(syscall(SYS_futex_waitv, both(), 2, 0, NULL, 0), EAGAIN);
}

static void *wait_on_first(void *unused) {
    OK(syscall(WAIT_CALL, &lock, 0L, 2L, WORD, NULL, 0));
    return unused;
}

GUEST_TEST(the_separate_calls_wait_requeue_and_wake) {
    FAILS(syscall(WAIT_CALL, &lock, 1L, 1L, WORD, NULL, 0), EAGAIN);
    FAILS(syscall(WAIT_CALL, &lock, 0L, 1L, 0, NULL, 0), EINVAL);
    pthread_t waiter = start_thread(wait_on_first, NULL);
    while (OK(syscall(REQUEUE_CALL, both(), 0, 0, 1)) == 0)
        sched_yield();
    EQ(syscall(WAKE_CALL, &other, 1L, 1, WORD), 0);
    EQ(syscall(WAKE_CALL, &other, 2L, 1, WORD), 1);
    join(waiter);
}

TEST(a_robust_list_can_be_read_by_those_who_may_trace) {
    void *own, *parents;
    size_t len;
    OK(syscall(SYS_get_robust_list, 0, &own, &len));
    IN_CHILD(child) {
        OK(syscall(SYS_get_robust_list, getppid(), &parents, &len));
        CHECK(parents == own && len == sizeof(struct robust_list_head));
        become(USER);
        FAILS(syscall(SYS_get_robust_list, getppid(), &parents, &len), EPERM);
    }
    EXITS(child, 0);
}
