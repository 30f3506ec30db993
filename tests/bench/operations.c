// The Linux operations that the benchmark times. Each checks that it did what it claims.
#define _GNU_SOURCE
#include "bench.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/timerfd.h>
#include <sys/wait.h>
#include <unistd.h>

#define PAGE 4096L
// Pages in one mapping: too few for Linux to use a huge page. Counts are multiples of it.
#define WINDOW 256L
#define PATH "/tmp/bench"

static int file;

static void parent_id(long count) {
    REPEAT(count) {
        getppid();
    }
}

static void open_zero(long) {
    CHECK((file = open("/dev/zero", O_RDONLY)) >= 0);
}

static void close_file(void) {
    CHECK(close(file) == 0);
}

static void read_byte(long count) {
    char byte;
    REPEAT(count) {
        CHECK(read(file, &byte, 1) == 1);
    }
}

static void make_file(long) {
    CHECK((file = open(PATH, O_RDWR | O_CREAT | O_EXCL, 0600)) >= 0);
}

static void remove_file(void) {
    close_file();
    CHECK(unlink(PATH) == 0);
}

static void stat_file(long count) {
    struct stat status;
    REPEAT(count) {
        CHECK(stat(PATH, &status) == 0);
    }
}

static void open_and_close(long count) {
    REPEAT(count) {
        CHECK(close(open(PATH, O_RDONLY)) == 0);
    }
}

static void touch_anonymous(long pages) {
    CHECK(pages % WINDOW == 0);
    REPEAT(pages / WINDOW) {
        volatile char *window =
            mmap(0, WINDOW * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        CHECK(window != MAP_FAILED);
        for (long page = 0; page < WINDOW; page++)
            window[page * PAGE] = 1;
        CHECK(munmap((void *)window, WINDOW * PAGE) == 0);
    }
}

static void touch_window(long index) {
    volatile char *window =
        mmap(0, WINDOW * PAGE, PROT_READ, MAP_SHARED, file, index * WINDOW * PAGE);
    CHECK(window != MAP_FAILED);
    for (long page = 0; page < WINDOW; page++)
        CHECK(window[page * PAGE] == 7);
    CHECK(munmap((void *)window, WINDOW * PAGE) == 0);
}

static void fill_file(long pages) {
    static char contents[16 * PAGE];
    CHECK(pages % WINDOW == 0);
    memset(contents, 7, sizeof contents);
    make_file(0);
    REPEAT(pages * PAGE / sizeof contents) {
        CHECK(write(file, contents, sizeof contents) == sizeof contents);
    }
}

static void touch_each_page_once(long pages) {
    for (long index = 0; index < pages / WINDOW; index++)
        touch_window(index);
}

static void fill_and_touch_window(long pages) {
    CHECK(pages % WINDOW == 0);
    fill_file(WINDOW);
    touch_window(0);
}

static void touch_window_again(long pages) {
    REPEAT(pages / WINDOW) {
        touch_window(0);
    }
}

static volatile long signals;

static void count_signal(int) {
    signals++;
}

static void catch_signal(long) {
    signals = 0;
    CHECK(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = count_signal}, 0) == 0);
}

static void signal_self(long count) {
    pid_t self = getpid();
    REPEAT(count) {
        CHECK(kill(self, SIGUSR1) == 0);
    }
    CHECK(signals == count);
}

static void reap(pid_t child) {
    int status;
    CHECK(child > 0 && waitpid(child, &status, 0) == child && status == 0);
}

static int there[2], back[2];
static pid_t echo;

static void start_echo(void) {
    char byte;
    CHECK((echo = fork()) >= 0);
    if (echo == 0) {
        CHECK(close(there[1]) == 0 && close(back[0]) == 0);
        while (read(there[0], &byte, 1) == 1)
            CHECK(write(back[1], &byte, 1) == 1);
        _exit(0);
    }
    CHECK(close(there[0]) == 0 && close(back[1]) == 0);
}

static void echo_over_pipes(long) {
    CHECK(pipe(there) == 0 && pipe(back) == 0);
    start_echo();
}

// The two ends of `there` are sockets, which serve for the way back too.
static void echo_over_sockets(void) {
    CHECK((back[0] = dup(there[1])) >= 0 && (back[1] = dup(there[0])) >= 0);
    start_echo();
}

static void echo_over_unix(long) {
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, there) == 0);
    echo_over_sockets();
}

static void echo_over_tcp(long) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sockaddr *name = (struct sockaddr *)&address;
    socklen_t len = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(bind(listener, name, len) == 0 && listen(listener, 1) == 0);
    CHECK(getsockname(listener, name, &len) == 0);
    CHECK(connect(there[1] = socket(AF_INET, SOCK_STREAM, 0), name, len) == 0);
    CHECK((there[0] = accept(listener, 0, 0)) >= 0 && close(listener) == 0);
    echo_over_sockets();
}

