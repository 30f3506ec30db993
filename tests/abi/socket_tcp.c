// TCP over loopback.
#include "sockets.h"
#include <linux/sockios.h>
#include <netinet/tcp.h>

static int tcp_socket(int flags) {
    return OK(socket(AF_INET, SOCK_STREAM | flags, 0));
}

static int sharing_socket(int option) {
    int fd = tcp_socket(0);
    set_option(fd, SOL_SOCKET, option, 1);
    return fd;
}

TEST(both_ends_agree_on_their_addresses) {
    const char *hosts[] = {"127.0.0.1", "::1"};
    for (size_t i = 0; i < COUNT(hosts); i++) {
        int listener = listening_socket(SOCK_STREAM, ip_address(hosts[i], 0), 1);
        EQ(option(listener, SOL_SOCKET, SO_ACCEPTCONN), 1);
        int client = connected_socket(SOCK_STREAM, own_address(listener));
        struct address from = {.len = sizeof from.local};
        int server = OK(accept(listener, &from.any, &from.len));
        CHECK(port_of(client) >= 1024);
        CHECK(same_address(from, ip_address(hosts[i], port_of(client))));
        CHECK(same_address(peer_address(client), own_address(server)));
        FAILS(connect_to(client, own_address(listener)), EISCONN);
        FAILS(listen(client, 1), EINVAL);
        struct tcp_info info;
        OK(getsockopt(server, SOL_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}));
        EQ(info.tcpi_state, TCP_ESTABLISHED);
    }
}

TEST(ipv6_wildcard_takes_ipv4_unless_told_not_to) {
    int dual = listening_socket(SOCK_STREAM, ip_address("::", 0), 1), port = port_of(dual);
    FAILS(bind_to(tcp_socket(0), ip_address("127.0.0.1", port)), EADDRINUSE);
    int client = connected_socket(SOCK_STREAM, ip_address("127.0.0.1", port));
    struct address mapped = ip_address("::ffff:127.0.0.1", port_of(client));
    CHECK(same_address(peer_address(OK(accept(dual, NULL, NULL))), mapped));
    FAILS(setsockopt(dual, SOL_IPV6, IPV6_V6ONLY, &port, sizeof port), EINVAL);
    int deaf = bound_socket(SOCK_STREAM, ip_address("127.0.0.1", 0));
    int only = OK(socket(AF_INET6, SOCK_STREAM, 0));
    set_option(only, SOL_IPV6, IPV6_V6ONLY, 1);
    OK(bind_to(only, ip_address("::", port_of(deaf))));
    OK(listen(only, 1));
    FAILS(connect_to(tcp_socket(0), own_address(deaf)), ECONNREFUSED);
}

TEST(port_is_shared_only_by_agreement) {
    int first = sharing_socket(SO_REUSEADDR), second = sharing_socket(SO_REUSEADDR);
    OK(bind_to(first, ip_address("127.0.0.1", 0)));
    struct address name = own_address(first);
    FAILS(bind_to(first, ip_address("127.0.0.1", 0)), EINVAL);
    FAILS(bind_to(tcp_socket(0), name), EADDRINUSE);
    OK(bind_to(tcp_socket(0), ip_address("127.0.0.2", port_of(first))));
    OK(bind_to(second, name));
    OK(listen(first, 1));
    FAILS(listen(second, 1), EADDRINUSE);
    FAILS(bind_to(sharing_socket(SO_REUSEADDR), name), EADDRINUSE);
    connected_socket(SOCK_STREAM, name);
    OK(accept(first, NULL, NULL));
    OK(close(first));
    OK(listen(second, 1));
}

TEST(reuseport_spreads_connections) {
    int listeners[] = {sharing_socket(SO_REUSEPORT), sharing_socket(SO_REUSEPORT)};
    OK(bind_to(listeners[0], ip_address("127.0.0.1", 0)));
    OK(bind_to(listeners[1], own_address(listeners[0])));
    OK(listen(listeners[0], 64));
    OK(listen(listeners[1], 64));
    for (int i = 0; i < 40; i++)
        connected_socket(SOCK_STREAM, own_address(listeners[0]));
    EQ(events_of(listeners[0]), POLLIN);
    EQ(events_of(listeners[1]), POLLIN);
    become(USER);
    FAILS(bind_to(sharing_socket(SO_REUSEPORT), own_address(listeners[0])), EADDRINUSE);
}

GUEST_TEST(only_loopback_is_there) {
    FAILS(bind_to(tcp_socket(0), ip_address("192.0.2.1", 0)), EADDRNOTAVAIL);
    // Connecting a datagram socket looks for a route, and sends nothing.
    int fd = OK(socket(AF_INET, SOCK_DGRAM, 0));
    FAILS(connect_to(fd, ip_address("192.0.2.1", 9)), ENETUNREACH);
    become(USER);
    FAILS(bind_to(tcp_socket(0), ip_address("127.0.0.1", 1023)), EACCES);
}

