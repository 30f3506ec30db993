// The application of the isolation tests. It answers each line of its input with `ok NUMBER` or
// `error ERRNO`:
//
//   secret NUMBER      fills its page with the number, and gives the page's address
//   damage             counts the words of the page, outside the lease, that no longer hold it
//   last               gives the last word of the lease
//   hog PAGES          replaces the child that holds memory, and gives how many pages it got
//   read PATH          gives the first word of a file
//   write PATH         writes `1` to a file
//   reserve            replaces a mapping of untouched memory, and gives its address
//   touch, glance      write to or only read a new page of that, on core 0; give its words, ORed
//   watch PATH         replaces the file that `poll` looks at, and polls it
//   poll               gives the events that the file is ready for
//   dup NUMBER         makes and closes that descriptor
//   exercise           makes calls that depend on its persona, whatever they give
//   SERVICE COMMAND    has /dev/SERVICE run the command, lent from the middle of the page
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define WORDS 512
#define LEASE_START 256
#define LEASE_WORDS 16

static _Alignas(4096) uint64_t page[WORDS];
static uint64_t *const lease = page + LEASE_START;
static uint64_t secret;

static void fill(uint64_t *words, int count, uint64_t value) {
    while (count--)
        *words++ = value;
}

static uint64_t damage(void) {
    uint64_t count = 0;
    for (uint64_t *word = page; word < page + WORDS; word++)
        count += (word < lease || word >= lease + LEASE_WORDS) && *word != secret;
    return count;
}

static int ask(const char *service, const char *command) {
    char path[160];
    snprintf(path, sizeof path, "/dev/%s", service);
    int device = open(path, O_RDWR);
    if (device < 0)
        return errno;
    fill(lease, LEASE_WORDS, ~secret);
    strcpy((char *)lease, command);
    int error = ioctl(device, _IOWR('t', 0, uint64_t[LEASE_WORDS]), lease) < 0 ? errno : 0;
    close(device);
    return error;
}

static uint64_t hog(uint64_t pages) {
    static volatile uint64_t *count;
    static pid_t child;
    const int access = PROT_READ | PROT_WRITE;
    if (child > 0 && kill(child, SIGKILL) == 0)
        waitpid(child, 0, 0);
    if (!count)
        count = mmap(0, sizeof *count, access, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    *count = 0;
    if ((child = fork()) == 0) {
        for (char *at = 0; *count < pages; at += sizeof page, ++*count) {
            if (*count % 256 == 0)
                at = mmap(0, 256 * sizeof page, access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            memset(at, 0xa5, sizeof *page);
        }
        _exit(pages && raise(SIGSTOP));
    }
    int status;
    if (waitpid(child, &status, WUNTRACED) != child || !WIFSTOPPED(status))
        child = 0;
    return *count;
}

static int use_file(char *path, int mode, uint64_t *word) {
    int file = open(strsep(&path, "\n"), mode);
    if (file < 0)
        return errno;
    int error = (mode == O_RDONLY ? read(file, word, sizeof *word) : write(file, "1", 1)) < 0 ? errno : 0;
    close(file);
    return error;
}

// Pages are used this many words apart, so that no fault brings in the next.
#define STRIDE (64 * WORDS)
#define RESERVED (256 * STRIDE * sizeof(uint64_t))
static uint64_t *reserved, *untouched;

static uint64_t reserve(void) {
    if (reserved)
        munmap(reserved, RESERVED);
    reserved = mmap(0, RESERVED, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return (uintptr_t)(untouched = reserved);
}

static uint64_t visit(int writes) {
    volatile uint64_t *words = untouched += STRIDE;
    uint64_t found = 0;
    cpu_set_t usual, first = {{1}};
    sched_getaffinity(0, sizeof usual, &usual);
    sched_setaffinity(0, sizeof first, &first);
    if (writes)
        words[0] = 0;
    for (int index = 0; index < WORDS; index++)
        found |= words[index];
    sched_setaffinity(0, sizeof usual, &usual);
    return found;
}

static int look(char *path, uint64_t *events) {
    static struct pollfd watched = {-1, POLLIN, 0};
    if (path) {
        close(watched.fd);
        if ((watched.fd = open(strsep(&path, "\n"), O_RDWR | O_NOCTTY)) < 0)
            return errno;
    }
    int error = poll(&watched, 1, 0) < 0 ? errno : 0;
    *events = watched.revents;
    return error;
}

static void exercise(void) {
    const struct timespec moment = {0, 1000};
    sigset_t none, usual;
    int pair[2];
    sigemptyset(&none);
    sigprocmask(SIG_BLOCK, &none, &usual);
    ppoll(0, 0, &moment, &usual);
    clock_nanosleep(CLOCK_REALTIME, 0, &moment, 0);
    if (socketpair(AF_UNIX, SOCK_DGRAM, 0, pair) == 0) {
        send(pair[0], "", 1, 0);
        flock(pair[0], LOCK_EX);
        fcntl(pair[1], F_SETLK, &(struct flock){.l_type = F_WRLCK});
        close(pair[0]);
        close(pair[1]);
    }
    kill(getpid(), 0);
    hog(0);
}

int main(void) {
    char line[sizeof(uint64_t[LEASE_WORDS - 1])];
    while (fgets(line, sizeof line, stdin)) {
        char *rest = line, *first = strsep(&rest, " \n");
        uint64_t answer = 0;
        int error = 0;
        if (!rest) {
            return 2;
        } else if (strcmp(first, "secret") == 0) {
            fill(page, WORDS, secret = strtoull(rest, 0, 10));
            answer = (uintptr_t)page;
        } else if (strcmp(first, "damage") == 0) {
            answer = damage();
        } else if (strcmp(first, "last") == 0) {
            answer = lease[LEASE_WORDS - 1];
        } else if (strcmp(first, "hog") == 0) {
            answer = hog(strtoull(rest, 0, 10));
        } else if (strcmp(first, "read") == 0) {
            error = use_file(rest, O_RDONLY, &answer);
        } else if (strcmp(first, "write") == 0) {
            error = use_file(rest, O_WRONLY, &answer);
        } else if (strcmp(first, "reserve") == 0) {
            answer = reserve();
        } else if (strcmp(first, "touch") == 0 || strcmp(first, "glance") == 0) {
            answer = visit(*first == 't');
        } else if (strcmp(first, "watch") == 0 || strcmp(first, "poll") == 0) {
            error = look(*first == 'w' ? rest : 0, &answer);
        } else if (strcmp(first, "dup") == 0) {
            error = dup2(0, atoi(rest)) < 0 ? errno : close(atoi(rest));
        } else if (strcmp(first, "exercise") == 0) {
            exercise();
        } else {
            error = ask(first, rest);
            answer = lease[0];
        }
        printf("%s %lu\n", error ? "error" : "ok", error ? (uint64_t)error : answer);
        fflush(stdout);
    }
    return 0;
}
