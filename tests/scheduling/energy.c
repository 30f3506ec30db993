// Placement, frequencies and charges, by the model of tests/systems/big-little.toml and with a clock.
#include "load.h"
#include <sys/resource.h>

#define STEERING "/proc/sys/kernel/sched_energy_aware"
#define CPU "/sys/devices/system/cpu/"
#define BIG CPU "cpu1/cpufreq/"
#define LITTLE CPU "cpu3/cpufreq/"

static bool is_on_a_little_core(void) {
    return sched_getcpu() >= 2;
}

static void start_on(int core) {
    cpu_set_t all;
    OK(sched_getaffinity(0, sizeof all, &all));
    pin_to_core(core);
    OK(sched_setaffinity(0, sizeof all, &all));
}

static void *work_lightly(void *unused) {
    for (int i = 0; i < 40; i++) {
        work_for(MILLISECOND / 2);
        pause_for(10 * MILLISECOND);
    }
    return unused;
}

static struct cores under_a_light_load(void) {
    start_on(0);
    pause_for(100 * MILLISECOND);
    struct cores before = read_cores();
    pthread_t other = start_thread(work_lightly, 0);
    work_lightly(0);
    join(other);
    return cores_since(before);
}

static long sum(const long *each) {
    return each[0] + each[1] + each[2] + each[3];
}

GUEST_TEST(light_load_runs_on_the_efficient_cores_for_less_energy) {
    STREQ(contents(STEERING), "1\n");
    struct cores steered = under_a_light_load();
    OK(write_setting(STEERING, "0"));
    struct cores blind = under_a_light_load();
    OK(write_setting(STEERING, "1"));
    long share = 100 * (steered.busy[2] + steered.busy[3]) / sum(steered.busy);
    printf("on efficient cores: %ld%%, %ld uJ; with no placement: %ld uJ\n", share,
           sum(steered.energy), sum(blind.energy));
    fflush(stdout);
    CHECK(share >= 95);
    CHECK(2 * sum(steered.energy) < sum(blind.energy));
}

TEST(a_thread_moves_to_a_fast_core_when_it_needs_one_and_back) {
    pause_for(200 * MILLISECOND);
    CHECK(is_on_a_little_core());
    work_for(100 * MILLISECOND);
    CHECK(!is_on_a_little_core());
    pause_for(200 * MILLISECOND);
    CHECK(is_on_a_little_core());
}

TEST(a_class_chooses_the_kind_of_core_whatever_the_load) {
    start_on(0);
    set_class("background");
    work_for(100 * MILLISECOND);
    CHECK(is_on_a_little_core());
    set_class("interactive");
    pause_for(100 * MILLISECOND);
    CHECK(!is_on_a_little_core());
}

GUEST_TEST(the_frequency_follows_the_load_of_its_cluster) {
    STREQ(contents(CPU "cpu2/cpu_capacity"), "400\n");
    STREQ(contents(LITTLE "related_cpus"), "2 3\n");
    STREQ(contents(LITTLE "scaling_available_frequencies"), "600000 1000000 1400000\n");
    pin_to_core(2);
    pause_for(100 * MILLISECOND);
    STREQ(contents(LITTLE "cpuinfo_cur_freq"), "600000\n");
    work_for(70 * MILLISECOND);
    STREQ(contents(LITTLE "cpuinfo_cur_freq"), "1400000\n");
    STREQ(contents(BIG "cpuinfo_cur_freq"), "800000\n");
    pause_for(100 * MILLISECOND);
    STREQ(contents(LITTLE "cpuinfo_cur_freq"), "600000\n");

    FAILS(write_setting(LITTLE "scaling_governor", "turbo"), EINVAL);
    OK(write_setting(LITTLE "scaling_governor", "powersave"));
    work_for(70 * MILLISECOND);
    STREQ(contents(LITTLE "cpuinfo_cur_freq"), "600000\n");
    OK(write_setting(LITTLE "scaling_governor", "ondemand\n"));
}

// Nearly all of its time is in services, at 1,200 mW.
GUEST_TEST(energy_in_a_service_is_charged_to_the_caller) {
    OK(write_setting(BIG "scaling_governor", "performance"));
    pin_to_core(0);
    long before = field("/proc/self/energy", "children_energy_uj");
    IN_CHILD(child) {
        for (int i = 0; i < 10000; i++)
            close(OK(open("/dev/null", O_RDONLY)));
    }
    struct rusage usage;
    OK(wait4(child, 0, 0, &usage));
    OK(write_setting(BIG "scaling_governor", "ondemand"));
    long micros = usage.ru_utime.tv_usec + usage.ru_stime.tv_usec;
    long charged = field("/proc/self/energy", "children_energy_uj") - before;
    CHECK(micros > 10000 && usage.ru_stime.tv_usec > usage.ru_utime.tv_usec);
    if (labs(charged * 10 - micros * 12) > micros / 4)
        FAIL("%ld uJ for %ld us", charged, micros);
}

GUEST_TEST(the_model_outlasts_a_restart_of_power) {
    OK(write_setting("/sys/services/power/kill", "1"));
    do
        pause_for(20 * MILLISECOND);
    while (strcmp(contents("/sys/services/power/state"), "running\n") != 0);
    pin_to_core(0);
    work_for(70 * MILLISECOND);
    STREQ(contents(BIG "cpuinfo_cur_freq"), "2000000\n");
    STREQ(contents(STEERING), "1\n");
}
