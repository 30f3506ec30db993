// The classes of service. These cases run under --icount, so their times are exact.
#include "load.h"
#include <sys/resource.h>

#define OWN "/proc/thread-self/qos"

static void *own_class(void *unused) {
    (void)unused;
    return strdup(contents(OWN));
}

TEST(a_class_is_inherited_and_outlasts_other_settings) {
    STREQ(contents(OWN), "default\n");
    FAILS(write_setting(OWN, "fast"), EINVAL);
    set_class("interactive\n");
    OK(setpriority(PRIO_PROCESS, 0, 3));
    OK(sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0}));
    STREQ(join(start_thread(own_class, 0)), "interactive\n");
    IN_CHILD(child) STREQ(contents(OWN), "interactive\n");
    EXITS(child, 0);
    OK(sched_setscheduler(0, SCHED_OTHER | SCHED_RESET_ON_FORK, &(struct sched_param){0}));
    IN_CHILD(reset) STREQ(contents(OWN), "default\n");
    EXITS(reset, 0);
}

static void *class_after_a_post(void *pipe) {
    await(*(struct pipe *)pipe);
    return own_class(0);
}

TEST(the_file_of_a_process_sets_all_of_its_threads) {
    struct pipe pipe = make_pipe();
    const char *const paths[] = {OWN, "/proc/self/qos"}, *const seen[] = {"default\n", "background\n"};
    for (int i = 0; i < 2; i++) {
        set_class("default");
        pthread_t other = start_thread(class_after_a_post, &pipe);
        OK(write_setting(paths[i], "background"));
        post(pipe);
        STREQ(join(other), seen[i]);
    }
}

TEST(raising_a_class_takes_privilege_or_a_limit) {
    int own = OK(open(OWN, O_WRONLY));
    OK(setrlimit(RLIMIT_NICE, &(struct rlimit){0, 20}));
    become(USER);
    FAILS(write(own, "interactive", 11), EPERM);
    OK(write(own, "background", 10));
    FAILS(write(own, "default", 7), EPERM);
    OK(setrlimit(RLIMIT_NICE, &(struct rlimit){20, 20}));
    OK(write(own, "default", 7));
    FAILS(write(own, "interactive", 11), EPERM);
}

// In tenths, how much more time the first has than the second.
static long ratio(const char *first, const char *second) {
    pid_t hogs[] = {start_hog(first), start_hog(second)};
    long before[] = {time_of(hogs[0]), time_of(hogs[1])};
    pause_for(400 * MILLISECOND);
    long tenths = 10 * (time_of(hogs[0]) - before[0]) / (time_of(hogs[1]) - before[1] + 1);
    for (int i = 0; i < 2; i++)
        OK(kill(hogs[i], SIGKILL));
    return tenths;
}

TEST(a_lower_class_has_a_smaller_share_but_does_not_starve) {
    pin_to_core(0);
    long upper = ratio("interactive", "default"), lower = ratio("default", "background");
    if (upper < 80 || upper > 400 || lower < 40 || lower > 160)
        FAIL("the ratios are %ld and %ld tenths", upper, lower);
}

TEST(an_interactive_thread_has_its_core_at_once_and_keeps_it) {
    pin_to_core(0);
    for (int i = 0; i < 4; i++)
        start_hog("default");
    set_class("interactive");
    for (int frame = 0; frame < 12; frame++) {
        long start = now(CLOCK_MONOTONIC);
        pause_for(10 * MILLISECOND);
        work_for(6 * MILLISECOND);
        long late = now(CLOCK_MONOTONIC) - start - 16 * MILLISECOND;
        if (late > MILLISECOND / 2)
            FAIL("frame %d is %ld ns late", frame, late);
    }
}

static pthread_mutex_t lock;
static volatile bool is_held;

static void *hold_in_the_background(void *unused) {
    set_class("background");
    EQ(pthread_mutex_lock(&lock), 0);
    is_held = true;
    work_for(30 * MILLISECOND);
    EQ(pthread_mutex_unlock(&lock), 0);
    return unused;
}

// In its own class, the holder would take most of a second.
TEST(the_holder_of_a_lock_works_in_the_class_of_its_waiter) {
    pthread_mutexattr_t inherits;
    pthread_mutexattr_init(&inherits);
    EQ(pthread_mutexattr_setprotocol(&inherits, PTHREAD_PRIO_INHERIT), 0);
    EQ(pthread_mutex_init(&lock, &inherits), 0);
    pin_to_core(0);
    start_thread(hold_in_the_background, 0);
    while (!is_held)
        pause_for(MILLISECOND);
    for (int i = 0; i < 4; i++)
        start_hog("default");
    set_class("interactive");
    long start = now(CLOCK_MONOTONIC);
    EQ(pthread_mutex_lock(&lock), 0);
    CHECK(now(CLOCK_MONOTONIC) - start < 45 * MILLISECOND);
}

// Each call holds mem's lock for long. In its own class, the holder would keep that for a tenth of a second.
TEST(a_class_follows_a_call_through_the_locks_of_a_service) {
    const size_t len = 8192 * PAGE;
    pin_to_core(0);
    struct pipe ready = make_pipe();
    IN_CHILD(holder) {
        char *area = OK(mmap(0, len, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0));
        set_class("background");
        post(ready);
        for (int access = PROT_READ;; access ^= PROT_WRITE)
            OK(mprotect(area, len, access));
    }
    await(ready);
    for (int i = 0; i < 4; i++)
        start_hog("default");
    set_class("interactive");
    char *page = map_anonymous(1, MAP_PRIVATE);
    struct rusage before, after;
    OK(getrusage(RUSAGE_THREAD, &before));
    enum { CALLS = 60 };
    for (int i = 0; i < CALLS; i++) {
        pause_for(5 * MILLISECOND);
        long start = now(CLOCK_MONOTONIC);
        OK(mprotect(page, PAGE, i % 2 ? PROT_READ : PROT_NONE));
        CHECK(now(CLOCK_MONOTONIC) - start < 2 * MILLISECOND);
    }
    // It has waited for the lock, and not only for its timer.
    OK(getrusage(RUSAGE_THREAD, &after));
    CHECK(after.ru_nvcsw - before.ru_nvcsw > CALLS);
}
