// Which locks processes on different cores share. These cases need the feature lock-counters.
#include "load.h"
#include <linux/futex.h>
#include <poll.h>
#include <stdatomic.h>
#include <sys/socket.h>

#define LOCKS "/proc/tessera/locks"
// The case itself has the last core.
enum { WORKERS = CORES - 1, ROUNDS = 40, PAGES = 200 };

static struct {
    atomic_int stage;
    atomic_long rounds[WORKERS];
} *board;

// Runs `round` over and over in a process on each of the workers' cores. Returns the locks that more than one took.
static const char *shared_locks(void (*prepare)(int), void (*round)(void)) {
    static char shared[4096], all[1 << 16];
    board = (void *)map_anonymous(1, MAP_SHARED);
    for (int core = 0; core < WORKERS; core++) {
        IN_CHILD(worker) {
            pin_to_core(core);
            prepare(core);
            for (;; board->rounds[core]++)
                round();
        }
    }
    pin_to_core(WORKERS);
    int file = OK(open(LOCKS, O_RDWR));
    // The first stage fills each core's caches.
    for (int stage = 0; stage < 2; stage++) {
        OK(pwrite(file, "1", 1, 0));
        for (int core = 0; core < WORKERS; core++) {
            for (long enough = board->rounds[core] + ROUNDS; board->rounds[core] < enough;)
                pause_for(10 * MILLISECOND);
        }
    }
    for (long len = 0, more = 1; more; len += more)
        more = OK(pread(file, all + len, sizeof all - 1 - len, len));
    STREQ(strtok(all, "\n"), "missed 0");
    long taken[WORKERS] = {0};
    for (char *line; (line = strtok(0, "\n"));) {
        // A core also takes another's run queue when its timer wakes some other thread, such as init's watchdog.
        long strays = strstr(line, "sched/queue.rs") ? ROUNDS / 4 : 0, takers = 0;
        char *rest = line;
        for (int core = 0; core < WORKERS; core++) {
            long count = strtol(rest, &rest, 10);
            taken[core] += count;
            takers += count > strays;
        }
        if (takers > 1 && strlen(shared) < sizeof shared / 2)
            strcat(strcat(shared, line), "; ");
    }
    for (int core = 0; core < WORKERS; core++)
        CHECK(taken[core] >= ROUNDS);
    return shared;
}

static int file, zero, sockets[2];
static struct pipe own_pipe;
static char *area;

static void prepare(int core) {
    char name[] = {'a' + core, 0};
    OK(mkdir(name, 0777));
    OK(chdir(name));
    file = make_file("file", "");
    zero = OK(open("/dev/zero", O_RDONLY));
    own_pipe = make_pipe();
    OK(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
    area = map_anonymous(PAGES, MAP_PRIVATE);
}

static void make_calls(void) {
    char bytes[64];
    struct stat status;
    CHECK(getppid() > 0);
    OK(sched_yield());
    EQ(read(zero, bytes, sizeof bytes), sizeof bytes);
    EQ(pwrite(file, bytes, sizeof bytes, 0), sizeof bytes);
    EQ(pread(file, bytes, sizeof bytes, 0), sizeof bytes);
    OK(lseek(file, 0, SEEK_SET));
    OK(fstat(file, &status));
    OK(stat("file", &status));
    post(own_pipe);
    EQ(poll(&(struct pollfd){own_pipe.read, POLLIN, 0}, 1, 0), 1);
    await(own_pipe);
    EQ(send(sockets[0], bytes, sizeof bytes, 0), sizeof bytes);
    EQ(recv(sockets[1], bytes, sizeof bytes, 0), sizeof bytes);
    sigset_t mask = only(SIGUSR1);
    OK(sigprocmask(SIG_BLOCK, &mask, 0));
}

GUEST_TEST(calls_into_the_shim_and_the_services_share_no_lock) {
    STREQ(shared_locks(prepare, make_calls), "");
}

static void touch(char *pages) {
    for (int page = 0; page < PAGES; page++)
        pages[page * PAGE] = 1;
}

static void take_faults(void) {
    char *new = map_anonymous(PAGES, MAP_PRIVATE);
    touch(new);
    OK(munmap(new, PAGES * PAGE));
    touch(area);
    OK(madvise(area, PAGES * PAGE, MADV_DONTNEED));
}

GUEST_TEST(mapping_faulting_and_unmapping_share_no_lock) {
    STREQ(shared_locks(prepare, take_faults), "");
}

static void signal_nobody(void) {
    OK(kill(getpid(), 0));
    EQ(read(zero, &(char){0}, 1), 1);
}

GUEST_TEST(a_lock_that_is_shared_shows) {
    CHECK(strstr(shared_locks(prepare, signal_nobody), "services/proc/"));
}
