// The fixtures of support.h.
#include "support.h"
#include <grp.h>
#include <sys/time.h>

struct pipe make_pipe(void) {
    int ends[2];
    OK(pipe(ends));
    return (struct pipe){ends[0], ends[1]};
}

void post(struct pipe pipe) {
    put(pipe.write, "x");
}

void await(struct pipe pipe) {
    char byte;
    EQ(TEMP_FAILURE_RETRY(read(pipe.read, &byte, 1)), 1);
}

void put(int fd, const char *text) {
    EQ(write(fd, text, strlen(text)), strlen(text));
}

const char *take(int fd) {
    static char text[PAGE];
    text[OK(read(fd, text, sizeof text - 1))] = 0;
    return text;
}

int make_file(const char *path, const char *text) {
    int fd = OK(open(path, O_RDWR | O_CREAT | O_TRUNC, 0644));
    EQ(pwrite(fd, text, strlen(text), 0), strlen(text));
    return fd;
}

const char *contents(const char *path) {
    static char text[16 * PAGE];
    int fd = open(path, O_RDONLY);
    if (fd == -1)
        FAIL("open %s: %s", path, strerrorname_np(errno));
    size_t length = 0;
    for (ssize_t got; (got = OK(read(fd, text + length, sizeof text - 1 - length)));)
        length += got;
    text[length] = 0;
    OK(close(fd));
    return text;
}

long field(const char *path, const char *name) {
    const char *found = strstr(contents(path), name);
    if (!found)
        FAIL("%s has no %s", path, name);
    return atol(found + strlen(name));
}

long write_setting(const char *path, const char *text) {
    int file = OK(open(path, O_WRONLY | O_TRUNC));
    long result = write(file, text, strlen(text));
    OK(close(file));
    return result;
}

struct stat stat_of(const char *path) {
    struct stat status;
    if (lstat(path, &status))
        FAIL("lstat %s: %s", path, strerrorname_np(errno));
    return status;
}

char *map_anonymous(size_t pages, int sharing) {
    return OK(mmap(NULL, pages * PAGE, READ_WRITE, sharing | MAP_ANONYMOUS, -1, 0));
}

char *unmapped_page(void) {
    char *middle = map_anonymous(3, MAP_PRIVATE) + PAGE;
    OK(munmap(middle, PAGE));
    return middle;
}

int load_signal(const volatile char *address) {
    IN_CHILD (child) {
        (void)*address;
    }
    return wait_status(child, 0) & ~WCOREFLAG;
}

int store_signal(volatile char *address) {
    IN_CHILD (child) {
        *address = 1;
    }
    return wait_status(child, 0) & ~WCOREFLAG;
}

volatile sig_atomic_t signal_count;
siginfo_t last_signal;

void count_signal(int signal, siginfo_t *info, void *context) {
    (void)signal, (void)context;
    last_signal = *info;
    signal_count++;
}

void handle(int signal, void (*handler)(int, siginfo_t *, void *), int flags) {
    struct sigaction action = {.sa_sigaction = handler, .sa_flags = SA_SIGINFO | flags};
    OK(sigaction(signal, &action, NULL));
}

sigset_t only(int signal) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, signal);
    return set;
}

void block(int signal) {
    sigset_t set = only(signal);
    OK(sigprocmask(SIG_BLOCK, &set, NULL));
}

void unblock(int signal) {
    sigset_t set = only(signal);
    OK(sigprocmask(SIG_UNBLOCK, &set, NULL));
}

void tick_every(long microseconds) {
    struct timeval period = {0, microseconds};
    OK(setitimer(ITIMER_REAL, &(struct itimerval){period, period}, NULL));
}

void become(uid_t user) {
    OK(setgroups(0, NULL));
    OK(setgid(user));
    OK(setuid(user));
}

long now(clockid_t clock) {
    struct timespec time;
    OK(clock_gettime(clock, &time));
    return time.tv_sec * 1000 * MILLISECOND + time.tv_nsec;
}

pthread_t start_thread(void *(*body)(void *), void *argument) {
    pthread_t thread;
    EQ(pthread_create(&thread, NULL, body, argument), 0);
    return thread;
}

void *join(pthread_t thread) {
    void *result;
    EQ(pthread_join(thread, &result), 0);
    return result;
}

void pin_to_core(unsigned nth) {
    cpu_set_t allowed, chosen;
    OK(sched_getaffinity(0, sizeof allowed, &allowed));
    nth %= CPU_COUNT(&allowed);
    CPU_ZERO(&chosen);
    for (int core = 0; !CPU_COUNT(&chosen); core++)
        if (CPU_ISSET(core, &allowed) && nth-- == 0)
            CPU_SET(core, &chosen);
    OK(sched_setaffinity(0, sizeof chosen, &chosen));
}

void wait_to_be_killed(void) {
    for (;;)
        pause();
}

void exec_program(const char *name) {
    execl(self, self, "--program", name, NULL);
    FAIL("exec of %s: %s", name, strerrorname_np(errno));
}

PROGRAM(exit_42) {
    exit(42);
}
