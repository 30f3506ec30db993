// What processes share, and how one reaches into another without stopping it.
#include "support.h"
#include <linux/kcmp.h>
#include <linux/sched.h>
#include <sys/prctl.h>
#include <sys/uio.h>

static long compare(pid_t other, int kind, int own_fd, int other_fd) {
    return syscall(SYS_kcmp, getpid(), other, kind, (long)own_fd, (long)other_fd);
}

static pid_t clone_running(int (*body)(void *), int flags) {
    return OK(clone(body, map_anonymous(16, MAP_PRIVATE) + 16 * PAGE, flags | SIGCHLD, NULL));
}

static int idle(void *unused) {
    (void)unused;
    wait_to_be_killed();
}

TEST(kcmp_shows_what_clone_shared) {
    int file = make_file("file", ""), again = OK(open("file", O_RDONLY));
    pid_t apart = clone_running(idle, 0);
    pid_t close = clone_running(idle, CLONE_VM | CLONE_FILES | CLONE_FS | CLONE_SIGHAND);
    OK(setgid(USER));
    int kinds[] = {KCMP_VM, KCMP_FILES, KCMP_FS, KCMP_SIGHAND};
    for (size_t i = 0; i < COUNT(kinds); i++) {
        EQ(compare(close, kinds[i], 0, 0), 0);
        EQ(compare(apart, kinds[i], 0, 0) + syscall(SYS_kcmp, apart, getpid(), kinds[i], 0L, 0L), 3);
    }
    EQ(compare(apart, KCMP_FILE, file, file), 0);
    CHECK(compare(apart, KCMP_FILE, file, again) > 0);
    FAILS(compare(apart, KCMP_FILE, file, 99), EBADF);
    FAILS(compare(apart, 99, 0, 0), EINVAL);
    FAILS(compare(INT32_MAX, KCMP_VM, 0, 0), ESRCH);
    FAILS(unshare(CLONE_SIGHAND), EINVAL);
}

static int set_handler(void *unused) {
    (void)unused;
    handle(SIGUSR1, count_signal, 0);
    return 0;
}

TEST(processes_can_share_handlers) {
    OK(unshare(CLONE_VM | CLONE_THREAD));
    EXITS(clone_running(set_handler, CLONE_VM | CLONE_SIGHAND), 0);
    OK(kill(getpid(), SIGUSR1));
    EQ(signal_count, 1);
}

GUEST_TEST(clone3_takes_a_chosen_id_from_the_privileged) {
    pid_t wanted = getpid();
    struct clone_args request = {.exit_signal = SIGCHLD, .set_tid_size = 1};
    request.set_tid = (long)&wanted;
    FAILS(syscall(SYS_clone3, &request, sizeof request), EEXIST);
    wanted = 31234;
    if (OK(syscall(SYS_clone3, &request, sizeof request)) == 0)
        _exit(syscall(SYS_getpid) == wanted);
    EXITS(wanted, 1);
    become(USER);
    FAILS(syscall(SYS_clone3, &request, sizeof request), EPERM);
}

TEST(memory_moves_between_processes_up_to_a_bad_page) {
    char *hole = unmapped_page(), *theirs = hole - 6, first[4], second[8] = {0};
    memcpy(theirs, "abcdef", 6);
    pid_t child = clone_running(idle, 0);
    memset(theirs, 0, 6);
    struct iovec local[] = {{first, 4}, {NULL, 0}, {second, 7}};
    struct iovec remote[] = {{theirs, 1}, {theirs + 1, 20}}, bad = {hole, 4};
    EQ(process_vm_readv(child, local, 3, remote, 2, 0), 6);
    CHECK(!memcmp(first, "abcd", 4) && !strcmp(second, "ef"));
    EQ(process_vm_writev(child, &(struct iovec){"XY", 2}, 1, remote + 1, 1, 0), 2);
    EQ(process_vm_readv(child, local, 1, remote, 2, 0), 4);
    CHECK(!memcmp(first, "aXYd", 4) && theirs[1] == 0);
    FAILS(process_vm_readv(child, local, 1, &bad, 1, 0), EFAULT);
    FAILS(process_vm_readv(child, &bad, 1, remote, 1, 0), EFAULT);
    FAILS(process_vm_readv(child, (void *)hole, 1, remote, 1, 0), EFAULT);
    FAILS(process_vm_writev(child, local, 1, (void *)hole, 1, 0), EFAULT);
    FAILS(process_vm_writev(child, local, 1, &(struct iovec){(void *)idle, 4}, 1, 0), EFAULT);
    FAILS(process_vm_readv(child, local, 1, remote, 1, 1), EINVAL);
    FAILS(process_vm_readv(INT32_MAX, local, 1, remote, 1, 0), ESRCH);
}

TEST(only_a_dumpable_process_of_the_same_user_can_be_read) {
    char byte;
    struct iovec here = {&byte, 1};
    pid_t roots = clone_running(idle, 0);
    IN_CHILD (user) {
        become(USER);
        pid_t closed = clone_running(idle, 0);
        OK(prctl(PR_SET_DUMPABLE, 1));
        pid_t open = clone_running(idle, 0);
        FAILS(process_vm_readv(roots, &here, 1, &here, 1, 0), EPERM);
        FAILS(process_vm_readv(closed, &here, 1, &here, 1, 0), EPERM);
        EQ(process_vm_readv(open, &here, 1, &here, 1, 0), 1);
    }
    EXITS(user, 0);
}
