// ptrace: attaching, and the stops for signals, jobs, calls and events.
#include "tracing.h"
#include <sys/prctl.h>

TEST(tracer_passes_drops_or_replaces_a_signal) {
    IN_CHILD (child) {
        handle(SIGUSR1, count_signal, 0);
        submit();
        raise(SIGUSR1);
        EQ(signal_count, 0);
        raise(SIGUSR1);
        CHECK(signal_count == 1 && last_signal.si_errno == 5);
        raise(SIGWINCH);
        CHECK(signal_count == 2 && last_signal.si_pid == getppid());
        raise(SIGTERM);
    }
    take_over(child, 0);
    GOES_TO(CONT, child, SIGUSR1);
    GOES_TO(CONT, child, SIGUSR1);
    siginfo_t info = info_of(child);
    CHECK(info.si_code == SI_TKILL && info.si_pid == child);
    info.si_errno = 5;
    OK(TRACE(SETSIGINFO, child, 0, &info));
    FAILS(TRACE(CONT, child, 0, 99), EIO);
    OK(TRACE(CONT, child, 0, SIGUSR1));
    TRAPS(child, SIGWINCH);
    OK(TRACE(CONT, child, 0, SIGUSR1));
    TRAPS(child, SIGTERM);
    OK(TRACE(CONT, child, 0, SIGTERM));
    KILLED(child, SIGTERM);
}

TEST(requests_need_permission_and_a_stop) {
    IN_CHILD (child) {
        wait_to_be_killed();
    }
    IN_CHILD (stranger) {
        become(USER);
        FAILS(TRACE(ATTACH, child, 0, 0), EPERM);
    }
    EXITS(stranger, 0);
    FAILS(TRACE(ATTACH, getpid(), 0, 0), EPERM);
    FAILS(TRACE(ATTACH, INT32_MAX, 0, 0), ESRCH);
    FAILS(TRACE(KILL, child, 0, 0), ESRCH);
    FAILS(TRACE(SEIZE, child, 1, 0), EIO);
    OK(TRACE(SEIZE, child, 0, 0));
    FAILS(TRACE(SEIZE, child, 0, 0), EPERM);
    FAILS(TRACE(CONT, child, 0, 0), ESRCH);
    GOES_TO(INTERRUPT, child, EVENT(STOP));
    FAILS(TRACE(SETOPTIONS, child, 0, 1 << 15), EINVAL);
    FAILS(ptrace(0x7777, child, 0, 0), EIO);
    char *bad = unmapped_page();
    FAILS(TRACE(GETEVENTMSG, child, 0, bad), EFAULT);
    FAILS(TRACE(GETSIGINFO, child, 0, bad), EFAULT);
    FAILS(TRACE(SETSIGINFO, child, 0, bad), EFAULT);
    FAILS(TRACE(GETSIGMASK, child, 8, bad), EFAULT);
    FAILS(TRACE(GETREGSET, child, NT_PRSTATUS, bad), EFAULT);
    FAILS(TRACE(SETREGSET, child, NT_PRSTATUS, (&(struct iovec){bad, 8})), EFAULT);
    FAILS(TRACE(GET_SYSCALL_INFO, child, 8, bad), EFAULT);
    FAILS(syscall(SYS_ptrace, PTRACE_PEEKDATA, child, &bad, bad), EFAULT);
    OK(TRACE(KILL, child, 0, 0));
    KILLED(child, SIGKILL);
}

TEST(attach_and_detach_leave_a_blocked_call_running) {
    struct pipe ready = make_pipe(), go = make_pipe();
    IN_CHILD (child) {
        char byte;
        post(ready);
        exit(read(go.read, &byte, 1));
    }
    await(ready);
    handle(SIGCHLD, count_signal, SA_RESTART);
    OK(TRACE(ATTACH, child, 0, 0));
    siginfo_t info;
    OK(waitid(P_PID, child, &info, WSTOPPED));
    CHECK(info.si_code == CLD_TRAPPED && info.si_status == SIGSTOP);
    FAILS(TRACE(INTERRUPT, child, 0, 0), EIO);
    OK(TRACE(DETACH, child, 0, 0));
    post(go);
    EXITS(child, 1);
    CHECK(signal_count > 0);
}

