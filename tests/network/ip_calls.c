// Datagram sockets on QEMU's restricted network, in which only the gateway answers.
#include "../abi/sockets.h"
#include <ifaddrs.h>
#include <linux/errqueue.h>
#include <net/if.h>

#define OWN "10.0.2.15"
#define GATEWAY "10.0.2.2"
#define LINK_LOCAL "fe80::5054:ff:fe12:3456"
enum { LINK = 2 };

static struct address scoped(const char *text, int port) {
    struct address address = ip_address(text, port);
    address.v6.sin6_scope_id = LINK;
    return address;
}

TEST(getifaddrs_lists_the_link) {
    struct if_nameindex *names = if_nameindex();
    CHECK(names && names[1].if_index == LINK && names[2].if_index == 0);
    STREQ(names[1].if_name, "eth0");
    struct ifaddrs *list;
    int found = 0;
    OK(getifaddrs(&list));
    for (; list; list = list->ifa_next) {
        struct address wanted[] = {ip_address(OWN, 0), scoped(LINK_LOCAL, 0)};
        for (int v6 = 0; v6 < 2; v6++)
            if (list->ifa_addr->sa_family == wanted[v6].any.sa_family &&
                !memcmp(list->ifa_addr, &wanted[v6], wanted[v6].len)) {
                STREQ(list->ifa_name, "eth0");
                EQ(list->ifa_flags & 0xffff, IFF_UP | IFF_BROADCAST | IFF_RUNNING | IFF_MULTICAST);
                CHECK(v6 || !memcmp(list->ifa_broadaddr->sa_data + 2, "\x0a\x00\x02\xff", 4));
                found++;
            }
    }
    EQ(found, 2);
}

TEST(connecting_chooses_the_source_and_finds_the_mtu) {
    int fd = connected_socket(SOCK_DGRAM, ip_address(GATEWAY, 9));
    CHECK(same_address(own_address(fd), ip_address(OWN, port_of(fd))));
    EQ(option(fd, SOL_IP, IP_MTU), 1500);
    fd = OK(socket(AF_INET, SOCK_DGRAM, 0));
    FAILS(connect_to(fd, ip_address("192.0.2.1", 9)), ENETUNREACH);
    OK(bind_to(fd = OK(socket(AF_INET, SOCK_DGRAM, 0)), ip_address("127.0.0.1", 0)));
    FAILS(connect_to(fd, ip_address(GATEWAY, 9)), EINVAL);
}

TEST(link_local_addresses_need_their_scope) {
    int fd = OK(socket(AF_INET6, SOCK_DGRAM, 0)), other = OK(socket(AF_INET6, SOCK_DGRAM, 0));
    FAILS(bind_to(fd, ip_address(LINK_LOCAL, 0)), EINVAL);
    FAILS(connect_to(other, ip_address("fe80::2", 9)), EINVAL);
    OK(bind_to(fd, scoped(LINK_LOCAL, 0)));
    EQ(own_address(fd).v6.sin6_scope_id, LINK);
    OK(connect_to(other, own_address(fd)));
    put(other, "near");
    CHECK(same_address(receive_message(fd, 0, 0)->from, scoped(LINK_LOCAL, port_of(other))));
}

TEST(own_address_and_broadcasts_arrive_by_the_link) {
    int fd = bound_socket(SOCK_DGRAM, ip_address("0.0.0.0", 0));
    int on_loopback = OK(socket(AF_INET, SOCK_DGRAM, 0));
    OK(setsockopt(on_loopback, SOL_SOCKET, SO_BINDTODEVICE, "lo", 3));
    OK(setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, "eth0", 5));
    OK(bind_to(on_loopback, own_address(fd)));
    set_option(fd, SOL_IP, IP_PKTINFO, 1);
    FAILS(send_to(fd, "x", ip_address("10.0.2.255", 9)), EACCES);
    set_option(fd, SOL_SOCKET, SO_BROADCAST, 1);
    const char *targets[] = {OWN, "10.0.2.255", "255.255.255.255"};
    for (size_t i = 0; i < COUNT(targets); i++) {
        OK(send_to(fd, targets[i], ip_address(targets[i], port_of(fd))));
        struct message *message = receive_message(fd, 64, 0);
        struct in_pktinfo *info = control_data(message, SOL_IP, IP_PKTINFO);
        STREQ(message->text, targets[i]);
        CHECK(info->ipi_ifindex == LINK && info->ipi_spec_dst.s_addr == inet_addr(OWN));
        EQ(info->ipi_addr.s_addr, inet_addr(targets[i]));
    }
    EQ(events_of(on_loopback), POLLOUT);
}

TEST(multicast_loops_back_unless_told_not_to) {
    int fd = bound_socket(SOCK_DGRAM, ip_address("::", 0));
    struct address group = scoped("ff02::99", port_of(fd));
    struct ipv6_mreq request = {group.v6.sin6_addr, LINK};
    OK(setsockopt(fd, SOL_IPV6, IPV6_JOIN_GROUP, &request, sizeof request));
    set_option(fd, SOL_IPV6, IPV6_MULTICAST_LOOP, 0);
    OK(send_to(fd, "unheard", group));
    set_option(fd, SOL_IPV6, IPV6_MULTICAST_LOOP, 1);
    OK(send_to(fd, "heard", group));
    STREQ(take(fd), "heard");
}

TEST(datagram_that_may_not_be_fragmented_is_refused) {
    static char bytes[1473];
    int fd = connected_socket(SOCK_DGRAM, ip_address(GATEWAY, 9));
    EQ(write(fd, bytes, sizeof bytes), sizeof bytes);
    set_option(fd, SOL_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO);
    set_option(fd, SOL_IP, IP_RECVERR, 1);
    FAILS(write(fd, bytes, sizeof bytes), EMSGSIZE);
    struct sock_extended_err *error =
        control_data(receive_message(fd, 128, MSG_ERRQUEUE), SOL_IP, IP_RECVERR);
    CHECK(error->ee_errno == EMSGSIZE && error->ee_origin == SO_EE_ORIGIN_LOCAL);
    EQ(error->ee_info, 1500);
    EQ(write(fd, bytes, sizeof bytes - 1), sizeof bytes - 1);
    FAILS(write(fd, unmapped_page(), 1), EFAULT);
}

TEST(neighbour_that_never_answers_is_reported) {
    struct address nobody = ip_address("10.0.2.99", 9);
    int udp = connected_socket(SOCK_DGRAM, nobody), tcp = OK(socket(AF_INET, SOCK_STREAM, 0));
    set_option(udp, SOL_IP, IP_RECVERR, 1);
    put(udp, "anyone?");
    FAILS(connect_to(tcp, nobody), EHOSTUNREACH);
    FAILS(read(udp, &nobody, 1), EHOSTUNREACH);
    STREQ(receive_message(udp, 128, MSG_ERRQUEUE)->text, "anyone?");
}
