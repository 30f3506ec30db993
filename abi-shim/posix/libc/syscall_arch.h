// Replaces musl's header of this name, on every architecture: a call goes to the library's lower half.
#define __SYSCALL_LL_E(x) (x)
#define __SYSCALL_LL_O(x) (x)
#define IPC_64 0

__attribute__((visibility("hidden"))) long __tessera_syscall(long, long, long, long, long, long, long);

static inline long __syscall0(long n) { return __tessera_syscall(n, 0, 0, 0, 0, 0, 0); }
static inline long __syscall1(long n, long a) { return __tessera_syscall(n, a, 0, 0, 0, 0, 0); }
static inline long __syscall2(long n, long a, long b) { return __tessera_syscall(n, a, b, 0, 0, 0, 0); }
static inline long __syscall3(long n, long a, long b, long c) { return __tessera_syscall(n, a, b, c, 0, 0, 0); }
static inline long __syscall4(long n, long a, long b, long c, long d) { return __tessera_syscall(n, a, b, c, d, 0, 0); }
static inline long __syscall5(long n, long a, long b, long c, long d, long e) { return __tessera_syscall(n, a, b, c, d, e, 0); }
static inline long __syscall6(long n, long a, long b, long c, long d, long e, long f) { return __tessera_syscall(n, a, b, c, d, e, f); }

// Without x86_64's older calls, musl uses those that every architecture has.
#undef SYS_access
#undef SYS_alarm
#undef SYS_chmod
#undef SYS_chown
#undef SYS_dup2
#undef SYS_epoll_create
#undef SYS_epoll_wait
#undef SYS_eventfd
#undef SYS_fork
#undef SYS_futimesat
#undef SYS_getpgrp
#undef SYS_inotify_init
#undef SYS_lchown
#undef SYS_link
#undef SYS_lstat
#undef SYS_mkdir
#undef SYS_mknod
#undef SYS_open
#undef SYS_pause
#undef SYS_pipe
#undef SYS_poll
#undef SYS_readlink
#undef SYS_rename
#undef SYS_rmdir
#undef SYS_select
#undef SYS_signalfd
#undef SYS_stat
#undef SYS_symlink
#undef SYS_unlink
#undef SYS_utimes
