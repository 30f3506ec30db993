// Threads: locks, local storage, how they end, and memory that they share across cores.
#include "support.h"
#include <setjmp.h>
#include <stdatomic.h>

enum { THREADS = 4 };
static pthread_barrier_t barrier;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static long counter;

// Each gets its index.
static void run_threads(void *(*body)(void *)) {
    pthread_t threads[THREADS];
    EQ(pthread_barrier_init(&barrier, NULL, THREADS), 0);
    for (long i = 0; i < THREADS; i++)
        threads[i] = start_thread(body, (void *)i);
    for (long i = 0; i < THREADS; i++)
        EQ(join(threads[i]), i);
}

static void *count_under_the_mutex(void *index) {
    pthread_barrier_wait(&barrier);
    for (int i = 0; i < 2000; i++) {
        pthread_mutex_lock(&mutex);
        long seen = counter;
        if (i % 100 == 0)
            sched_yield();
        counter = seen + 1;
        pthread_mutex_unlock(&mutex);
    }
    return index;
}

TEST(mutex_excludes_under_contention) {
    run_threads(count_under_the_mutex);
    EQ(counter, THREADS * 2000);
}

static void *take_turns(void *index) {
    static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
    pthread_mutex_lock(&mutex);
    for (int i = 0; i < 50; i++) {
        while (counter % THREADS != (long)index)
            pthread_cond_wait(&changed, &mutex);
        counter++;
        pthread_cond_broadcast(&changed);
    }
    pthread_mutex_unlock(&mutex);
    return index;
}

TEST(condition_variable_loses_no_wakeup) {
    run_threads(take_turns);
    EQ(counter, THREADS * 50);
}

static __thread volatile long local = 7;

static void *use_local_storage(void *index) {
    EQ(local, 7);
    local = (long)index;
    pthread_barrier_wait(&barrier);
    EQ(local, index);
    EQ(getpid(), counter);
    CHECK(gettid() != getpid());
    return index;
}

TEST(each_has_its_own_storage_and_id) {
    counter = getpid();
    run_threads(use_local_storage);
    EQ(local, 7);
}

static void *identity(void *value) {
    return value;
}

TEST(hundred_come_and_go) {
    for (int round = 0; round < 100 / THREADS; round++)
        run_threads(identity);
}

static void *spin(void *stop) {
    while (!stop || !atomic_load((atomic_int *)stop)) {
    }
    return NULL;
}

static void *read_for_ever(void *unused) {
    await(make_pipe());
    return unused;
}

static void *exit_process(void *code) {
    _exit((long)code);
}

static void *exec_exit_42(void *unused) {
    (void)unused;
    exec_program("exit_42");
}

static pid_t end_a_busy_process_with(void *(*ending)(void *), void *argument) {
    IN_CHILD (child) {
        start_thread(spin, NULL);
        start_thread(read_for_ever, NULL);
        start_thread(ending, argument);
        wait_to_be_killed();
    }
    return child;
}

TEST(exit_group_ends_spinning_and_blocked_threads) {
    EXITS(end_a_busy_process_with(exit_process, (void *)7), 7);
}

TEST(exec_from_a_thread_ends_the_others_and_keeps_the_process_id) {
    EXITS(end_a_busy_process_with(exec_exit_42, NULL), 42);
}

static void *store_to(void *address) {
    *(volatile char *)address = 1;
    return NULL;
}

TEST(crash_in_one_ends_them_all) {
    KILLED(end_a_busy_process_with(store_to, NULL), SIGSEGV);
}

static void *outlive(void *first) {
    join((pthread_t)first);
    _exit(9);
}

TEST(process_outlives_its_first_thread) {
    IN_CHILD (child) {
        start_thread(outlive, (void *)pthread_self());
        syscall(SYS_exit, 0);
    }
    EXITS(child, 9);
}

TEST(spinning_thread_is_preempted) {
    atomic_int stop = 0;
    pin_to_core(0);
    pthread_t spinner = start_thread(spin, &stop);
    for (int i = 0; i < 3; i++)
        OK(usleep(1000));
    stop = 1;
    join(spinner);
}

