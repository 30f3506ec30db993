// Which pages are in memory: locking, populating, discarding and counting them.
#include "support.h"
#include <sys/resource.h>

enum { ANONYMOUS = MAP_PRIVATE | MAP_ANONYMOUS };

// A 1 for each page that is resident, and a 0 for each that is not.
static const char *resident(char *start, size_t pages) {
    static unsigned char flags[16];
    OK(mincore(start, pages * PAGE, flags));
    for (size_t i = 0; i < pages; i++)
        flags[i] = '0' + (flags[i] & 1);
    flags[pages] = 0;
    return (char *)flags;
}

static void limit_locks(rlim_t pages) {
    OK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){pages * PAGE, pages * PAGE}));
}

TEST(mincore_shows_touched_pages) {
    char *area = map_anonymous(4, MAP_PRIVATE);
    unsigned char flags[2];
    area[PAGE] = area[3 * PAGE] = 1;
    STREQ(resident(area, 4), "0101");
    FAILS(mincore(area + 1, PAGE, flags), EINVAL);
    FAILS(mincore(unmapped_page() - PAGE, 2 * PAGE, flags), ENOMEM);
    FAILS(mincore(area, PAGE, (void *)unmapped_page()), EFAULT);
}

TEST(mincore_and_madv_remove_reach_a_files_own_pages) {
    int file = make_file("file", "x");
    EQ(pwrite(file, "y", 1, 2 * PAGE), 1);
    char *area = OK(mmap(NULL, 4 * PAGE, READ_WRITE, MAP_SHARED, file, 0));
    STREQ(resident(area, 4), "1010");
    OK(madvise(area, PAGE, MADV_REMOVE));
    STREQ(resident(area, 4), "0010");
    STREQ(take(file), "");
}

TEST(populate_fills_a_mapping_and_keeps_its_data) {
    STREQ(resident(OK(mmap(NULL, 3 * PAGE, READ_WRITE, ANONYMOUS | MAP_POPULATE, -1, 0)), 3), "111");
    char *area = map_anonymous(4, MAP_PRIVATE);
    area[PAGE] = 5;
    OK(madvise(area, 3 * PAGE, MADV_POPULATE_WRITE));
    STREQ(resident(area, 4), "1110");
    EQ(area[PAGE], 5);
}

TEST(mlock_fills_pages_and_forbids_discarding_them) {
    char *area = map_anonymous(4, MAP_PRIVATE);
    OK(mlock(area + PAGE + 1, PAGE));
    STREQ(resident(area, 4), "0110");
    FAILS(madvise(area + PAGE, PAGE, MADV_DONTNEED), EINVAL);
    FAILS(msync(area + PAGE, PAGE, MS_INVALIDATE), EBUSY);
    IN_CHILD (child) {
        OK(madvise(area + PAGE, PAGE, MADV_DONTNEED));
    }
    EXITS(child, 0);
    OK(madvise(area + PAGE, PAGE, MADV_DONTNEED_LOCKED));
    OK(munlock(area, 4 * PAGE));
    OK(madvise(area + 2 * PAGE, PAGE, MADV_DONTNEED));
    STREQ(resident(area, 4), "0000");
    FAILS(mlock(unmapped_page(), 1), ENOMEM);
    FAILS(munlock(unmapped_page(), 1), ENOMEM);
}

TEST(lock_on_fault_fills_nothing) {
    char *area = map_anonymous(2, MAP_PRIVATE);
    OK(mlock2(area, 2 * PAGE, MLOCK_ONFAULT));
    STREQ(resident(area, 2), "00");
    FAILS(madvise(area, PAGE, MADV_DONTNEED), EINVAL);
    FAILS(syscall(SYS_mlock2, area, PAGE, 2), EINVAL);
}

TEST(locked_mapping_is_filled_as_it_grows) {
    char *area = OK(mmap(NULL, PAGE, READ_WRITE, ANONYMOUS | MAP_LOCKED, -1, 0));
    STREQ(resident(area, 1), "1");
    STREQ(resident(OK(mremap(area, PAGE, 3 * PAGE, MREMAP_MAYMOVE)), 3), "111");
}

TEST(mlockall_covers_present_and_future_mappings) {
    char *old = map_anonymous(2, MAP_PRIVATE);
    OK(mlockall(MCL_FUTURE));
    STREQ(resident(old, 2), "00");
    STREQ(resident(map_anonymous(2, MAP_SHARED), 2), "11");
    OK(mlockall(MCL_CURRENT));
    STREQ(resident(old, 2), "11");
    STREQ(resident(map_anonymous(2, MAP_PRIVATE), 2), "00");
    OK(munlockall());
    OK(madvise(old, PAGE, MADV_DONTNEED));
    FAILS(mlockall(0), EINVAL);
    FAILS(mlockall(MCL_ONFAULT), EINVAL);
}

TEST(locks_count_against_the_limit_without_privilege) {
    char *area = map_anonymous(4, MAP_PRIVATE);
    limit_locks(2);
    OK(mlock(area, 4 * PAGE));
    OK(munlockall());
    become(USER);
    OK(mlock(area, 2 * PAGE));
    OK(mlock(area + PAGE, PAGE));
    FAILS(mlock(area, 3 * PAGE), ENOMEM);
    FAILS(mlockall(MCL_CURRENT), ENOMEM);
    FAILS(mmap(NULL, PAGE, READ_WRITE, ANONYMOUS | MAP_LOCKED, -1, 0), EAGAIN);
    FAILS(mremap(area, 2 * PAGE, 3 * PAGE, MREMAP_MAYMOVE), EAGAIN);
    limit_locks(0);
    FAILS(mlock(area, 1), EPERM);
    FAILS(mmap(NULL, PAGE, READ_WRITE, ANONYMOUS | MAP_LOCKED, -1, 0), EPERM);
}

TEST(rusage_counts_faults_and_the_peak_of_resident_memory) {
    enum { PAGES = 2048, KIB = PAGES * 4 };
    struct rusage before, after;
    IN_CHILD (child) {
        char *area = map_anonymous(PAGES, MAP_PRIVATE);
        OK(madvise(area, PAGES * PAGE, MADV_NOHUGEPAGE));
        OK(getrusage(RUSAGE_SELF, &before));
        for (long page = 0; page < PAGES; page++)
            area[page * PAGE] = 1;
        OK(munmap(area, PAGES * PAGE));
        OK(getrusage(RUSAGE_SELF, &after));
        CHECK(after.ru_minflt - before.ru_minflt >= PAGES);
        CHECK(after.ru_maxrss >= KIB * 3 / 4 && after.ru_maxrss < before.ru_maxrss + 2 * KIB);
    }
    int status;
    EQ(wait4(child, &status, 0, &after), child);
    EQ(status, 0);
    CHECK(after.ru_minflt >= PAGES && after.ru_maxrss >= KIB * 3 / 4);
}
