// fork, copy-on-write, vfork and clone.
#include "support.h"
#include <spawn.h>

TEST(child_has_its_own_id_and_knows_its_parent) {
    pid_t parent = getpid();
    IN_CHILD (child) {
        CHECK(getpid() != parent);
        EQ(getppid(), parent);
        EQ(gettid(), getpid());
    }
    EXITS(child, 0);
}

TEST(writes_after_fork_are_private_to_each_side) {
    static volatile char data = 1;
    volatile char stack = 1, *mapped = map_anonymous(1, MAP_PRIVATE);
    *mapped = 1;
    struct pipe written = make_pipe();
    IN_CHILD (child) {
        await(written);
        EQ(data + stack + *mapped, 3);
        data = stack = *mapped = 3;
    }
    data = stack = *mapped = 2;
    post(written);
    EXITS(child, 0);
    EQ(data + stack + *mapped, 6);
}

static void descend(char *pages, int generation) {
    for (int page = 0; page < 8; page++)
        EQ(pages[page * PAGE], page < generation ? page + 1 : 100);
    if (generation == 8)
        return;
    pages[generation * PAGE] = generation + 1;
    IN_CHILD (child) {
        descend(pages, generation + 1);
    }
    EXITS(child, 0);
    for (int page = generation + 1; page < 8; page++)
        EQ(pages[page * PAGE], 100);
}

TEST(copy_on_write_holds_through_eight_generations) {
    descend(memset(map_anonymous(8, MAP_PRIVATE), 100, 8 * PAGE), 0);
}

TEST(read_into_a_copy_on_write_page_leaves_the_other_side_alone) {
    char *page = strcpy(map_anonymous(1, MAP_PRIVATE), "old");
    int fd = make_file("file", "new");
    IN_CHILD (child) {
        EQ(read(fd, page, 3), 3);
        STREQ(page, "new");
    }
    EXITS(child, 0);
    STREQ(page, "old");
}

TEST(mprotect_does_not_make_a_copy_on_write_page_shared) {
    char *page = strcpy(map_anonymous(1, MAP_PRIVATE), "old");
    OK(mprotect(page, PAGE, PROT_READ));
    IN_CHILD (child) {
        OK(mprotect(page, PAGE, READ_WRITE));
        strcpy(page, "new");
    }
    EXITS(child, 0);
    STREQ(page, "old");
}

TEST(shared_memory_stays_shared_even_if_untouched_before) {
    char *pages = map_anonymous(2, MAP_SHARED);
    pages[0] = 1;
    IN_CHILD (child) {
        pages[0] = pages[PAGE] = 7;
    }
    EXITS(child, 0);
    EQ(pages[0] + pages[PAGE], 14);
}

TEST(descriptors_share_offsets_but_close_apart) {
    int fd = make_file("file", "abcdef");
    IN_CHILD (child) {
        OK(lseek(fd, 4, SEEK_SET));
        OK(close(fd));
    }
    EXITS(child, 0);
    STREQ(take(fd), "ef");
}

TEST(working_directory_and_umask_are_copied) {
    OK(mkdir("inner", 0755));
    umask(027);
    IN_CHILD (child) {
        EQ(umask(0), 027);
        OK(chdir("inner"));
    }
    EXITS(child, 0);
    EQ(umask(0), 027);
    OK(access("inner", F_OK));
}

TEST(child_keeps_the_mask_but_no_pending_signal_or_alarm) {
    block(SIGUSR1);
    OK(raise(SIGUSR1));
    alarm(100);
    IN_CHILD (child) {
        sigset_t set;
        OK(sigprocmask(SIG_BLOCK, NULL, &set));
        CHECK(sigismember(&set, SIGUSR1));
        OK(sigpending(&set));
        CHECK(!sigismember(&set, SIGUSR1));
        EQ(alarm(0), 0);
    }
    EXITS(child, 0);
}

TEST(forty_children_live_at_once) {
    pid_t children[40];
    struct pipe go = make_pipe();
    for (size_t i = 0; i < COUNT(children); i++) {
        IN_CHILD (child) {
            await(go);
            _exit(i);
        }
        children[i] = child;
    }
    for (size_t i = 0; i < COUNT(children); i++)
        post(go);
    for (size_t i = 0; i < COUNT(children); i++)
        EXITS(children[i], i);
}

TEST(vfork_shares_memory_and_holds_the_parent) {
    static volatile int written;
    pid_t child = vfork();
    if (child == 0) {
        written = 1;
        _exit(3);
    }
    EQ(written, 1);
    EXITS(child, 3);
}

PROGRAM(await_standard_input) {
    await((struct pipe){0, -1});
}

TEST(vfork_releases_the_parent_at_exec) {
    struct pipe go = make_pipe();
    OK(dup2(go.read, 0));
    pid_t child = vfork();
    if (child == 0)
        exec_program("await_standard_input");
    post(go);
    EXITS(child, 0);
}

TEST(posix_spawn_runs_a_program_or_says_why_not) {
    pid_t child;
    char *argv[] = {self, "--program", "exit_42", NULL};
    EQ(posix_spawn(&child, self, NULL, NULL, argv, environ), 0);
    EXITS(child, 42);
    EQ(posix_spawn(&child, "missing", NULL, NULL, argv, environ), ENOENT);
}

static int close_and_change_umask(void *fd) {
    umask(077);
    return close(*(int *)fd);
}

TEST(clone_can_share_descriptors_and_umask) {
    int fd = make_file("file", "");
    char *stack = map_anonymous(16, MAP_PRIVATE) + 16 * PAGE;
    EXITS(OK(clone(close_and_change_umask, stack, CLONE_FILES | CLONE_FS | SIGCHLD, &fd)), 0);
    FAILS(close(fd), EBADF);
    EQ(umask(0), 077);
}

TEST(clone_refuses_contradictory_flags) {
    FAILS(syscall(SYS_clone, CLONE_THREAD | CLONE_VM, 0, 0, 0, 0), EINVAL);
    FAILS(syscall(SYS_clone, CLONE_SIGHAND | SIGCHLD, 0, 0, 0, 0), EINVAL);
}
