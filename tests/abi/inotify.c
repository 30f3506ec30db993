// inotify.
#include "support.h"
#include <poll.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/mount.h>

static int queue;
static uint32_t cookie;

static int watch(const char *path, uint32_t mask) {
    if (!queue)
        queue = OK(inotify_init1(IN_NONBLOCK));
    return OK(inotify_add_watch(queue, path, mask));
}

// Reads the next event, which must be this one.
#define NEXT(number, events, file)                                                                 \
    ({                                                                                             \
        _Alignas(int) char bytes[32] = "";                                                         \
        struct inotify_event *event = (void *)bytes;                                               \
        OK(read(queue, bytes, *file ? 32 : 16));                                                   \
        EQ(event->mask, events);                                                                   \
        EQ(event->wd, number);                                                                     \
        STREQ(event->name, file);                                                                  \
        cookie = event->cookie;                                                                    \
    })
#define NO_MORE() EQ(poll(&(struct pollfd){queue, POLLIN, 0}, 1, 0), 0)

TEST(a_directory_hears_of_its_files) {
    int old = make_file("old", ""), here = watch(".", IN_ALL_EVENTS);
    put(old, "merged ");
    put(old, "into one");
    NEXT(here, IN_MODIFY, "old");
    int fd = OK(open("new", O_RDWR | O_CREAT, 0644));
    NEXT(here, IN_CREATE, "new");
    NEXT(here, IN_OPEN, "new");
    OK(ftruncate(fd, 1));
    take(fd);
    OK(fchmod(fd, 0600));
    OK(close(fd));
    OK(unlink("new"));
    OK(mkdir("inner", 0755));
    make_file("inner/unseen", "text");
    NEXT(here, IN_MODIFY, "new");
    NEXT(here, IN_ACCESS, "new");
    NEXT(here, IN_ATTRIB, "new");
    NEXT(here, IN_CLOSE_WRITE, "new");
    NEXT(here, IN_DELETE, "new");
    NEXT(here, IN_CREATE | IN_ISDIR, "inner");
    NO_MORE();
}

TEST(a_rename_is_a_pair_with_one_cookie) {
    OK(mkdir("inner", 0755));
    int fd = make_file("a", "");
    OK(close(make_file("inner/b", "")));
    int here = watch(".", IN_ALL_EVENTS), inner = watch("inner", IN_ALL_EVENTS);
    int moved = watch("a", IN_MOVE_SELF), replaced = watch("inner/b", IN_ALL_EVENTS);
    OK(rename("a", "inner/b"));
    uint32_t first = NEXT(here, IN_MOVED_FROM, "a");
    CHECK(first && NEXT(inner, IN_MOVED_TO, "b") == first);
    NEXT(replaced, IN_ATTRIB, "");
    NEXT(moved, IN_MOVE_SELF, "");
    NEXT(replaced, IN_DELETE_SELF, "");
    NEXT(replaced, IN_IGNORED, "");
    put(fd, "x");
    NEXT(inner, IN_MODIFY, "b");
    NO_MORE();
}

TEST(a_removed_file_is_watched_until_it_is_closed) {
    int fd = make_file("file", ""), file = watch("file", IN_ALL_EVENTS);
    watch(".", IN_MODIFY | IN_EXCL_UNLINK);
    OK(unlink("file"));
    put(fd, "x");
    OK(close(fd));
    NEXT(file, IN_ATTRIB, "");
    NEXT(file, IN_MODIFY, "");
    NEXT(file, IN_CLOSE_WRITE, "");
    NEXT(file, IN_DELETE_SELF, "");
    NEXT(file, IN_IGNORED, "");
    NO_MORE();
}

TEST(watches_are_changed_removed_and_refused) {
    int fd = make_file("file", ""), file = watch("file", IN_MODIFY), waiting;
    EQ(watch("file", IN_ATTRIB | IN_MASK_ADD), file);
    FAILS(inotify_add_watch(queue, "file", IN_OPEN | IN_MASK_CREATE), EEXIST);
    FAILS(inotify_add_watch(queue, "file", IN_OPEN | IN_ONLYDIR), ENOTDIR);
    FAILS(inotify_add_watch(queue, "file", 0), EINVAL);
    FAILS(inotify_add_watch(fd, "file", IN_OPEN), EINVAL);
    FAILS(inotify_add_watch(queue, unmapped_page(), IN_OPEN), EFAULT);
    put(fd, "x");
    OK(inotify_rm_watch(queue, file));
    FAILS(inotify_rm_watch(queue, file), EINVAL);
    OK(ioctl(queue, FIONREAD, &waiting));
    EQ(waiting, 32);
    FAILS(read(queue, &waiting, sizeof waiting), EINVAL);
    NEXT(file, IN_MODIFY, "");
    NEXT(file, IN_IGNORED, "");
    EQ(watch("file", IN_MODIFY | IN_ONESHOT), file + 1);
    put(fd, "x");
    NEXT(file + 1, IN_MODIFY, "");
    FAILS(read(queue, unmapped_page(), 16), EFAULT);
    put(fd, "x");
    NO_MORE();
#ifdef SYS_inotify_init
    EQ(fcntl(OK(syscall(SYS_inotify_init)), F_GETFL), O_RDONLY);
#endif
}

GUEST_TEST(unmounting_ends_a_watch) {
    OK(mkdir("point", 0755));
    OK(mount("none", "point", "tmpfs", 0, NULL));
    int top = watch("point", IN_CREATE);
    OK(umount("point"));
    NEXT(top, IN_UNMOUNT | IN_ISDIR, "");
    NEXT(top, IN_IGNORED, "");
}
