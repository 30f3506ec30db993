// The calls on processes, threads, signals, credentials, scheduling and the machine.
#include "shapes.h"
#include <sched.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

#define THREAD (CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD)
#define SHARED                                                                                     \
    SUM(EXACT(0, CLONE_VM, THREAD),                                                                \
        BITS(CLONE_FS, CLONE_FILES, CLONE_SIGHAND, CLONE_VFORK, CLONE_PARENT, CLONE_SYSVSEM,       \
             CLONE_PIDFD, CLONE_PTRACE, CLONE_UNTRACED, CLONE_PARENT_SETTID, CLONE_CHILD_SETTID,   \
             CLONE_CHILD_CLEARTID))
#define PROGRAM EITHER(PATH, STRING("/self", "/script"))
#define STRINGS OPTIONAL(ARRAY(3, PATH))
#define ANY_SIGNAL EITHER(SIGNAL, SIGNAL, SIGNAL, SIGNAL, SIGNAL, SIGNAL, SIGNAL, UP_TO(64))
#define INFO RECORD(I32(SIGNAL), I32(ZERO), I32(ONE_OF(-1, -1, -2, -6, 0, 1)), PAD(4), WILD, WILD, PAD(96))
#define WAITING SUM(EXACT(WNOHANG), BITS(WUNTRACED, WCONTINUED, __WALL, __WCLONE, __WNOTHREAD))
#define ACTION                                                                                     \
    RECORD(EXACT(0, 1, 1, (long)on_signal, (long)on_signal),                                       \
           SUM(EXACT(SA_SIGINFO | RESTORER), BITS(SA_RESTART, SA_NODEFER, SA_ONSTACK, SA_RESETHAND, SA_NOCLDWAIT, SA_NOCLDSTOP)), \
           EXACT((long)return_from_signal), BITS(1 << 9, 1L << 34))
#define RESTORER 0x04000000
#define TRACEE POOLED(TRACEES)
#define RESOURCE UP_TO(15)
#define LIMIT RECORD(EITHER(EXACT(-1), UP_TO(100), UP_TO(1 << 28)), EITHER(EXACT(-1), EXACT(1 << 20)))
#define SCHEDULER SUM(ONE_OF(0, 0, 0, 1, 2, 3, 5), BITS(SCHED_RESET_ON_FORK))
// Below the supervisor's.
#define PRIORITY I32(EXACT(0, 0, 0, 1, 50, 100, -1))
// A process or its group. A user's processes would include the supervisor.
#define WHO(first) EXACT(first, first, first + 1, 9), PID
#define CAPABILITIES I32(ONE_OF(-1, -1, -1, 0x1ff, 0))
#define HEADER RECORD(I32(ONE_OF(0x20080522, 0x20080522, 0x19980330)), I32(PID))

