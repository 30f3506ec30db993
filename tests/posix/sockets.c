// Unix, TCP and UDP sockets.
#include "../abi/support.h"
#include <arpa/inet.h>
#include <netdb.h>
#include <poll.h>
#include <sys/un.h>

static int bound(int kind, struct sockaddr_in *address) {
    int own = OK(socket(AF_INET, kind, 0));
    *address = (struct sockaddr_in){.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    OK(bind(own, (void *)address, sizeof *address));
    OK(getsockname(own, (void *)address, &(socklen_t){sizeof *address}));
    return own;
}

TEST(a_child_serves_on_a_listener_that_it_inherits) {
    struct sockaddr_in address;
    int listener = bound(SOCK_STREAM, &address);
    OK(listen(listener, 1));
    IN_CHILD(server) {
        EQ(poll(&(struct pollfd){listener, POLLIN, 0}, 1, -1), 1);
        int peer = OK(accept(listener, 0, 0));
        put(peer, take(peer));
    }
    OK(close(listener));
    int client = OK(socket(AF_INET, SOCK_STREAM, 0));
    OK(connect(client, (void *)&address, sizeof address));
    put(client, "echo");
    STREQ(take(client), "echo");
    EQ(read(client, &(char){0}, 1), 0);
    EXITS(server, 0);
    FAILS(connect(OK(socket(AF_INET, SOCK_STREAM, 0)), (void *)&address, sizeof address), ECONNREFUSED);
}

TEST(a_datagram_has_its_sender) {
    struct sockaddr_in first, second, seen;
    int sender = bound(SOCK_DGRAM, &first), receiver = bound(SOCK_DGRAM | SOCK_NONBLOCK, &second);
    char text[8];
    FAILS(recv(receiver, text, sizeof text, 0), EAGAIN);
    EQ(sendto(sender, "ping", 5, 0, (void *)&second, sizeof second), 5);
    EQ(poll(&(struct pollfd){receiver, POLLIN, 0}, 1, -1), 1);
    EQ(recvfrom(receiver, text, sizeof text, 0, (void *)&seen, &(socklen_t){sizeof seen}), 5);
    CHECK(!strcmp(text, "ping") && seen.sin_port == first.sin_port);
}

TEST(a_unix_socket_has_a_path_and_raises_sigpipe) {
    struct sockaddr_un address = {AF_UNIX, "socket"};
    int listener = OK(socket(AF_UNIX, SOCK_STREAM, 0)), client = OK(socket(AF_UNIX, SOCK_STREAM, 0));
    OK(bind(listener, (void *)&address, sizeof address));
    OK(listen(listener, 1));
    OK(connect(client, (void *)&address, sizeof address));
    OK(close(OK(accept(listener, 0, 0))));
    IN_CHILD(writer) { put(client, "nobody"); }
    KILLED(writer, SIGPIPE);
}
