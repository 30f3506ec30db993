// Threads, their locks and their cancellation.
#include "../abi/support.h"
#include <semaphore.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static long count;
static __thread long own;

static void *count_up(void *unused) {
    for (own = 0; own < 200; own++) {
        pthread_mutex_lock(&lock);
        long seen = count;
        sched_yield();
        count = seen + 1;
        pthread_cond_broadcast(&changed);
        pthread_mutex_unlock(&lock);
        close(OK(open("/dev/null", O_RDONLY)));
    }
    return (char *)unused + own;
}

TEST(a_mutex_excludes_and_a_condition_wakes) {
    pthread_t threads[6];
    for (size_t i = 0; i < COUNT(threads); i++)
        threads[i] = start_thread(count_up, (void *)i);
    pthread_mutex_lock(&lock);
    while (count < 1200)
        pthread_cond_wait(&changed, &lock);
    for (size_t i = 0; i < COUNT(threads); i++)
        EQ(join(threads[i]), 200 + i);
    EQ(own, 0);
}

static void *post_to(void *semaphore) {
    OK(sem_post(semaphore));
    return 0;
}

TEST(detached_threads_give_their_stacks_back) {
    long before = field("/proc/self/status", "VmRSS:");
    sem_t done;
    OK(sem_init(&done, 0, 0));
    for (int i = 0; i < 300; i++) {
        pthread_attr_t detached;
        pthread_attr_init(&detached);
        pthread_attr_setdetachstate(&detached, PTHREAD_CREATE_DETACHED);
        EQ(pthread_create(&(pthread_t){0}, &detached, post_to, &done), 0);
        OK(sem_wait(&done));
    }
    for (int tries = 0; field("/proc/self/status", "Threads:") != 1; tries++, usleep(10000))
        CHECK(tries < 500);
    CHECK(field("/proc/self/status", "VmRSS:") - before < 300 * 4);
}

TEST(a_semaphore_is_shared_between_processes) {
    sem_t *shared = (void *)map_anonymous(1, MAP_SHARED);
    OK(sem_init(shared, 1, 0));
    IN_CHILD(child) {
        usleep(20000);
        post_to(shared);
    }
    OK(sem_wait(shared));
    struct timespec soon;
    clock_gettime(CLOCK_REALTIME, &soon);
    FAILS(sem_timedwait(shared, &soon), ETIMEDOUT);
}

static void *read_for_ever(void *pipe) {
    pthread_cleanup_push(free, malloc(1));
    await(*(struct pipe *)pipe);
    pthread_cleanup_pop(1);
    return 0;
}

static void *spin(void *has_begun) {
    pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, 0);
    for (;;)
        *(volatile bool *)has_begun = true;
    return 0;
}

TEST(a_blocked_thread_and_a_busy_one_can_be_cancelled) {
    struct pipe pipe = make_pipe();
    static volatile bool has_begun;
    pthread_t reader = start_thread(read_for_ever, &pipe), spinner = start_thread(spin, (void *)&has_begun);
    do
        usleep(20000);
    while (!has_begun);
    pthread_cancel(reader), pthread_cancel(spinner);
    CHECK(join(reader) == PTHREAD_CANCELED && join(spinner) == PTHREAD_CANCELED);
}

TEST(a_fork_works_whatever_the_other_threads_are_doing) {
    for (int i = 0; i < 3; i++)
        start_thread(count_up, 0);
    for (int i = 0; i < 20; i++) {
        IN_CHILD(child) { OK(close(OK(open("/dev/null", O_RDONLY)))); }
        EXITS(child, 0);
    }
}

TEST(exit_ends_every_thread) {
    IN_CHILD(child) {
        static bool flag;
        struct pipe pipe = make_pipe();
        start_thread(spin, &flag), start_thread(read_for_ever, &pipe);
        usleep(10000);
        exit(9);
    }
    EXITS(child, 9);
}
