// Anonymous memory: mmap, munmap, mprotect, mremap, madvise and brk.
#include "support.h"

#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)

static char *numbered_pages(int count) {
    char *pages = map_anonymous(count, MAP_PRIVATE);
    for (int page = 0; page < count; page++)
        pages[page * PAGE] = page + 1;
    return pages;
}

TEST(new_pages_are_zero_even_when_frames_are_reused) {
    for (int round = 0; round < 3; round++) {
        long *words = (long *)map_anonymous(600, MAP_PRIVATE);
        for (size_t i = 0; i < 600 * PAGE / sizeof *words; i += 61)
            EQ(__atomic_exchange_n(&words[i], -1, __ATOMIC_RELAXED), 0);
        OK(munmap(words, 600 * PAGE));
    }
}

TEST(write_after_read_changes_only_that_page) {
    volatile char *pages = map_anonymous(2, MAP_PRIVATE);
    EQ(pages[0] + pages[PAGE], 0);
    pages[0] = 1;
    EQ(pages[0], 1);
    EQ(pages[PAGE], 0);
}

TEST(munmap_can_cut_a_hole) {
    char *pages = numbered_pages(3);
    OK(munmap(pages + PAGE, PAGE));
    EQ(load_signal(pages + PAGE), SIGSEGV);
    EQ(pages[0] + pages[2 * PAGE], 4);
    FAILS(mprotect(pages, 3 * PAGE, PROT_READ), ENOMEM);
    FAILS(msync(pages, 3 * PAGE, MS_SYNC), ENOMEM);
    OK(munmap(pages, 3 * PAGE));
}

TEST(fixed_mapping_replaces_and_noreplace_refuses) {
    char *pages = numbered_pages(3);
    FAILS(mmap(pages, PAGE, READ_WRITE, ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0), EEXIST);
    CHECK(OK(mmap(pages, PAGE, READ_WRITE, ANONYMOUS, -1, 0)) != pages);
    EQ(mmap(pages + PAGE, PAGE, READ_WRITE, ANONYMOUS | MAP_FIXED, -1, 0), pages + PAGE);
    CHECK(pages[0] == 1 && pages[PAGE] == 0 && pages[2 * PAGE] == 3);
}

TEST(bad_ranges_are_refused) {
    char *page = numbered_pages(1), *kernel = (char *)KERNEL_ADDRESS;
    FAILS(mmap(NULL, 0, PROT_READ, ANONYMOUS, -1, 0), EINVAL);
    FAILS(mmap(NULL, PAGE, PROT_READ, MAP_ANONYMOUS, -1, 0), EINVAL);
    FAILS(mmap(page + 1, PAGE, PROT_READ, ANONYMOUS | MAP_FIXED, -1, 0), EINVAL);
    FAILS(mmap(NULL, -PAGE, PROT_READ, ANONYMOUS, -1, 0), ENOMEM);
    FAILS(mmap(kernel, PAGE, PROT_READ, ANONYMOUS | MAP_FIXED, -1, 0), ENOMEM);
    FAILS(munmap(page + 1, PAGE), EINVAL);
    FAILS(munmap(page, 0), EINVAL);
    FAILS(munmap(kernel, PAGE), EINVAL);
    FAILS(mprotect(page + 1, PAGE, PROT_READ), EINVAL);
    FAILS(mprotect(kernel, PAGE, READ_WRITE), ENOMEM);
    FAILS(madvise(page, PAGE, 9999), EINVAL);
    EQ(*page, 1);
}

TEST(mprotect_changes_part_of_a_mapping_and_keeps_its_data) {
    char *pages = numbered_pages(3);
    OK(mprotect(pages + PAGE, PAGE, PROT_READ));
    EQ(store_signal(pages + PAGE), SIGSEGV);
    EQ(store_signal(pages + 2 * PAGE), 0);
    OK(mprotect(pages + PAGE, PAGE, PROT_NONE));
    EQ(load_signal(pages + PAGE), SIGSEGV);
    OK(mprotect(pages, 3 * PAGE, READ_WRITE));
    EQ(++pages[PAGE], 3);
}

TEST(huge_reservation_costs_nothing_until_used) {
    size_t size = 64UL << 30;
    char *reserved = OK(mmap(NULL, size, PROT_NONE, ANONYMOUS | MAP_NORESERVE, -1, 0));
    char *middle = reserved + size / 2;
    OK(mprotect(middle, PAGE, READ_WRITE));
    *middle = 5;
    IN_CHILD (child) {
        _exit(*middle);
    }
    EXITS(child, 5);
    OK(munmap(reserved, size));
}

