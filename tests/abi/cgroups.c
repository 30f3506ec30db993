// The cgroup2 file system, and the pids and cpu controllers.
#include "cgroups.h"
#include <linux/magic.h>
#include <sys/mount.h>
#include <sys/statfs.h>

GUEST_TEST(every_mount_shows_the_one_hierarchy) {
    char home[256], path[512];
    struct statfs volume;
    CHECK(getcwd(home, sizeof home));
    OK(mkdir("mount", 0755));
    FAILS(mount("none", "mount", "cgroup2", 0, "nonsense"), EINVAL);
    OK(mount("none", "mount", "cgroup2", 0, NULL));
    OK(statfs("mount", &volume));
    EQ(volume.f_type, CGROUP2_SUPER_MAGIC);
    FAILS(access("mount/memory.max", F_OK), ENOENT);
    sprintf(path, "%s/mount%s", home, make_group());
    EQ(stat_of(path).st_ino, stat_of(".").st_ino);
    remove_group();
    OK(chdir(home));
    OK(umount("mount"));
}

GUEST_TEST(only_groups_can_be_made_and_removed) {
    make_group();
    make_children();
    FAILS(mkdir("cgroup.procs", 0755), EEXIST);
    FAILS(mkdir("two\nlines", 0755), EINVAL);
    FAILS(creat("file", 0644), EACCES);
    FAILS(symlink("a", "link"), EPERM);
    FAILS(unlink("cgroup.procs"), EPERM);
    FAILS(rename("a", "c"), EPERM);
    OK(mkdir("a/inner", 0755));
    FAILS(rmdir("a"), EBUSY);
    int stale = OK(open("b/pids.max", O_RDWR));
    OK(rmdir("b"));
    FAILS(write(stale, "1", 1), ENODEV);
    FAILS(read(stale, &(char){0}, 1), ENODEV);
    remove_group();
}

GUEST_TEST(controllers_are_handed_down_one_level_at_a_time) {
    make_group();
    OK(mkdir("a", 0755));
    STREQ(contents("cgroup.controllers"), "cpu memory pids\n");
    STREQ(contents("a/cgroup.controllers"), "");
    FAILS(access("a/pids.max", F_OK), ENOENT);
    REFUSES("a/cgroup.subtree_control", "+pids", ENOENT);
    REFUSES("cgroup.subtree_control", "pids", EINVAL);
    REFUSES("cgroup.subtree_control", "+pids +nonsense", EINVAL);
    STREQ(contents("cgroup.subtree_control"), "");
    SET("cgroup.subtree_control", "+cpu +pids +memory -cpu\n");
    STREQ(contents("a/cgroup.controllers"), "memory pids\n");
    SET("a/cgroup.subtree_control", "+pids");
    REFUSES("cgroup.subtree_control", "-pids", EBUSY);
    SET("a/memory.max", "1M");
    SET("cgroup.subtree_control", "-memory");
    FAILS(access("a/memory.max", F_OK), ENOENT);
    SET("cgroup.subtree_control", "+memory");
    STREQ(contents("a/memory.max"), "max\n");
    remove_group();
}

GUEST_TEST(limits_take_what_linux_takes) {
    static const struct {
        const char *file, *written, *shown;
    } rows[] = {
        {"memory.max", "8M\n", "8388608\n"}, {"memory.max", "0x2001", "8192\n"},
        {"memory.max", "1g", "1073741824\n"}, {"memory.max", "8MB", NULL},
        {"memory.max", "-1", NULL},           {"memory.max", "max", "max\n"},
        {"pids.max", "010", "8\n"},           {"pids.max", "4194305", NULL},
        {"pids.max", "-1", NULL},             {"pids.max", "1k", NULL},
        {"pids.max", "max\n", "max\n"},       {"cpu.max", "5000", "5000 100000\n"},
        {"cpu.max", "max 2000", "max 2000\n"}, {"cpu.max", "999", NULL},
        {"cpu.max", "5000 999", NULL},        {"cpu.max", "5000 1000001", NULL},
        {"cpu.max", "half", NULL},
    };
    make_group();
    for (size_t i = 0; i < COUNT(rows); i++) {
        const char *before = strdup(contents(rows[i].file));
        long written = write_setting(rows[i].file, rows[i].written);
        if (rows[i].shown ? written < 0 : written >= 0 || errno != EINVAL)
            FAIL("writing \"%s\" to %s gave %ld", rows[i].written, rows[i].file, written);
        STREQ(contents(rows[i].file), rows[i].shown ?: before);
    }
    remove_group();
}