TEST(nonblocking_connect_reports_later) {
    int server = bound_socket(SOCK_STREAM, ip_address("127.0.0.1", 0));
    int client = tcp_socket(SOCK_NONBLOCK);
    struct address name = own_address(server);
    FAILS(read(client, &name, 1), ENOTCONN);
    FAILS(shutdown(client, SHUT_RDWR), ENOTCONN);
    FAILS(connect_to(client, name), EINPROGRESS);
    await_event(client, POLLOUT);
    EQ(events_of(client), POLLIN | POLLOUT | POLLERR | POLLHUP | POLLRDHUP);
    EQ(option(client, SOL_SOCKET, SO_ERROR), ECONNREFUSED);
    EQ(option(client, SOL_SOCKET, SO_ERROR), 0);
    FAILS(connect_to(client, name), ECONNABORTED);
    OK(listen(server, 1));
    FAILS(connect_to(client, name), EINPROGRESS);
    await_event(client, POLLOUT);
    EQ(events_of(client), POLLOUT);
    OK(connect_to(client, name));
    FAILS(connect_to(client, name), EISCONN);
}

TEST(connection_past_the_backlog_waits_for_accept) {
    int listener = listening_socket(SOCK_STREAM, ip_address("127.0.0.1", 0), 0);
    connected_socket(SOCK_STREAM, own_address(listener));
    await_event(listener, POLLIN);
    int late = tcp_socket(SOCK_NONBLOCK);
    FAILS(connect_to(late, own_address(listener)), EINPROGRESS);
    FAILS(connect_to(late, own_address(listener)), EALREADY);
    EQ(events_of(late), 0);
    FAILS(write(late, "x", 1), EAGAIN);
    OK(accept(listener, NULL, NULL));
    await_event(late, POLLOUT);
    await_event(listener, POLLIN);
    OK(close(listener));
    await_event(late, POLLERR);
    FAILS(read(late, &listener, 1), ECONNRESET);
}

TEST(shutting_down_a_listener_ends_accept) {
    int listener = listening_socket(SOCK_STREAM, ip_address("127.0.0.1", 0), 1);
    IN_CHILD(child) { FAILS(accept(listener, NULL, NULL), EINVAL); }
    OK(shutdown(listener, SHUT_RDWR));
    EXITS(child, 0);
}

TEST(each_direction_ends_by_itself) {
    struct pair pair = tcp_pair();
    put(pair.a, "request");
    OK(shutdown(pair.a, SHUT_WR));
    FAILS(send(pair.a, "x", 1, MSG_NOSIGNAL), EPIPE);
    await_event(pair.b, POLLRDHUP);
    EQ(events_of(pair.b), POLLIN | POLLOUT | POLLRDHUP);
    STREQ(take(pair.b), "request");
    STREQ(take(pair.b), "");
    put(pair.b, "reply");
    OK(close(pair.b));
    STREQ(take(pair.a), "reply");
    STREQ(take(pair.a), "");
    EQ(events_of(pair.a), POLLIN | POLLOUT | POLLHUP | POLLRDHUP);
}

TEST(second_write_to_a_closed_peer_fails) {
    struct pair pair = tcp_pair();
    OK(close(pair.b));
    STREQ(take(pair.a), "");
    put(pair.a, "lost");
    await_event(pair.a, POLLERR);
    STREQ(take(pair.a), "");
    handle(SIGPIPE, count_signal, 0);
    FAILS(write(pair.a, "x", 1), EPIPE);
    EQ(signal_count, 1);
}

TEST(unread_data_or_no_lingering_resets) {
    for (int linger = 0; linger < 2; linger++) {
        struct pair pair = tcp_pair();
        if (linger) {
            OK(setsockopt(pair.b, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, 8));
        } else {
            put(pair.a, "unread");
            await_event(pair.b, POLLIN);
        }
        OK(close(pair.b));
        struct address peer = {.len = sizeof peer.local};
        FAILS(read(pair.a, &peer, 1), ECONNRESET);
        STREQ(take(pair.a), "");
        FAILS(send(pair.a, "x", 1, MSG_NOSIGNAL), EPIPE);
        FAILS(getpeername(pair.a, &peer.any, &peer.len), ENOTCONN);
    }
}

TEST(lingering_close_waits_for_unsent_data) {
    struct pair pair = tcp_pair();
    set_option(pair.a, SOL_SOCKET, SO_SNDBUF, 100000);
    long sent = fill(pair.a);
    CHECK(measure(pair.a, SIOCOUTQ) > 0);
    OK(setsockopt(pair.a, SOL_SOCKET, SO_LINGER, &(struct linger){1, 1}, 8));
    long start = now(CLOCK_MONOTONIC);
    OK(close(pair.a));
    CHECK(now(CLOCK_MONOTONIC) - start >= 900 * MILLISECOND);
    EQ(recv(pair.b, malloc(sent + 1), sent + 1, MSG_WAITALL), sent);
}

TEST(low_water_mark_delays_readability) {
    struct pair pair = tcp_pair();
    set_option(pair.b, SOL_SOCKET, SO_RCVLOWAT, 4);
    put(pair.a, "ab");
    EQ(events_of(pair.b), POLLOUT);
    IN_CHILD(child) { put(pair.a, "cd"); }
    // On Linux, a read that has taken two bytes would wait for four more.
    EQ(poll(&(struct pollfd){pair.b, POLLIN, 0}, 1, -1), 1);
    STREQ(take(pair.b), "abcd");
    EXITS(child, 0);
}
