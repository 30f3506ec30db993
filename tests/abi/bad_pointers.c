// Every call that takes a pointer gives EFAULT for a bad one.
#include "support.h"
#include <linux/futex.h>
#include <poll.h>
#include <pty.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/sem.h>
#include <sys/time.h>
#include <sys/uio.h>

// What the call does with the pointer. Null means something of its own to an OPTIONAL one.
enum { IN = 0, OUT = 1, OPTIONAL = 2 };

static long bad;
static bool is_read_only;

static void judge(int line, const char *call, long result) {
    if (result != -1 || errno != EFAULT)
        report(__FILE__, line, "%s gave %ld (%s)", call, result,
               result == -1 ? strerrorname_np(errno) : "no error");
}

// Reports a wrong result and goes on, so that one run lists them all.
#define ROW(use, call, ...)                                                                        \
    if ((bad || !((use)&OPTIONAL)) && (!is_read_only || ((use)&OUT)))                              \
    judge(__LINE__, #call, syscall(SYS_##call, __VA_ARGS__))

static void transfers(void) {
    int file = make_file("file", "some text"), zero = OK(open("/dev/zero", O_RDONLY));
    struct pipe pipe = make_pipe();
    struct iovec vector = {(void *)bad, 4};
    put(pipe.write, "kept");
    ROW(OUT, read, file, bad, 4);
    ROW(OUT, read, pipe.read, bad, 4);
    ROW(OUT, read, zero, bad, 4);
    ROW(OUT, read, OK(open("/proc/self/stat", O_RDONLY)), bad, 4);
    ROW(OUT, pread64, file, bad, 4, 0L);
    ROW(OUT, readv, file, &vector, 1);
    ROW(OUT, preadv, file, &vector, 1, 0L, 0L);
    ROW(IN, readv, file, bad, 1);
    ROW(IN, write, file, bad, 4);
    ROW(IN, write, make_pipe().write, bad, 4);
    ROW(IN, pwrite64, file, bad, 4, 0L);
    ROW(IN, writev, file, &vector, 1);
    ROW(IN, pwritev, file, &vector, 1, 0L, 0L);
    ROW(IN, writev, file, bad, 1);
    ROW(OUT, getdents64, OK(open(".", O_RDONLY)), bad, 256);
    ROW(OUT, getrandom, bad, 8, 0);
    STREQ(take(pipe.read), "kept");
    STREQ(take(file), "some text");
}

static void paths(void) {
    long here = AT_FDCWD, buffer[64];
    ROW(IN, openat, here, bad, O_RDONLY);
    ROW(IN, mkdirat, here, bad, 0755);
    ROW(IN, mknodat, here, bad, S_IFIFO | 0644, 0);
    ROW(IN, unlinkat, here, bad, 0);
    ROW(IN, symlinkat, bad, here, "new");
    ROW(IN, symlinkat, "file", here, bad);
    ROW(IN, linkat, here, bad, here, "new", 0);
    ROW(IN, linkat, here, "file", here, bad, 0);
    ROW(IN, renameat2, here, bad, here, "new", 0);
    ROW(IN, renameat2, here, "file", here, bad, 0);
    ROW(IN, readlinkat, here, bad, buffer, 8);
    ROW(IN, faccessat, here, bad, F_OK);
    ROW(IN, fchmodat, here, bad, 0644);
    ROW(IN, fchownat, here, bad, 0, 0, 0);
    ROW(IN | OPTIONAL, utimensat, here, bad, NULL, 0);
    ROW(IN, newfstatat, here, bad, buffer, 0);
    ROW(IN, statx, here, bad, 0, STATX_BASIC_STATS, buffer);
    ROW(IN, statfs, bad, buffer);
    ROW(IN, truncate, bad, 0L);
    ROW(IN, chdir, bad);
    ROW(IN, chroot, bad);
    ROW(IN, umount2, bad, 0);
#ifdef __x86_64__
    ROW(IN, open, bad, O_RDONLY);
    ROW(IN, creat, bad, 0644);
    ROW(IN, stat, bad, buffer);
    ROW(IN, lstat, bad, buffer);
    ROW(IN, access, bad, F_OK);
    ROW(IN, mkdir, bad, 0755);
    ROW(IN, rmdir, bad);
    ROW(IN, unlink, bad);
    ROW(IN, rename, bad, "new");
    ROW(IN, chmod, bad, 0644);
    ROW(IN, readlink, bad, buffer, 8);
#endif
}

static void attributes(void) {
    long here = AT_FDCWD;
    int file = make_file("file", ""), master, slave;
    OK(symlink("file", "link"));
    OK(openpty(&master, &slave, NULL, NULL, NULL));
    ROW(OUT, fstat, file, bad);
    ROW(OUT, newfstatat, here, "file", bad, 0);
    ROW(OUT, statx, here, "file", 0, STATX_BASIC_STATS, bad);
    ROW(OUT, statfs, ".", bad);
    ROW(OUT, fstatfs, file, bad);
    ROW(OUT, readlinkat, here, "link", bad, 8);
    ROW(OUT, getcwd, bad, PAGE);
    ROW(IN | OPTIONAL, utimensat, here, "file", bad, 0);
    ROW(IN, fcntl, file, F_SETLK, bad);
    ROW(OUT, fcntl, file, F_GETLK, bad);
    ROW(OUT, ioctl, make_pipe().read, FIONREAD, bad);
    ROW(OUT, ioctl, slave, TCGETS, bad);
    ROW(IN, ioctl, slave, TCSETS, bad);
    ROW(OUT, ioctl, slave, TIOCGWINSZ, bad);
    ROW(IN, ioctl, slave, TIOCSWINSZ, bad);
    ROW(OUT, ioctl, master, TIOCGPTN, bad);
    int next = OK(dup(file));
    OK(close(next));
    ROW(OUT, pipe2, bad, 0);
    EQ(dup(file), next);
}

static long zombie(void) {
    IN_CHILD (child) {
    }
    return child;
}

static void processes(void) {
    long word;
    char *good[] = {self, "--program", "exit_42", NULL}, *holding_bad[] = {self, (char *)bad, NULL};
    ROW(IN, execve, bad, good, environ);
    ROW(IN | OPTIONAL, execve, self, bad, environ);
    ROW(IN | OPTIONAL, execve, self, good, bad);
    ROW(IN | OPTIONAL, execve, self, holding_bad, environ);
    ROW(OUT | OPTIONAL, wait4, zombie(), bad, 0, NULL);
    ROW(OUT | OPTIONAL, wait4, zombie(), NULL, 0, bad);
    ROW(OUT | OPTIONAL, waitid, P_PID, zombie(), bad, WEXITED, NULL);
    ROW(OUT, getresuid, &word, &word, bad);
    ROW(OUT, getresgid, bad, &word, &word);
    OK(syscall(SYS_setgroups, 1, &(gid_t){7}));
    ROW(OUT, getgroups, 1, bad);
    ROW(IN, setgroups, 1, bad);
    ROW(OUT | OPTIONAL, prlimit64, 0, RLIMIT_NOFILE, NULL, bad);
    ROW(IN | OPTIONAL, prlimit64, 0, RLIMIT_NOFILE, bad, NULL);
    ROW(OUT, getrusage, RUSAGE_SELF, bad);
    ROW(OUT | OPTIONAL, times, bad);
    ROW(OUT, uname, bad);
    ROW(OUT, sysinfo, bad);
    ROW(OUT, prctl, PR_GET_NAME, bad);
    ROW(IN, prctl, PR_SET_NAME, bad);
    ROW(OUT, sched_getaffinity, 0, sizeof(cpu_set_t), bad);
    ROW(IN, sched_setaffinity, 0, sizeof(cpu_set_t), bad);
    ROW(OUT | OPTIONAL, getcpu, bad, NULL, NULL);
}

static void signals(void) {
    sigset_t set = only(SIGUSR1);
    ROW(IN | OPTIONAL, rt_sigaction, SIGUSR1, bad, NULL, 8);
    ROW(OUT | OPTIONAL, rt_sigaction, SIGUSR1, NULL, bad, 8);
    ROW(IN | OPTIONAL, rt_sigprocmask, SIG_BLOCK, bad, NULL, 8);
    ROW(OUT | OPTIONAL, rt_sigprocmask, SIG_BLOCK, NULL, bad, 8);
    ROW(OUT, rt_sigpending, bad, 8);
    ROW(IN, rt_sigsuspend, bad, 8);
    ROW(IN, rt_sigqueueinfo, getpid(), SIGUSR1, bad);
    ROW(IN | OPTIONAL, sigaltstack, bad, NULL);
    ROW(OUT | OPTIONAL, sigaltstack, NULL, bad);
    ROW(IN, rt_sigtimedwait, bad, NULL, NULL, 8);
    ROW(IN | OPTIONAL, rt_sigtimedwait, &set, NULL, bad, 8);
    block(SIGUSR1);
    OK(raise(SIGUSR1));
    ROW(OUT | OPTIONAL, rt_sigtimedwait, &set, bad, NULL, 8);
}

static void timers(void) {
    struct itimerspec off = {0};
    int timer, fd = OK(syscall(SYS_timerfd_create, CLOCK_MONOTONIC, 0));
    OK(syscall(SYS_timer_create, CLOCK_MONOTONIC, NULL, &timer));
    ROW(IN | OPTIONAL, timer_create, CLOCK_MONOTONIC, bad, &timer);
    ROW(OUT, timer_create, CLOCK_MONOTONIC, NULL, bad);
    ROW(IN | OPTIONAL, timer_settime, timer, 0, bad, NULL);
    ROW(OUT | OPTIONAL, timer_settime, timer, 0, &off, bad);
    ROW(OUT, timer_gettime, timer, bad);
    ROW(IN, timerfd_settime, fd, 0, bad, NULL);
    ROW(OUT | OPTIONAL, timerfd_settime, fd, 0, &off, bad);
    ROW(OUT, timerfd_gettime, fd, bad);
    ROW(IN, signalfd4, -1, bad, 8, 0);
    ROW(IN, clock_settime, CLOCK_REALTIME, bad);
    ROW(IN | OPTIONAL, settimeofday, bad, NULL);
    ROW(IN | OPTIONAL, settimeofday, NULL, bad);
    ROW(OUT | OPTIONAL, gettimeofday, NULL, bad);
    ROW(OUT, adjtimex, bad);
    ROW(OUT, clock_adjtime, CLOCK_REALTIME, bad);
}

static void queues_and_semaphores(void) {
    long message[2] = {1}, attributes[8] = {0, 2, 8};
    int queue = OK(syscall(SYS_msgget, IPC_PRIVATE, 0600)), set = OK(semget(IPC_PRIVATE, 1, 0600));
    int segment = OK(syscall(SYS_shmget, IPC_PRIVATE, PAGE, 0600));
    OK(syscall(SYS_msgsnd, queue, message, 8, 0));
    ROW(IN, msgsnd, queue, bad, 8, 0);
    ROW(OUT, msgrcv, queue, bad, 8, 0L, 0);
    ROW(OUT, msgctl, queue, IPC_STAT, bad);
    ROW(IN, msgctl, queue, IPC_SET, bad);
    ROW(IN, semop, set, bad, 1);
    ROW(IN, semtimedop, set, bad, 2, NULL);
    ROW(IN | OPTIONAL, semtimedop, set, &(struct sembuf){0}, 1, bad);
    ROW(OUT, semctl, set, 0, GETALL, bad);
    ROW(IN, semctl, set, 0, SETALL, bad);
    ROW(OUT, semctl, set, 0, SEM_INFO, bad);
    ROW(OUT, shmctl, segment, IPC_INFO, bad);
    OK(syscall(SYS_msgctl, queue, IPC_RMID, NULL) | semctl(set, 0, IPC_RMID));
    OK(syscall(SYS_shmctl, segment, IPC_RMID, NULL));

    ROW(IN, mq_open, bad, O_RDONLY, 0, NULL);
    ROW(IN | OPTIONAL, mq_open, "abi-bad", O_CREAT, 0600, bad);
    ROW(IN, mq_unlink, bad);
    queue = OK(syscall(SYS_mq_open, "abi-bad", O_CREAT | O_RDWR, 0600, attributes));
    OK(syscall(SYS_mq_unlink, "abi-bad"));
    for (int i = 0; i < 2; i++)
        OK(syscall(SYS_mq_timedsend, queue, message, 8, 0, NULL));
    ROW(OUT, mq_timedreceive, queue, bad, 8, NULL, NULL);
    ROW(OUT | OPTIONAL, mq_timedreceive, queue, message, 8, bad, NULL);
    ROW(IN | OPTIONAL, mq_timedreceive, queue, message, 8, NULL, bad);
    ROW(IN, mq_timedsend, queue, bad, 8, 0, NULL);
    ROW(IN | OPTIONAL, mq_timedsend, queue, message, 8, 0, bad);
    ROW(IN | OPTIONAL, mq_notify, queue, bad);
    ROW(IN | OPTIONAL, mq_getsetattr, queue, bad, NULL);
    ROW(OUT | OPTIONAL, mq_getsetattr, queue, NULL, bad);
}

static void clocks_and_waits(void) {
    struct timespec zero = {0};
    int word = 0;
    ROW(OUT, clock_gettime, CLOCK_MONOTONIC, bad);
    ROW(OUT | OPTIONAL, clock_getres, CLOCK_MONOTONIC, bad);
    ROW(OUT | OPTIONAL, gettimeofday, bad, NULL);
    ROW(IN, nanosleep, bad, NULL);
    ROW(IN, clock_nanosleep, CLOCK_MONOTONIC, 0, bad, NULL);
    ROW(OUT, getitimer, ITIMER_REAL, bad);
    ROW(IN | OPTIONAL, setitimer, ITIMER_REAL, bad, NULL);
    ROW(OUT | OPTIONAL, setitimer, ITIMER_REAL, &(struct itimerval){0}, bad);
    ROW(OUT, ppoll, bad, 1, &zero, NULL, 8);
    ROW(IN | OPTIONAL, ppoll, NULL, 0, bad, NULL, 8);
    ROW(IN | OPTIONAL, ppoll, NULL, 0, &zero, bad, 8);
    ROW(OUT | OPTIONAL, pselect6, 1, bad, NULL, NULL, &zero, NULL);
    ROW(IN | OPTIONAL, pselect6, 0, NULL, NULL, NULL, bad, NULL);
    ROW(IN | OPTIONAL, pselect6, 0, NULL, NULL, NULL, &zero, bad);
    ROW(IN, futex, bad, FUTEX_WAIT_PRIVATE, 1, NULL);
    ROW(IN, futex, bad, FUTEX_WAIT, 1, NULL);
    ROW(IN | OPTIONAL, futex, &word, FUTEX_WAIT_PRIVATE, 0, bad);
#ifdef __x86_64__
    ROW(OUT, poll, bad, 1, 0);
    ROW(OUT | OPTIONAL, select, 1, bad, NULL, NULL, &zero);
    ROW(OUT | OPTIONAL, time, bad);
#endif
}

static void try_every_call(const void *pointer) {
    bad = (long)pointer;
    transfers();
    paths();
    attributes();
    processes();
    signals();
    timers();
    queues_and_semaphores();
    clocks_and_waits();
}

static char *page_with(int access) {
    char *page = map_anonymous(1, MAP_PRIVATE);
    *(volatile char *)page = 0;
    OK(mprotect(page, PAGE, access));
    return page;
}

TEST(null_gives_efault) {
    try_every_call(NULL);
}

TEST(unmapped_address_gives_efault) {
    try_every_call(unmapped_page());
}

TEST(inaccessible_page_gives_efault) {
    try_every_call(page_with(PROT_NONE));
}

TEST(read_only_output_gives_efault) {
    is_read_only = true;
    try_every_call(page_with(PROT_READ));
}

TEST(kernel_address_gives_efault) {
    try_every_call((void *)KERNEL_ADDRESS);
}

TEST(range_that_runs_off_its_mapping_gives_efault) {
    char *end = unmapped_page();
    memset(end - 8, 'a', 8);
    FAILS(open(end - 8, O_RDONLY), EFAULT);
    FAILS(syscall(SYS_uname, end - 8), EFAULT);
    end[-1] = 0;
    OK(creat(end - 8, 0644));
}
