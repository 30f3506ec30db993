// The memory controller: what is charged, and who is killed at the limit.
#include "cgroups.h"
#include <sys/socket.h>

#define BETWEEN(value, low, high)                                                                  \
    ({                                                                                             \
        long value_ = (value);                                                                     \
        if (value_ < (low) || value_ > (high))                                                     \
            FAIL("%s is %ld, not from %s to %s", #value, value_, #low, #high);                     \
    })

static char block_of_data[32 << 10];

static void fill_pipes(long bytes) {
    for (; bytes > 0; bytes -= sizeof block_of_data)
        EQ(write(make_pipe().write, block_of_data, sizeof block_of_data), sizeof block_of_data);
}

static void fill_sockets(long bytes) {
    for (int pair[2]; bytes > 0; bytes -= sizeof block_of_data) {
        OK(socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
        EQ(write(pair[0], block_of_data, sizeof block_of_data), sizeof block_of_data);
    }
}

static void fill_file(long bytes) {
    int file = OK(memfd_create("file", 0));
    while (bytes > 0)
        bytes -= OK(write(file, block_of_data, sizeof block_of_data));
}

// Reading takes no page but the table's.
static void fill_page_tables(long bytes) {
    long size = bytes / PAGE * 2 * MIB;
    volatile char *area = OK(mmap(NULL, size, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
    madvise((char *)area, size, MADV_NOHUGEPAGE);
    for (long at = 0; at < size; at += 2 * MIB)
        (void)area[at];
}

static void share(long bytes) {
    memset(map_anonymous(bytes / PAGE, MAP_SHARED), 1, bytes);
}

static const struct {
    void (*fill)(long);
    // Its line in /proc/PID/charges.
    const char *name;
} uses[] = {
    {occupy, NULL},           {share, NULL},        {fill_pipes, "pipes"},
    {fill_sockets, "sockets"}, {fill_file, "shmem"}, {fill_page_tables, "page_tables"},
};

// Linux frees some things a moment after their process has gone.
static void await_release(void) {
    while (field("memory.current", "") > 3 * MIB / 2)
        usleep(10000);
}

GUEST_TEST(each_use_is_charged_to_the_process_and_the_groups_above) {
    make_group();
    make_children();
    for (size_t i = 0; i < COUNT(uses); i++) {
        char charges[64];
        pid_t member = start_member("a", uses[i].fill, 3 * MIB);
        BETWEEN(field("a/memory.current", ""), 3 * MIB, 6 * MIB);
        BETWEEN(field("memory.current", ""), 3 * MIB, 6 * MIB);
        EQ(field("b/memory.current", ""), 0);
        sprintf(charges, "/proc/%d/charges", member);
        if (uses[i].name && !access("/proc/tessera", F_OK))
            BETWEEN(field(charges, uses[i].name), 3 * MIB, 4 * MIB);
        end_member(member);
        await_release();
    }
    EQ(field("memory.events", "max"), 0);
    remove_group();
}

GUEST_TEST(each_use_meets_a_limit_above) {
    make_group();
    make_children();
    SET("memory.max", "4M");
    for (size_t i = 0; i < COUNT(uses); i++) {
        IN_CHILD (hog) {
            enter("a");
            uses[i].fill(8 * MIB);
        }
        KILLED(hog, SIGKILL);
        EQ(field("a/memory.events", "oom_kill"), i + 1);
        await_release();
    }
    EQ(field("memory.events", "oom_kill"), COUNT(uses));
    CHECK(field("memory.events", "max") > 0 && field("memory.events", "oom ") > 0);
    EQ(field("a/memory.events", "max"), 0);
    BETWEEN(field("memory.peak", ""), 3 * MIB, 5 * MIB);
    remove_group();
}

// Linux chooses a second victim if it looks again while the first is half gone. On one core, this one
// is wholly gone before anything else runs.
static void occupy_and_hurry(long bytes) {
    occupy(bytes);
    OK(sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){.sched_priority = 1}));
}

GUEST_TEST(the_largest_within_the_full_group_is_killed) {
    pin_to_core(0);
    make_group();
    make_children();
    SET("a/memory.max", "10M");
    pid_t outsider = start_member("b", occupy, 8 * MIB), small = start_member("a", occupy, MIB);
    pid_t large = start_member("a", occupy_and_hurry, 7 * MIB);
    pid_t needy = start_member("a", occupy_and_hurry, 3 * MIB);
    KILLED(large, SIGKILL);
    // A lower limit has the same effect.
    SET("a/memory.max", "3M");
    KILLED(needy, SIGKILL);
    end_member(small);
    end_member(outsider);
    remove_group();
}

static void volunteer(long bytes) {
    SET("/proc/self/oom_score_adj", "900");
    occupy_and_hurry(bytes);
}

GUEST_TEST(an_adjustment_outweighs_size) {
    pin_to_core(0);
    make_group();
    SET("memory.max", "10M");
    pid_t large = start_member(".", occupy, 5 * MIB), willing = start_member(".", volunteer, 3 * MIB);
    pid_t needy = start_member(".", occupy, 3 * MIB);
    KILLED(willing, SIGKILL);
    end_member(large);
    end_member(needy);
    remove_group();
}

GUEST_TEST(charges_stay_behind_and_outlast_their_group) {
    make_group();
    make_children();
    char pid[16];
    pid_t member = start_member("a", occupy, 3 * MIB);
    sprintf(pid, "%d", member);
    SET("b/cgroup.procs", pid);
    BETWEEN(field("a/memory.current", ""), 3 * MIB, 4 * MIB);
    BETWEEN(field("b/memory.current", ""), 0, MIB);
    OK(rmdir("a"));
    BETWEEN(field("memory.current", ""), 3 * MIB, 5 * MIB);
    end_member(member);
    await_release();
    remove_group();
}
