// Mappings that grow down.
#include "support.h"
#include <sys/resource.h>

enum { MIB = 1 << 20 };

// A one-page stack with 4 MiB free below it.
static char *map_stack(void) {
    char *room = map_anonymous(4 * MIB / PAGE + 1, MAP_PRIVATE);
    OK(munmap(room, 4 * MIB));
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_GROWSDOWN;
    return OK(mmap(room + 4 * MIB, PAGE, READ_WRITE, flags, -1, 0));
}

static void limit_stack(rlim_t bytes) {
    OK(setrlimit(RLIMIT_STACK, &(struct rlimit){bytes, RLIM_INFINITY}));
}

static int use_stack(size_t bytes) {
    volatile char deep[bytes];
    deep[0] = 1;
    return deep[0];
}

TEST(mapping_grows_down_to_what_is_touched) {
    char *stack = map_stack();
    FAILS(msync(stack - PAGE, PAGE, MS_ASYNC), ENOMEM);
    stack[-3 * PAGE] = 1;
    EQ(read(make_file("file", "x"), stack - 5 * PAGE, 1), 1);
    OK(msync(stack - 5 * PAGE, 6 * PAGE, MS_ASYNC));
    FAILS(msync(stack - 6 * PAGE, PAGE, MS_ASYNC), ENOMEM);
}

TEST(only_private_anonymous_memory_grows) {
    int file = make_file("file", "x");
    FAILS(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE | MAP_GROWSDOWN, file, 0), EINVAL);
    FAILS(mmap(NULL, PAGE, PROT_READ, MAP_SHARED | MAP_ANONYMOUS | MAP_GROWSDOWN, -1, 0), EINVAL);
}

TEST(growth_keeps_a_gap_above_an_accessible_mapping) {
    char *stack = map_stack(), *below = stack - 2 * MIB;
    OK(mmap(below - PAGE, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0));
    EQ(store_signal(below + MIB), 0);
    EQ(store_signal(below + MIB - 1), SIGSEGV);
    OK(mprotect(below - PAGE, PAGE, PROT_NONE));
    EQ(store_signal(below), 0);
}

TEST(hint_inside_the_gap_is_not_taken) {
    char *hint = map_stack() - 2 * PAGE;
    CHECK(OK(mmap(hint, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) != hint);
}

TEST(growth_stops_at_the_limit) {
    char *stack = map_stack();
    limit_stack(MIB);
    EQ(store_signal(stack + PAGE - MIB), 0);
    EQ(store_signal(stack + PAGE - MIB - 1), SIGSEGV);
}

PROGRAM(use_12_mib_of_stack) {
    EQ(use_stack(12 * MIB), 1);
}

TEST(main_stack_follows_its_limit_now_and_after_exec) {
    limit_stack(8 * MIB);
    IN_CHILD (overflowing) {
        use_stack(12 * MIB);
    }
    KILLED(overflowing, SIGSEGV);
    limit_stack(16 * MIB);
    IN_CHILD (executing) {
        exec_program("use_12_mib_of_stack");
    }
    EXITS(executing, 0);
    EQ(use_stack(12 * MIB), 1);
}

TEST(prot_growsdown_reaches_the_lowest_page_and_later_ones) {
    char *stack = map_stack();
    stack[-2 * PAGE] = 1;
    OK(mprotect(stack, PAGE, PROT_READ | PROT_GROWSDOWN));
    EQ(store_signal(stack - 2 * PAGE), SIGSEGV);
    EQ(load_signal(stack - 4 * PAGE), 0);
    EQ(store_signal(stack - 4 * PAGE), SIGSEGV);
    FAILS(mprotect(map_anonymous(1, MAP_PRIVATE), PAGE, PROT_READ | PROT_GROWSDOWN), EINVAL);
    FAILS(mprotect(stack, PAGE, PROT_READ | PROT_GROWSUP), EINVAL);
}
