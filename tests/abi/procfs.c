// /proc.
#include "support.h"
#include <dirent.h>
#include <limits.h>
#include <sys/prctl.h>

static const char *link_target(const char *path) {
    static char target[PATH_MAX];
    target[OK(readlink(path, target, sizeof target - 1))] = 0;
    return target;
}

static const char *file_of(pid_t pid, const char *name) {
    static char path[64];
    sprintf(path, "/proc/%d/%s", pid, name);
    return path;
}

static long field(const char *path, const char *name) {
    const char *found = strstr(contents(path), name);
    if (!found)
        FAIL("%s has no %s", path, name);
    return atol(found + strlen(name));
}

TEST(self_links_name_the_process_its_program_and_its_directory) {
    EQ(atoi(link_target("/proc/self")), getpid());
    STREQ(link_target("/proc/self/exe"), self);
    STREQ(link_target("/proc/self/cwd"), getcwd(NULL, 0));
}

TEST(stat_and_status_describe_the_process) {
    char expected[96];
    OK(prctl(PR_SET_NAME, "renamed"));
    sprintf(expected, "%d (renamed) R %d %d %d ", getpid(), getppid(), getpgrp(), getsid(0));
    STREQ(strndup(contents("/proc/self/stat"), strlen(expected)), expected);
    STREQ(contents("/proc/self/comm"), "renamed\n");
    EQ(field("/proc/self/status", "\nPPid:"), getppid());
    EQ(field("/proc/self/status", "\nThreads:"), 1);
}

static bool is_listed(pid_t pid) {
    DIR *directory = opendir("/proc");
    CHECK(directory);
    for (struct dirent *entry; (entry = readdir(directory));)
        if (atoi(entry->d_name) == pid)
            return true;
    return false;
}

TEST(process_is_shown_stopped_then_dead_then_not_at_all) {
    IN_CHILD (child) {
        raise(SIGSTOP);
    }
    STOPS(child, SIGSTOP);
    CHECK(is_listed(child));
    CHECK(strstr(contents(file_of(child, "stat")), ") T "));
    OK(kill(child, SIGKILL));
    OK(waitid(P_PID, child, &(siginfo_t){0}, WEXITED | WNOWAIT));
    CHECK(strstr(contents(file_of(child, "stat")), ") Z "));
    KILLED(child, SIGKILL);
    FAILS(open(file_of(child, "stat"), O_RDONLY), ENOENT);
    CHECK(!is_listed(child));
}

PROGRAM(check_own_texts) {
    const char line[] = "name\0--program\0check_own_texts";
    CHECK(!memcmp(contents("/proc/self/cmdline"), line, sizeof line));
    CHECK(!memcmp(contents("/proc/self/environ"), "A=1\0B=2", 8));
}

TEST(cmdline_and_environ_hold_what_exec_was_given) {
    IN_CHILD (child) {
        char *environment[] = {"A=1", "B=2", NULL};
        OK(execle("/proc/self/exe", "name", "--program", "check_own_texts", NULL, environment));
    }
    EXITS(child, 0);
}

TEST(descriptor_links_name_and_reopen_files_and_pipes) {
    struct pipe pipe = make_pipe();
    OK(dup2(make_file("file", "text"), 50));
    OK(dup2(pipe.read, 51));
    STREQ(link_target("/proc/self/fd/50"), realpath("file", NULL));
    OK(unlink("file"));
    STREQ(contents("/proc/self/fd/50"), "text");
    put(pipe.write, "piped");
    STREQ(take(OK(open("/dev/fd/51", O_RDONLY))), "piped");
    FAILS(open("/proc/self/fd/52", O_RDONLY), ENOENT);
}

TEST(maps_shows_a_mapping_and_its_rights) {
    char *page = map_anonymous(3, MAP_PRIVATE) + PAGE, line[64];
    OK(mprotect(page, PAGE, PROT_READ | PROT_EXEC));
    sprintf(line, "%08lx-%08lx r-xp ", (long)page, (long)page + PAGE);
    CHECK(strstr(contents("/proc/self/maps"), line));
}

TEST(system_files_are_plausible) {
    long free = field("/proc/meminfo", "MemFree:");
    CHECK(free > 0 && free < field("/proc/meminfo", "MemTotal:"));
    CHECK(atof(contents("/proc/uptime")) <= now(CLOCK_BOOTTIME) / 1e9);
    CHECK(strstr(contents("/proc/mounts"), " /proc proc "));
}
