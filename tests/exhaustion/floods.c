// Programs that take one thing until they are refused: see xtask/src/test/exhaustion.rs.
#include "../abi/support.h"
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/socket.h>

static char bytes[64 * 1024];

// Each takes one more, and returns -1 with `errno` set if it cannot.
static long open_a_file(void) {
    return open("/dev/null", O_RDONLY);
}

static long duplicate(void) {
    return dup(0);
}

static long make_an_eventfd(void) {
    return eventfd(0, 0);
}

// Every set watches the same thousand descriptors.
static long watch(void) {
    static int watched[1000], set, next;
    if (!watched[next])
        watched[next] = OK(eventfd(0, 0));
    if (next == 0 && (set = epoll_create1(0)) == -1)
        return -1;
    if (epoll_ctl(set, EPOLL_CTL_ADD, watched[next], &(struct epoll_event){.events = EPOLLIN}))
        return -1;
    return next = (next + 1) % 1000;
}

// Neighbours differ, so that they do not merge.
static long map(void) {
    static int access;
    return (long)mmap(NULL, PAGE, access ^= PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static long fill_a_pipe(void) {
    int ends[2];
    return pipe2(ends, O_NONBLOCK) ?: write(ends[1], bytes, sizeof bytes);
}

static long fill_a_socket(void) {
    int ends[2];
    return socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends)
               ?: write(ends[1], bytes, sizeof bytes);
}

static long start_a_thread(void) {
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 128 * 1024);
    errno = pthread_create(&thread, &attributes, (void *(*)(void *))wait_to_be_killed, NULL);
    return errno ? -1 : 0;
}

// The child carries on as its parent does.
static long divide(void) {
    return fork();
}

static const struct {
    const char *name;
    long (*take)(void);
} KINDS[] = {
    {"files", open_a_file}, {"duplicates", duplicate},   {"eventfds", make_an_eventfd},
    {"watches", watch},     {"mappings", map},           {"pipes", fill_a_pipe},
    {"forks", divide},      {"threads", start_a_thread}, {"sockets", fill_a_socket},
};

// flood KIND root|user PROCESSES ERRORS
//
// Once that many processes have been refused, it says whether the last one's error is among those. They go on
// trying for whatever becomes free, until their process group is killed.
PROGRAM(flood) {
    size_t kind = 0;
    while (strcmp(KINDS[kind].name, arguments[0]))
        CHECK(++kind < COUNT(KINDS));
    int processes = atoi(arguments[2]);
    atomic_int *refused = (atomic_int *)map_anonymous(1, MAP_SHARED);
    OK(setpgid(0, 0));
    OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){1 << 20, 1 << 20}));
    if (!strcmp(arguments[1], "user"))
        become(USER);
    // None begins until the last has closed this.
    struct pipe start = make_pipe();
    for (int i = 1; i < processes && OK(fork()); i++)
        ;
    OK(close(start.write));
    EQ(read(start.read, bytes, 1), 0);
    while (KINDS[kind].take() != -1)
        ;
    if (++*refused == processes)
        dprintf(STDOUT_FILENO, "%s\n", strstr(arguments[3], strerrorname_np(errno)) ? "refused" : strerror(errno));
    for (;; sleep(1))
        while (KINDS[kind].take() != -1)
            ;
}

// hog STRIDE: touches a page in every so many, so a large stride makes mostly page tables.
PROGRAM(hog) {
    long stride = atol(arguments[0]) * PAGE, length = 4096 * stride;
    for (;;) {
        int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
        char *memory = OK(mmap(NULL, length, READ_WRITE, flags, -1, 0));
        for (long at = 0; at < length; at += stride)
            memory[at] = 1;
    }
}
