// Calls about the machine and the process as a whole.
#include "support.h"
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>

TEST(unknown_call_gives_enosys) {
    FAILS(syscall(999), ENOSYS);
    FAILS(syscall(100000), ENOSYS);
    FAILS(syscall(-2), ENOSYS);
}

TEST(uname_says_linux_and_the_architecture) {
    struct utsname names;
    OK(uname(&names));
    STREQ(names.sysname, "Linux");
#ifdef __aarch64__
    STREQ(names.machine, "aarch64");
#else
    STREQ(names.machine, "x86_64");
#endif
}

GUEST_TEST(only_root_sets_the_host_name) {
    char old[65], new[65];
    OK(gethostname(old, sizeof old));
    OK(sethostname("renamed", 7));
    OK(gethostname(new, sizeof new));
    OK(sethostname(old, strlen(old)));
    STREQ(new, "renamed");
    become(USER);
    FAILS(sethostname("mine", 4), EPERM);
}

TEST(getrandom_differs_between_parent_and_child) {
    long *words = (long *)map_anonymous(1, MAP_SHARED);
    IN_CHILD (child) {
        EQ(getrandom(&words[0], 8, 0), 8);
    }
    EQ(getrandom(&words[1], 8, 0), 8);
    EXITS(child, 0);
    CHECK(words[0] != words[1]);
}

TEST(sysinfo_counts_memory) {
    struct sysinfo info;
    OK(sysinfo(&info));
    CHECK(info.freeram > 0 && info.freeram < info.totalram && info.mem_unit > 0);
}

TEST(limits_are_inherited_and_only_root_raises_them) {
    struct rlimit limit;
    OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){300, 400}));
    FAILS(setrlimit(RLIMIT_NOFILE, &(struct rlimit){400, 300}), EINVAL);
    IN_CHILD (child) {
        become(USER);
        OK(getrlimit(RLIMIT_NOFILE, &limit));
        CHECK(limit.rlim_cur == 300 && limit.rlim_max == 400);
        FAILS(setrlimit(RLIMIT_NOFILE, &(struct rlimit){300, 401}), EPERM);
    }
    EXITS(child, 0);
}

TEST(affinity_moves_a_thread_to_each_core) {
    cpu_set_t allowed, one = {0};
    OK(sched_getaffinity(0, sizeof allowed, &allowed));
    FAILS(sched_setaffinity(0, sizeof one, &one), EINVAL);
    for (int core = 0; core < CPU_SETSIZE; core++) {
        if (!CPU_ISSET(core, &allowed))
            continue;
        CPU_ZERO(&one);
        CPU_SET(core, &one);
        OK(sched_setaffinity(0, sizeof one, &one));
        EQ(sched_getcpu(), core);
    }
}

TEST(niceness_is_kept_and_inherited) {
    OK(setpriority(PRIO_PROCESS, 0, 15));
    IN_CHILD (child) {
        EQ(getpriority(PRIO_PROCESS, 0), 15);
    }
    EXITS(child, 0);
}
