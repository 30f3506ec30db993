// memfd_create and seals.
#include "support.h"

enum { NOEXEC_SEAL = 8, SEAL_EXEC = 0x20 };

static int sealed_page(int seals) {
    int fd = OK(memfd_create("page", MFD_ALLOW_SEALING));
    OK(ftruncate(fd, PAGE));
    OK(fcntl(fd, F_ADD_SEALS, seals));
    return fd;
}

TEST(it_is_a_regular_file_with_no_links) {
    int fd = OK(memfd_create("a/name", MFD_CLOEXEC));
    char path[32], name[300] = "";
    put(fd, "text");
    sprintf(path, "/proc/self/fd/%d", fd);
    STREQ(contents(path), "text");
    struct stat status;
    OK(fstat(fd, &status));
    EQ(status.st_mode, S_IFREG | 0777);
    EQ(status.st_nlink, 0);
    EQ(fcntl(fd, F_GETFD), FD_CLOEXEC);
    OK(readlink(path, name, sizeof name));
    STREQ(name, "/memfd:a/name (deleted)");
    FAILS(memfd_create("", 0x100), EINVAL);
    FAILS(memfd_create(unmapped_page(), 0), EFAULT);
    OK(memfd_create(memset(name, 'n', 249), 0));
    FAILS(memfd_create(memset(name, 'n', 250), 0), EINVAL);
}

TEST(sealing_must_be_allowed) {
    int fd = OK(memfd_create("", 0));
    EQ(fcntl(fd, F_GET_SEALS), F_SEAL_SEAL);
    FAILS(fcntl(fd, F_ADD_SEALS, F_SEAL_GROW), EPERM);
    FAILS(fcntl(make_pipe().write, F_GET_SEALS), EINVAL);
    FAILS(fcntl(sealed_page(0), F_ADD_SEALS, 0x1000), EINVAL);
    FAILS(fcntl(sealed_page(F_SEAL_SEAL), F_ADD_SEALS, F_SEAL_GROW), EPERM);
}

TEST(size_seals_stop_one_direction_each) {
    int fd = sealed_page(F_SEAL_GROW);
    FAILS(ftruncate(fd, PAGE + 1), EPERM);
    FAILS(pwrite(fd, "x", 1, PAGE), EPERM);
    FAILS(fallocate(fd, 0, 0, 2 * PAGE), EPERM);
    EQ(pwrite(fd, "x", 1, PAGE - 1), 1);
    OK(ftruncate(fd, 1));
    fd = sealed_page(F_SEAL_SHRINK);
    FAILS(ftruncate(fd, PAGE - 1), EPERM);
    OK(ftruncate(fd, PAGE + 1));
}

TEST(the_write_seal_needs_shared_mappings_gone) {
    int fd = sealed_page(0);
    char *shared = OK(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, fd, 0));
    char *private = OK(mmap(NULL, PAGE, READ_WRITE, MAP_PRIVATE, fd, 0));
    FAILS(fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE), EBUSY);
    OK(munmap(shared, PAGE));
    OK(fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE));
    *private = 1;
    FAILS(write(fd, "x", 1), EPERM);
    FAILS(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, PAGE), EPERM);
    FAILS(mmap(NULL, PAGE, READ_WRITE, MAP_SHARED, fd, 0), EPERM);
}

TEST(the_future_write_seal_spares_old_mappings) {
    int fd = sealed_page(0);
    char *old = OK(mmap(NULL, PAGE, READ_WRITE, MAP_SHARED, fd, 0));
    OK(fcntl(fd, F_ADD_SEALS, F_SEAL_FUTURE_WRITE));
    FAILS(write(fd, "x", 1), EPERM);
    FAILS(mmap(NULL, PAGE, READ_WRITE, MAP_SHARED, fd, 0), EPERM);
    char *new = OK(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, fd, 0));
    FAILS(mprotect(new, PAGE, READ_WRITE), EACCES);
    *old = 7;
    EQ(*new, 7);
}

GUEST_TEST(the_exec_seal_fixes_the_execute_bits) {
    int fd = OK(memfd_create("", NOEXEC_SEAL));
    EQ(fcntl(fd, F_GET_SEALS), SEAL_EXEC);
    OK(fchmod(fd, 0600));
    FAILS(fchmod(fd, 0700), EPERM);
    FAILS(write(sealed_page(SEAL_EXEC), "x", 1), EPERM);
}
