// Many threads that call services while there is no memory: see xtask/src/test/exhaustion.rs.
#include "../abi/support.h"
#include <stdatomic.h>
#include <sys/ioctl.h>
#include <sys/sem.h>
#include <sys/socket.h>
#include <termios.h>

// Little more than is kept from faults for files and the core.
enum { KIB = 1024, STACK = 128 * KIB, LEAST_FREE = 8 * KIB };

static pthread_barrier_t gate;
static atomic_long calls, sleepers;
static int group, file, terminal, semaphores, sockets[2];
static struct pipe pipe_ends;

static long free_kib(void) {
    return field("/proc/meminfo", "MemFree:");
}

// One call to each service, none of which has to keep anything.
static void call_every_service(void) {
    struct stat status;
    struct termios settings;
    unsigned char resident, byte;
    int type;
    socklen_t length = sizeof type;
    OK(stat("file", &status));
    EQ(pread(file, &byte, 1, 0), 1);
    EQ(byte, 'x');
    EQ(getpgid(0), group);
    OK(mincore((void *)((uintptr_t)&gate & -PAGE), 1, &resident));
    OK(getsockopt(sockets[0], SOL_SOCKET, SO_TYPE, &type, &length));
    EQ(type, SOCK_STREAM);
    OK(ioctl(terminal, TCGETS, &settings));
    EQ(semctl(semaphores, 1, GETVAL), 0);
    calls += 7;
}

// A thread that sleeps inside a service keeps its stack there.
static void sleep_in_a_service(long which) {
    char byte;
    sleepers++;
    if (which % 3 == 0)
        EQ(read(pipe_ends.read, &byte, 1), 1);
    else if (which % 3 == 1)
        EQ(recv(sockets[0], &byte, 1, 0), 1);
    else
        OK(semop(semaphores, &(struct sembuf){.sem_op = -1}, 1));
    calls++;
}

static void wake_sleepers(long threads) {
    static char bytes[PAGE];
    long each[3] = {(threads + 2) / 3, (threads + 1) / 3, threads / 3};
    EQ(write(pipe_ends.write, bytes, each[0]), each[0]);
    EQ(write(sockets[1], bytes, each[1]), each[1]);
    OK(semop(semaphores, &(struct sembuf){.sem_op = each[2]}, 1));
}

static void *call_once(void *unused) {
    pthread_barrier_wait(&gate);
    call_every_service();
    return unused;
}

static void *call_and_sleep(void *which) {
    call_once(NULL);
    sleep_in_a_service((long)which);
    call_every_service();
    return NULL;
}

// Each waits at the gate.
static pthread_t *start_crowd(long threads, void *(*body)(void *)) {
    group = OK(getpgid(0));
    OK(chdir("/tmp"));
    file = make_file("file", "x");
    terminal = OK(open("/dev/ptmx", O_RDWR | O_NOCTTY));
    semaphores = OK(semget(IPC_PRIVATE, 2, 0600));
    OK(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
    pipe_ends = make_pipe();
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK);
    pthread_barrier_init(&gate, NULL, threads + 1);
    pthread_t *crowd = calloc(threads, sizeof *crowd);
    for (long i = 0; i < threads; i++)
        EQ(pthread_create(&crowd[i], &attributes, body, (void *)i), 0);
    // None has a stack in any service from here on.
    OK(write_setting("/proc/sys/vm/compact_memory", "1"));
    return crowd;
}

static void join_crowd(pthread_t *crowd, long threads) {
    for (long i = 0; i < threads; i++)
        join(crowd[i]);
}

// Takes memory until only so much is free.
static void take_all_but(long kib) {
    for (long left; (left = free_kib() - kib) > 0;) {
        long pages = left / 8 + 1;
        char *memory = map_anonymous(pages, MAP_PRIVATE);
        for (long page = 0; page < pages; page++)
            memory[page * PAGE] = 1;
    }
}

// A process that holds all but so much memory, and then sleeps or takes the rest.
static pid_t start_hog(long kib, const char *adjustment, struct pipe full, bool insatiable) {
    IN_CHILD(hog) {
        OK(write_setting("/proc/self/oom_score_adj", adjustment));
        take_all_but(kib);
        post(full);
        while (insatiable)
            *map_anonymous(1, MAP_PRIVATE) = 1;
        wait_to_be_killed();
    }
    return hog;
}