GUEST_TEST(processes_move_and_children_inherit) {
    char expected[128], path[64];
    sprintf(expected, "0::%s/a\n", make_group());
    make_children();
    REFUSES("a/cgroup.procs", "-1", EINVAL);
    REFUSES("a/cgroup.procs", "1 2", EINVAL);
    REFUSES("a/cgroup.procs", "4194303", ESRCH);
    REFUSES("cgroup.procs", "0", EBUSY);
    pid_t member = start_member("a", occupy, 0);
    sprintf(path, "/proc/%d/cgroup", member);
    STREQ(contents(path), expected);
    EQ(field("a/cgroup.procs", ""), member);
    STREQ(contents("cgroup.procs"), "");
    EQ(field("cgroup.events", "populated"), 1);
    FAILS(rmdir("a"), EBUSY);
    REFUSES("a/cgroup.subtree_control", "+memory", EBUSY);
    IN_CHILD (child) {
        enter("a");
        IN_CHILD (grandchild) {
            STREQ(contents("/proc/self/cgroup"), expected);
        }
        EXITS(grandchild, 0);
    }
    EXITS(child, 0);
    REFUSES("cgroup.kill", "0", ERANGE);
    SET("cgroup.kill", "1");
    KILLED(member, SIGKILL);
    EQ(field("cgroup.events", "populated"), 0);
    remove_group();
}

GUEST_TEST(a_user_moves_processes_only_within_a_delegated_group) {
    make_group();
    make_children();
    OK(chown("a", USER, USER));
    OK(chown("a/cgroup.procs", USER, USER));
    OK(chown("b/cgroup.procs", USER, USER));
    IN_CHILD (child) {
        enter("a");
        int opened_by_root = OK(open("b/cgroup.procs", O_WRONLY));
        become(USER);
        FAILS(open("a/pids.max", O_WRONLY), EACCES);
        FAILS(mkdir("b/own", 0755), EACCES);
        OK(mkdir("a/own", 0755));
        enter("a/own");
        REFUSES("b/cgroup.procs", "0", EACCES);
        EQ(write(opened_by_root, "0", 1), 1);
    }
    EXITS(child, 0);
    remove_group();
}

static void *rest(void *unused) {
    (void)unused;
    wait_to_be_killed();
}

GUEST_TEST(pids_max_counts_threads_and_zombies_below) {
    make_group();
    make_children();
    SET("pids.max", "4");
    pid_t other = start_member("b", occupy, 0);
    IN_CHILD (child) {
        enter("a");
        start_thread(rest, NULL);
        IN_CHILD (zombie) {
        }
        OK(waitid(P_PID, zombie, &(siginfo_t){0}, WEXITED | WNOWAIT));
        EQ(field("a/pids.current", ""), 3);
        FAILS(fork(), EAGAIN);
        EQ(pthread_create(&(pthread_t){0}, NULL, rest, NULL), EAGAIN);
        EXITS(zombie, 0);
        SET("a/pids.max", "2");
        FAILS(fork(), EAGAIN);
        EQ(field("a/pids.events", "max"), 1);
        SET("a/pids.max", "3");
        start_thread(rest, NULL);
        // A limit does not stop a process from being moved in.
        SET("b/pids.max", "1");
        enter("b");
        EQ(field("b/pids.current", ""), 4);
    }
    EXITS(child, 0);
    end_member(other);
    // Linux counts one that it has refused.
    CHECK(field("pids.peak", "") == 4 || field("pids.peak", "") == 5);
    remove_group();
}

static void *spin(void *unused) {
    for (volatile bool always = true; always;)
        ;
    return unused;
}

static void *call_services(void *unused) {
    while (stat_of("/proc/self/status").st_mode)
        ;
    return unused;
}

static void keep_busy(long in_calls) {
    start_thread(in_calls ? call_services : spin, NULL);
}

GUEST_TEST(cpu_max_holds_back_the_groups_below) {
    enum { QUOTA = 5000, PERIOD = 50000, PERIODS = 12 };
    make_group();
    make_children();
    long start = now(CLOCK_MONOTONIC);
    SET("cpu.max", "5000 50000");
    pid_t members[] = {start_member("a", keep_busy, false), start_member("b", keep_busy, true)};
    while (field("cpu.stat", "nr_throttled") < PERIODS)
        usleep(PERIOD);
    // An overrun is repaid, so there comes a time when there is none, however slow the machine.
    while (field("cpu.stat", "usage_usec") > (now(CLOCK_MONOTONIC) - start) / 1000 / PERIOD * QUOTA * 2)
        usleep(PERIOD);
    CHECK(field("cpu.stat", "throttled_usec") > PERIOD);
    EQ(field("a/cpu.stat", "nr_throttled"), 0);
    SET("cpu.max", "max");
    long throttled = field("cpu.stat", "nr_throttled"), used = field("a/cpu.stat", "usage_usec");
    while (field("a/cpu.stat", "usage_usec") < used + 4 * QUOTA || !field("b/cpu.stat", "system_usec"))
        usleep(QUOTA);
    EQ(field("cpu.stat", "nr_throttled"), throttled);
    end_member(members[0]);
    end_member(members[1]);
    CHECK(field("cpu.stat", "usage_usec") > used + 4 * QUOTA);
    remove_group();
}
