// What a restart of net leaves of sockets.
#include "faults.h"
#include <netinet/tcp.h>

static struct address nth_address(int n) {
    return (struct address[]){ip_address("127.0.0.1", 0), ip_address("::1", 7001),
                              unix_address("path"), unix_address("@abstract")}[n];
}

static void serve_through_restarts(enum waiting how) {
    for (int n = 0; n < 4; n++) {
        int listener = listening_socket(SOCK_STREAM, nth_address(n), 4);
        struct address address = own_address(listener);
        pid_t server = start_server(listener, how);
        for (int round = 0; round < 2; round++) {
            await_sleep(server);
            restart("net");
            CHECK(is_echoed(address, "hello"));
        }
        CHECK(same_address(own_address(listener), address));
        end_process(server);
    }
}

GUEST_TEST(a_server_in_accept_goes_on) { serve_through_restarts(BY_CALLING); }

GUEST_TEST(a_server_in_poll_goes_on) { serve_through_restarts(BY_POLL); }

GUEST_TEST(a_server_in_epoll_goes_on) { serve_through_restarts(BY_EPOLL); }

GUEST_TEST(options_and_the_backlog_stay) {
    int listener = listening_socket(SOCK_STREAM, ip_address("0.0.0.0", 7002), 3);
    struct timeval patience = {0, 20000};
    struct tcp_info info;
    set_option(listener, SOL_TCP, TCP_NODELAY, 1);
    OK(setsockopt(listener, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience));
    OK(listen(listener, 9));
    restart("net");
    EQ(option(listener, SOL_SOCKET, SO_ACCEPTCONN), 1);
    OK(getsockopt(listener, SOL_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}));
    EQ(info.tcpi_sacked, 9);
    FAILS(accept(listener, NULL, NULL), EAGAIN);
    EQ(events_of(listener), 0);
    FAILS(bind_to(OK(socket(AF_INET, SOCK_STREAM, 0)), ip_address("127.0.0.1", 7002)), EADDRINUSE);
    connected_socket(SOCK_STREAM, ip_address("127.0.0.1", 7002));
    await_event(listener, POLLIN);
    EQ(option(OK(accept(listener, NULL, NULL)), SOL_TCP, TCP_NODELAY), 1);
}

GUEST_TEST(clients_still_learn_who_listens) {
    struct ucred peer;
    IN_CHILD(user) {
        become(USER);
        listening_socket(SOCK_SEQPACKET, unix_address("@who"), 1);
        raise(SIGSTOP);
    }
    STOPS(user, SIGSTOP);
    restart("net");
    int fd = connected_socket(SOCK_SEQPACKET, unix_address("@who"));
    OK(getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}));
    CHECK(peer.pid == user && peer.uid == USER);
    end_process(user);
}

GUEST_TEST(one_that_has_stopped_listening_does_not_come_back) {
    struct address address = ip_address("127.0.0.1", 7003);
    for (int way = 0; way < 3; way++) {
        int listener = listening_socket(SOCK_STREAM, address, 1);
        if (way == 1)
            restart("net");
        OK(way == 2 ? shutdown(listener, SHUT_RD) : close(listener));
        restart("net");
        CHECK(!is_echoed(address, "anyone?") && errno == ECONNREFUSED);
    }
}

GUEST_TEST(connections_end_with_an_error_and_give_up_their_files) {
    int listener = listening_socket(SOCK_STREAM, unix_address("path"), 1);
    int client = connected_socket(SOCK_STREAM, unix_address("path"));
    struct pair connection = tcp_pair();
    struct pipe passed = make_pipe();
    OK(send_control(client, "file", SOL_SOCKET, SCM_RIGHTS, &passed.write, sizeof passed.write));
    OK(close(passed.write));
    OK(close(client));
    if (restart("net")) {
        FAILS(write(connection.a, "lost", 4), EIO);
        CHECK(events_of(connection.b) & POLLERR);
        EQ(events_of(listener), 0);
    }
    OK(close(listener));
    unix_pair(SOCK_STREAM);
    await_event(passed.read, POLLHUP);
}