// The hog sleeps on the memory that their stacks need, so only the kernel's own want can end it.
PROGRAM(threads_displace_a_hog) {
    long threads = atol(arguments[0]);
    struct pipe order = make_pipe(), full = make_pipe();
    IN_CHILD(keeper) {
        await(order);
        pid_t hog = start_hog(LEAST_FREE, "1000", full, false);
        KILLED(hog, SIGKILL);
    }
    pthread_t *crowd = start_crowd(threads, call_and_sleep);
    post(order);
    await(full);
    pthread_barrier_wait(&gate);
    EXITS(keeper, 0);
    while (sleepers < threads)
        usleep(10000);
    wake_sleepers(threads);
    join_crowd(crowd, threads);
    printf("%ld calls\n", calls);
}

// As soon as one hog is killed, the next begins.
PROGRAM(threads_race_with_hogs) {
    long threads = atol(arguments[0]);
    struct pipe order = make_pipe(), full = make_pipe();
    IN_CHILD(keeper) {
        await(order);
        OK(setpgid(0, 0));
        for (;;)
            KILLED(start_hog(LEAST_FREE, "1000", full, true), SIGKILL);
    }
    pthread_t *crowd = start_crowd(threads, call_and_sleep);
    post(order);
    await(full);
    pthread_barrier_wait(&gate);
    while (sleepers < threads)
        await(full);
    await(full);
    wake_sleepers(threads);
    join_crowd(crowd, threads);
    OK(kill(-keeper, SIGKILL));
    KILLED(keeper, SIGKILL);
    printf("%ld calls\n", calls);
}

// Nothing can be killed, so they have to share the stacks that there are. Then they all exit.
PROGRAM(threads_share_what_is_left) {
    long threads = atol(arguments[0]);
    struct pipe order = make_pipe(), full = make_pipe(), done = make_pipe();
    OK(write_setting("/proc/self/oom_score_adj", "-1000"));
    IN_CHILD(keeper) {
        await(order);
        pid_t hog = start_hog(LEAST_FREE, "-1000", full, false);
        await(done);
        OK(kill(hog, SIGTERM));
        KILLED(hog, SIGTERM);
    }
    pthread_t *crowd = start_crowd(threads, call_once);
    post(order);
    await(full);
    pthread_barrier_wait(&gate);
    join_crowd(crowd, threads);
    post(done);
    EXITS(keeper, 0);
    printf("%ld calls\n", calls);
}

// Every thread has to enter proc to end, and none has been there before.
PROGRAM(threads_are_killed_with_no_memory_left) {
    long threads = atol(arguments[0]);
    struct pipe ready = make_pipe(), full = make_pipe();
    OK(write_setting("/proc/self/oom_score_adj", "-1000"));
    IN_CHILD(crowd) {
        start_crowd(threads, call_once);
        post(ready);
        wait_to_be_killed();
    }
    await(ready);
    pid_t hog = start_hog(LEAST_FREE, "-1000", full, false);
    await(full);
    OK(kill(crowd, SIGTERM));
    KILLED(crowd, SIGTERM);
    OK(kill(hog, SIGTERM));
    KILLED(hog, SIGTERM);
    puts("ended");
}

static void *read_a_byte(void *unused) {
    char byte;
    pthread_barrier_wait(&gate);
    EQ(read(pipe_ends.read, &byte, 1), 1);
    calls++;
    return unused;
}

// Twice, because the addresses of their stacks go back to the service's heap in between.
PROGRAM(threads_sleep_in_one_service) {
    enum { STACK_KIB = 28 };
    long threads = atol(arguments[0]);
    for (int round = 0; round < 2; round++) {
        pthread_t *crowd = start_crowd(threads, read_a_byte);
        long before = field("/proc/meminfo", "KernelStack:");
        pthread_barrier_wait(&gate);
        while (field("/proc/meminfo", "KernelStack:") < before + (threads - 32) * STACK_KIB)
            usleep(100000);
        EQ(write(pipe_ends.write, calloc(threads, 1), threads), threads);
        join_crowd(crowd, threads);
    }
    printf("%ld calls\n", calls);
}
