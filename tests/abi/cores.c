// Core dumps. Where they go is a setting of the whole machine.
#include "support.h"
#include <elf.h>
#include <sys/prctl.h>
#include <sys/procfs.h>
#include <sys/resource.h>

static char *core;

static void allow_cores(rlim_t size) {
    STREQ(contents("/proc/sys/kernel/core_pattern"), "core\n");
    OK(setrlimit(RLIMIT_CORE, &(struct rlimit){size, RLIM_INFINITY}));
}

static void load_core(void) {
    struct stat status = stat_of("core");
    EQ(status.st_mode, S_IFREG | 0600);
    core = OK(mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, OK(open("core", O_RDONLY)), 0));
    EQ(((Elf64_Ehdr *)core)->e_type, ET_CORE);
}

static Elf64_Phdr *segments(void) {
    return (Elf64_Phdr *)(core + ((Elf64_Ehdr *)core)->e_phoff);
}

// The file's copy of the byte at `address`, or null.
static char *dumped(const void *address) {
    for (int i = 1; i < ((Elf64_Ehdr *)core)->e_phnum; i++)
        if ((unsigned long)address - segments()[i].p_vaddr < segments()[i].p_filesz)
            return core + segments()[i].p_offset + ((long)address - segments()[i].p_vaddr);
    return NULL;
}

// The contents of the nth note of a kind, which must have this size unless that is 0.
static void *note(unsigned kind, int nth, size_t size) {
    char *at = core + segments()->p_offset, *end = at + segments()->p_filesz;
    while (at < end) {
        Elf64_Nhdr *header = (Elf64_Nhdr *)at;
        char *body = (char *)(header + 1) + ((header->n_namesz + 3) & ~3);
        if (header->n_type == kind && nth-- == 0) {
            CHECK(size == 0 || size == header->n_descsz);
            return body;
        }
        at = body + ((header->n_descsz + 3) & ~3);
    }
    FAIL("no note of kind %#x", kind);
}

static struct pipe started;
static pid_t *crasher;

static void *crash(void *address) {
    *crasher = gettid();
    await(started);
    *(volatile char *)address = 1;
    return NULL;
}

GUEST_TEST(file_describes_the_fault_every_thread_and_the_mappings) {
    allow_cores(RLIM_INFINITY);
    started = make_pipe();
    crasher = (pid_t *)map_anonymous(1, MAP_SHARED);
    char *hole = unmapped_page();
    IN_CHILD (child) {
        start_thread(crash, hole);
        post(started);
        wait_to_be_killed();
    }
    siginfo_t info;
    OK(waitid(P_PID, child, &info, WEXITED | WNOWAIT));
    EQ(info.si_code, CLD_DUMPED);
    EQ(wait_status(child, 0), SIGSEGV | WCOREFLAG);
    load_core();
    prstatus_t status;
    memcpy(&status, note(NT_PRSTATUS, 0, sizeof status), sizeof status);
    CHECK(status.pr_pid == *crasher && status.pr_cursig == SIGSEGV);
    struct user_regs_struct *registers = (void *)status.pr_reg;
#ifdef __x86_64__
    CHECK(registers->rip - (long)crash < 200 && dumped((void *)registers->rsp));
#else
    CHECK(registers->pc - (long)crash < 200 && dumped((void *)registers->sp));
#endif
    EQ(((prstatus_t *)note(NT_PRSTATUS, 1, 0))->pr_pid, child);
    note(NT_PRFPREG, 1, sizeof(elf_fpregset_t));
    EQ(((prpsinfo_t *)note(NT_PRPSINFO, 0, sizeof(prpsinfo_t)))->pr_ppid, getpid());
    EQ(((siginfo_t *)note(NT_SIGINFO, 0, sizeof info))->si_addr, hole);
    CHECK(!memcmp(note(NT_AUXV, 0, 0), contents("/proc/self/auxv"), 16 * sizeof(long)));
    long *files = note(NT_FILE, 0, 0);
    EQ(files[1], PAGE);
    STREQ((char *)(files + 2 + 3 * files[0]), self);
}

GUEST_TEST(file_holds_the_memory_that_no_other_file_does) {
    allow_cores(RLIM_INFINITY);
    enum { SPARSE = 1 << 14 };
    int file = make_file("file", "text");
    char *clean = OK(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, file, 0));
    char *changed = OK(mmap(NULL, PAGE, READ_WRITE, MAP_PRIVATE, file, 0));
    char *sparse = map_anonymous(SPARSE, MAP_PRIVATE), *shared = map_anonymous(1, MAP_SHARED);
    char *secret = map_anonymous(1, MAP_PRIVATE), *last = sparse + SPARSE * PAGE - 1;
    OK(madvise(secret, PAGE, MADV_DONTDUMP));
    IN_CHILD (child) {
        *changed = *clean + 1, *last = 2, *shared = 3, *secret = 4;
        abort();
    }
    EQ(wait_status(child, 0), SIGABRT | WCOREFLAG);
    load_core();
    STREQ(dumped(changed), "uext");
    CHECK(*dumped(last) == 2 && *dumped(sparse) == 0 && *dumped(shared) == 3);
    CHECK(!dumped(secret) && !dumped(clean));
    CHECK(stat_of("core").st_blocks * 512 < SPARSE * PAGE / 2);
}

static int status_after(int signal) {
    IN_CHILD (child) {
        wait_to_be_killed();
    }
    OK(kill(child, signal));
    return wait_status(child, 0);
}

GUEST_TEST(none_is_claimed_unless_a_whole_one_was_written) {
    allow_cores(0);
    EQ(status_after(SIGQUIT), SIGQUIT);
    allow_cores(RLIM_INFINITY);
    EQ(status_after(SIGTERM), SIGTERM);
    OK(prctl(PR_SET_DUMPABLE, 0));
    EQ(status_after(SIGQUIT), SIGQUIT);
    FAILS(access("core", F_OK), ENOENT);
    OK(prctl(PR_SET_DUMPABLE, 1));
    make_file("target", "kept");
    OK(symlink("target", "core"));
    EQ(status_after(SIGQUIT), SIGQUIT | WCOREFLAG);
    STREQ(contents("target"), "kept");
    OK(unlink("core"));
    become(USER);
    OK(prctl(PR_SET_DUMPABLE, 1));
    EQ(status_after(SIGQUIT), SIGQUIT);
}

GUEST_TEST(limit_cuts_the_file_short) {
    allow_cores(4 * PAGE);
    EQ(status_after(SIGQUIT) & ~WCOREFLAG, SIGQUIT);
    CHECK(stat_of("core").st_size > 0 && stat_of("core").st_blocks * 512 <= 6 * PAGE);
}
