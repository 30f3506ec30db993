#include "faults.h"
#include <dirent.h>
#include <glob.h>
#include <sys/epoll.h>
#include <termios.h>

const char *domain_of(const char *service) {
    static char name[64];
    glob_t found;
    if (glob(text("/sys/services/{%1$s,*+%1$s,%1$s+*}", service), GLOB_BRACE, NULL, &found))
        return NULL;
    snprintf(name, sizeof name, "%s", strrchr(found.gl_pathv[0], '/') + 1);
    globfree(&found);
    return name;
}

bool restart(const char *service) {
    if (access("/sys/services", F_OK))
        return false;
    CHECK(domain_of(service));
    restart_service(domain_of(service));
    return true;
}

long end_of(const char *domain) { return atol(contents(text("/sys/services/%s/ended", domain))); }

long strike(const char *service, const char *way, long microseconds) {
    return write_setting("/dev/saboteur", text("%s %s %ld", service, way, microseconds));
}

void await_sleep(pid_t pid) { EVENTUALLY(strstr(contents(text("/proc/%d/stat", pid)), ") S ")); }

int set_of(int fd) {
    int set = OK(epoll_create1(0));
    OK(epoll_ctl(set, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN}));
    return set;
}

void await_input(enum waiting how, int fd, int set) {
    struct pollfd polled = {fd, POLLIN, 0};
    struct epoll_event event;
    if (how == BY_POLL) {
        EQ(poll(&polled, 1, -1), 1);
        EQ(polled.revents, POLLIN);
    } else if (how == BY_EPOLL) {
        EQ(epoll_wait(set, &event, 1, -1), 1);
        EQ(event.events, EPOLLIN);
    }
}

pid_t start_server(int listener, enum waiting how) {
    IN_CHILD(server) {
        for (int set = how == BY_EPOLL ? set_of(listener) : -1;;) {
            struct address peer = {.len = sizeof peer.local};
            char bytes[256];
            await_input(how, listener, set);
            int fd = accept(listener, &peer.any, &peer.len);
            if (fd == -1) {
                EQ(errno, ECONNABORTED);
                continue;
            }
            long len = read(fd, bytes, sizeof bytes);
            if (len == -1 || write(fd, bytes, len) == -1)
                EQ(errno, EIO);
            OK(close(fd));
        }
    }
    return server;
}

bool is_echoed(struct address address, const char *sent) {
    char bytes[256] = {};
    int fd = OK(socket(address.any.sa_family, SOCK_STREAM, 0));
    bool is_back = connect_to(fd, address) != -1 && write(fd, sent, strlen(sent)) != -1 &&
                   read(fd, bytes, sizeof bytes - 1) != -1;
    int error = errno;
    if (is_back)
        STREQ(bytes, sent);
    OK(close(fd));
    errno = error;
    return is_back;
}

struct pty open_pty(void) {
    struct pty pty = {.master = OK(open("/dev/ptmx", O_RDWR | O_NOCTTY))};
    struct termios settings;
    OK(unlockpt(pty.master));
    EQ(ptsname_r(pty.master, pty.path, sizeof pty.path), 0);
    pty.slave = OK(open(pty.path, O_RDWR | O_NOCTTY));
    OK(tcgetattr(pty.slave, &settings));
    settings.c_lflag &= ~ECHO, settings.c_oflag &= ~OPOST;
    OK(tcsetattr(pty.slave, TCSANOW, &settings));
    return pty;
}

pid_t start_parrot(struct pty pty, enum waiting how) {
    IN_CHILD(parrot) {
        OK(close(pty.master));
        OK(setsid());
        OK(ioctl(pty.slave, TIOCSCTTY, 0));
        for (int set = how == BY_EPOLL ? set_of(pty.slave) : -1;;) {
            await_input(how, pty.slave, set);
            put(pty.slave, take(pty.slave));
        }
    }
    EVENTUALLY(tcgetpgrp(pty.master) == parrot);
    return parrot;
}

int count_ptys(void) {
    DIR *folder = opendir("/dev/pts");
    int count = 0;
    for (struct dirent *entry; (entry = readdir(folder));)
        count += entry->d_name[0] >= '0' && entry->d_name[0] <= '9';
    closedir(folder);
    return count;
}
