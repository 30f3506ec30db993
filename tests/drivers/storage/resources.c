// The time and memory of a container called `nvme`. The first argument of each describes its disk.
#include "fixtures.h"

static void use_disk(const struct disk *disk) {
    static long round;
    int fd = open_raw(disk);
    round++;
    for (long at = disk->area; at < disk->area + 4 * MIB; at += 256 * KIB)
        store_words(fd, at, 256 * KIB, round);
    OK(fsync(fd));
    for (long at = disk->area; at < disk->area + 4 * MIB; at += 256 * KIB)
        expect_words(fd, at, 256 * KIB, round);
    expect_words(fd, 0, 16 * PAGE, disk->seed);
    OK(close(fd));
}

static long free_memory(void) { return field("/proc/meminfo", "MemFree:") * KIB; }

// The core takes RAM 2 MiB at a time, so the limit is one such step.
PROGRAM(restart_many_times) {
    struct disk disk = find_disk(arguments[0]);
    long before = 0;
    for (int round = -3; round < atoi(arguments[1]); round++) {
        before = round == 0 ? free_memory() : before;
        int testbed = open_testbed(0, 0), fd = open_raw(&disk);
        restart_service("nvme");
        expect_words(fd, 0, 16 * PAGE, disk.seed);
        close(testbed), close(fd);
    }
    printf("%ld KiB\n", (before - free_memory()) / KIB);
    CHECK(before - free_memory() <= 2 * MIB);
}

// The hog never gives way, so nothing below it runs, whatever it was in the middle of.
PROGRAM(read_above_a_hog) {
    struct disk disk = find_disk(arguments[0]);
    int fd = open_raw(&disk);
    IN_CHILD(ordinary) {
        for (;;)
            expect_words(fd, 0, 256 * KIB, disk.seed);
    }
    run_on_first_core(20);
    for (int round = 0; round < 20; round++) {
        usleep(10000 + 777 * round);
        pid_t hog = start_hog(10);
        for (long page = 0; page < 20; page++)
            expect_words(fd, page * PAGE, PAGE, disk.seed);
        EQ(ioctl(open_testbed(0, 0), TESTBED_INCREMENT, round), round + 1);
        if (round == 0) {
            restart_service("nvme");
            use_disk(&disk);
        }
        end_process(hog);
    }
    end_process(ordinary);
}

// It has just served this task, and must not have kept its priority.
PROGRAM(compute_above_a_busy_container) {
    struct disk disk = find_disk(arguments[0]);
    int testbed = open_testbed(0, 0);
    run_on_first_core(1);
    use_disk(&disk);
    IN_CHILD(ordinary) {
        run_on_first_core(0);
        FAILS(ioctl(testbed, TESTBED_HANG), EIO);
    }
    // Until the core has had no idle moment for a while.
    for (double idle = -1, before = -2; idle != before; usleep(200000)) {
        before = idle;
        EQ(sscanf(contents("/proc/uptime"), "%*f %lf", &idle), 1);
    }
    long began = now(CLOCK_MONOTONIC), had = now(CLOCK_THREAD_CPUTIME_ID);
    while (now(CLOCK_MONOTONIC) < began + SECOND / 2)
        continue;
    long share = 100 * (now(CLOCK_THREAD_CPUTIME_ID) - had) / (now(CLOCK_MONOTONIC) - began);
    if (share < 90)
        FAIL("the real-time task had %ld%% of the core", share);
    EQ(waitpid(ordinary, NULL, WNOHANG), 0);
    restart_service("nvme");
    EXITS(ordinary, 0);
    use_disk(&disk);
}

// The second argument is how many MiB the container has to give, and later to take again.
PROGRAM(use_the_containers_memory) {
    struct disk disk = find_disk(arguments[0]);
    use_disk(&disk);
    long wanted = atol(arguments[1]), pages = (free_memory() + wanted * MIB) / PAGE;
    long *memory = OK(mmap(NULL, pages * PAGE, READ_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
    for (long page = 0; page < pages; page++)
        memory[page * PAGE / sizeof *memory] = page;
    use_disk(&disk);
    restart_service("nvme");
    use_disk(&disk);
    for (long page = 0; page < pages; page++)
        EQ(memory[page * PAGE / sizeof *memory], page);
    OK(munmap(memory, pages * PAGE));

    OK(ioctl(open_testbed(0, 0), TESTBED_USE_MEMORY, wanted));
    use_disk(&disk);
    EQ(starts_of("nvme"), 2);
    EQ(field("/proc/vmstat", "oom_kill"), 0);
}
