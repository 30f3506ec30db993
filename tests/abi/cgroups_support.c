#include "cgroups.h"
#include <ftw.h>

#define ALL "+cpu +memory +pids"

static char path[64] = "/sys/fs/cgroup";

const char *make_group(void) {
    char *name = path + strlen(path);
    SET("/sys/fs/cgroup/cgroup.subtree_control", ALL);
    sprintf(name, "/case-%d", getpid());
    OK(mkdir(path, 0755));
    OK(chdir(path));
    return name;
}

void make_children(void) {
    SET("cgroup.subtree_control", ALL);
    OK(mkdir("a", 0755));
    OK(mkdir("b", 0755));
}

static int remove_directory(const char *name, const struct stat *status, int kind, struct FTW *at) {
    (void)status, (void)at;
    return kind == FTW_DP ? OK(rmdir(name)) : 0;
}

void remove_group(void) {
    OK(chdir("/"));
    OK(nftw(path, remove_directory, 8, FTW_DEPTH));
}

void enter(const char *group) {
    char procs[128];
    sprintf(procs, "%s/cgroup.procs", group);
    SET(procs, "0");
}

pid_t start_member(const char *group, void (*body)(long), long argument) {
    struct pipe ready = make_pipe();
    IN_CHILD (member) {
        enter(group);
        body(argument);
        post(ready);
        wait_to_be_killed();
    }
    OK(close(ready.write));
    await(ready);
    OK(close(ready.read));
    return member;
}

void end_member(pid_t pid) {
    EQ(waitpid(pid, NULL, WNOHANG), 0);
    OK(kill(pid, SIGKILL));
    KILLED(pid, SIGKILL);
}

void occupy(long bytes) {
    volatile char *area = bytes ? map_anonymous(bytes / PAGE, MAP_PRIVATE) : NULL;
    for (long at = 0; at < bytes; at += PAGE)
        area[at] = 1;
}
