// execve: what it passes on, scripts, and files that cannot run.
#include "support.h"
#include <elf.h>
#include <sys/auxv.h>

#ifdef __aarch64__
enum { OWN_MACHINE = EM_AARCH64, OTHER_MACHINE = EM_X86_64 };
#else
enum { OWN_MACHINE = EM_X86_64, OTHER_MACHINE = EM_AARCH64 };
#endif

static int exec_path(char *path) {
    return execv(path, (char *[]){path, "argument", NULL});
}

static void make_executable(const char *path, const void *bytes, size_t length) {
    int fd = OK(open(path, O_WRONLY | O_CREAT | O_TRUNC, 0755));
    EQ(write(fd, bytes, length), length);
    OK(close(fd));
}

static void make_script(const char *path, const char *text) {
    make_executable(path, text, strlen(text));
}

PROGRAM(record_arguments) {
    int fd = make_file("arguments", "");
    for (char **argument = arguments; *argument; argument++)
        dprintf(fd, "[%s]", *argument);
    dprintf(fd, "%s", getenv("ABI_VARIABLE") ?: "");
}

TEST(arguments_and_environment_arrive_verbatim) {
    IN_CHILD (child) {
        char *argv[] = {"any", "--program", "record_arguments", "", "a b", "\xff\n", NULL};
        OK(execve(self, argv, (char *[]){"ABI_VARIABLE=x=y", NULL}));
    }
    EXITS(child, 0);
    STREQ(contents("arguments"), "[][a b][\xff\n]x=y");
}

PROGRAM(check_long_arguments) {
    for (int i = 0; i < 3; i++)
        EQ(strspn(arguments[i], "a"), 100000);
}

TEST(long_arguments_arrive_whole) {
    char *text = memset(calloc(1, 100001), 'a', 100000);
    IN_CHILD (child) {
        OK(execl(self, self, "--program", "check_long_arguments", text, text, text, NULL));
    }
    EXITS(child, 0);
}

TEST(oversized_arguments_give_e2big) {
    char *text = memset(calloc(1, 200000), 'a', 199999), *many[100] = {0};
    FAILS(execl(self, self, text, NULL), E2BIG);
    for (size_t i = 0; i < COUNT(many) - 1; i++)
        many[i] = text + 100000;
    FAILS(execv(self, many), E2BIG);
}

PROGRAM(check_descriptors) {
    STREQ(take(50), "cd");
    FAILS(fcntl(51, F_GETFD), EBADF);
}

TEST(only_close_on_exec_descriptors_are_closed) {
    int fd = make_file("file", "abcd");
    OK(lseek(fd, 2, SEEK_SET));
    OK(dup2(fd, 50));
    OK(dup3(fd, 51, O_CLOEXEC));
    IN_CHILD (child) {
        exec_program("check_descriptors");
    }
    EXITS(child, 0);
}

PROGRAM(check_signals) {
    sigset_t pending;
    CHECK(signal(SIGUSR1, SIG_DFL) == SIG_DFL);
    CHECK(signal(SIGUSR2, SIG_DFL) == SIG_IGN);
    OK(sigpending(&pending));
    CHECK(sigismember(&pending, SIGTERM));
}

TEST(handlers_reset_but_ignored_and_pending_signals_stay) {
    IN_CHILD (child) {
        handle(SIGUSR1, count_signal, 0);
        signal(SIGUSR2, SIG_IGN);
        block(SIGTERM);
        OK(kill(getpid(), SIGTERM));
        exec_program("check_signals");
    }
    EXITS(child, 0);
}

TEST(auxiliary_vector_describes_the_program) {
    extern const Elf64_Ehdr __ehdr_start;
    EQ(getauxval(AT_PAGESZ), PAGE);
    EQ(getauxval(AT_PHDR), (const char *)&__ehdr_start + __ehdr_start.e_phoff);
    EQ(getauxval(AT_PHNUM), __ehdr_start.e_phnum);
    EQ(getauxval(AT_CLKTCK), 100);
    EQ(getauxval(AT_SECURE), 0);
    CHECK(memcmp((void *)getauxval(AT_RANDOM), (char[16]){0}, 16));
    STREQ(basename((char *)getauxval(AT_EXECFN)), basename(self));
}

static void make_recording_script(const char *path) {
    char *text;
    OK(asprintf(&text, "#! %s \t--program=record_arguments \nignored\n", self));
    make_script(path, text);
}

TEST(script_runs_its_interpreter_with_its_path) {
    make_recording_script("script");
    IN_CHILD (child) {
        OK(exec_path("./script"));
    }
    EXITS(child, 0);
    STREQ(contents("arguments"), "[./script][argument]");
}

TEST(script_may_interpret_a_script) {
    make_recording_script("inner");
    make_script("outer", "#!inner one argument\n");
    IN_CHILD (child) {
        OK(exec_path("outer"));
    }
    EXITS(child, 0);
    STREQ(contents("arguments"), "[inner][one argument][outer][argument]");
}

TEST(bad_scripts_are_refused) {
    make_script("missing", "#!/no/such/interpreter\n");
    FAILS(exec_path("missing"), ENOENT);
    make_script("blank", "#!\n");
    FAILS(exec_path("blank"), ENOEXEC);
    make_script("loop", "#!loop\n");
    FAILS(exec_path("loop"), ELOOP);
}

