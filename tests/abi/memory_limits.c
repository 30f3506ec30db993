// How much may be mapped, and what happens when memory runs out.
#include "support.h"
#include <sys/resource.h>
#include <sys/sysinfo.h>

enum { ANONYMOUS = MAP_PRIVATE | MAP_ANONYMOUS };
#define MIB (1UL << 20)

static size_t ram(void) {
    struct sysinfo info;
    OK(sysinfo(&info));
    return info.totalram * info.mem_unit;
}

static void *map(size_t bytes, int access, int flags) {
    return mmap(NULL, bytes, access, ANONYMOUS | flags, -1, 0);
}

static void limit(int resource, rlim_t bytes) {
    OK(setrlimit(resource, &(struct rlimit){bytes, RLIM_INFINITY}));
}

PROGRAM(check_address_limit) {
    FAILS(map(256 * MIB, PROT_NONE, 0), ENOMEM);
}

TEST(address_limit_counts_every_mapping) {
    limit(RLIMIT_AS, 256 * MIB);
    char *area = OK(map(160 * MIB, PROT_NONE, 0));
    FAILS(map(160 * MIB, PROT_NONE, 0), ENOMEM);
    FAILS(mremap(area, 160 * MIB, 320 * MIB, MREMAP_MAYMOVE), ENOMEM);
    FAILS(sbrk(160 * MIB), ENOMEM);
    OK(mmap(area, 160 * MIB, PROT_READ, ANONYMOUS | MAP_FIXED, -1, 0));
    IN_CHILD (child) {
        exec_program("check_address_limit");
    }
    EXITS(child, 0);
}

TEST(data_limit_counts_private_writable_mappings) {
    limit(RLIMIT_DATA, 32 * MIB);
    FAILS(map(32 * MIB, READ_WRITE, 0), ENOMEM);
    FAILS(sbrk(32 * MIB), ENOMEM);
    FAILS(mprotect(OK(map(32 * MIB, PROT_READ, 0)), 32 * MIB, READ_WRITE), ENOMEM);
    OK(map(32 * MIB, READ_WRITE, MAP_GROWSDOWN));
    map_anonymous(32 * MIB / PAGE, MAP_SHARED);
}

GUEST_TEST(more_than_all_memory_needs_noreserve) {
    FAILS(map(2 * ram(), READ_WRITE, 0), ENOMEM);
    FAILS(mmap(NULL, 2 * ram(), READ_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0), ENOMEM);
    FAILS(mprotect(OK(map(2 * ram(), PROT_NONE, 0)), 2 * ram(), READ_WRITE), ENOMEM);
    OK(mprotect(OK(map(2 * ram(), PROT_NONE, MAP_NORESERVE)), 2 * ram(), READ_WRITE));
}

TEST(terabytes_can_be_reserved_forked_protected_and_moved) {
    size_t size = 16UL << 40;
    char *area = OK(map(size, PROT_NONE, MAP_NORESERVE));
    OK(mprotect(area, size, READ_WRITE));
    area[0] = area[size - 1] = 3;
    area = OK(mremap(area, size, 2 * size, MREMAP_MAYMOVE));
    IN_CHILD (child) {
        _exit(area[0] + area[size - 1]);
    }
    EXITS(child, 6);
    OK(madvise(area, 2 * size, MADV_DONTNEED));
    EQ(area[size - 1], 0);
    OK(munmap(area, 2 * size));
}

// Whether a mapping can be made while a file in /proc/sys/vm holds `value`.
static bool maps_with(const char *name, const char *value, size_t bytes, int flags) {
    char path[64];
    sprintf(path, "/proc/sys/vm/%s", name);
    const char *old = strdup(contents(path));
    OK(write_setting(path, value));
    void *area = map(bytes, READ_WRITE, flags);
    OK(write_setting(path, old));
    return area != MAP_FAILED && !munmap(area, bytes);
}

GUEST_TEST(overcommit_can_be_unlimited_or_strict) {
    CHECK(maps_with("overcommit_memory", "1", 2 * ram(), 0));
    CHECK(maps_with("overcommit_memory", "0", ram() * 3 / 4, 0));
    CHECK(!maps_with("overcommit_memory", "2", ram() * 3 / 4, MAP_NORESERVE));
    CHECK(maps_with("overcommit_memory", "2", MIB, 0));
    FAILS(write_setting("/proc/sys/vm/overcommit_memory", "3"), EINVAL);
    CHECK(!maps_with("max_map_count", "2", MIB, 0));
    long committed = field("/proc/meminfo", "Committed_AS:");
    OK(map(256 * MIB, READ_WRITE, 0));
    CHECK(labs(field("/proc/meminfo", "Committed_AS:") - committed - 256 * 1024) < 32 * 1024);
}

TEST(page_tables_go_with_their_pages) {
    enum { TABLES = 500 };
    char *area = OK(map(TABLES * 2 * MIB, READ_WRITE, MAP_NORESERVE));
    OK(madvise(area, TABLES * 2 * MIB, MADV_NOHUGEPAGE));
    for (size_t i = 0; i < TABLES; i++)
        area[i * 2 * MIB] = 1;
    CHECK(field("/proc/self/status", "VmPTE:") >= TABLES * 4);
    OK(munmap(area, TABLES * 2 * MIB));
    CHECK(field("/proc/self/status", "VmPTE:") < TABLES);
}
