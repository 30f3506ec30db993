// What is in use while no worker runs. The host compares two readings.
#include "fuzz.h"
#include <glob.h>

static const char *contents(const char *path) {
    static char text[PAGE];
    int file = MUST(open(path, O_RDONLY));
    text[MUST(read(file, text, sizeof text - 1))] = 0;
    close(file);
    return text;
}

// The number that follows `label`.
static long figure(const char *path, const char *label) {
    const char *found = strstr(contents(path), label);
    return found ? atol(found + strlen(label)) : -1;
}

static long lines(const char *path) {
    long count = 0;
    for (const char *at = contents(path); *at; at++)
        count += *at == '\n';
    return count;
}

static void print(const char *when, const char *kind, const char *name, long value) {
    if (value >= 0)
        printf("%s %s %s %ld\n", when, kind, name, value);
}

// Each is a line of the time, the kind of thing, a name and an amount.
void print_gauges(const char *when) {
    // Lets threads finish exiting, and has the core give back what it only keeps ready.
    usleep(200000);
    int file = open("/proc/sys/vm/compact_memory", O_WRONLY);
    if (file >= 0)
        MUST(write(file, "1", 1));
    close(file);

    // A heap keeps its greatest size, so what counts is the part that is in use. Linux has no such service.
    fflush(stdout);
    long heaps = access("/sys/services", F_OK) ? 0 : MUST(ask_service("heaps", "%s", when));
    const char *memory = "/proc/meminfo";
    long pool = figure(memory, "Slab:") - heaps, stacks = figure(memory, "KernelStack:");
    print(when, "ram", "used", figure(memory, "MemTotal:") - figure(memory, "MemFree:") - heaps);
    print(when, "pool", "Slab", pool);
    print(when, "pool", "KernelStack", stacks);
    const char *const kinds[] = {"AnonPages:", "Shmem:", "Committed_AS:"};
    for (size_t i = 0; i < LENGTH(kinds); i++)
        print(when, "pages", kinds[i], figure(memory, kinds[i]));
    print(when, "count", "threads", figure("/proc/loadavg", "/"));
    print(when, "count", "files", figure("/proc/sys/fs/file-nr", ""));
    print(when, "count", "mounts", lines("/proc/self/mounts"));
    print(when, "count", "unix-sockets", lines("/proc/net/unix"));
    print(when, "count", "tcp-sockets", lines("/proc/net/tcp") + lines("/proc/net/tcp6"));
    print(when, "count", "udp-sockets", lines("/proc/net/udp") + lines("/proc/net/udp6"));

    glob_t services = {0};
    glob("/sys/services/*/starts", 0, 0, &services);
    for (size_t i = 0; i < services.gl_pathc; i++)
        print(when, "count", services.gl_pathv[i], figure(services.gl_pathv[i], ""));
    fflush(stdout);
}
