// Making and ending one of thousands of processes, threads, descriptors, mappings, names or connections.
#define _GNU_SOURCE
#include "bench.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define PAGE 4096L

static int numbers[MOST][2];

static void start_process(long index) {
    pid_t child = fork();
    CHECK(child >= 0);
    while (child == 0)
        pause();
    numbers[index][0] = child;
}

static void end_process(long index) {
    pid_t child = numbers[index][0];
    CHECK(kill(child, SIGKILL) == 0 && waitpid(child, 0, 0) == child);
}

static pthread_t threads[MOST];

// Blocked in a read, as a server's thread for a connection would be.
static void *await_byte(void *end) {
    char byte;
    CHECK(read(*(int *)end, &byte, 1) == 1);
    return 0;
}

static void start_thread(long index) {
    pthread_attr_t small;
    CHECK(pipe(numbers[index]) == 0 && pthread_attr_init(&small) == 0);
    CHECK(pthread_attr_setstacksize(&small, 32 * PAGE) == 0);
    CHECK(pthread_create(&threads[index], &small, await_byte, numbers[index]) == 0);
}

static void end_thread(long index) {
    CHECK(write(numbers[index][1], "", 1) == 1 && pthread_join(threads[index], 0) == 0);
    CHECK(close(numbers[index][0]) == 0 && close(numbers[index][1]) == 0);
}

// The second has to find the first free number above all the others.
static void open_descriptor(long index) {
    CHECK((numbers[index][0] = open("/", O_RDONLY)) >= 0 && close(open("/", O_RDONLY)) == 0);
}

static void close_descriptor(long index) {
    CHECK(close(numbers[index][0]) == 0);
}

static volatile char *mappings[MOST];

// Neighbours differ in their rights, so that they stay apart.
static void make_mapping(long index) {
    int rights = index % 2 ? PROT_READ : PROT_READ | PROT_WRITE;
    mappings[index] = mmap(0, PAGE, rights, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(mappings[index] != MAP_FAILED && *mappings[index] == 0);
}

static void remove_mapping(long index) {
    CHECK(munmap((void *)mappings[index], PAGE) == 0);
}

static char names[MOST][24];

static void make_entry(long index) {
    struct stat status;
    if (!*names[index])
        sprintf(names[index], "/tmp/%05d", (int)(index % MOST));
    CHECK(close(creat(names[index], 0600)) == 0 && stat(names[index], &status) == 0);
}

static void remove_entry(long index) {
    CHECK(unlink(names[index]) == 0);
}

static int listener, poller;
static struct sockaddr_in address;

static void listen_once(void) {
    socklen_t len = sizeof address;
    if (listener)
        return;
    address = (struct sockaddr_in){.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    CHECK(bind(listener = socket(AF_INET, SOCK_STREAM, 0), &address, len) == 0);
    CHECK(listen(listener, 8) == 0 && getsockname(listener, &address, &len) == 0);
    CHECK((poller = epoll_create1(0)) >= 0);
}

// One epoll watches them all, and finds this one's first byte.
static void make_connection(long index) {
    int *ends = numbers[index];
    struct epoll_event event = {EPOLLIN, {.u64 = index}};
    char byte = 0;
    listen_once();
    CHECK(connect(ends[0] = socket(AF_INET, SOCK_STREAM, 0), &address, sizeof address) == 0);
    CHECK((ends[1] = accept(listener, 0, 0)) >= 0 && epoll_ctl(poller, EPOLL_CTL_ADD, ends[1], &event) == 0);
    CHECK(write(ends[0], &byte, 1) == 1 && epoll_wait(poller, &event, 1, -1) == 1);
    CHECK((long)event.data.u64 == index && read(ends[1], &byte, 1) == 1);
}

// By a reset, so that no port lingers.
static void close_connection(long index) {
    int *ends = numbers[index];
    CHECK(setsockopt(ends[0], SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger)) == 0);
    CHECK(close(ends[0]) == 0 && close(ends[1]) == 0);
}

const struct crowd crowds[] = {
    {"processes", start_process, end_process},
    {"threads", start_thread, end_thread},
    {"descriptors", open_descriptor, close_descriptor},
    {"mappings", make_mapping, remove_mapping},
    {"entries", make_entry, remove_entry},
    {"connections", make_connection, close_connection},
    {0},
};
