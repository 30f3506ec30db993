// Signals from files: O_ASYNC, leases and F_NOTIFY.
#include "support.h"
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

TEST(an_asynchronous_pipe_signals_its_owner) {
    struct pipe pipe = make_pipe();
    struct f_owner_ex owner;
    handle(SIGIO, count_signal, 0);
    handle(SIGUSR1, count_signal, 0);
    OK(fcntl(pipe.read, F_SETOWN, -getpgrp()));
    OK(fcntl(pipe.read, F_GETOWN_EX, &owner));
    CHECK(owner.type == F_OWNER_PGRP && owner.pid == getpgrp());
    OK(fcntl(pipe.read, F_SETFL, O_ASYNC));
    put(pipe.write, "x");
    CHECK(signal_count == 1 && last_signal.si_signo == SIGIO && last_signal.si_code == SI_KERNEL);
    OK(fcntl(pipe.read, F_SETOWN_EX, &(struct f_owner_ex){F_OWNER_TID, gettid()}));
    OK(fcntl(pipe.read, F_SETSIG, SIGUSR1));
    EQ(fcntl(pipe.read, F_GETSIG), SIGUSR1);
    put(pipe.write, "x");
    CHECK(signal_count == 2 && last_signal.si_code == POLL_IN && last_signal.si_fd == pipe.read);
    EQ(last_signal.si_band, POLLIN | POLLRDNORM);
    OK(fcntl(pipe.read, F_SETFL, 0));
    put(pipe.write, "x");
    EQ(signal_count, 2);
    FAILS(fcntl(pipe.read, F_SETOWN, 1 << 30), ESRCH);
    FAILS(fcntl(pipe.read, F_SETSIG, 65), EINVAL);
    FAILS(fcntl(pipe.read, F_SETOWN_EX, unmapped_page()), EFAULT);
    FAILS(fcntl(pipe.read, F_GETOWN_EX, unmapped_page()), EFAULT);
}

TEST(so_does_a_socket) {
    int ends[2], owner;
    OK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    handle(SIGIO, count_signal, 0);
    OK(ioctl(ends[0], FIOSETOWN, &(int){getpid()}));
    OK(ioctl(ends[0], SIOCGPGRP, &owner));
    EQ(owner, getpid());
    OK(ioctl(ends[0], FIOASYNC, &(int){1}));
    put(ends[1], "x");
    EQ(signal_count, 1);
}

TEST(an_open_waits_for_the_holder_of_a_lease) {
    int writer = make_file("file", ""), fd = OK(open("file", O_RDONLY)), signal;
    FAILS(fcntl(fd, F_SETLEASE, F_RDLCK), EAGAIN);
    OK(close(writer));
    OK(fcntl(fd, F_SETLEASE, F_WRLCK));
    EQ(fcntl(fd, F_GETLEASE), F_WRLCK);
    block(SIGIO);
    sigset_t set = only(SIGIO);
    FAILS(open("file", O_RDONLY | O_NONBLOCK), EWOULDBLOCK);
    EQ(sigwait(&set, &signal), 0);
    EQ(fcntl(fd, F_GETLEASE), F_RDLCK);
    OK(fcntl(fd, F_SETLEASE, F_RDLCK));
    OK(open("file", O_RDONLY | O_NONBLOCK));
    IN_CHILD (child) {
        OK(open("file", O_WRONLY));
    }
    EQ(sigwait(&set, &signal), 0);
    EQ(waitpid(child, NULL, WNOHANG), 0);
    OK(fcntl(fd, F_SETLEASE, F_UNLCK));
    EXITS(child, 0);
}

TEST(a_directory_signals_once_unless_asked_for_more) {
    int directory = OK(open(".", O_RDONLY));
    handle(SIGIO, count_signal, 0);
    OK(fcntl(directory, F_NOTIFY, DN_CREATE));
    OK(mkdir("a", 0755));
    OK(mkdir("b", 0755));
    EQ(signal_count, 1);
    OK(fcntl(directory, F_NOTIFY, DN_DELETE | DN_MULTISHOT));
    OK(rmdir("a"));
    OK(rmdir("b"));
    EQ(signal_count, 3);
    FAILS(fcntl(make_file("file", ""), F_NOTIFY, DN_CREATE), ENOTDIR);
}
