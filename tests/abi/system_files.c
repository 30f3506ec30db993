// The files of /proc and /sys that describe the whole system.
#include "support.h"
#include <sys/resource.h>
#include <sys/sysinfo.h>
#include <sys/sysmacros.h>
#include <sys/utsname.h>

static bool has_line(const char *path, const char *part) {
    char line[4096];
    FILE *file = fopen(path, "r");
    CHECK(file);
    while (fgets(line, sizeof line, file))
        if (strstr(line, part))
            return true;
    return false;
}

TEST(memory_and_load_agree_with_sysinfo) {
    struct sysinfo info;
    OK(sysinfo(&info));
    long free = field("/proc/meminfo", "MemFree:");
    EQ(field("/proc/meminfo", "MemTotal:"), info.totalram * info.mem_unit / 1024);
    CHECK(free > 0 && free < field("/proc/meminfo", "MemTotal:"));
    CHECK(has_line("/proc/vmstat", "pgfault "));
    CHECK(atof(contents("/proc/uptime")) <= now(CLOCK_BOOTTIME) / 1e9);
    int running, threads, last;
    EQ(sscanf(contents("/proc/loadavg"), "%*f %*f %*f %d/%d %d", &running, &threads, &last), 3);
    // With no threads of the kernel's own to count, all may be runnable at once.
    CHECK(running >= 1 && threads >= running && threads >= 2 && last > 0);
}

TEST(stat_and_uptime_agree_on_idle_time) {
    long before = 0, after = 0;
    EQ(sscanf(contents("/proc/uptime"), "%*f %ld", &before), 1);
    EQ(sscanf(contents("/proc/stat"), "cpu %*d %*d %*d %ld", &after), 1);
    CHECK(after + get_nprocs() >= before * 100);
    CHECK(after / 100 <= (now(CLOCK_BOOTTIME) / 1000000000 + 1) * get_nprocs());
    CHECK(has_line("/proc/stat", "procs_running "));
}

GUEST_TEST(cores_are_counted_alike_everywhere) {
    cpu_set_t cores;
    char text[96];
    OK(sched_getaffinity(0, sizeof cores, &cores));
    int last = CPU_COUNT(&cores) - 1;
    EQ(get_nprocs(), last + 1);
    EQ(get_nprocs_conf(), last + 1);
    sprintf(text, "processor\t: %d\n", last);
    CHECK(has_line("/proc/cpuinfo", text));
    CHECK(has_line("/proc/cpuinfo", " sse2") || has_line("/proc/cpuinfo", " asimd"));
    sprintf(text, "/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", last);
    EQ(field(text, ""), last);
    sprintf(text, "/sys/devices/system/cpu/cpu%d", last + 1);
    FAILS(open(text, O_RDONLY), ENOENT);
    pin_to_core(last);
    EQ(field("/proc/self/status", "Cpus_allowed_list:"), last);
}

TEST(mounts_and_mountinfo_list_proc) {
    char text[64];
    dev_t device = stat_of("/proc").st_dev;
    sprintf(text, " %u:%u / /proc rw", major(device), minor(device));
    CHECK(has_line("/proc/self/mountinfo", text));
    CHECK(has_line("/proc/mounts", " /proc proc "));
    CHECK(has_line("/proc/filesystems", "nodev\tproc\n"));
}

TEST(boot_id_stays_and_uuid_changes) {
    const char *boot = strdup(contents("/proc/sys/kernel/random/boot_id"));
    const char *uuid = strdup(contents("/proc/sys/kernel/random/uuid"));
    STREQ(contents("/proc/sys/kernel/random/boot_id"), boot);
    CHECK(strcmp(contents("/proc/sys/kernel/random/uuid"), uuid));
    CHECK(strlen(uuid) == 37 && uuid[14] == '4' && strchr("89ab", uuid[19]));
}

GUEST_TEST(host_name_can_be_written_by_root_alone) {
    const char *path = "/proc/sys/kernel/hostname", *old = strdup(contents(path));
    struct utsname names;
    OK(write_setting(path, "written\n"));
    OK(uname(&names));
    OK(write_setting(path, old));
    STREQ(names.nodename, "written");
    FAILS(open("/proc/sys/kernel/ostype", O_WRONLY), EACCES);
    become(USER);
    FAILS(open(path, O_WRONLY), EACCES);
}

GUEST_TEST(nr_open_bounds_the_descriptor_limit) {
    rlim_t most = field("/proc/sys/fs/nr_open", "");
    OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){most, most}));
    FAILS(setrlimit(RLIMIT_NOFILE, &(struct rlimit){most, most + 1}), EPERM);
}
