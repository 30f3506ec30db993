// Binding, moving and changing mounts, and how that propagates.
#include "support.h"
#include <sys/mount.h>

#define EXISTS(path) OK(access(path, F_OK))
#define MISSING(path) FAILS(access(path, F_OK), ENOENT)

static void new_volume(const char *path) {
    OK(mkdir(path, 0755));
    OK(mount("none", path, "tmpfs", 0, NULL));
}

static void bind(const char *source, const char *path, int flags) {
    OK(mkdir(path, 0755));
    OK(mount(source, path, NULL, MS_BIND | flags, NULL));
}

static int change(const char *path, int flags) {
    return mount(NULL, path, NULL, flags, NULL);
}

// Runs a case in a volume of its own, which takes every mount along when it goes.
#define MOUNT_TEST(name)                                                                           \
    static void name##_inside(void);                                                               \
    GUEST_TEST(name) {                                                                             \
        new_volume("top");                                                                         \
        IN_CHILD (child) {                                                                         \
            OK(chdir("top"));                                                                      \
            name##_inside();                                                                       \
        }                                                                                          \
        EXITS(child, 0);                                                                           \
        OK(umount2("top", MNT_DETACH));                                                            \
    }                                                                                              \
    static void name##_inside(void)

MOUNT_TEST(a_bind_shows_a_directory_or_a_file_elsewhere) {
    OK(mkdir("tree", 0755));
    OK(mkdir("tree/inner", 0755));
    new_volume("tree/sub");
    make_file("tree/sub/file", "deep");
    bind("tree", "flat", 0);
    bind("tree", "deep", MS_REC);
    MISSING("flat/sub/file");
    STREQ(contents("deep/sub/file"), "deep");
    FAILS(rename("tree/inner", "flat/other"), EXDEV);
    FAILS(umount("deep"), EBUSY);
    int inner = OK(open("flat/inner", O_PATH));
    OK(rename("tree/inner", "outside"));
    FAILS(openat(inner, "..", O_PATH), ENOENT);

    make_file("covered", "under");
    FAILS(mount("tree", "covered", NULL, MS_BIND, NULL), ENOTDIR);
    OK(mount("tree/sub/file", "covered", NULL, MS_BIND, NULL));
    STREQ(take(OK(open("covered", O_RDWR | O_CREAT, 0))), "deep");
    FAILS(unlink("covered"), EBUSY);
    OK(umount2("covered", MNT_DETACH));
    STREQ(contents("covered"), "under");
}

MOUNT_TEST(a_remount_changes_one_mount_or_its_whole_volume) {
    new_volume("a");
    bind("a", "b", 0);
    int fd = make_file("a/file", "");
    OK(symlink("file", "a/link"));
    OK(change("b", MS_REMOUNT | MS_BIND | MS_RDONLY | MS_NOSYMFOLLOW));
    FAILS(mkdir("b/new", 0755), EROFS);
    FAILS(open("b/link", O_RDONLY), ELOOP);
    OK(mkdir("a/new", 0755));
    FAILS(change("a", MS_REMOUNT | MS_RDONLY), EBUSY);
    OK(close(fd));
    OK(change("a", MS_REMOUNT | MS_RDONLY));
    OK(change("b", MS_REMOUNT | MS_BIND));
    FAILS(rmdir("b/new"), EROFS);
    OK(change("a", MS_REMOUNT));
    OK(rmdir("b/new"));
}

MOUNT_TEST(a_move_takes_submounts_along) {
    new_volume("a");
    new_volume("a/sub");
    make_file("a/sub/file", "");
    OK(mkdir("b", 0755));
    FAILS(mount("a", "a/sub", NULL, MS_MOVE, NULL), ELOOP);
    FAILS(mount("b", "a", NULL, MS_MOVE, NULL), EINVAL);
    OK(mount("a", "b", NULL, MS_MOVE, NULL));
    EXISTS("b/sub/../../b/sub/file");
    OK(rmdir("a"));
}

MOUNT_TEST(mounts_reach_peers_and_slaves_but_not_masters) {
    new_volume("a");
    FAILS(change("a", MS_SHARED | MS_SLAVE), EINVAL);
    OK(change("a", MS_SHARED));
    bind("a", "peer", 0);
    bind("a", "slave", 0);
    bind("a", "private", 0);
    OK(change("slave", MS_SLAVE));
    OK(change("private", MS_UNBINDABLE));
    FAILS(mount("private", "peer", NULL, MS_BIND, NULL), EINVAL);
    new_volume("peer/x");
    OK(mkdir("peer/x/mark", 0755));
    EXISTS("a/x/mark");
    EXISTS("slave/x/mark");
    MISSING("private/x/mark");
    new_volume("slave/y");
    OK(mkdir("slave/y/mark", 0755));
    MISSING("a/y/mark");
    OK(umount("a/x"));
    MISSING("peer/x/mark");
    MISSING("slave/x/mark");
}

MOUNT_TEST(pivot_root_swaps_the_root_for_a_mount_below) {
    char path[16];
    OK(chroot("."));
    new_volume("new");
    OK(mkdir("new/old", 0755));
    make_file("mark", "");
    FAILS(syscall(SYS_pivot_root, "/", "new/old"), EBUSY);
    FAILS(syscall(SYS_pivot_root, "new/old", "new/old"), EINVAL);
    FAILS(syscall(SYS_pivot_root, "new", unmapped_page()), EFAULT);
    OK(syscall(SYS_pivot_root, "new", "new/old"));
    STREQ(getcwd(path, sizeof path), "/");
    EXISTS("/old/mark");
    OK(umount("/old"));
    MISSING("/old/mark");
}