TEST(group_stop_has_no_information_and_yields_to_the_tracer) {
    IN_CHILD (child) {
        submit();
        IN_CHILD (grandchild) {}
    }
    TRAPS(child, SIGSTOP);
    OK(TRACE(CONT, child, 0, SIGSTOP));
    TRAPS(child, SIGSTOP);
    siginfo_t info;
    FAILS(TRACE(GETSIGINFO, child, 0, &info), EINVAL);
    EQ(waitpid(child, NULL, WUNTRACED | WNOHANG), 0);
    OK(TRACE(SETOPTIONS, child, 0, PTRACE_O_TRACEEXIT));
    int status;
    do
        OK(TRACE(CONT, child, 0, 0));
    while ((status = wait_status(child, 0)) == W_STOPCODE(SIGCHLD));
    EQ(status, W_STOPCODE(EVENT(EXIT)));
    finishes(child, 0);
}

TEST(listening_tracee_stays_stopped_until_continued) {
    IN_CHILD (child) {
        raise(SIGSTOP);
        exit(3);
    }
    STOPS(child, SIGSTOP);
    OK(TRACE(SEIZE, child, 0, 0));
    TRAPS(child, SIGSTOP | PTRACE_EVENT_STOP << 8);
    OK(TRACE(LISTEN, child, 0, 0));
    FAILS(TRACE(CONT, child, 0, 0), ESRCH);
    GOES_TO(INTERRUPT, child, SIGSTOP | PTRACE_EVENT_STOP << 8);
    OK(TRACE(LISTEN, child, 0, 0));
    OK(kill(child, SIGCONT));
    TRAPS(child, EVENT(STOP));
    GOES_TO(CONT, child, SIGCONT);
    FAILS(TRACE(LISTEN, child, 0, 0), EIO);
    finishes(child, 3);
}

TEST(calls_show_their_arguments_and_results) {
    IN_CHILD (child) {
        submit();
        syscall(SYS_dup3, 1000L, 1001L, 0L, 4L, 5L, 6L);
        syscall(SYS_getppid);
    }
    take_over(child, PTRACE_O_TRACESYSGOOD);
    EQ(call_of(child).op, PTRACE_SYSCALL_INFO_NONE);
    run_to_call(child, SYS_dup3);
    CHECK(!memcmp(call_of(child).entry.args, (long[]){1000, 1001, 0, 4, 5, 6}, 48));
    GOES_TO(SYSCALL, child, AT_CALL);
    CHECK(call_of(child).exit.rval == -EBADF && call_of(child).exit.is_error);
    run_to_call(child, SYS_getppid);
    GOES_TO(SYSCALL, child, AT_CALL);
    CHECK(call_of(child).exit.rval == getpid() && !call_of(child).exit.is_error);
    finishes(child, 0);
}

TEST(interrupted_sleep_goes_on_as_restart_syscall) {
    FAILS(syscall(SYS_restart_syscall), EINTR);
    IN_CHILD (child) {
        submit();
        exit(syscall(SYS_nanosleep, &(struct timespec){1000, 0}, NULL));
    }
    take_over(child, PTRACE_O_TRACESYSGOOD);
    for (int round = 0; round < 3; round++) {
        run_to_call(child, round ? SYS_restart_syscall : SYS_nanosleep);
        OK(kill(child, SIGWINCH));
        GOES_TO(SYSCALL, child, AT_CALL);
        EQ(call_of(child).exit.rval, -516);
        GOES_TO(SYSCALL, child, SIGWINCH);
    }
}

TEST(emulated_call_is_not_made) {
    IN_CHILD (child) {
        submit();
        syscall(SYS_exit_group, 1);
        exit(2);
    }
    take_over(child, PTRACE_O_TRACESYSGOOD);
    GOES_TO(SYSEMU, child, AT_CALL);
    EQ(call_of(child).entry.nr, SYS_exit_group);
    finishes(child, 2);
}

TEST(exec_raises_a_trap_unless_it_is_an_event) {
    for (int event = 0; event < 2; event++) {
        IN_CHILD (child) {
            submit();
            exec_program("exit_42");
        }
        take_over(child, event * PTRACE_O_TRACEEXEC | PTRACE_O_TRACEEXIT | PTRACE_O_TRACESYSGOOD);
        GOES_TO(CONT, child, event ? EVENT(EXEC) : SIGTRAP);
        GOES_TO(SYSCALL, child, AT_CALL);
        EQ(call_of(child).op, event ? PTRACE_SYSCALL_INFO_EXIT : PTRACE_SYSCALL_INFO_ENTRY);
        GOES_TO(CONT, child, EVENT(EXIT));
        EQ(message_of(child), W_EXITCODE(42, 0));
        finishes(child, 42);
    }
}

