// Ticks, and the way from an interrupt to its thread.
#include "load.h"

TEST(an_idle_core_takes_no_tick) {
    pin_to_core(0);
    pause_for(100 * MILLISECOND);
    struct cores before = read_cores();
    work_for(100 * MILLISECOND);
    struct cores added = cores_since(before);
    CHECK(added.interrupts[0] >= 24);
    for (int core = 1; core < CORES; core++)
        CHECK(added.interrupts[core] <= 2);
    before = read_cores();
    pause_for(10 * SECOND);
    added = cores_since(before);
    for (int core = 0; core < CORES; core++)
        CHECK(added.interrupts[core] <= 12);
}

// The other cores are idle, but to send it to one would take a second interrupt.
TEST(an_urgent_thread_runs_where_its_interrupt_comes) {
    cpu_set_t all;
    OK(sched_getaffinity(0, sizeof all, &all));
    pin_to_core(1);
    start_hog("default");
    OK(sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){50}));
    OK(sched_setaffinity(0, sizeof all, &all));
    struct cores before = read_cores();
    for (int i = 0; i < 50; i++) {
        pause_for(MILLISECOND);
        EQ(sched_getcpu(), 1);
    }
    struct cores added = cores_since(before);
    CHECK(added.interrupts[0] + added.interrupts[2] + added.interrupts[3] <= 4);
}
