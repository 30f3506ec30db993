// Draws COUNT frames at 60 Hz, each of six million instructions, and prints how many were late. Where the
// kernel has classes of service, it is interactive. Its nice value stays that of its parent.
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define SECOND 1000000000L
#define PERIOD (SECOND / 60)
#define INSTRUCTIONS 6000000L

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

static void draw(void) {
    long left = INSTRUCTIONS / 2;
#ifdef __aarch64__
    __asm__ volatile("1: subs %0, %0, #1; b.ne 1b" : "+r"(left) : : "cc");
#else
    __asm__ volatile("1: dec %0; jnz 1b" : "+r"(left) : : "cc");
#endif
}

int main(int argc, char **argv) {
    int class = open("/proc/self/qos", O_WRONLY);
    if (argc != 2 || (class >= 0 && write(class, "interactive", 11) < 0))
        return 1;
    long count = atol(argv[1]), shown = 0, start = now();
    // As on a display, a late frame also costs those whose time it runs into.
    for (long frame = 1; frame <= count; frame = (now() - start) / PERIOD + 1) {
        long due = start + frame * PERIOD;
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &(struct timespec){due / SECOND, due % SECOND}, 0);
        draw();
        shown += now() <= due + PERIOD;
    }
    printf("%ld\n", count - shown);
    return 0;
}