const struct row process_rows[] = {
    SPECIAL(make_clone, clone, 5, SUM(SHARED, EXACT(0, SIGCHLD, SIGCHLD, SIGUSR1)), WORD, WORD),
    SPECIAL(make_fork, clone, 2, EXACT(SIGCHLD)),
    SPECIAL(make_brief_child, clone3, 3, RECORD(SHARED, WORD, WORD, WORD, ONE_OF(0, SIGCHLD), ZERO, ZERO, ZERO, ZERO, ZERO, ZERO), LAST_LENGTH),
    CALL(unshare, 3, BITS(CLONE_FS, CLONE_FILES, CLONE_SYSVSEM, CLONE_VM, CLONE_SIGHAND, CLONE_THREAD)),
    CALL(execve, 1, PROGRAM, STRINGS, STRINGS),
    CALL(execveat, 1, EITHER(FOLDER, POOLED(FILES)), PROGRAM, STRINGS, STRINGS, BITS(AT_EMPTY_PATH, AT_SYMLINK_NOFOLLOW)),
    CALL(exit, 1, WILD),
    CALL(exit_group, 1, WILD),
    CALL(wait4, 15, EITHER(PID, EXACT(-1)), OPTIONAL(OUTPUT), WAITING, OPTIONAL(OUTPUT)),
    CALL(waitid, 10, UP_TO(3), EITHER(PID, POOLED(PIDFDS)), OUTPUT, SUM(WAITING, BITS(WEXITED, WEXITED, WNOWAIT)), OPTIONAL(OUTPUT)),
    CALL(getpid, 3),
    CALL(gettid, 3),
    CALL(getppid, 3),
    CALL(getpgid, 3, PID),
    CALL(setpgid, 6, PID, PID),
    CALL(getsid, 3, PID),
    CALL(setsid, 3),
    CALL(prctl, 15, UP_TO(70), EITHER(UP_TO(4), UP_TO(41), OUTPUT), EITHER(ZERO, ZERO, UP_TO(41)), ZERO, ZERO),
    CALL(personality, 3, ONE_OF(0, 0x40000, 0xffffffff)),
    CALL(ioprio_get, 3, UP_TO(3), PID),
    CALL(ioprio_set, 3, WHO(1), SUM(BITS(1 << 13, 1 << 14), UP_TO(7))),
    RETURNS(PIDFDS, pidfd_open, 6, PID, SUM(EXACT(O_NONBLOCK), BITS(O_EXCL))),
    CALL(pidfd_send_signal, 4, POOLED(PIDFDS), SIGNAL, OPTIONAL(INFO), ONE_OF(0, 0, 1, 2, 4)),
    RETURNS(OTHER_FILES, pidfd_getfd, 4, POOLED(PIDFDS), FD, ZERO),
    CALL(kcmp, 4, PID, PID, UP_TO(7), FD, FD),

    SPECIAL(make_attach, ptrace, 2, EXACT(PTRACE_ATTACH, PTRACE_SEIZE), PID, ZERO, UP_TO(0x7f)),
    CALL(ptrace, 10, EXACT(PTRACE_CONT, PTRACE_CONT, PTRACE_SYSCALL, PTRACE_SINGLESTEP, PTRACE_DETACH, PTRACE_DETACH, PTRACE_INTERRUPT, PTRACE_LISTEN, PTRACE_SETOPTIONS), TRACEE, ZERO, EITHER(ZERO, SIGNAL)),
    CALL(ptrace, 6, EXACT(1, 2, 3, 4, 5, 6, 12, 13, 14, 15, PTRACE_GETEVENTMSG, PTRACE_GETSIGINFO, PTRACE_SETSIGINFO, PTRACE_GETSIGMASK, PTRACE_SETSIGMASK, PTRACE_GET_SYSCALL_INFO), TRACEE, EITHER(ADDRESS, ONE_OF(0, 8, 88, 128)), SIZED(1024)),
    CALL(ptrace, 4, EXACT(PTRACE_GETREGSET, PTRACE_GETREGSET, PTRACE_SETREGSET), TRACEE, ONE_OF(1, 2, 0x202, 0x401, 0x404), RECORD(SIZED(1024), ONE_OF(8, 216, 272, 512, 528, 1024))),
    CALL(ptrace, 2, EXACT(PTRACE_PEEKSIGINFO), TRACEE, RECORD(UP_TO(2), I32(UP_TO(1)), I32(UP_TO(4))), OUTPUT),
    CALL(restart_syscall, 2),

    CALL(rt_sigaction, 6, EITHER(SIGNAL, UP_TO(64)), OPTIONAL(ACTION), OPTIONAL(OUTPUT), ONE_OF(8)),
    CALL(rt_sigprocmask, 10, UP_TO(2), OPTIONAL(SIGNALS), OPTIONAL(OUTPUT), ONE_OF(8)),
    CALL(rt_sigpending, 4, OUTPUT, ONE_OF(8)),
    CALL(rt_sigsuspend, 1, SIGNALS, ONE_OF(8)),
    CALL(rt_sigtimedwait, 6, SIGNALS, OPTIONAL(OUTPUT), TIMEOUT, ONE_OF(8)),
    SPECIAL(make_sigreturn, rt_sigreturn, 1, SIZED(8192)),
    CALL(rt_sigqueueinfo, 6, PID, SIGNAL, INFO),
    CALL(rt_tgsigqueueinfo, 6, PID, PID, SIGNAL, INFO),
    CALL(sigaltstack, 3, OPTIONAL(RECORD(ADDRESS, ONE_OF(0, 2, 2, 1L << 31), PAGES)), OPTIONAL(OUTPUT)),
    CALL(kill, 6, PID, ANY_SIGNAL),
    CALL(tkill, 6, PID, ANY_SIGNAL),
    CALL(tgkill, 6, PID, PID, ANY_SIGNAL),

    CALL(getuid, 2),
    CALL(getgid, 2),
    CALL(geteuid, 2),
    CALL(getegid, 2),
    CALL(getresuid, 2, OUTPUT, OUTPUT, OUTPUT),
    CALL(getresgid, 2, OUTPUT, OUTPUT, OUTPUT),
    CALL(setuid, 1, ID),
    CALL(setgid, 2, ID),
    CALL(setreuid, 2, ID, ID),
    CALL(setregid, 2, ID, ID),
    CALL(setresuid, 2, ID, ID, ID),
    CALL(setresgid, 2, ID, ID, ID),
    CALL(setfsuid, 2, ID),
    CALL(setfsgid, 2, ID),
    CALL(getgroups, 2, UP_TO(8), OUTPUT),
    CALL(setgroups, 2, UP_TO(8), OUTPUT),
    CALL(capget, 2, HEADER, OPTIONAL(OUTPUT)),
    CALL(capset, 2, HEADER, RECORD(CAPABILITIES, CAPABILITIES, CAPABILITIES, I32(UP_TO(1)), I32(ONE_OF(0x1ff)), I32(ZERO))),
    CALL(prlimit64, 3, PID, RESOURCE, EITHER(NOTHING, LIMIT), OPTIONAL(OUTPUT)),
    CALL(getrlimit, 2, RESOURCE, OUTPUT),
    CALL(setrlimit, 2, RESOURCE, LIMIT),
    CALL(getrusage, 3, ONE_OF(0, 1, -1), OUTPUT),
    CALL(times, 3, OPTIONAL(OUTPUT)),

    CALL(sched_yield, 4),
    CALL(getcpu, 2, OPTIONAL(OUTPUT), OPTIONAL(OUTPUT)),
    CALL(sched_getaffinity, 3, PID, ONE_OF(8, 128), OUTPUT),
    CALL(sched_setaffinity, 6, PID, ONE_OF(1, 8, 16), RECORD(UP_TO(15), ZERO)),
    CALL(getpriority, 3, UP_TO(2), PID),
    CALL(setpriority, 3, WHO(0), EITHER(UP_TO(20), ONE_OF(-20, -1, 0))),
    CALL(sched_getscheduler, 2, PID),
    CALL(sched_setscheduler, 3, PID, SCHEDULER, RECORD(PRIORITY)),
    CALL(sched_setattr, 3, PID, RECORD(I32(ONE_OF(0, 48, 56)), I32(UP_TO(6)), BITS(1, 8, 16), I32(UP_TO(19)), PRIORITY, ZERO, ZERO, ZERO, ZERO), ZERO),
    CALL(sched_getattr, 2, PID, OUTPUT, ONE_OF(48, 56, 512), ZERO),
    CALL(sched_rr_get_interval, 2, PID, OUTPUT),
    CALL(sched_getparam, 2, PID, OUTPUT),
    CALL(sched_setparam, 2, PID, RECORD(PRIORITY)),
    CALL(sched_get_priority_max, 2, UP_TO(6)),
    CALL(sched_get_priority_min, 2, UP_TO(6)),

    CALL(uname, 2, OUTPUT),
    CALL(sethostname, 2, BYTES),
    CALL(setdomainname, 2, BYTES),
    CALL(sysinfo, 2, OUTPUT),
    CALL(getrandom, 3, BYTES, UP_TO(7)),
    // Only the commands for Ctrl-Alt-Del, and ones that do not exist.
    CALL(reboot, 2, ONE_OF(0xfee1dead), ONE_OF(672274793), EXACT(0, 0x89abcdef, 1, -1), OUTPUT),

#ifdef __x86_64__
    SPECIAL(make_fork, fork, 1),
    SPECIAL(make_brief_child, vfork, 1),
    CALL(getpgrp, 2),
    CALL(pause, 1),
    // The C library needs its FS base.
    CALL(arch_prctl, 2, ONE_OF(0x1003, 0x1003, 0x1001, 0x1004), OUTPUT),
    CALL(arch_prctl, 1, EXACT(0x1002), EXACT(-1, 1L << 47, 1L << 63)),
#endif
    {0},
};
