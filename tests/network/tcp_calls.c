// TCP over the link, to peer.c on the host.
#include "../abi/sockets.h"
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>

#define PEER ip_address("10.0.2.100", 7)
// QEMU refuses the first, and nobody has the second.
#define REFUSER ip_address("10.0.2.2", 9)
#define NOBODY ip_address("10.0.2.77", 7)

enum { ECHO = 'e', COUNTER = 'c', LEAVER = 'b', STALLER = 's' };

static struct tcp_info info_of(int fd) {
    struct tcp_info info;
    OK(getsockopt(fd, SOL_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}));
    return info;
}

#define UNTIL(condition)                                                                           \
    while (!(condition))                                                                           \
    usleep(2000)

static int begin(int fd, char service) {
    EQ(write(fd, &service, 1), 1);
    UNTIL(measure(fd, SIOCOUTQ) == 0);
    return fd;
}

static int call(char service) { return begin(connected_socket(SOCK_STREAM, PEER), service); }

static int start_calling(struct address address) {
    int fd = OK(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0));
    FAILS(connect_to(fd, address), EINPROGRESS);
    return fd;
}

TEST(a_connection_has_the_links_addresses_and_sizes) {
    int fd = call(ECHO);
    CHECK(same_address(own_address(fd), ip_address("10.0.2.15", port_of(fd))));
    CHECK(same_address(peer_address(fd), PEER));
    struct tcp_info info = info_of(fd);
    EQ(info.tcpi_state, TCP_ESTABLISHED);
    EQ(info.tcpi_pmtu, 1500);
    EQ(info.tcpi_snd_mss, 1460);
    CHECK(info.tcpi_rtt > 0 && info.tcpi_rto >= 200000 && info.tcpi_snd_cwnd > 0);
    EQ(option(fd, SOL_TCP, TCP_MAXSEG), 1460);
    EQ(option(fd, SOL_IP, IP_MTU), 1500);
    EQ(events_of(fd), POLLOUT);
    FAILS(connect_to(fd, PEER), EISCONN);
}

TEST(a_connect_that_does_not_block_ends_with_an_event) {
    int fd = start_calling(PEER);
    await_event(fd, POLLOUT);
    EQ(option(fd, SOL_SOCKET, SO_ERROR), 0);
    OK(connect_to(fd, PEER));
    FAILS(connect_to(fd, PEER), EISCONN);
    FAILS(read(fd, &(char){0}, 1), EAGAIN);
}

TEST(a_refusal_is_reported_once_and_the_socket_can_try_again) {
    int fd = start_calling(REFUSER);
    await_event(fd, POLLERR);
    EQ(events_of(fd), POLLIN | POLLOUT | POLLERR | POLLHUP | POLLRDHUP);
    EQ(option(fd, SOL_SOCKET, SO_ERROR), ECONNREFUSED);
    EQ(option(fd, SOL_SOCKET, SO_ERROR), 0);
    fd = OK(socket(AF_INET, SOCK_STREAM, 0));
    FAILS(connect_to(fd, REFUSER), ECONNREFUSED);
    OK(connect_to(fd, PEER));
    put(fd, "b");
    STREQ(take(fd), "bye");
}

TEST(a_silent_neighbour_is_unreachable) {
    int fd = start_calling(NOBODY), other = OK(socket(AF_INET, SOCK_STREAM, 0));
    EQ(events_of(fd), 0);
    EQ(info_of(fd).tcpi_state, TCP_SYN_SENT);
    FAILS(connect_to(fd, NOBODY), EALREADY);
    FAILS(write(fd, "x", 1), EAGAIN);
    FAILS(getpeername(fd, &(struct sockaddr){0}, &(socklen_t){16}), ENOTCONN);
    struct timeval brief = {0, 20000};
    OK(setsockopt(other, SOL_SOCKET, SO_SNDTIMEO, &brief, sizeof brief));
    FAILS(connect_to(other, NOBODY), EINPROGRESS);
    await_event(fd, POLLERR);
    EQ(option(fd, SOL_SOCKET, SO_ERROR), EHOSTUNREACH);
}

TEST(an_ipv6_socket_reaches_a_mapped_address) {
    struct address mapped = ip_address("::ffff:10.0.2.100", 7);
    int fd = begin(connected_socket(SOCK_STREAM, mapped), LEAVER);
    CHECK(same_address(own_address(fd), ip_address("::ffff:10.0.2.15", port_of(fd))));
    STREQ(take(fd), "bye");
}

TEST(the_answer_comes_after_a_half_close) {
    int fd = call(COUNTER);
    put(fd, "twelve bytes");
    OK(shutdown(fd, SHUT_WR));
    FAILS(send(fd, "x", 1, MSG_NOSIGNAL), EPIPE);
    STREQ(take(fd), "12");
    STREQ(take(fd), "");
    EQ(events_of(fd), POLLIN | POLLOUT | POLLHUP | POLLRDHUP);
    EQ(info_of(fd).tcpi_state, TCP_CLOSE);
}

TEST(the_peers_close_comes_after_its_data_and_then_writing_fails) {
    int fd = call(LEAVER);
    await_event(fd, POLLRDHUP);
    EQ(events_of(fd), POLLIN | POLLOUT | POLLRDHUP);
    EQ(info_of(fd).tcpi_state, TCP_CLOSE_WAIT);
    STREQ(take(fd), "bye");
    STREQ(take(fd), "");
    UNTIL(send(fd, "x", 1, MSG_NOSIGNAL) == -1);
    EQ(errno, EPIPE);
    EQ(events_of(fd), POLLIN | POLLOUT | POLLHUP | POLLRDHUP);
}