TEST(children_are_traced_from_their_start) {
    IN_CHILD (child) {
        block(SIGCHLD);
        submit();
        IN_CHILD (forked) {
            _exit(5);
        }
        EXITS(forked, 5);
        if (OK(vfork()) == 0)
            _exit(6);
    }
    take_over(child, PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACEVFORKDONE);
    for (int borrows = 0; borrows < 2; borrows++) {
        GOES_TO(CONT, child, borrows ? EVENT(VFORK) : EVENT(FORK));
        pid_t grandchild = message_of(child);
        TRAPS(grandchild, SIGSTOP);
        finishes(grandchild, 5 + borrows);
    }
    GOES_TO(CONT, child, EVENT(VFORK_DONE));
    finishes(child, 0);
    FAILS(wait(NULL), ECHILD);
}

static void *return_at_once(void *unused) {
    return unused;
}

static void *run_another_program(void *unused) {
    (void)unused;
    exec_program("exit_42");
}

TEST(threads_are_reported_by_their_own_ids) {
    struct pipe go = make_pipe();
    IN_CHILD (child) {
        await(go);
        join(start_thread(return_at_once, NULL));
        join(start_thread(run_another_program, NULL));
    }
    OK(TRACE(SEIZE, child, 0, PTRACE_O_TRACECLONE | PTRACE_O_TRACEEXEC));
    post(go);
    TRAPS(child, EVENT(CLONE));
    pid_t thread = message_of(child);
    TRAPS(thread, EVENT(STOP));
    finishes(thread, 0);
    GOES_TO(CONT, child, EVENT(CLONE));
    thread = message_of(child);
    TRAPS(thread, EVENT(STOP));
    OK(TRACE(CONT, thread, 0, 0));
    TRAPS(child, EVENT(EXEC));
    EQ(message_of(child), thread);
    FAILS(waitpid(thread, NULL, __WALL), ECHILD);
    finishes(child, 42);
}

TEST(tracees_go_free_or_die_with_their_tracer) {
    for (int fatal = 0; fatal < 2; fatal++) {
        struct pipe go = make_pipe();
        IN_CHILD (child) {
            await(go);
        }
        IN_CHILD (tracer) {
            OK(TRACE(SEIZE, child, 0, fatal * PTRACE_O_EXITKILL));
            GOES_TO(INTERRUPT, child, EVENT(STOP));
        }
        EXITS(tracer, 0);
        post(go);
        EQ(wait_status(child, 0), fatal ? SIGKILL : 0);
    }
}

TEST(tracer_sees_the_queue_and_sets_the_mask) {
    IN_CHILD (child) {
        block(SIGRTMIN);
        for (int value = 1; value < 4; value++)
            OK(sigqueue(getpid(), SIGRTMIN, (union sigval){value}));
        submit();
    }
    take_over(child, 0);
    siginfo_t queue[4];
    struct __ptrace_peeksiginfo_args which = {1, PTRACE_PEEKSIGINFO_SHARED, 4};
    EQ(TRACE(PEEKSIGINFO, child, &which, queue), 2);
    CHECK(queue[0].si_int == 2 && queue[1].si_int == 3);
    unsigned long mask;
    OK(TRACE(GETSIGMASK, child, sizeof mask, &mask));
    EQ(mask, 1UL << (SIGRTMIN - 1));
    OK(TRACE(SETSIGMASK, child, sizeof mask, &(long){0}));
    GOES_TO(CONT, child, SIGRTMIN);
}

PROGRAM(exit_with_privilege) {
    exit(geteuid() == 0);
}

TEST(traced_program_gains_no_privilege) {
    int copy = OK(creat("copy", 04755)), original = OK(open(self, O_RDONLY));
    char buffer[16 * PAGE];
    for (ssize_t got; (got = OK(read(original, buffer, sizeof buffer)));)
        EQ(write(copy, buffer, got), got);
    OK(close(copy));
    become(USER);
    IN_CHILD (child) {
        OK(TRACE(TRACEME, 0, 0, 0));
        OK(execl("./copy", "copy", "--program", "exit_with_privilege", NULL));
    }
    TRAPS(child, SIGTRAP);
    finishes(child, 0);
}
