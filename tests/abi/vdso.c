// The vDSO, found as Go and musl find it: by hand, with versions.
#include "timing.h"
#include <elf.h>
#include <sys/auxv.h>
#include <sys/time.h>
#include <unwind.h>

#ifdef __x86_64__
#define VERSION "LINUX_2.6"
#define PREFIX "__vdso_"
#else
#define VERSION "LINUX_2.6.39"
#define PREFIX "__kernel_"
#endif

static char *base(void) {
    return (char *)getauxval(AT_SYSINFO_EHDR);
}

static void *table(long tag) {
    Elf64_Ehdr *header = (void *)base();
    Elf64_Phdr *segment = (void *)(base() + header->e_phoff);
    while (segment->p_type != PT_DYNAMIC)
        segment++;
    for (Elf64_Dyn *entry = (void *)(base() + segment->p_offset); entry->d_tag; entry++)
        if (entry->d_tag == tag)
            return base() + entry->d_un.d_ptr;
    FAIL("the vDSO has no table %lx", tag);
}

static void *function(const char *name) {
    char *strings = table(DT_STRTAB);
    Elf64_Sym *symbols = table(DT_SYMTAB);
    for (unsigned i = 0; i < ((uint32_t *)table(DT_HASH))[1]; i++) {
        if (strcmp(strings + symbols[i].st_name, name))
            continue;
        Elf64_Verdef *version = table(DT_VERDEF);
        while (version->vd_ndx != ((uint16_t *)table(DT_VERSYM))[i])
            version = (void *)version + version->vd_next;
        STREQ(strings + ((Elf64_Verdaux *)((void *)version + version->vd_aux))->vda_name, VERSION);
        CHECK(symbols[i].st_shndx != SHN_UNDEF && symbols[i].st_shndx != SHN_ABS);
        return base() + symbols[i].st_value;
    }
    FAIL("the vDSO has no %s", name);
}

TEST(every_clock_agrees_with_the_system_call) {
    int (*gettime)(clockid_t, struct timespec *) = function(PREFIX "clock_gettime");
    int (*getres)(clockid_t, struct timespec *) = function(PREFIX "clock_getres");
    for (clockid_t clock = 0; clock <= CLOCK_BOOTTIME; clock++) {
        struct timespec before, between, after;
        OK(syscall(SYS_clock_gettime, clock, &before));
        EQ(gettime(clock, &between), 0);
        OK(syscall(SYS_clock_gettime, clock, &after));
        CHECK(nanos_of(before) <= nanos_of(between) && nanos_of(between) <= nanos_of(after));
        OK(syscall(SYS_clock_getres, clock, &before));
        EQ(getres(clock, &after) | getres(clock, NULL), 0);
        EQ(nanos_of(after), nanos_of(before));
    }
    EQ(gettime(99, SPAN(0)), -EINVAL);
    EQ(getres(10, SPAN(0)), -EINVAL);
}

#ifdef __x86_64__
static void check_seconds_and_core(void) {
    long (*seconds)(long *) = function("__vdso_time"), stored, before = syscall(SYS_time, NULL);
    int (*core)(unsigned *, unsigned *, void *) = function("__vdso_getcpu");
    long between = seconds(&stored);
    CHECK(before <= between && between == stored && between <= syscall(SYS_time, NULL));
    for (int nth = 0; nth < 4; nth++) {
        IN_CHILD (child) {
            unsigned quick, direct;
            pin_to_core(nth);
            EQ(core(&quick, NULL, NULL), 0);
            OK(syscall(SYS_getcpu, &direct, NULL, NULL));
            EQ(quick, direct);
        }
        EXITS(child, 0);
    }
}
#endif

TEST(other_functions_agree_with_the_system_calls) {
    int (*get)(struct timeval *, void *) = function(PREFIX "gettimeofday");
    struct timeval day;
    struct timezone zone = {1, 1}, direct;
    long before = now(CLOCK_REALTIME) / 1000;
    EQ(get(&day, &zone) | get(NULL, NULL), 0);
    long between = day.tv_sec * 1000000 + day.tv_usec;
    CHECK(before <= between && between <= now(CLOCK_REALTIME) / 1000);
    OK(syscall(SYS_gettimeofday, NULL, &direct));
    EQ(memcmp(&zone, &direct, sizeof zone), 0);
#ifdef __x86_64__
    check_seconds_and_core();
#endif
}

TEST(maps_name_it_and_nobody_can_write_to_it) {
    const char *maps = contents("/proc/self/maps");
    const char *code = strstr(maps, " [vdso]\n"), *data = strstr(maps, " [vvar]\n");
    CHECK(code && data);
    code = memrchr(maps, '\n', code - maps) + 1, data = memrchr(maps, '\n', data - maps) + 1;
    EQ(strtoul(code, NULL, 16), base());
    CHECK(!strncmp(strchr(code, ' '), " r-xp ", 6) && !strncmp(strchr(data, ' '), " r--p ", 6));
    char *page = (char *)strtoul(data, NULL, 16);
    EQ(store_signal(base()), SIGSEGV);
    EQ(store_signal(page), SIGSEGV);
    CHECK(mprotect(page, PAGE, READ_WRITE) == -1);
}

static void *caller;
static bool found_caller;

static _Unwind_Reason_Code visit(struct _Unwind_Context *frame, void *unused) {
    (void)unused;
    found_caller |= (void *)_Unwind_GetIP(frame) == caller;
    return _URC_NO_REASON;
}

static void unwind(int signal) {
    (void)signal;
    _Unwind_Backtrace(visit, NULL);
    _exit(!found_caller);
}

__attribute__((noinline)) static void raise_a_signal(void) {
    caller = __builtin_return_address(0);
    raise(SIGSEGV);
    FAIL("the handler returned");
}

TEST(unwinder_gets_through_a_signal_frame) {
    signal(SIGSEGV, unwind);
    IN_CHILD (child) {
        raise_a_signal();
    }
    EXITS(child, 0);
}

static char *bad_time;

static void check_address(int signal, siginfo_t *info, void *context) {
    (void)signal, (void)context;
    _exit(info->si_addr != bad_time);
}

TEST(a_bad_pointer_faults_at_its_own_address) {
    bad_time = unmapped_page() + 8;
    handle(SIGSEGV, check_address, 0);
    IN_CHILD (child) {
        // Without a clock that applications can read, Linux makes the call instead.
        FAILS(clock_gettime(CLOCK_REALTIME, (struct timespec *)bad_time), EFAULT);
    }
    EXITS(child, 0);
}
