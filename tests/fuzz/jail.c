// The world that workers get in each round, and putting the machine back afterwards.
#include "fuzz.h"
#include "machine.h"
#include <ftw.h>
#include <mqueue.h>
#include <net/if.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/msg.h>
#include <sys/resource.h>
#include <sys/sem.h>
#include <sys/sendfile.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <time.h>

#define MAX_PATHS 1024

char *system_paths[MAX_PATHS];
int system_path_count;
// What each of those held at first, if it is a setting of the whole machine.
static char *settings[MAX_PATHS];

static int note_path(const char *path, const struct stat *status, int kind, struct FTW *place) {
    char own[256], value[256] = "";
    const char *name = path + place->base;
    // Other processes, descriptors, and the switch that kills a service.
    bool numbered = strncmp(path, "/proc/", 6) == 0 && *name >= '0' && *name <= '9';
    if ((numbered && atoi(name) != getpid()) || strstr(path, "/task/") || !strcmp(name, "kill") ||
        strstr(path, "/fd/") || strstr(path, "/fdinfo/") || strstr(path, "/fs/cgroup"))
        return FTW_SKIP_SUBTREE;
    if (system_path_count == MAX_PATHS)
        return FTW_STOP;
    int skip = 0;
    sscanf(path, "/proc/%*d%n", &skip);
    snprintf(own, sizeof own, "%s%s", skip ? "/proc/self" : "", path + skip);
    if (kind == FTW_F && !skip && (status->st_mode & 0600) == 0600) {
        int file = MUST(open(path, O_RDONLY));
        if (read(file, value, sizeof value - 1) > 0)
            settings[system_path_count] = strdup(value);
        close(file);
    }
    system_paths[system_path_count++] = strdup(own);
    return FTW_CONTINUE;
}

// The wall clock's reading at boot.
static time_t epoch;

static time_t seconds(clockid_t clock) {
    struct timespec now;
    MUST(clock_gettime(clock, &now));
    return now.tv_sec;
}

// Finds the files of procfs and sysfs.
void survey_system(void) {
    epoch = seconds(CLOCK_REALTIME) - seconds(CLOCK_MONOTONIC);
    MUST(nftw("/proc", note_path, 8, FTW_PHYS | FTW_ACTIONRETVAL));
    MUST(nftw("/sys", note_path, 8, FTW_PHYS | FTW_ACTIONRETVAL));
    MUST(mkdir("/fuzz", 0777));
}

static void make_device(const char *path, int major, int minor) {
    MUST(mknod(path, S_IFCHR | 0666, makedev(major, minor)));
}

// With a `disk`, its volume is the folder `d`, and keeps what each round leaves there.
void build_jail(const char *disk) {
    umask(0);
    MUST(mount("fuzz", "/fuzz", "tmpfs", 0, "size=24m"));
    char path[] = JAIL "/";
    for (char *end = path + sizeof "/fuzz"; (end = strchr(end, '/')); *end++ = '/') {
        *end = 0;
        MUST(mkdir(path, 0777));
    }
    MUST(chdir(JAIL));
    const char *const folders[] = {"proc", "sys", "dev", "dev/pts", "d", "e"};
    for (size_t i = 0; i < LENGTH(folders); i++)
        MUST(mkdir(folders[i], 0777));
    MUST(mount("proc", "proc", "proc", 0, 0));
    MUST(mount("sysfs", "sys", "sysfs", 0, 0));
    MUST(mount("devpts", "dev/pts", "devpts", 0, "mode=666,ptmxmode=666"));
    if (disk)
        MUST(mount(disk, "d", "ext4", 0, 0));
    make_device("dev/null", 1, 3);
    make_device("dev/zero", 1, 5);
    make_device("dev/full", 1, 7);
    make_device("dev/urandom", 1, 9);
    make_device("dev/tty", 5, 0);
    make_device("dev/ptmx", 5, 2);
    MUST(mkfifo("fifo", 0666));
    MUST(symlink("d", "l"));
    int from = MUST(open("/proc/self/exe", O_RDONLY)), to = MUST(creat("self", 0777));
    while (MUST(sendfile(to, from, 0, 1 << 20)) > 0)
        continue;
    close(from);
    close(to);
    MUST(write(to = MUST(creat("script", 0777)), "#!/self\n", 8));
    close(to);
}

static void keep(struct worker *w, enum pool pool, long made) {
    if (made >= 0)
        remember(w, pool, made);
}

static void keep_pair(struct worker *w, enum pool pool, long outcome, const int *pair) {
    for (int i = 0; outcome == 0 && i < 2; i++)
        remember(w, pool, pair[i]);
}