TEST(files_that_are_not_programs_are_refused) {
    FAILS(exec_path("missing"), ENOENT);
    FAILS(exec_path("."), EACCES);
    OK(close(make_file("plain", "#!/bin/sh\n")));
    FAILS(exec_path("plain"), EACCES);
    make_script("text", "neither an ELF file nor a script\n");
    FAILS(exec_path("text"), ENOEXEC);
    make_script("empty", "");
    FAILS(exec_path("empty"), ENOEXEC);
}

struct elf {
    Elf64_Ehdr header;
    Elf64_Phdr interpreter, load;
    char path[16];
};

// Well formed, but for an interpreter that does not exist.
static struct elf small_elf(void) {
    return (struct elf){
        .header = {.e_ident = {0x7f, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
                   .e_type = ET_EXEC,
                   .e_machine = OWN_MACHINE,
                   .e_version = EV_CURRENT,
                   .e_entry = 0x400000,
                   .e_phoff = sizeof(Elf64_Ehdr),
                   .e_ehsize = sizeof(Elf64_Ehdr),
                   .e_phentsize = sizeof(Elf64_Phdr),
                   .e_phnum = 2},
        .interpreter = {PT_INTERP, PF_R, __builtin_offsetof(struct elf, path), 0, 0, 11, 11, 1},
        .load = {PT_LOAD, PF_R | PF_X, 0, 0x400000, 0, sizeof(struct elf), PAGE, PAGE},
        .path = "/no/loader",
    };
}

static int exec_elf(struct elf elf, size_t length) {
    make_executable("elf", &elf, length);
    return exec_path("elf");
}

TEST(missing_elf_interpreter_gives_enoent) {
    FAILS(exec_elf(small_elf(), sizeof(struct elf)), ENOENT);
}

TEST(wrong_architecture_gives_enoexec) {
    struct elf elf = small_elf();
    elf.header.e_machine = OTHER_MACHINE;
    FAILS(exec_elf(elf, sizeof elf), ENOEXEC);
}

TEST(truncated_elf_gives_enoexec) {
    FAILS(exec_elf(small_elf(), 4), ENOEXEC);
    FAILS(exec_elf(small_elf(), 40), ENOEXEC);
    FAILS(exec_elf(small_elf(), sizeof(Elf64_Ehdr) + 20), ENOEXEC);
}

TEST(malformed_elf_header_gives_enoexec) {
    struct elf relocatable = small_elf(), stride = relocatable, none = stride, far = none;
    relocatable.header.e_type = ET_REL;
    FAILS(exec_elf(relocatable, sizeof relocatable), ENOEXEC);
    stride.header.e_phentsize = 1;
    FAILS(exec_elf(stride, sizeof stride), ENOEXEC);
    none.header.e_phnum = 0;
    FAILS(exec_elf(none, sizeof none), ENOEXEC);
    far.header.e_phoff = -8;
    FAILS(exec_elf(far, sizeof far), ENOEXEC);
}

// Linux finds these only after it has given up the old program. Refusing earlier is as good.
TEST(elf_with_impossible_segments_never_runs) {
    struct elf elves[] = {small_elf(), small_elf(), small_elf()};
    elves[0].load.p_vaddr = elves[0].header.e_entry = KERNEL_ADDRESS;
    elves[1].load.p_memsz = -PAGE;
    elves[2].load.p_memsz = 1;
    for (size_t i = 0; i < COUNT(elves); i++) {
        elves[i].interpreter.p_type = PT_NULL;
        IN_CHILD (child) {
            EQ(exec_elf(elves[i], sizeof elves[i]), -1);
            raise(SIGSEGV);
        }
        KILLED(child, SIGSEGV);
    }
}

TEST(failure_leaves_the_process_as_it_was) {
    int fd = OK(open(".", O_RDONLY | O_CLOEXEC));
    handle(SIGUSR1, count_signal, 0);
    FAILS(exec_elf(small_elf(), sizeof(struct elf)), ENOENT);
    EQ(fcntl(fd, F_GETFD), FD_CLOEXEC);
    OK(raise(SIGUSR1));
    EQ(signal_count, 1);
}

TEST(descriptor_can_be_executed) {
    int fd = OK(open(self, O_RDONLY));
    IN_CHILD (child) {
        OK(fexecve(fd, (char *[]){self, "--program", "exit_42", NULL}, environ));
    }
    EXITS(child, 42);
}

PROGRAM(check_set_user_id) {
    EQ(getuid(), USER);
    EQ(geteuid(), OTHER_USER);
    EQ(getauxval(AT_SECURE), 1);
}

// The root, because /tmp may be mounted nosuid.
GUEST_TEST(set_user_id_bit_changes_the_effective_user) {
    char path[] = "/abi-set-user-id";
    size_t size = stat_of(self).st_size;
    make_executable(path, OK(mmap(0, size, PROT_READ, MAP_PRIVATE, open(self, O_RDONLY), 0)), size);
    OK(chown(path, OTHER_USER, OTHER_USER));
    OK(chmod(path, 04755));
    IN_CHILD (child) {
        become(USER);
        OK(execl(path, path, "--program", "check_set_user_id", NULL));
    }
    EXITS(child, 0);
    OK(unlink(path));
}
