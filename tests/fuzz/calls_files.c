// The calls on descriptors, files, names, mounts and terminals.
#include "shapes.h"
#include <linux/falloc.h>
#include <linux/fs.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#define FILE_FD POOLED(FILES)
#define PIPE POOLED(PIPES)
#define TERMINAL POOLED(TERMINALS)
#define OPENING                                                                                    \
    SUM(ONE_OF(O_RDONLY, O_RDONLY, O_WRONLY, O_RDWR, O_RDWR | O_CREAT), EXACT(O_NONBLOCK),         \
        OPTIONAL(BITS(O_CREAT, O_EXCL, O_TRUNC, O_APPEND, O_DIRECTORY, O_NOFOLLOW, O_CLOEXEC,      \
                      O_PATH, O_TMPFILE, O_SYNC, O_DIRECT, O_NOATIME, O_NOCTTY, O_ASYNC)))
#define AT BITS(AT_SYMLINK_NOFOLLOW, AT_EMPTY_PATH)
#define OFFSET EITHER(SIZE, SIZE, SIZE, SIZE, SIZE, WILD)
#define POSITION EITHER(NOTHING, RECORD(OFFSET))
#define SPLICING SUM(EXACT(SPLICE_F_NONBLOCK), BITS(SPLICE_F_MOVE, SPLICE_F_MORE, SPLICE_F_GIFT))
#define LOCK                                                                                       \
    RECORD(I16(UP_TO(2)), I16(UP_TO(2)), PAD(4), OFFSET, EITHER(OFFSET, ONE_OF(0, -1)), I32(ZERO), \
           PAD(4))
#define TIME EITHER(UP_TO(1L << 33), WILD), ONE_OF(0, 999999, UTIME_NOW, UTIME_OMIT)
#define TIMES OPTIONAL(RECORD(TIME, TIME))
#define ATTRIBUTE STRING("user.a", "user.a", "user.b", "trusted.a", "security.a", "system.a", "user.")
#define NODE SUM(EXACT(S_IFREG, S_IFIFO, S_IFSOCK, S_IFCHR, S_IFBLK, S_IFDIR, 0), EXACT(0666))
// Harmless devices, and ones that nothing serves.
#define DEVICE EXACT(0x103, 0x105, 0x502, 0x8800, 0, 0x7777, -1)
#define READING BITS(1, 2, 4, 8, 16, 32)
#define SETTINGS                                                                                   \
    RECORD(I32(UP_TO(077777)), I32(UP_TO(0177777)), I32(UP_TO(07777)), I32(UP_TO(0177777)),        \
           I8(ZERO), EITHER(EXACT(0x000100047f15031c), WILD), EITHER(EXACT(0x1617120f001a1311), WILD), \
           PAD(19))

