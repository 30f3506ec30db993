// Files that do not fit in RAM or on their disk: see xtask/src/test/disk/pages.rs.
#include "disk.h"
#include <sys/sendfile.h>

static long ram(void) {
    return field("/proc/meminfo", "MemTotal:") * KIB;
}

// Marks each page with its offset, which is far quicker under emulation than filling it.
static void stamp(char *bytes, long offset, long length, long seed) {
    for (long at = 0; at < length; at += PAGE)
        *(long *)(bytes + at + 8) = offset + at + seed;
}

static void check_stamps(const char *bytes, long offset, long length, long seed) {
    for (long at = 0; at < length; at += PAGE)
        EQ(*(long *)(bytes + at + 8), offset + at + seed);
}

static void write_stamped(int fd, long size, long seed) {
    static char chunk[256 * KIB];
    for (long offset = 0; offset < size; offset += sizeof chunk) {
        // Each page begins with a return instruction for Arm, and then one for x86.
        for (unsigned at = 0; at < sizeof chunk; at += PAGE)
            memcpy(chunk + at, "\xc0\x03\x5f\xd6\xc3", 5);
        stamp(chunk, offset, sizeof chunk, seed);
        EQ(pwrite(fd, chunk, sizeof chunk, offset), sizeof chunk);
    }
}

static void read_stamped(int fd, long size, long seed) {
    static char chunk[256 * KIB];
    for (long offset = 0; offset < size; offset += sizeof chunk) {
        EQ(pread(fd, chunk, sizeof chunk, offset), sizeof chunk);
        check_stamps(chunk, offset, sizeof chunk, seed);
    }
}

static long times_ram(long factor) {
    return factor * ram() / MIB * MIB;
}

PROGRAM(stream_more_than_ram) {
    enter_volume(0, 0, NULL);
    long size = times_ram(3), available = field("/proc/meminfo", "MemAvailable:");
    int fd = make_file("large", "");
    write_stamped(fd, size, 1);
    read_stamped(fd, size, 1);
    CHECK(field("/proc/meminfo", "MemAvailable:") > available * 2 / 3);
    CHECK(field("/proc/meminfo", "Committed_AS:") * KIB < ram() / 4);

    char *mapping = OK(mmap(NULL, size, READ_WRITE | PROT_EXEC, MAP_SHARED, fd, 0));
    for (long at = 0; at < size; at += 16 * PAGE) {
#ifdef __x86_64__
        ((void (*)(void))(mapping + at + 4))();
#else
        ((void (*)(void))(mapping + at))();
#endif
        check_stamps(mapping + at, at, 16 * PAGE, 1);
    }
    OK(mprotect(mapping, size, READ_WRITE));
    stamp(mapping, 0, size / 2 / MIB * MIB, 2);
    read_stamped(fd, size / 2 / MIB * MIB, 2);

    // Faults inside a copy, which have to reclaim from both files.
    int copy = make_file("copy", "");
    EQ(write(copy, mapping, times_ram(1)), times_ram(1));
    OK(munmap(mapping, size));
    read_stamped(copy, times_ram(1), 2);
    EQ(field("/proc/vmstat", "oom_kill"), 0);
    OK(close(fd) | close(copy));
    leave_volume();
}

static void fill_memory(long size) {
    char *memory = map_anonymous(size / PAGE, MAP_PRIVATE);
    stamp(memory, 0, size, 3);
    check_stamps(memory, 0, size, 3);
}

// It runs from the disk, so its own code is reclaimed too.
PROGRAM(take_memory_from_the_cache) {
    int fd = make_file("large", "");
    long size = times_ram(1), available = field("/proc/meminfo", "MemAvailable:") * KIB;
    write_stamped(fd, size, 1);
    IN_CHILD(writer) {
        write_stamped(fd, size, 2);
    }
    IN_CHILD(modest) {
        fill_memory(available * 2 / 3 / PAGE * PAGE);
    }
    EXITS(modest, 0);
    EXITS(writer, 0);

    read_stamped(fd, size, 2);
    int memory = OK(memfd_create("rival", 0));
    write_stamped(memory, available / 2 / MIB * MIB, 4);
    OK(close(memory));

    // Threads and pipes need memory that only the kernel can hand out.
    read_stamped(fd, size, 2);
    IN_CHILD(crowd) {
        for (int i = 0; i < 100; i++) {
            put(make_pipe().write, "x");
            start_thread((void *(*)(void *))wait_to_be_killed, NULL);
        }
    }
    EXITS(crowd, 0);

    EQ(field("/proc/vmstat", "oom_kill"), 0);
    IN_CHILD(greedy) {
        for (;;)
            fill_memory(8 * MIB);
    }
    KILLED(greedy, SIGKILL);
    read_stamped(fd, size, 2);
}

PROGRAM(compete_for_memory) {
    enter_volume(0, 0, NULL);
    int from = OK(open("/proc/self/exe", O_RDONLY)), to = OK(creat("program", 0755));
    for (long len; (len = OK(sendfile(to, from, NULL, MIB)));)
        ;
    OK(close(to));
    IN_CHILD(child) {
        OK(execl("./program", "program", "--step", "take_memory_from_the_cache", NULL));
    }
    EXITS(child, 0);
    leave_volume();
}

PROGRAM(store_to_a_full_disk) {
    enter_volume(0, 0, NULL);
    int fd = make_file("sparse", ""), filler = make_file("filler", "");
    write_pattern(fd, 0, PAGE, 1);
    OK(ftruncate(fd, 64 * PAGE));
    char *mapping = OK(mmap(NULL, 64 * PAGE, READ_WRITE, MAP_SHARED, fd, 0));
    static char chunk[PAGE];
    for (int round = 0; round < 3; round++) {
        while (write(filler, chunk, sizeof chunk) != -1)
            ;
        EQ(errno, ENOSPC);
        sync();
    }
    EQ(load_signal(mapping + 40 * PAGE), 0);
    EQ(store_signal(mapping + 40 * PAGE), SIGBUS);
    EQ(store_signal(mapping), 0);
    OK(ftruncate(filler, 0));
    sync();
    mapping[40 * PAGE] = 1;
    OK(msync(mapping, 64 * PAGE, MS_SYNC));
    OK(munmap(mapping, 64 * PAGE));
    OK(close(fd) | close(filler));
    leave_volume();
}
