// Fixtures for the cases on sockets.
#pragma once
#include "support.h"
#include <arpa/inet.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/un.h>

struct address {
    union {
        struct sockaddr any;
        struct sockaddr_un local;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    };
    socklen_t len;
};

struct pair {
    int a, b;
};

// A name that starts with '@' is abstract.
struct address unix_address(const char *name);
// `text` is an address of either version.
struct address ip_address(const char *text, int port);
struct address own_address(int fd);
struct address peer_address(int fd);
int port_of(int fd);
bool same_address(struct address first, struct address second);

int bind_to(int fd, struct address address);
int connect_to(int fd, struct address address);
long send_to(int fd, const char *text, struct address address);
int bound_socket(int type, struct address address);
int listening_socket(int type, struct address address, int backlog);
int connected_socket(int type, struct address address);
struct pair unix_pair(int type);
// `a` has connected, and `b` has been accepted.
struct pair tcp_pair(void);

int option(int fd, int level, int name);
void set_option(int fd, int level, int name, int value);
int measure(int fd, int command);
// Which of IN, PRI, OUT, ERR, HUP and RDHUP hold now.
int events_of(int fd);
void await_event(int fd, int event);
// Sends until it would block, and returns how much.
long fill(int fd);

// A message in one part, with room for an address and for control messages.
struct message {
    struct msghdr header;
    struct iovec part;
    struct address from;
    char text[64];
    _Alignas(struct cmsghdr) char control[256];
};
// Receives into a message that the next call reuses. `room` is for control messages.
struct message *receive_message(int fd, size_t room, int flags);
void *control_data(struct message *message, int level, int type);
long send_control(int fd, const char *text, int level, int type, const void *data, size_t len);