TEST(thousand_separate_mappings_all_work) {
    char *pages = map_anonymous(2000, MAP_PRIVATE);
    for (int page = 0; page < 2000; page += 2)
        OK(munmap(pages + (page + 1) * PAGE, PAGE));
    for (int page = 0; page < 2000; page += 2)
        *(int *)(pages + page * PAGE) = page;
    for (int page = 0; page < 2000; page += 2)
        EQ(*(int *)(pages + page * PAGE), page);
}

TEST(mremap_moves_only_when_allowed) {
    char *pages = numbered_pages(3);
    FAILS(mremap(pages, 2 * PAGE, 40 * PAGE, 0), ENOMEM);
    char *moved = OK(mremap(pages, 2 * PAGE, 40 * PAGE, MREMAP_MAYMOVE));
    CHECK(moved[0] == 1 && moved[PAGE] == 2 && moved[39 * PAGE] == 0 && pages[2 * PAGE] == 3);
    EQ(load_signal(pages), SIGSEGV);
}

TEST(mremap_shrinks_and_grows_in_place) {
    char *pages = numbered_pages(3);
    EQ(mremap(pages, 3 * PAGE, PAGE, 0), pages);
    EQ(load_signal(pages + PAGE), SIGSEGV);
    EQ(mremap(pages, PAGE, 3 * PAGE, 0), pages);
    CHECK(pages[0] == 1 && pages[2 * PAGE] == 0);
}

TEST(mremap_fixed_replaces_its_target) {
    char *from = numbered_pages(2), *to = numbered_pages(1);
    EQ(mremap(from + PAGE, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, to), to);
    EQ(*to, 2);
    FAILS(mremap(from + PAGE, PAGE, 2 * PAGE, MREMAP_MAYMOVE), EFAULT);
}

TEST(madvise_dontneed_zeroes_private_pages_only) {
    char *private = numbered_pages(2), *shared = map_anonymous(1, MAP_SHARED);
    *shared = 9;
    OK(madvise(private, PAGE, MADV_DONTNEED));
    OK(madvise(shared, PAGE, MADV_DONTNEED));
    CHECK(private[0] == 0 && private[PAGE] == 2 && *shared == 9);
}

TEST(brk_grows_and_gives_back) {
    char *start = (char *)((syscall(SYS_brk, 0) + PAGE - 1) & -PAGE), *end = start + 8 * PAGE;
    EQ(syscall(SYS_brk, end), end);
    end[-1] = 1;
    EQ(syscall(SYS_brk, start), start);
    EQ(load_signal(end - 1), SIGSEGV);
    EQ(syscall(SYS_brk, end), end);
    EQ(end[-1], 0);
    EQ(syscall(SYS_brk, KERNEL_ADDRESS), end);
}

TEST(stack_grows_to_megabytes) {
    volatile char deep[4 << 20];
    for (long i = sizeof deep - 1; i >= 0; i -= 16 * PAGE)
        deep[i] = 7;
    EQ(read(make_file("file", "x"), (char *)deep + 8 * PAGE, 1), 1);
    EQ(deep[8 * PAGE] + deep[sizeof deep - 1], 'x' + 7);
}

static void emit_return(char *code, uint16_t value) {
#ifdef __aarch64__
    uint32_t instructions[] = {0x52800000 | value << 5, 0xd65f03c0}; // mov w0, value; ret
#else
    uint8_t instructions[] = {0xb8, value, value >> 8, 0, 0, 0xc3}; // mov eax, value; ret
#endif
    memcpy(code, instructions, sizeof instructions);
    __builtin___clear_cache(code, code + sizeof instructions);
}

TEST(written_code_runs_once_it_is_executable) {
    char *code = map_anonymous(1, MAP_PRIVATE);
    int (*function)(void) = (int (*)(void))code;
    for (int value = 1; value <= 3; value++) {
        emit_return(code, value);
        OK(mprotect(code, PAGE, PROT_READ | PROT_EXEC));
        EQ(function(), value);
        OK(mprotect(code, PAGE, READ_WRITE));
    }
    IN_CHILD (child) {
        function();
    }
    KILLED(child, SIGSEGV);
}
