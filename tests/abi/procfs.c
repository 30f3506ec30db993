// The directories of processes and threads in /proc.
#include "support.h"
#include <dirent.h>
#include <limits.h>
#include <pty.h>
#include <sys/auxv.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/sysmacros.h>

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

// A field of /proc/self/stat, by its number in proc_pid_stat(5).
static long stat_field(int number) {
    const char *at = strrchr(contents("/proc/self/stat"), ')');
    for (int i = 2; i < number; i++)
        CHECK(at = strchr(at + 1, ' '));
    return strtoul(at, NULL, 10);
}

// The line of /proc/self/maps for an address, with its start in `start`.
static const char *mapping_of(const void *address, size_t *start) {
    static char line[PATH_MAX];
    FILE *maps = fopen("/proc/self/maps", "r");
    for (size_t end; fgets(line, sizeof line, maps);)
        if (sscanf(line, "%zx-%zx", start, &end) == 2 && (size_t)address - *start < end - *start)
            return line;
    FAIL("nothing maps %p", address);
}

TEST(maps_names_the_stack_the_heap_and_the_program) {
    size_t start;
    CHECK(strstr(mapping_of((void *)stat_field(28), &start), " [stack]\n"));
    CHECK(strstr(mapping_of(OK(sbrk(PAGE)), &start), " [heap]\n"));
    CHECK(strstr(mapping_of(mapping_of, &start), self));
    CHECK(strstr(mapping_of(map_anonymous(1, MAP_SHARED), &start), " /dev/zero (deleted)\n"));
    CHECK(stat_field(26) <= (long)mapping_of && (long)mapping_of < stat_field(27));
    pthread_attr_t attributes;
    char *base;
    size_t size;
    EQ(pthread_getattr_np(pthread_self(), &attributes), 0);
    EQ(pthread_attr_getstack(&attributes, (void **)&base, &size), 0);
    CHECK(base < (char *)&size && (char *)&size < base + size && size > 1 << 20);
}

TEST(stat_has_the_terminal_the_policy_and_all_its_fields) {
    int master, slave;
    OK(openpty(&master, &slave, NULL, NULL, NULL));
    IN_CHILD (child) {
        OK(setsid());
        EQ(stat_field(7), 0);
        EQ(stat_field(8), -1);
        OK(ioctl(slave, TIOCSCTTY, 0));
        EQ(stat_field(7), stat_of(ttyname(slave)).st_rdev);
        EQ(stat_field(8), getpid());
        OK(setpriority(PRIO_PROCESS, 0, 5));
        EQ(stat_field(18), 25);
        EQ(stat_field(19), 5);
        EQ(stat_field(38), SIGCHLD);
        CHECK(stat_field(10) > 0 && stat_field(48) < stat_field(49));
        EQ(stat_field(52), 0);
    }
    EXITS(child, 0);
}

static void *check_own_directory(void *unused) {
    char name[64];
    sprintf(name, "%d/task/%d", getpid(), gettid());
    STREQ(link_target("/proc/thread-self"), name);
    EQ(field("/proc/thread-self/status", "\nPid:"), gettid());
    EQ(field(file_of(gettid(), "status"), "\nTgid:"), getpid());
    EQ(field("/proc/self/status", "\nThreads:"), 2);
    CHECK(!is_listed(gettid()));
    EQ(scandir("/proc/self/task", &(struct dirent **){0}, NULL, NULL), 4);
    EQ(write_setting("/proc/thread-self/comm", "a name that is too long"), 23);
    OK(prctl(PR_GET_NAME, name));
    STREQ(name, "a name that is ");
    CHECK(!strstr(contents("/proc/self/comm"), name));
    sprintf(name, "/proc/self/task/%d", getppid());
    FAILS(open(name, O_RDONLY), ENOENT);
    return unused;
}

TEST(each_thread_has_a_directory) {
    join(start_thread(check_own_directory, NULL));
    FAILS(write_setting(file_of(getppid(), "comm"), "other"), EINVAL);
}

