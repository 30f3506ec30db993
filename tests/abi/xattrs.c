// Extended attributes, inode flags, and what statx adds.
#include "support.h"
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/xattr.h>

static char buffer[64];

GUEST_TEST(attributes_are_set_read_listed_and_removed) {
    int fd = make_file("file", "");
    OK(setxattr("file", "user.a", "one", 3, XATTR_CREATE));
    FAILS(fsetxattr(fd, "user.a", "two", 3, XATTR_CREATE), EEXIST);
    FAILS(lsetxattr("file", "user.b", "two", 3, XATTR_REPLACE), ENODATA);
    OK(fsetxattr(fd, "user.a", "three", 5, XATTR_REPLACE));
    EQ(getxattr("file", "user.a", NULL, 0), 5);
    FAILS(lgetxattr("file", "user.a", buffer, 4), ERANGE);
    EQ(fgetxattr(fd, "user.a", buffer, sizeof buffer), 5);
    STREQ(buffer, "three");
    EQ(flistxattr(fd, NULL, 0), sizeof "user.a");
    FAILS(llistxattr("file", buffer, 1), ERANGE);
    EQ(listxattr("file", buffer, sizeof buffer), sizeof "user.a");
    STREQ(buffer, "user.a");
    OK(fremovexattr(fd, "user.a"));
    FAILS(removexattr("file", "user.a"), ENODATA);
    FAILS(getxattr("file", "user.a", NULL, 0), ENODATA);
}

GUEST_TEST(bad_names_sizes_and_pointers_are_refused) {
    int fd = make_file("file", "");
    char *bad = unmapped_page();
    FAILS(fsetxattr(fd, "other.a", "", 0, 0), EOPNOTSUPP);
    FAILS(fsetxattr(fd, "user.", "", 0, 0), EINVAL);
    FAILS(fsetxattr(fd, "", "", 0, 0), ERANGE);
    FAILS(fsetxattr(fd, "user.a", "", 0, 4), EINVAL);
    FAILS(fsetxattr(fd, "user.a", map_anonymous(17, MAP_PRIVATE), 65537, 0), E2BIG);
    OK(fsetxattr(fd, "user.a", "x", 1, 0));
    FAILS(fsetxattr(fd, "user.a", bad, 1, 0), EFAULT);
    FAILS(fsetxattr(fd, bad, "", 0, 0), EFAULT);
    FAILS(getxattr(bad, "user.a", NULL, 0), EFAULT);
    FAILS(fgetxattr(fd, "user.a", bad, 1), EFAULT);
    FAILS(flistxattr(fd, bad, 64), EFAULT);
    FAILS(fremovexattr(fd, bad), EFAULT);
}

GUEST_TEST(each_namespace_has_its_own_rule) {
    int fd = make_file("file", "");
    OK(fchmod(fd, 0644));
    OK(symlink("file", "link"));
    FAILS(lsetxattr("link", "user.a", "", 0, 0), EPERM);
    OK(lsetxattr("link", "trusted.a", "", 0, 0));
    FAILS(getxattr("link", "trusted.a", NULL, 0), ENODATA);
    OK(lremovexattr("link", "trusted.a"));
    OK(setxattr("link", "trusted.a", "", 0, 0));
    OK(fsetxattr(fd, "security.a", "x", 1, 0));
    become(USER);
    FAILS(fsetxattr(fd, "user.a", "", 0, 0), EACCES);
    FAILS(fgetxattr(fd, "trusted.a", NULL, 0), ENODATA);
    FAILS(fremovexattr(fd, "security.a"), EPERM);
    EQ(fgetxattr(fd, "security.a", NULL, 0), 1);
    EQ(flistxattr(fd, NULL, 0), sizeof "security.a");
}

static int set_flags(int fd, int flags) {
    return ioctl(fd, FS_IOC_SETFLAGS, &flags);
}

GUEST_TEST(inode_flags_protect_a_file_from_root) {
    int fd = make_file("file", ""), flags;
    struct statx status;
    FAILS(set_flags(fd, FS_CASEFOLD_FL), EOPNOTSUPP);
    OK(set_flags(fd, FS_IMMUTABLE_FL));
    OK(ioctl(fd, FS_IOC_GETFLAGS, &flags));
    EQ(flags & ~FS_EXTENT_FL, FS_IMMUTABLE_FL);
    OK(statx(fd, "", AT_EMPTY_PATH, 0, &status));
    EQ(status.stx_attributes & status.stx_attributes_mask, STATX_ATTR_IMMUTABLE);
    FAILS(open("file", O_WRONLY | O_APPEND), EPERM);
    FAILS(unlink("file"), EPERM);
    FAILS(link("file", "other"), EPERM);
    FAILS(chmod("file", 0), EPERM);
    OK(set_flags(fd, FS_APPEND_FL));
    FAILS(open("file", O_WRONLY), EPERM);
    FAILS(fcntl(OK(open("file", O_WRONLY | O_APPEND)), F_SETFL, 0), EPERM);
    FAILS(ftruncate(fd, 0), EPERM);
    FAILS(rename("file", "other"), EPERM);
    OK(set_flags(fd, 0));
    OK(unlink("file"));
}

GUEST_TEST(statx_gives_the_birth_time_and_marks_mount_roots) {
    struct statx before, after;
    int fd = make_file("file", "");
    OK(statx(AT_FDCWD, "file", 0, STATX_BTIME, &before));
    OK(futimens(fd, (struct timespec[2]){{1, 0}, {1, 0}}));
    OK(statx(AT_FDCWD, "file", 0, STATX_BTIME, &after));
    CHECK(after.stx_mask & STATX_BTIME && after.stx_btime.tv_sec > 1);
    CHECK(!memcmp(&before.stx_btime, &after.stx_btime, sizeof after.stx_btime));
    OK(statx(AT_FDCWD, "/proc", 0, STATX_BTIME, &after));
    CHECK(!(after.stx_mask & STATX_BTIME) && after.stx_attributes & STATX_ATTR_MOUNT_ROOT);
}
