// UDP over loopback.
#include "sockets.h"
#include <linux/errqueue.h>
#include <netinet/udp.h>

// An address at which no datagram from another socket is taken.
static struct address refusing_address(void) {
    int fd = bound_socket(SOCK_DGRAM, ip_address("127.0.0.1", 0));
    OK(connect_to(fd, own_address(fd)));
    return own_address(fd);
}

TEST(datagram_reaches_the_most_exact_socket) {
    int any = OK(socket(AF_INET6, SOCK_DGRAM, 0)), exact = OK(socket(AF_INET, SOCK_DGRAM, 0));
    set_option(any, SOL_SOCKET, SO_REUSEADDR, 1);
    set_option(exact, SOL_SOCKET, SO_REUSEADDR, 1);
    OK(bind_to(exact, ip_address("127.0.0.1", 0)));
    OK(bind_to(any, ip_address("::", port_of(exact))));
    int sender = OK(socket(AF_INET, SOCK_DGRAM, 0));
    FAILS(write(sender, "x", 1), EDESTADDRREQ);
    FAILS(send_to(sender, "x", ip_address("127.0.0.1", 0)), EINVAL);
    FAILS(send_to(sender, "x", ip_address("::1", port_of(any))), EAFNOSUPPORT);
    OK(send_to(sender, "exact", own_address(exact)));
    OK(send_to(sender, "other", ip_address("127.0.0.2", port_of(any))));
    STREQ(take(exact), "exact");
    struct message *message = receive_message(any, 0, 0);
    STREQ(message->text, "other");
    CHECK(same_address(message->from, ip_address("::ffff:127.0.0.1", port_of(sender))));
    OK(send_to(any, "reply", message->from));
    STREQ(take(sender), "reply");
}

TEST(only_a_connected_socket_hears_of_a_refusal) {
    struct address nobody = refusing_address();
    int fd = OK(socket(AF_INET, SOCK_DGRAM, 0));
    OK(send_to(fd, "x", nobody));
    EQ(events_of(fd), POLLOUT);
    OK(connect_to(fd, nobody));
    put(fd, "x");
    await_event(fd, POLLERR);
    FAILS(read(fd, &nobody, 1), ECONNREFUSED);
    EQ(events_of(fd), POLLOUT);
    put(fd, "x");
    await_event(fd, POLLERR);
    FAILS(write(fd, "x", 1), ECONNREFUSED);
    OK(connect(fd, &(struct sockaddr){AF_UNSPEC, ""}, sizeof(struct sockaddr)));
    FAILS(write(fd, "x", 1), EDESTADDRREQ);
}

TEST(error_queue_returns_the_refused_datagram) {
    struct address nobody = refusing_address();
    int fd = OK(socket(AF_INET, SOCK_DGRAM, 0));
    set_option(fd, SOL_IP, IP_RECVERR, 1);
    OK(send_to(fd, "query", nobody));
    await_event(fd, POLLERR);
    struct message *message = receive_message(fd, 128, MSG_ERRQUEUE);
    struct sock_extended_err *error = control_data(message, SOL_IP, IP_RECVERR);
    STREQ(message->text, "query");
    CHECK(same_address(message->from, nobody));
    EQ(error->ee_errno, ECONNREFUSED);
    EQ(error->ee_origin, SO_EE_ORIGIN_ICMP);
    EQ(events_of(fd), POLLOUT);
    FAILS(recv(fd, &nobody, 1, MSG_ERRQUEUE), EAGAIN);
}

TEST(size_is_limited_and_a_full_buffer_drops) {
    static char big[65508];
    int server = bound_socket(SOCK_DGRAM, ip_address("127.0.0.1", 0));
    int client = connected_socket(SOCK_DGRAM, own_address(server)), kept = 0;
    FAILS(write(client, big, sizeof big), EMSGSIZE);
    set_option(server, SOL_SOCKET, SO_RCVBUF, 100000);
    for (int i = 0; i < 10; i++)
        EQ(write(client, big, sizeof big - 1), sizeof big - 1);
    while (recv(server, big, sizeof big, MSG_DONTWAIT) == sizeof big - 1)
        kept++;
    CHECK(kept >= 1 && kept < 10);
}

TEST(more_and_cork_join_parts) {
    int server = bound_socket(SOCK_DGRAM, ip_address("::1", 0));
    int client = connected_socket(SOCK_DGRAM, own_address(server));
    EQ(send(client, "ab", 2, MSG_MORE), 2);
    EQ(events_of(server), POLLOUT);
    put(client, "cd");
    STREQ(take(server), "abcd");
    set_option(client, SOL_UDP, UDP_CORK, 1);
    put(client, "e");
    put(client, "f");
    set_option(client, SOL_UDP, UDP_CORK, 0);
    STREQ(take(server), "ef");
}

TEST(ipv4_header_and_arrival_are_reported) {
    int server = bound_socket(SOCK_DGRAM, ip_address("127.0.0.3", 0));
    int client = connected_socket(SOCK_DGRAM, own_address(server));
    set_option(server, SOL_IP, IP_PKTINFO, 1);
    set_option(server, SOL_IP, IP_RECVTTL, 1);
    set_option(server, SOL_IP, IP_RECVTOS, 1);
    set_option(server, SOL_SOCKET, SO_TIMESTAMPNS, 1);
    set_option(client, SOL_IP, IP_TOS, 0x10);
    long before = now(CLOCK_REALTIME);
    OK(send_control(client, "x", SOL_IP, IP_TTL, &(int){7}, sizeof(int)));
    struct message *message = receive_message(server, 256, 0);
    struct in_pktinfo *info = control_data(message, SOL_IP, IP_PKTINFO);
    struct timespec *arrived = control_data(message, SOL_SOCKET, SCM_TIMESTAMPNS);
    EQ(info->ipi_addr.s_addr, inet_addr("127.0.0.3"));
    EQ(*(int *)control_data(message, SOL_IP, IP_TTL), 7);
    EQ(*(char *)control_data(message, SOL_IP, IP_TOS), 0x10);
    long nanos = arrived->tv_sec * 1000 * MILLISECOND + arrived->tv_nsec;
    CHECK(before <= nanos && nanos <= now(CLOCK_REALTIME));
}

TEST(ipv6_header_is_reported_as_far_as_it_fits) {
    int server = bound_socket(SOCK_DGRAM, ip_address("::1", 0));
    int client = connected_socket(SOCK_DGRAM, own_address(server));
    set_option(server, SOL_IPV6, IPV6_RECVHOPLIMIT, 1);
    set_option(server, SOL_IPV6, IPV6_RECVTCLASS, 1);
    FAILS(send_control(client, "x", SOL_IPV6, IPV6_HOPLIMIT, &(int){256}, sizeof(int)), EINVAL);
    OK(send_control(client, "x", SOL_IPV6, IPV6_TCLASS, &(int){40}, sizeof(int)));
    struct message *message = receive_message(server, 256, MSG_PEEK);
    EQ(*(int *)control_data(message, SOL_IPV6, IPV6_HOPLIMIT), 64);
    EQ(*(int *)control_data(message, SOL_IPV6, IPV6_TCLASS), 40);
    message = receive_message(server, CMSG_SPACE(sizeof(int)) + CMSG_LEN(0) - 1, 0);
    EQ(message->header.msg_flags, MSG_CTRUNC);
    EQ(message->header.msg_controllen, CMSG_SPACE(sizeof(int)));
}
