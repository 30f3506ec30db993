// openat2, busy programs, and the lesser calls on open files.
#include "support.h"
#include <dirent.h>
#include <linux/openat2.h>
#include <sys/sendfile.h>

static int open_with(int directory, const char *path, int resolve) {
    struct open_how how = {.resolve = resolve};
    return syscall(SYS_openat2, directory, path, &how, sizeof how);
}

TEST(openat2_keeps_a_walk_where_it_is_told) {
    OK(mkdir("jail", 0755));
    make_file("file", "outer");
    make_file("jail/file", "inner");
    OK(symlink("/file", "jail/absolute"));
    int jail = OK(open("jail", O_PATH));
    STREQ(take(OK(open_with(jail, "../file", 0))), "outer");
    STREQ(take(OK(open_with(jail, "../file", RESOLVE_IN_ROOT))), "inner");
    STREQ(take(OK(open_with(jail, "/absolute", RESOLVE_IN_ROOT))), "inner");
    OK(open_with(AT_FDCWD, "jail/../file", RESOLVE_BENEATH));
    FAILS(open_with(jail, "../jail/file", RESOLVE_BENEATH), EXDEV);
    FAILS(open_with(jail, "absolute", RESOLVE_BENEATH), EXDEV);
    FAILS(open_with(jail, "/", RESOLVE_BENEATH), EXDEV);
    FAILS(open_with(jail, "absolute", RESOLVE_NO_SYMLINKS), ELOOP);
    FAILS(open_with(jail, "/proc/self/cwd", RESOLVE_NO_MAGICLINKS), ELOOP);
    FAILS(open_with(jail, "/proc", RESOLVE_NO_XDEV), EXDEV);
    FAILS(open_with(OK(open("/proc", O_PATH)), "..", RESOLVE_NO_XDEV), EXDEV);
}

TEST(openat2_refuses_what_openat_ignores) {
    uint64_t how[4] = {0};
    OK(syscall(SYS_openat2, AT_FDCWD, ".", how, 32));
    FAILS(syscall(SYS_openat2, AT_FDCWD, ".", how, 16), EINVAL);
    FAILS(syscall(SYS_openat2, AT_FDCWD, ".", unmapped_page(), 24), EFAULT);
    for (int field = 0; field < 4; field++) {
        how[field] = 1 << 30;
        FAILS(syscall(SYS_openat2, AT_FDCWD, ".", how, 32), field == 3 ? E2BIG : EINVAL);
        how[field] = 0;
    }
}

PROGRAM(tell_and_linger) {
    put(1, "x");
    wait_to_be_killed();
}

TEST(a_program_is_either_written_or_run) {
    char *command[] = {"./copy", "--program", "tell_and_linger", NULL};
    int copy = OK(open("copy", O_WRONLY | O_CREAT, 0755)), original = OK(open(self, O_RDONLY));
    while (OK(sendfile(copy, original, NULL, 1 << 24)))
        ;
    FAILS(execv("./copy", command), ETXTBSY);
    OK(close(copy));
    struct pipe running = make_pipe();
    IN_CHILD (child) {
        OK(dup2(running.write, 1));
        OK(execv("./copy", command));
    }
    await(running);
    FAILS(open("copy", O_WRONLY), ETXTBSY);
    FAILS(truncate("copy", 0), ETXTBSY);
    OK(kill(child, SIGKILL));
    KILLED(child, SIGKILL);
    OK(open("copy", O_WRONLY));
}

TEST(calls_on_the_cache_check_their_file) {
    int fd = make_file("file", "text");
    struct pipe pipe = make_pipe();
    OK(syncfs(pipe.read));
    FAILS(syncfs(-1), EBADF);
    OK(sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE));
    FAILS(sync_file_range(fd, -1, 0, 0), EINVAL);
    FAILS(sync_file_range(fd, 0, 0, 8), EINVAL);
    FAILS(sync_file_range(pipe.read, 0, 0, 0), ESPIPE);
    OK(readahead(fd, 0, 4));
    FAILS(readahead(pipe.read, 0, 4), EINVAL);
    FAILS(readahead(pipe.write, 0, 4), EBADF);
}

// The older call, where there is one, ends each record with its type.
TEST(directory_records_have_their_layout) {
#ifdef SYS_getdents
    enum { CALL = SYS_getdents, NAME = 18, TYPE = 23 };
#else
    enum { CALL = SYS_getdents64, NAME = 19, TYPE = 18 };
#endif
    char records[256];
    make_file("file", "");
    int directory = OK(open(".", O_RDONLY));
    FAILS(syscall(CALL, directory, unmapped_page(), sizeof records), EFAULT);
    EQ(syscall(CALL, directory, records, sizeof records), 3 * 24);
    STREQ(records + 2 * 24 + NAME, "file");
    EQ(records[2 * 24 + TYPE], DT_REG);
}