TEST(receiving_can_peek_wait_and_discard) {
    int fd = call(ECHO);
    char text[16] = "";
    put(fd, "0123456789");
    EQ(recv(fd, text, 10, MSG_PEEK | MSG_WAITALL), 10);
    STREQ(text, "0123456789");
    EQ(measure(fd, FIONREAD), 10);
    EQ(recv(fd, NULL, 4, MSG_TRUNC), 4);
    FAILS(read(fd, unmapped_page(), 2), EFAULT);
    set_option(fd, SOL_SOCKET, SO_RCVLOWAT, 8);
    EQ(events_of(fd), POLLOUT);
    put(fd, "abcd");
    EQ(recv(fd, text, 10, MSG_WAITALL), 10);
    STREQ(text, "456789abcd");
    FAILS(recv(fd, text, 1, MSG_OOB), EINVAL);
    handle(SIGALRM, count_signal, 0);
    tick_every(10000);
    FAILS(read(fd, text, 1), EINTR);
}

TEST(a_cork_holds_data_until_it_is_pulled_or_its_time_is_up) {
    int fd = call(ECHO);
    set_option(fd, SOL_TCP, TCP_CORK, 1);
    long start = now(CLOCK_MONOTONIC);
    put(fd, "late");
    STREQ(take(fd), "late");
    CHECK(now(CLOCK_MONOTONIC) - start >= 190 * MILLISECOND);
    put(fd, "pulled");
    set_option(fd, SOL_TCP, TCP_CORK, 0);
    EQ(measure(fd, SIOCOUTQNSD), 0);
    STREQ(take(fd), "pulled");
}

TEST(each_arrival_is_a_new_edge) {
    int fd = call(ECHO), poller = OK(epoll_create1(0));
    struct epoll_event event = {.events = EPOLLIN | EPOLLRDHUP | EPOLLET};
    OK(epoll_ctl(poller, EPOLL_CTL_ADD, fd, &event));
    for (int count = 1; count <= 3; count++) {
        EQ(epoll_wait(poller, &event, 1, 20), 0);
        put(fd, "x");
        EQ(epoll_wait(poller, &event, 1, -1), 1);
        EQ(event.events, EPOLLIN);
        EQ(measure(fd, FIONREAD), count);
    }
}

TEST(a_peer_that_stops_reading_fills_the_buffer_and_runs_out_of_time) {
    int fd = call(STALLER);
    set_option(fd, SOL_TCP, TCP_USER_TIMEOUT, 1500);
    while (!(events_of(fd) & POLLERR)) {
        static char block[1 << 16];
        if (send(fd, block, sizeof block, MSG_DONTWAIT | MSG_NOSIGNAL) == -1) {
            EQ(errno, EAGAIN);
            OK(poll(&(struct pollfd){fd, POLLOUT, 0}, 1, -1));
        }
    }
    FAILS(read(fd, &(char){0}, 1), ETIMEDOUT);
    EQ(read(fd, &(char){0}, 1), 0);
}

TEST(either_congestion_control_carries_a_stream_both_ways) {
    static char out[1 << 20], in[sizeof out];
    for (size_t i = 0; i < sizeof out; i++)
        out[i] = i * i >> 5;
    for (const char **name = (const char *[]){"cubic", "reno", NULL}; *name; name++) {
        int fd = call(ECHO);
        char chosen[16];
        FAILS(setsockopt(fd, SOL_TCP, TCP_CONGESTION, "none", 4), ENOENT);
        OK(setsockopt(fd, SOL_TCP, TCP_CONGESTION, *name, strlen(*name)));
        OK(getsockopt(fd, SOL_TCP, TCP_CONGESTION, chosen, &(socklen_t){sizeof chosen}));
        STREQ(chosen, *name);
        IN_CHILD(writer) { EQ(write(fd, out, sizeof out), sizeof out); }
        EQ(recv(fd, memset(in, 0, sizeof in), sizeof in, MSG_WAITALL), sizeof in);
        EQ(memcmp(in, out, sizeof in), 0);
        EXITS(writer, 0);
    }
}

TEST(a_smaller_segment_can_be_chosen) {
    int fd = OK(socket(AF_INET, SOCK_STREAM, 0));
    set_option(fd, SOL_TCP, TCP_MAXSEG, 600);
    OK(connect_to(fd, PEER));
    EQ(info_of(fd).tcpi_snd_mss, 600);
}

TEST(the_end_that_closes_first_keeps_its_port_unless_it_resets) {
    for (int seconds = 0; seconds <= 5; seconds += 5) {
        int fd = call(COUNTER), again = OK(socket(AF_INET, SOCK_STREAM, 0));
        struct address own = own_address(fd);
        struct linger linger = {1, seconds};
        OK(setsockopt(fd, SOL_SOCKET, SO_LINGER, &linger, sizeof linger));
        if (seconds) {
            OK(shutdown(fd, SHUT_WR));
            STREQ(take(fd), "0");
            STREQ(take(fd), "");
        }
        OK(close(fd));
        if (seconds)
            FAILS(bind_to(again, own), EADDRINUSE);
        else
            OK(bind_to(again, own));
    }
}
