// The fixtures of sockets.h.
#include "sockets.h"

struct address unix_address(const char *name) {
    struct address address = {.local.sun_family = AF_UNIX, .len = 3 + strlen(name)};
    memcpy(address.local.sun_path, name, strlen(name));
    if (*name == '@')
        address.local.sun_path[0] = 0, address.len--;
    return address;
}

struct address ip_address(const char *text, int port) {
    bool v6 = strchr(text, ':');
    struct address address;
    memset(&address, 0, sizeof address);
    address.len = v6 ? sizeof address.v6 : sizeof address.v4;
    address.any.sa_family = v6 ? AF_INET6 : AF_INET;
    address.v4.sin_port = htons(port);
    void *ip = v6 ? (void *)&address.v6.sin6_addr : (void *)&address.v4.sin_addr;
    EQ(inet_pton(address.any.sa_family, text, ip), 1);
    return address;
}

struct address own_address(int fd) {
    struct address address = {.len = sizeof address.local};
    OK(getsockname(fd, &address.any, &address.len));
    return address;
}

struct address peer_address(int fd) {
    struct address address = {.len = sizeof address.local};
    OK(getpeername(fd, &address.any, &address.len));
    return address;
}

int port_of(int fd) {
    return ntohs(own_address(fd).v4.sin_port);
}

bool same_address(struct address first, struct address second) {
    return first.len == second.len && !memcmp(&first.any, &second.any, first.len);
}

int bind_to(int fd, struct address address) {
    return bind(fd, &address.any, address.len);
}

int connect_to(int fd, struct address address) {
    return connect(fd, &address.any, address.len);
}

long send_to(int fd, const char *text, struct address address) {
    return sendto(fd, text, strlen(text), 0, &address.any, address.len);
}

int bound_socket(int type, struct address address) {
    int fd = OK(socket(address.any.sa_family, type, 0));
    OK(bind_to(fd, address));
    return fd;
}

int listening_socket(int type, struct address address, int backlog) {
    int fd = bound_socket(type, address);
    OK(listen(fd, backlog));
    return fd;
}

int connected_socket(int type, struct address address) {
    int fd = OK(socket(address.any.sa_family, type, 0));
    OK(connect_to(fd, address));
    return fd;
}

struct pair unix_pair(int type) {
    int fds[2];
    OK(socketpair(AF_UNIX, type, 0, fds));
    return (struct pair){fds[0], fds[1]};
}

struct pair tcp_pair(void) {
    int listener = listening_socket(SOCK_STREAM, ip_address("127.0.0.1", 0), 1);
    int client = connected_socket(SOCK_STREAM, own_address(listener));
    int server = OK(accept(listener, NULL, NULL));
    OK(close(listener));
    return (struct pair){client, server};
}

int option(int fd, int level, int name) {
    int value = -1;
    socklen_t len = sizeof value;
    OK(getsockopt(fd, level, name, &value, &len));
    EQ(len, sizeof value);
    return value;
}

void set_option(int fd, int level, int name, int value) {
    OK(setsockopt(fd, level, name, &value, sizeof value));
}

int measure(int fd, int command) {
    int value = -1;
    OK(ioctl(fd, command, &value));
    return value;
}

int events_of(int fd) {
    struct pollfd entry = {fd, POLLIN | POLLPRI | POLLOUT | POLLRDHUP, 0};
    OK(poll(&entry, 1, 0));
    return entry.revents;
}

void await_event(int fd, int event) {
    EQ(poll(&(struct pollfd){fd, event, 0}, 1, -1), 1);
}

long fill(int fd) {
    static char block[4096];
    long total = 0, sent;
    while ((sent = send(fd, block, sizeof block, MSG_DONTWAIT)) > 0)
        total += sent;
    EQ(errno, EAGAIN);
    return total;
}

struct message *receive_message(int fd, size_t room, int flags) {
    static struct message message;
    memset(&message, 0, sizeof message);
    message.part = (struct iovec){message.text, sizeof message.text - 1};
    message.header = (struct msghdr){
        &message.from.any, sizeof message.from.local, &message.part, 1, message.control, room, 0};
    OK(recvmsg(fd, &message.header, flags));
    message.from.len = message.header.msg_namelen;
    return &message;
}

void *control_data(struct message *message, int level, int type) {
    struct msghdr *header = &message->header;
    for (struct cmsghdr *it = CMSG_FIRSTHDR(header); it; it = CMSG_NXTHDR(header, it))
        if (it->cmsg_level == level && it->cmsg_type == type)
            return CMSG_DATA(it);
    FAIL("no control message %d at level %d", type, level);
}

long send_control(int fd, const char *text, int level, int type, const void *data, size_t len) {
    struct cmsghdr *control = calloc(1, CMSG_SPACE(len));
    *control = (struct cmsghdr){CMSG_LEN(len), level, type};
    memcpy(CMSG_DATA(control), data, len);
    struct iovec part = {(void *)text, strlen(text)};
    return sendmsg(fd, &(struct msghdr){NULL, 0, &part, 1, control, CMSG_SPACE(len), 0}, 0);
}