static void open_sockets(struct worker *w) {
    int pair[2], kind = (int[]){SOCK_STREAM, SOCK_DGRAM, SOCK_SEQPACKET}[below(w, 3)];
    keep_pair(w, SOCKETS, socketpair(AF_UNIX, kind | SOCK_NONBLOCK, 0, pair), pair);
    struct sockaddr_in address = {AF_INET, htons(4000 + below(w, 4)), {htonl(INADDR_LOOPBACK)}, {0}};
    kind = SOCK_NONBLOCK | (one_in(w, 2) ? SOCK_STREAM : SOCK_DGRAM);
    for (int i = 0; i < 2; i++)
        keep(w, SOCKETS, pair[i] = socket(AF_INET, kind, 0));
    setsockopt(pair[0], SOL_SOCKET, SO_REUSEPORT, &(int){1}, sizeof(int));
    bind(pair[0], (void *)&address, sizeof address);
    listen(pair[0], 4);
    connect(pair[1], (void *)&address, sizeof address);
    keep(w, SOCKETS, accept4(pair[0], 0, 0, SOCK_NONBLOCK));
}

// Enters the jail, and opens one or two of everything. Other workers may have removed any of it.
void open_fixtures(struct worker *w) {
    // The supervisor waits in the jail, which keeps its place whatever is renamed or mounted.
    if (setsid() < 0 || chroot(".") < 0 || close_range(0, ~0U, 0) < 0)
        _exit(0);
    setrlimit(RLIMIT_AS, &(struct rlimit){128 << 20, 128 << 20});
    setrlimit(RLIMIT_CORE, &(struct rlimit){one_in(w, 8) ? 64 << 10 : 0, 64 << 10});
    const char *const files[] = {"a", "d/a", one_in(w, 2) ? "d/b" : "b"};
    for (size_t i = 0; i < LENGTH(files); i++)
        keep(w, FILES, open(files[i], O_RDWR | O_CREAT | O_NONBLOCK, 0777));
    keep(w, FOLDERS, open("d", O_RDONLY | O_NONBLOCK));
    keep(w, FOLDERS, open(".", O_RDONLY));
    int pair[2], master = open("dev/ptmx", O_RDWR | O_NONBLOCK);
    keep_pair(w, PIPES, pipe2(pair, O_NONBLOCK), pair);
    keep(w, TERMINALS, master);
    ioctl(master, TIOCSPTLCK, &(int){0});
    keep(w, TERMINALS, ioctl(master, TIOCGPTPEER, O_RDWR | O_NONBLOCK));
    open_sockets(w);
    keep(w, POLLERS, RAW(epoll_create1));
    keep(w, WATCHERS, RAW(inotify_init1, O_NONBLOCK));
    keep(w, TIMER_FILES, RAW(timerfd_create, CLOCK_MONOTONIC, O_NONBLOCK));
    keep(w, PIDFDS, RAW(pidfd_open, w->slot->thread));
    keep(w, POSIX_QUEUES, RAW(mq_open, (long)"a", O_RDWR | O_CREAT | O_NONBLOCK, 0666));
    keep(w, OTHER_FILES, RAW(eventfd2, 1, O_NONBLOCK));
    keep(w, QUEUES, msgget(1, IPC_CREAT | 0666));
    keep(w, SETS, semget(1, 4, IPC_CREAT | 0666));
    keep(w, SEGMENTS, shmget(1, 2 * PAGE, IPC_CREAT | 0666));
}

static void remove_ipc_objects(void) {
    long room[32];
    for (int i = msgctl(0, MSG_INFO, (void *)room); i >= 0; i--)
        msgctl(msgctl(i, MSG_STAT, (void *)room), IPC_RMID, 0);
    for (int i = semctl(0, 0, SEM_INFO, room); i >= 0; i--)
        semctl(semctl(i, 0, SEM_STAT, room), 0, IPC_RMID);
    for (int i = shmctl(0, SHM_INFO, (void *)room); i >= 0; i--)
        shmctl(shmctl(i, SHM_STAT, (void *)room), IPC_RMID, 0);
    for (char name[] = "a"; *name <= 'f'; ++*name)
        RAW(mq_unlink, (long)name);
}

// Once every worker has gone.
void clean_up(void) {
    // e2fsck objects to a volume that was last written in the future.
    MUST(clock_settime(CLOCK_REALTIME, &(struct timespec){epoch + seconds(CLOCK_MONOTONIC), 0}));
    for (int i = 0; i < system_path_count; i++) {
        int file = settings[i] ? MUST(open(system_paths[i], O_WRONLY)) : -1;
        if (file >= 0 && write(file, settings[i], strlen(settings[i])) < 0)
            fprintf(stderr, "cannot restore %s: %m\n", system_paths[i]);
        close(file);
    }
    // A worker that escaped may have mounted something on top.
    MUST(chdir("/"));
    MUST(umount2("/fuzz", MNT_DETACH));
    while (umount2("/fuzz", MNT_DETACH) == 0)
        continue;
    remove_ipc_objects();
    // As on Linux, a socket that only its own queue holds stays until another is closed.
    close(MUST(socket(AF_UNIX, SOCK_DGRAM, 0)));
    int any = MUST(socket(AF_INET, SOCK_DGRAM, 0));
    struct ifreq up = {.ifr_name = "lo", .ifr_flags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING};
    MUST(ioctl(any, SIOCSIFFLAGS, &up));
    close(any);
}