TEST(fdinfo_limits_and_auxv_agree_with_the_calls) {
    char expected[96];
    OK(dup3(make_file("file", "text"), 50, O_CLOEXEC));
    OK(lseek(50, 3, SEEK_SET));
    sprintf(expected, "pos:\t3\nflags:\t0%o\n", fcntl(50, F_GETFL) | O_CLOEXEC);
    CHECK(strstr(contents("/proc/self/fdinfo/50"), expected));
    OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){100, 200}));
    sprintf(expected, "\n%-25s %-20d %-20d %-10s\n", "Max open files", 100, 200, "files");
    CHECK(strstr(contents("/proc/self/limits"), expected));
    unsigned long vector[64][2], entry = 0;
    long count = OK(read(OK(open("/proc/self/auxv", O_RDONLY)), vector, sizeof vector)) / 16;
    for (long i = 0; i < count; i++)
        entry |= vector[i][0] == AT_ENTRY ? vector[i][1] : 0;
    EQ(entry, getauxval(AT_ENTRY));
    EQ(vector[count - 1][0], AT_NULL);
}

TEST(status_and_smaps_count_memory) {
    long size = field("/proc/self/status", "VmSize:"), data = field("/proc/self/status", "VmData:");
    char *area = map_anonymous(64, MAP_PRIVATE), line[128];
    OK(mlock(area + PAGE, 4 * PAGE));
    EQ(field("/proc/self/status", "VmSize:") - size, 256);
    EQ(field("/proc/self/status", "VmData:") - data, 256);
    EQ(field("/proc/self/status", "VmLck:"), 16);
    EQ(field("/proc/self/statm", "") * 4, size + 256);
    FILE *smaps = fopen("/proc/self/smaps", "r");
    while (strtoul(fgets(line, sizeof line, smaps) ?: "0", NULL, 16) != (size_t)area + PAGE)
        CHECK(!feof(smaps));
    int found = 0;
    for (int kib; strncmp(fgets(line, sizeof line, smaps), "VmFlags:", 8);)
        if (sscanf(line, "Rss: %d", &kib) + sscanf(line, "Private_Dirty: %d", &kib) == 1)
            found += kib;
    EQ(found, 32);
    CHECK(strstr(line, " lo "));
}

TEST(another_users_process_shows_only_its_outside) {
    pid_t root = getpid();
    IN_CHILD (child) {
        become(USER);
        CHECK(strstr(contents(file_of(root, "status")), "\nUid:\t0\t"));
        const char *hidden[] = {"maps", "smaps", "environ", "auxv", "fd", "cwd", "fdinfo/0"};
        for (size_t i = 0; i < COUNT(hidden); i++)
            FAILS(open(file_of(root, hidden[i]), O_RDONLY), EACCES);
        FAILS(readlink(file_of(root, "exe"), (char[8]){0}, 8), EACCES);
        FAILS(open(file_of(root, "oom_score_adj"), O_WRONLY), EACCES);
        // Changing user has made it undumpable.
        EQ(stat_of("/proc/self/.").st_uid, USER);
        EQ(stat_of("/proc/self/stat").st_uid, 0);
        CHECK(opendir("/proc/self/fd"));
        STREQ(link_target("/proc/self/exe"), self);
        OK(prctl(PR_SET_DUMPABLE, 1));
        EQ(stat_of("/proc/self/stat").st_uid, USER);
    }
    EXITS(child, 0);
}

GUEST_TEST(oom_score_adj_is_inherited_and_needs_privilege_to_fall) {
    const char *path = "/proc/self/oom_score_adj";
    long score = field("/proc/self/oom_score", "");
    EQ(write_setting(path, "300\n"), 4);
    CHECK(labs(field("/proc/self/oom_score", "") - score - 200) < 5);
    FAILS(write_setting(path, "1001"), EINVAL);
    FAILS(write_setting(path, "many"), EINVAL);
    FAILS(write(OK(open(path, O_WRONLY)), unmapped_page(), 1), EFAULT);
    IN_CHILD (child) {
        STREQ(contents(path), "300\n");
        become(USER);
        OK(prctl(PR_SET_DUMPABLE, 1));
        OK(write_setting(path, "500"));
        OK(write_setting(path, "300"));
        FAILS(write_setting(path, "299"), EACCES);
    }
    EXITS(child, 0);
}

TEST(wait_that_a_handler_cannot_end_shows_as_d) {
    char path[32];
    sprintf(path, "/proc/%d/status", getpid());
    pid_t child = OK(syscall(SYS_clone, CLONE_VFORK | SIGCHLD, 0, 0, 0, 0));
    if (child == 0) {
        while (!strstr(contents(path), "State:\tD (disk sleep)\n"))
            sched_yield();
        _exit(0);
    }
    EXITS(child, 0);
}