// One socket, connected to itself, is both ends.
static void loop_over_udp(long) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sockaddr *name = (struct sockaddr *)&address;
    socklen_t len = sizeof address;
    int fd = there[1] = back[0] = socket(AF_INET, SOCK_DGRAM, 0);
    CHECK(bind(fd, name, len) == 0 && getsockname(fd, name, &len) == 0);
    CHECK(connect(fd, name, len) == 0);
}

static void close_loop(void) {
    CHECK(close(there[1]) == 0);
}

static void bounce_byte(long count) {
    char byte = 0;
    REPEAT(count) {
        CHECK(write(there[1], &byte, 1) == 1 && read(back[0], &byte, 1) == 1);
    }
}

static void stop_echo(void) {
    CHECK(close(there[1]) == 0 && close(back[0]) == 0);
    reap(echo);
}

static void *identity(void *argument) {
    return argument;
}

static void create_and_join(long count) {
    REPEAT(count) {
        pthread_t thread;
        void *result;
        CHECK(pthread_create(&thread, 0, identity, &count) == 0);
        CHECK(pthread_join(thread, &result) == 0 && result == &count);
    }
}

static void fork_and_wait(long count) {
    REPEAT(count) {
        pid_t child = fork();
        if (child == 0)
            _exit(0);
        reap(child);
    }
}

static void read_clock(long count) {
    struct timespec time;
    REPEAT(count) {
        CHECK(clock_gettime(CLOCK_MONOTONIC, &time) == 0);
    }
}

static void open_timer(long) {
    CHECK((file = timerfd_create(CLOCK_MONOTONIC, 0)) >= 0);
}

static void postpone_timer(long count) {
    REPEAT(count) {
        CHECK(timerfd_settime(file, 0, &(struct itimerspec){.it_value = {60}}, 0) == 0);
    }
}

static int object;

static void make_semaphore(long) {
    CHECK((object = semget(IPC_PRIVATE, 1, 0600)) >= 0);
}

static void raise_and_lower(long count) {
    REPEAT(count) {
        CHECK(semop(object, &(struct sembuf){.sem_op = 1}, 1) == 0);
        CHECK(semop(object, &(struct sembuf){.sem_op = -1}, 1) == 0);
    }
}

static void remove_semaphore(void) {
    CHECK(semctl(object, 0, IPC_RMID) == 0);
}

static void make_queue(long) {
    CHECK((object = msgget(IPC_PRIVATE, 0600)) >= 0);
}

static void send_and_receive(long count) {
    long message[9] = {1};
    REPEAT(count) {
        CHECK(msgsnd(object, message, 64, 0) == 0 && msgrcv(object, message, 64, 0, 0) == 64);
    }
}

static void remove_queue(void) {
    CHECK(msgctl(object, IPC_RMID, 0) == 0);
}

static char first_page[PAGE] __attribute__((aligned(PAGE)));

static void open_disk(long count) {
    (void)count;
    CHECK((object = open("/dev/nvme0n1", O_RDONLY | O_DIRECT)) >= 0);
    CHECK(pread(object, first_page, PAGE, 0) == PAGE);
}

static void close_disk(void) {
    CHECK(close(object) == 0);
}

// From the kill of the disk's container until a read has come back from the new one.
static void restart_and_read(long count) {
    static char page[PAGE] __attribute__((aligned(PAGE)));
    int control = open("/sys/services/nvme/kill", O_WRONLY);
    REPEAT(count) {
        memset(page, 0xee, PAGE);
        CHECK(pwrite(control, "1", 1, 0) == 1 && pread(object, page, PAGE, 0) == PAGE);
        CHECK(memcmp(page, first_page, PAGE) == 0);
    }
    CHECK(close(control) == 0);
}

const struct operation operations[] = {
    {"getppid", parent_id, 0, 0},
    {"read-zero", read_byte, open_zero, close_file},
    {"stat", stat_file, make_file, remove_file},
    {"open-close", open_and_close, make_file, remove_file},
    {"anonymous-page", touch_anonymous, 0, 0},
    {"file-page", touch_window_again, fill_and_touch_window, remove_file},
    {"new-file-page", touch_each_page_once, fill_file, remove_file},
    {"signal", signal_self, catch_signal, 0},
    {"pipe", bounce_byte, echo_over_pipes, stop_echo},
    {"socket-unix", bounce_byte, echo_over_unix, stop_echo},
    {"socket-tcp", bounce_byte, echo_over_tcp, stop_echo},
    {"socket-udp", bounce_byte, loop_over_udp, close_loop},
    {"thread", create_and_join, 0, 0},
    {"fork", fork_and_wait, 0, 0},
    {"clock", read_clock, 0, 0},
    {"timerfd", postpone_timer, open_timer, close_file},
    {"semaphore", raise_and_lower, make_semaphore, remove_semaphore},
    {"message", send_and_receive, make_queue, remove_queue},
    {"restart", restart_and_read, open_disk, close_disk},
    {0},
};
