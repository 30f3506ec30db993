// Names: directories, links, renaming and mounts.
#include "support.h"
#include <dirent.h>
#include <limits.h>
#include <linux/magic.h>
#include <sys/mount.h>
#include <sys/vfs.h>

TEST(mkdir_and_rmdir_keep_link_counts_and_refuse_misuse) {
    OK(mkdir("a", 0755));
    OK(mkdir("a/b/", 0755));
    EQ(stat_of("a").st_nlink, 3);
    make_file("file", "");
    FAILS(mkdir("a", 0755), EEXIST);
    FAILS(mkdir("x/y", 0755), ENOENT);
    FAILS(rmdir("a"), ENOTEMPTY);
    FAILS(rmdir("a/b/."), EINVAL);
    FAILS(rmdir("file"), ENOTDIR);
    FAILS(unlink("a"), EISDIR);
    OK(rmdir("a/b"));
    EQ(stat_of("a").st_nlink, 2);
}

TEST(listing_gives_each_entry_once_while_they_are_removed) {
    char name[16], seen[200] = {0};
    for (int i = 0; i < 200; i++) {
        sprintf(name, "%d", i);
        OK(close(OK(creat(name, 0644))));
    }
    int fd = OK(open(".", O_RDONLY)), dots = 0;
    _Alignas(8) char buffer[512];
    FAILS(getdents64(fd, buffer, 8), EINVAL);
    for (ssize_t length; (length = OK(getdents64(fd, buffer, sizeof buffer)));)
        for (ssize_t at = 0; at < length;) {
            struct dirent64 *entry = (struct dirent64 *)(buffer + at);
            at += entry->d_reclen;
            if (entry->d_type == DT_DIR) {
                dots++;
                continue;
            }
            EQ(entry->d_ino, stat_of(entry->d_name).st_ino);
            seen[atoi(entry->d_name)]++;
            OK(unlink(entry->d_name));
        }
    EQ(dots, 2);
    for (int i = 0; i < 200; i++)
        EQ(seen[i], 1);
}

TEST(malformed_paths_are_refused) {
    static char path[PATH_MAX + 1];
    make_file("file", "");
    FAILS(open("", O_RDONLY), ENOENT);
    FAILS(open("file/", O_RDONLY), ENOTDIR);
    FAILS(open("file/..", O_RDONLY), ENOTDIR);
    OK(creat(memset(path, 'n', NAME_MAX), 0644));
    FAILS(creat(memset(path, 'n', NAME_MAX + 1), 0644), ENAMETOOLONG);
    FAILS(open(memset(path, '/', PATH_MAX), O_RDONLY), ENAMETOOLONG);
    EQ(stat_of("/../..//.").st_ino, stat_of("/").st_ino);
}

TEST(hard_links_name_one_file) {
    make_file("a", "text");
    OK(link("a", "b"));
    EQ(stat_of("a").st_nlink, 2);
    EQ(stat_of("a").st_ino, stat_of("b").st_ino);
    FAILS(link("a", "b"), EEXIST);
    FAILS(link(".", "c"), EPERM);
    OK(unlink("a"));
    STREQ(contents("b"), "text");
}

TEST(symbolic_links_resolve_from_their_own_directory) {
    char target[8] = "";
    OK(mkdir("a", 0755));
    OK(symlink("../file", "a/link"));
    EQ(stat_of("a/link").st_size, 7);
    FAILS(open("a/link", O_RDONLY), ENOENT);
    make_file("a/link", "text");
    STREQ(contents("file"), "text");
    EQ(readlink("a/link", target, 4), 4);
    STREQ(target, "../f");
    FAILS(readlink("file", target, 4), EINVAL);
    FAILS(open("a/link", O_RDONLY | O_NOFOLLOW), ELOOP);
    OK(symlink("loop", "loop"));
    FAILS(open("loop", O_RDONLY), ELOOP);
}

TEST(rename_replaces_exchanges_or_refuses) {
    make_file("a", "first");
    int replaced = make_file("b", "second");
    FAILS(renameat2(AT_FDCWD, "a", AT_FDCWD, "b", RENAME_NOREPLACE), EEXIST);
    OK(rename("a", "b"));
    FAILS(access("a", F_OK), ENOENT);
    STREQ(take(replaced), "second");
    make_file("c", "third");
    OK(renameat2(AT_FDCWD, "b", AT_FDCWD, "c", RENAME_EXCHANGE));
    STREQ(contents("b"), "third");
    STREQ(contents("c"), "first");
}

TEST(rename_keeps_the_tree_a_tree) {
    OK(mkdir("a", 0755) | mkdir("a/b", 0755) | mkdir("c", 0755));
    make_file("file", "");
    FAILS(rename("a", "a/b/d"), EINVAL);
    FAILS(rename("c", "a"), ENOTEMPTY);
    FAILS(rename("file", "c"), EISDIR);
    FAILS(rename("c", "file"), ENOTDIR);
    OK(rename("a/b", "c/b"));
    EQ(stat_of("c/b/..").st_ino, stat_of("c").st_ino);
}

TEST(working_directory_follows_renames_and_removal) {
    char path[PATH_MAX];
    OK(mkdir("old", 0755));
    int parent = OK(open(".", O_RDONLY));
    OK(chdir("old"));
    OK(renameat(parent, "old", parent, "new"));
    STREQ(strrchr(getcwd(path, sizeof path), '/'), "/new");
    FAILS(syscall(SYS_getcwd, path, 2), ERANGE);
    OK(unlinkat(parent, "new", AT_REMOVEDIR));
    FAILS(syscall(SYS_getcwd, path, sizeof path), ENOENT);
    FAILS(creat("file", 0644), ENOENT);
    OK(fchdir(parent));
}

TEST(relative_paths_start_at_the_given_descriptor) {
    OK(mkdir("a", 0755));
    int file = make_file("a/file", "text");
    STREQ(take(OK(openat(OK(open("a", O_PATH)), "file", O_RDONLY))), "text");
    FAILS(openat(file, "x", O_RDONLY), ENOTDIR);
    FAILS(openat(99, "x", O_RDONLY), EBADF);
    OK(openat(99, "/", O_RDONLY));
}

TEST(chroot_confines_dot_dot_and_absolute_links) {
    make_file("file", "inside");
    OK(symlink("/file", "link"));
    OK(chroot("."));
    STREQ(contents("/../../file"), "inside");
    STREQ(contents("link"), "inside");
}

GUEST_TEST(mount_covers_a_directory_until_unmounted) {
    struct statfs status;
    OK(mkdir("point", 0755));
    OK(close(make_file("point/under", "")));
    OK(mount("none", "point", "tmpfs", 0, NULL));
    OK(statfs("point", &status));
    EQ(status.f_type, TMPFS_MAGIC);
    FAILS(access("point/under", F_OK), ENOENT);
    EQ(stat_of("point/..").st_ino, stat_of(".").st_ino);
    int fd = make_file("point/over", "");
    FAILS(rename("point/over", "out"), EXDEV);
    FAILS(umount("point"), EBUSY);
    OK(close(fd));
    OK(umount("point"));
    OK(access("point/under", F_OK));
}