static void *await_a_signal(void *unused) {
    sigset_t none;
    sigemptyset(&none);
    FAILS(sigsuspend(&none), EINTR);
    return unused;
}

TEST(process_signal_goes_to_a_thread_that_accepts_it) {
    handle(SIGUSR1, count_signal, 0);
    block(SIGUSR1);
    pthread_t thread = start_thread(await_a_signal, NULL);
    OK(kill(getpid(), SIGUSR1));
    join(thread);
    thread = start_thread(await_a_signal, NULL);
    EQ(pthread_kill(thread, SIGUSR1), 0);
    join(thread);
    EQ(signal_count, 2);
    EQ(last_signal.si_code, SI_TKILL);
}

static char *pages;

static void *touch_every_page(void *index) {
    pin_to_core((long)index);
    pthread_barrier_wait(&barrier);
    for (int page = 0; page < 256; page++)
        pages[page * PAGE + (long)index] = 1;
    return index;
}

static void fault_together(void) {
    run_threads(touch_every_page);
    for (int page = 0; page < 256; page++) {
        EQ(*(uint32_t *)(pages + page * PAGE), 0x01010101);
        *(uint32_t *)(pages + page * PAGE) = 0;
    }
}

TEST(concurrent_faults_on_one_page_lose_no_write) {
    pages = map_anonymous(256, MAP_PRIVATE);
    fault_together();
    IN_CHILD (copy_on_write) {
        fault_together();
    }
    EXITS(copy_on_write, 0);
    int fd = make_file("file", "");
    OK(ftruncate(fd, 256 * PAGE));
    pages = OK(mmap(NULL, 256 * PAGE, READ_WRITE, MAP_PRIVATE, fd, 0));
    fault_together();
    pages = OK(mmap(NULL, 256 * PAGE, READ_WRITE, MAP_SHARED, fd, 0));
    fault_together();
}

static void *map_and_unmap(void *index) {
    for (int round = 0; round < 40; round++) {
        volatile char *own = map_anonymous(3, MAP_PRIVATE);
        EQ(own[PAGE], 0);
        own[PAGE] = own[0] = (long)index + 1;
        EQ(own[PAGE] + own[0], 2 * ((long)index + 1));
        OK(munmap((char *)own, 3 * PAGE));
    }
    return index;
}

TEST(concurrent_mappings_never_overlap) {
    run_threads(map_and_unmap);
}

static sigjmp_buf escape;
static atomic_int revoked;
static struct pipe storing;

static void leave_the_loop(int signal, siginfo_t *info, void *context) {
    (void)signal, (void)info, (void)context;
    siglongjmp(escape, 1);
}

static void *store_until_it_faults(void *page) {
    pin_to_core(1);
    if (sigsetjmp(escape, 1))
        return NULL;
    store_to(page);
    post(storing);
    for (;;) {
        int too_late = revoked;
        store_to(page);
        CHECK(!too_late);
    }
}

TEST(munmap_and_mprotect_reach_other_cores_before_they_return) {
    handle(SIGSEGV, leave_the_loop, 0);
    storing = make_pipe();
    for (int round = 0; round < 6; round++) {
        char *page = map_anonymous(1, MAP_PRIVATE);
        revoked = 0;
        pthread_t thread = start_thread(store_until_it_faults, page);
        await(storing);
        OK(round % 2 ? munmap(page, PAGE) : mprotect(page, PAGE, PROT_READ));
        revoked = 1;
        join(thread);
    }
}

static void *count_until_revoked(void *word) {
    while (!revoked)
        ++*(volatile long *)word;
    return NULL;
}

TEST(fork_takes_a_snapshot_while_another_thread_writes) {
    volatile long *word = (long *)map_anonymous(1, MAP_PRIVATE);
    pthread_t writer = start_thread(count_until_revoked, (void *)word);
    for (int round = 0; round < 4; round++) {
        IN_CHILD (child) {
            long seen = *word;
            OK(usleep(1000));
            EQ(*word, seen);
        }
        EXITS(child, 0);
    }
    revoked = 1;
    join(writer);
}
