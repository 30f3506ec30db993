// Breaks services one after another, under load, and times each recovery.
#include "faults.h"

enum { MOST = 8, HISTORY = 1024 };

// It lasts from one campaign to the next.
struct worker {
    const struct work *work;
    // The services that it depends on, between commas.
    const char *needs;
    struct disk disk;
    pid_t pid;
    long steps;
    // The steps that succeeded.
    _Atomic long done;
    struct {
        long began, ended;
    } history[HISTORY];
    // It works without a break, so that a crash finds it in the service.
    _Atomic bool is_pressed;
    _Atomic bool must_stop;
};

static struct worker *workers, *last;
static unsigned seed;

#define EACH(worker) for (struct worker *worker = workers; worker < last; worker++)

static void labour(struct worker *me) {
    char service[32] = {};
    sscanf(me->needs, ",%31[^,]", service);
    seed += me - workers;
    me->work->begin(strdup(domain_of(service)), &me->disk);
    // A raw disk's last pass is finished, for the host to check.
    while (!me->must_stop || (me->disk.area && me->steps % (me->disk.area / PAGE))) {
        long began = now(CLOCK_MONOTONIC);
        if (me->work->step(me->steps++)) {
            me->history[me->done % HISTORY].began = began;
            me->history[me->done % HISTORY].ended = now(CLOCK_MONOTONIC);
            me->done++;
        }
        if (!me->is_pressed && !me->must_stop)
            usleep(rand_r(&seed) % 12000);
    }
    me->work->end(me->steps);
}

// When it finished the first step that it began after `instant`.
static long await_step_after(struct worker *worker, long instant) {
    for (long next = worker->done > HISTORY / 2 ? worker->done - HISTORY / 2 : 0;; next++) {
        EVENTUALLY(worker->done > next || waitpid(worker->pid, NULL, WNOHANG));
        if (worker->done <= next)
            FAIL("the work on %s has ended", worker->work->name);
        if (worker->history[next % HISTORY].began > instant)
            return worker->history[next % HISTORY].ended;
    }
}

static bool depends(const struct worker *worker, const char *domain) {
    char names[64], *rest = strcpy(names, domain);
    for (char *name; (name = strsep(&rest, "+"));)
        if (strstr(worker->needs, text(",%s,", name)))
            return true;
    return false;
}

// `handle` is a service with a fuse, or the number of a container's testbed.
static void harm(const char *domain, const char *handle, const char *way) {
    if (!strcmp(way, "kill")) {
        kill_service(domain);
    } else if (*handle <= '9') {
        int testbed = open_testbed(atoi(handle), 0);
        FAILS(ioctl(testbed, *way == 'n' ? TESTBED_NULL : *way == 'b' ? TESTBED_BUG : TESTBED_HANG), EIO);
        close(testbed);
    } else if (strike(handle, way, rand_r(&seed) % 2000) == -1) {
        EQ(errno, EIO);
    }
}

// Takes `DOMAIN HANDLE WAY IS_HANG`. Returns the nanoseconds from detection until the domain is running, and
// every worker that needs it has made a whole step.
static long inject(const char *fault) {
    char domain[32], handle[32], way[32];
    int is_hang;
    EQ(sscanf(fault, "%31s %31s %31s %d", domain, handle, way, &is_hang), 4);
    long starts = starts_of(domain), before = end_of(domain);
    EACH(worker) worker->is_pressed = !is_hang && depends(worker, domain);
    if (!is_hang)
        EACH(worker) if (worker->is_pressed) await_step_after(worker, now(CLOCK_MONOTONIC));
    harm(domain, handle, way);
    EVENTUALLY(end_of(domain) != before);
    long detected = end_of(domain);
    EACH(worker) worker->is_pressed = false;
    await_start(domain, starts + 1);
    long recovered = now(CLOCK_MONOTONIC);
    EACH(worker) {
        long stepped = depends(worker, domain) ? await_step_after(worker, detected) : 0;
        recovered = stepped > recovered ? stepped : recovered;
    }
    return recovered - detected;
}

static long free_kib(void) {
    sync();
    OK(write_setting("/proc/sys/vm/compact_memory", "1"));
    return field("/proc/meminfo", "MemFree:");
}

// Carries out the plan up to an empty line, and says what memory is left afterwards.
static void campaign(FILE *plan) {
    EACH(worker) {
        worker->must_stop = false;
        IN_CHILD(pid) { labour(worker); }
        worker->pid = pid;
    }
    EACH(worker) await_step_after(worker, now(CLOCK_MONOTONIC));
    for (char line[128]; fgets(line, sizeof line, plan) && *line != '\n';)
        printf("recovery %ld\n", inject(line));
    EACH(worker) worker->must_stop = true;
    EACH(worker) EXITS(worker->pid, 0);
    long free = free_kib();
    printf("free %ld\nheld %ld\n", free, field("/proc/meminfo", "Slab:"));
}

// PLAN SEED, and then for each worker `WORK NEEDS DISK`. The plan has a campaign to warm up with, and
// then the real one. Results wait until the end, because the console is among the victims.
PROGRAM(inject_faults) {
    static const struct work *const WORKS[] = {&sockets_work, &link_work,  &pty_work,
                                               &console_work, &files_work, &sectors_work};
    static char printed[64 * KIB];
    FILE *plan = fopen(arguments[0], "r");
    setvbuf(stdout, memset(printed, 0, sizeof printed), _IOFBF, sizeof printed);
    seed = atoi(arguments[1]);
    last = workers = (struct worker *)map_anonymous(MOST * sizeof *workers / PAGE + 1, MAP_SHARED);
    memset(workers, 0, MOST * sizeof *workers);
    for (char **word = arguments + 2; *word && last < workers + MOST; word += 3, last++) {
        for (unsigned n = 0; n < COUNT(WORKS); n++)
            last->work = strcmp(WORKS[n]->name, *word) ? last->work : WORKS[n];
        last->needs = word[1];
        if (*word[2])
            last->disk = find_disk(word[2]);
    }
    // An idle guest's clock follows the host's.
    IN_CHILD(idler) {
        OK(sched_setscheduler(0, SCHED_IDLE, &(struct sched_param){0}));
        while (sysconf(_SC_NPROCESSORS_ONLN) > 1)
            pause();
        for (;;)
            continue;
    }
    campaign(plan);
    campaign(plan);
    end_process(idler);
    EACH(worker) printf("steps %ld\n", worker->steps);
}