const struct row file_rows[] = {
    RETURNS(FILES, openat, 60, FOLDER, PATH, OPENING, MODE),
    RETURNS(FOLDERS, openat, 10, FOLDER, PATH, EXACT(O_DIRECTORY, O_DIRECTORY | O_PATH)),
    RETURNS(TERMINALS, openat, 3, FOLDER, STRING("/dev/ptmx", "/dev/tty", "/dev/pts/0"), OPENING),
    RETURNS(FILES, openat2, 10, FOLDER, PATH, RECORD(OPENING, ZERO, BITS(1, 2, 4, 8, 16, 32)), LAST_LENGTH),
    RETURNS(FILES, memfd_create, 6, STRING("a", ""), BITS(1, 2, 2, 8, 16)),
    RETURNS(OTHER_FILES, dup, 6, FD),
    RETURNS(OTHER_FILES, dup3, 4, FD, UP_TO(200), BITS(O_CLOEXEC)),
    STORES(PIPES, pipe2, 6, OUTPUT, SUM(EXACT(O_NONBLOCK), BITS(O_CLOEXEC, O_DIRECT))),
    CALL(close, 10, EITHER(FD, UP_TO(100))),
    CALL(close_range, 1, UP_TO(100), UP_TO(40), BITS(2, 4)),
    CALL(flock, 10, FD, SUM(ONE_OF(LOCK_SH, LOCK_EX, LOCK_UN), EXACT(LOCK_NB, LOCK_NB, LOCK_NB, 0))),

    RETURNS(OTHER_FILES, fcntl, 3, FD, EXACT(F_DUPFD, F_DUPFD_CLOEXEC), UP_TO(100)),
    CALL(fcntl, 10, FD, EXACT(F_GETFD, F_SETFD, F_GETFL, F_GETOWN, F_GETSIG, F_GETLEASE, F_GET_SEALS, 99), UP_TO(1)),
    CALL(fcntl, 10, FD, EXACT(F_SETFL), SUM(EXACT(O_NONBLOCK), BITS(O_APPEND, O_ASYNC, O_DIRECT))),
    CALL(fcntl, 25, FILE_FD, EXACT(F_GETLK, F_SETLK, F_SETLK, F_OFD_GETLK, F_OFD_SETLK, F_OFD_SETLK), LOCK),
    CALL(fcntl, 3, FILE_FD, EXACT(F_SETLKW, F_OFD_SETLKW), LOCK),
    CALL(fcntl, 4, FD, EXACT(F_SETOWN), PID),
    CALL(fcntl, 4, FD, EXACT(F_SETOWN_EX, F_GETOWN_EX), RECORD(I32(UP_TO(2)), I32(PID))),
    CALL(fcntl, 3, FD, EXACT(F_SETSIG), SIGNAL),
    CALL(fcntl, 4, FILE_FD, EXACT(F_SETLEASE), UP_TO(2)),
    CALL(fcntl, 4, POOLED(FOLDERS), EXACT(F_NOTIFY), BITS(1, 2, 4, 8, 16, 32, DN_MULTISHOT)),
    CALL(fcntl, 6, PIPE, EXACT(F_SETPIPE_SZ, F_GETPIPE_SZ), SIZE),
    CALL(fcntl, 4, FILE_FD, EXACT(F_ADD_SEALS), BITS(1, 2, 4, 8, 16, 32)),

    CALL(ioctl, 10, FD, EXACT(FIONREAD, FIOCLEX, FIONCLEX, FIOASYNC, FIOQSIZE, FIGETBSZ, FS_IOC_GETFLAGS, FS_IOC_GETVERSION, BLKGETSIZE64, 0x40085400, 0xc0ff7401, 0xffffffff), OUTPUT),
    CALL(ioctl, 1, FD, EXACT(FIONBIO), RECORD(I32(UP_TO(1)))),
    CALL(ioctl, 2, FILE_FD, EXACT(FS_IOC_SETFLAGS), RECORD(EITHER(ZERO, BITS(FS_APPEND_FL, FS_IMMUTABLE_FL, FS_NODUMP_FL, FS_NOATIME_FL)))),
    CALL(ioctl, 15, TERMINAL, EXACT(TCGETS, TCGETA, TIOCGWINSZ, TIOCSWINSZ, TIOCGPGRP, TIOCGSID, TIOCOUTQ, TIOCGPTN, TIOCSPTLCK, TIOCGPTLCK, TIOCPKT, TIOCGPKT, TIOCSTI, TIOCGETD, TIOCSETD, TIOCGEXCL, TIOCGDEV, TIOCGLCKTRMIOS, FIONREAD), OUTPUT),
    CALL(ioctl, 10, TERMINAL, EXACT(TCSETS, TCSETS, TCSETSW, TCSETSF, TCSETA, 0x402c542b), SETTINGS),
    CALL(ioctl, 10, TERMINAL, EXACT(TCFLSH, TCXONC, TCSBRK, TIOCSCTTY, TIOCSCTTY, TIOCNOTTY, TIOCEXCL, TIOCNXCL, TIOCSIG, TIOCVHANGUP), UP_TO(3)),
    CALL(ioctl, 3, TERMINAL, EXACT(TIOCSPGRP), RECORD(I32(PID))),
    RETURNS(TERMINALS, ioctl, 3, TERMINAL, EXACT(TIOCGPTPEER), OPENING),
    CALL(vhangup, 1),

    CALL(read, 50, FD, BYTES),
    CALL(write, 60, FD, BYTES),
    CALL(read, 10, TERMINAL, BYTES),
    CALL(write, 20, TERMINAL, BYTES),
    CALL(pread64, 15, FILE_FD, BYTES, OFFSET),
    CALL(pwrite64, 20, FILE_FD, BYTES, OFFSET),
    CALL(readv, 10, FD, VECTOR),
    CALL(writev, 10, FD, VECTOR),
    CALL(preadv, 6, FILE_FD, VECTOR, OFFSET),
    CALL(pwritev, 6, FILE_FD, VECTOR, OFFSET),
    CALL(preadv2, 6, FD, VECTOR, EITHER(OFFSET, EXACT(-1)), NOTHING, READING),
    CALL(pwritev2, 6, FD, VECTOR, EITHER(OFFSET, EXACT(-1)), NOTHING, READING),
    CALL(lseek, 20, EITHER(FILE_FD, POOLED(FOLDERS)), OFFSET, UP_TO(4)),
    CALL(getdents64, 15, POOLED(FOLDERS), BYTES),
    CALL(ftruncate, 15, FILE_FD, OFFSET),
    CALL(truncate, 6, PATH, OFFSET),
    CALL(fallocate, 15, FILE_FD, ONE_OF(0, 1, 3, 3, 8, 16, 17, 32), OFFSET, SIZE),
    CALL(fsync, 3, FD),
    CALL(fdatasync, 3, FD),
    CALL(sync, 1),
    CALL(syncfs, 1, FD),
    CALL(sync_file_range, 4, FILE_FD, OFFSET, OFFSET, UP_TO(7)),
    CALL(readahead, 4, FILE_FD, OFFSET, OFFSET),
    CALL(fadvise64, 6, FILE_FD, OFFSET, OFFSET, UP_TO(5)),
    CALL(sendfile, 10, FD, FILE_FD, POSITION, SIZE),
    CALL(splice, 10, PIPE, NOTHING, FD, POSITION, SIZE, SPLICING),
    CALL(splice, 10, FD, POSITION, PIPE, NOTHING, SIZE, SPLICING),
    CALL(tee, 10, PIPE, PIPE, SIZE, SPLICING),
    CALL(vmsplice, 10, PIPE, VECTOR, SPLICING),
    CALL(copy_file_range, 10, FILE_FD, POSITION, FILE_FD, POSITION, SIZE, ZERO),

    CALL(fstat, 10, FD, OUTPUT),
    CALL(newfstatat, 10, FOLDER, PATH, OUTPUT, AT),
    CALL(statx, 10, FOLDER, PATH, AT, UP_TO(0xfff), OUTPUT),
    CALL(statfs, 4, PATH, OUTPUT),
    CALL(fstatfs, 4, FD, OUTPUT),
    CALL(faccessat, 4, FOLDER, PATH, UP_TO(7)),
    CALL(faccessat2, 4, FOLDER, PATH, UP_TO(7), BITS(AT_EACCESS, AT_SYMLINK_NOFOLLOW, AT_EMPTY_PATH)),
    CALL(fchmod, 4, FD, MODE),
    CALL(fchmodat, 4, FOLDER, PATH, MODE),
    CALL(fchmodat2, 4, FOLDER, PATH, MODE, AT),
    CALL(fchown, 4, FD, ID, ID),
    CALL(fchownat, 4, FOLDER, PATH, ID, ID, AT),
    CALL(utimensat, 6, FOLDER, OPTIONAL(PATH), TIMES, AT),
    CALL(setxattr, 6, PATH, ATTRIBUTE, BYTES, UP_TO(2)),
    CALL(lsetxattr, 4, PATH, ATTRIBUTE, BYTES, UP_TO(2)),
    CALL(fsetxattr, 10, FILE_FD, ATTRIBUTE, BYTES, UP_TO(2)),
    CALL(getxattr, 4, PATH, ATTRIBUTE, BYTES),
    CALL(lgetxattr, 4, PATH, ATTRIBUTE, BYTES),
    CALL(fgetxattr, 4, FILE_FD, ATTRIBUTE, BYTES),
    CALL(listxattr, 4, PATH, BYTES),
    CALL(llistxattr, 4, PATH, BYTES),
    CALL(flistxattr, 4, FILE_FD, BYTES),
    CALL(removexattr, 4, PATH, ATTRIBUTE),
    CALL(lremovexattr, 4, PATH, ATTRIBUTE),
    CALL(fremovexattr, 4, FILE_FD, ATTRIBUTE),

    CALL(getcwd, 6, BYTES),
    CALL(chdir, 6, PATH),
    CALL(fchdir, 4, POOLED(FOLDERS)),
    CALL(chroot, 1, PATH),
    CALL(umask, 3, ONE_OF(0, 0, 022)),
    CALL(mkdirat, 20, FOLDER, PATH, MODE),
    CALL(mknodat, 6, FOLDER, PATH, NODE, DEVICE),
    CALL(unlinkat, 20, FOLDER, PATH, ONE_OF(0, AT_REMOVEDIR)),
    CALL(symlinkat, 6, PATH, FOLDER, PATH),
    CALL(readlinkat, 10, FOLDER, PATH, BYTES),
    CALL(linkat, 10, EITHER(FOLDER, FILE_FD), PATH, FOLDER, PATH, BITS(AT_SYMLINK_FOLLOW, AT_EMPTY_PATH)),
    CALL(renameat, 10, FOLDER, PATH, FOLDER, PATH),
    CALL(renameat2, 10, FOLDER, PATH, FOLDER, PATH, ONE_OF(0, 1, 2, 2, 4)),
    CALL(mount, 2, PATH, PATH, STRING("tmpfs", "tmpfs", "tmpfs", "proc", "devpts", "ext4", "none"), BITS(MS_RDONLY, MS_NOEXEC, MS_NOSUID, MS_NOATIME, MS_REMOUNT),
         STRING("size=1m", "size=8k,nr_inodes=4", "size=1%,mode=1777,uid=1", "size=16e", "size=,", "nr_blocks=9", "gid=5")),
    CALL(mount, 4, PATH, PATH, NOTHING, ONE_OF(MS_BIND, MS_BIND | MS_REC, MS_MOVE, MS_SHARED, MS_SHARED | MS_REC, MS_SLAVE, MS_PRIVATE, MS_UNBINDABLE, MS_REMOUNT | MS_BIND)),
    CALL(umount2, 6, PATH, BITS(1, 2, 2, 8)),
    CALL(pivot_root, 2, PATH, PATH),

#ifdef __x86_64__
    RETURNS(FILES, open, 6, PATH, OPENING, MODE),
    RETURNS(FILES, creat, 2, PATH, MODE),
    RETURNS(OTHER_FILES, dup2, 2, FD, UP_TO(200)),
    STORES(PIPES, pipe, 1, OUTPUT),
    CALL(getdents, 4, POOLED(FOLDERS), BYTES),
    CALL(stat, 2, PATH, OUTPUT),
    CALL(lstat, 2, PATH, OUTPUT),
    CALL(access, 2, PATH, UP_TO(7)),
    CALL(mkdir, 2, PATH, MODE),
    CALL(mknod, 2, PATH, NODE, DEVICE),
    CALL(rmdir, 2, PATH),
    CALL(unlink, 2, PATH),
    CALL(rename, 2, PATH, PATH),
    CALL(link, 2, PATH, PATH),
    CALL(symlink, 2, PATH, PATH),
    CALL(readlink, 2, PATH, BYTES),
    CALL(chmod, 2, PATH, MODE),
    CALL(chown, 2, PATH, ID, ID),
    CALL(lchown, 2, PATH, ID, ID),
    CALL(utime, 2, PATH, TIMES),
    CALL(utimes, 2, PATH, TIMES),
    CALL(futimesat, 2, FOLDER, PATH, TIMES),
#endif
    {0},
};
