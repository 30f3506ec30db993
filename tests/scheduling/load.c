#include "load.h"

struct cores read_cores(void) {
    struct cores found = {0};
    const char *line = contents("/proc/tessera/cores");
    for (int core = 0; core < CORES && (line = strchr(line, '\n') + 1)[0]; core++)
        EQ(sscanf(line, "%*d %ld %ld %ld", &found.busy[core], &found.interrupts[core],
                  &found.energy[core]),
           3);
    return found;
}

struct cores cores_since(struct cores before) {
    struct cores added = read_cores();
    for (int core = 0; core < CORES; core++) {
        added.busy[core] -= before.busy[core];
        added.interrupts[core] -= before.interrupts[core];
        added.energy[core] -= before.energy[core];
    }
    return added;
}

void pause_for(long nanos) {
    OK(nanosleep(&(struct timespec){nanos / SECOND, nanos % SECOND}, NULL));
}

// Under --icount, cores take turns only when one says that it is polling.
static void spin(void) {
    for (volatile int i = 0; i < 4000; i++)
        continue;
#ifdef __aarch64__
    __asm__ volatile("yield");
#else
    __builtin_ia32_pause();
#endif
}

void work_for(long nanos) {
    for (long end = now(CLOCK_THREAD_CPUTIME_ID) + nanos; now(CLOCK_THREAD_CPUTIME_ID) < end;)
        spin();
}

void set_class(const char *name) {
    OK(write_setting("/proc/thread-self/qos", name));
}

pid_t start_hog(const char *class) {
    struct pipe ready = make_pipe();
    IN_CHILD(hog) {
        set_class(class);
        post(ready);
        for (;;)
            spin();
    }
    await(ready);
    return hog;
}

long time_of(pid_t process) {
    clockid_t clock;
    EQ(clock_getcpuclockid(process, &clock), 0);
    return now(clock);
}
