// ICMP, raw sockets, multicast and interfaces, as far as loopback shows them.
#include "sockets.h"
#include <linux/errqueue.h>
#include <net/if.h>
#include <net/route.h>
#include <netinet/icmp6.h>
#include <netinet/ip.h>
#include <netinet/ip_icmp.h>
#include <netinet/udp.h>

enum { ICMP_FILTER = 1, EXPERIMENT = 253 };

struct echo {
    uint8_t type, code;
    uint16_t checksum, ident, number;
    char text[8];
};

static void send_bytes(int fd, const void *bytes, size_t len, struct address to) {
    EQ(sendto(fd, bytes, len, 0, &to.any, to.len), len);
}

static uint16_t checksum(const void *bytes, size_t len) {
    uint32_t sum = 0;
    for (uint16_t word; len; len -= 2)
        memcpy(&word, (const char *)bytes + len - 2, 2), sum += word;
    return ~(sum % 0xffff);
}

// The line of a table in /proc/net that holds `text`, or NULL.
static const char *row_with(const char *path, const char *text) {
    static char line[512];
    FILE *table = fopen(path, "r");
    CHECK(table);
    bool found = false;
    while (!found && fgets(line, sizeof line, table))
        found = strstr(line, text);
    fclose(table);
    return found ? line : NULL;
}

TEST(raw_socket_sees_an_echo_and_its_reply_unless_it_filters_them) {
    int all = OK(socket(AF_INET, SOCK_RAW, IPPROTO_ICMP));
    int picky = OK(socket(AF_INET, SOCK_RAW, IPPROTO_ICMP));
    OK(bind_to(all, ip_address("127.0.0.77", 0)));
    OK(bind_to(picky, ip_address("127.0.0.77", 0)));
    set_option(picky, SOL_RAW, ICMP_FILTER, ~(1 << ICMP_ECHOREPLY));
    set_option(all, SOL_IP, IP_TTL, 9);
    struct echo request = {ICMP_ECHO, .ident = 7, .text = "ping"};
    request.checksum = checksum(&request, sizeof request);
    send_bytes(all, &request, sizeof request, ip_address("127.0.0.77", 0));
    struct {
        struct iphdr ip;
        struct echo echo;
    } got;
    EQ(read(all, &got, sizeof got), sizeof got);
    CHECK(got.echo.type == ICMP_ECHO && got.ip.ttl == 9 && got.ip.protocol == IPPROTO_ICMP);
    for (int fd = all; fd <= picky; fd++) {
        EQ(read(fd, &got, sizeof got), sizeof got);
        CHECK(got.echo.type == ICMP_ECHOREPLY && got.echo.ident == 7 && got.ip.ttl == 64);
        STREQ(got.echo.text, "ping");
    }
    EQ(port_of(all), IPPROTO_ICMP);
    become(USER);
    FAILS(socket(AF_INET, SOCK_RAW, IPPROTO_ICMP), EPERM);
}

TEST(raw_ipv6_socket_gets_its_checksum_made_and_no_header) {
    int fd = OK(socket(AF_INET6, SOCK_RAW, IPPROTO_ICMPV6));
    struct icmp6_filter filter;
    ICMP6_FILTER_SETBLOCKALL(&filter);
    ICMP6_FILTER_SETPASS(ICMP6_ECHO_REPLY, &filter);
    OK(setsockopt(fd, SOL_ICMPV6, ICMP6_FILTER, &filter, sizeof filter));
    EQ(option(fd, SOL_RAW, IPV6_CHECKSUM), 2);
    FAILS(setsockopt(fd, SOL_IPV6, IPV6_CHECKSUM, &(int){2}, sizeof(int)), EINVAL);
    set_option(fd, SOL_IPV6, IPV6_RECVHOPLIMIT, 1);
    struct echo request = {ICMP6_ECHO_REQUEST, .text = "six"};
    send_bytes(fd, &request, sizeof request, ip_address("::1", 0));
    struct message *message = receive_message(fd, 64, 0);
    EQ((uint8_t)message->text[0], ICMP6_ECHO_REPLY);
    STREQ(message->text + 8, "six");
    EQ(*(int *)control_data(message, SOL_IPV6, IPV6_HOPLIMIT), 64);
    CHECK(same_address(message->from, ip_address("::1", 0)));
}

TEST(whole_packet_has_its_header_completed) {
    int sender = OK(socket(AF_INET, SOCK_RAW, IPPROTO_RAW));
    int receiver = bound_socket(SOCK_DGRAM, ip_address("127.0.0.1", 0));
    struct {
        struct iphdr ip;
        struct udphdr udp;
        char text[4];
    } packet = {
        {.version = 4, .ihl = 5, .ttl = 3, .protocol = IPPROTO_UDP, .daddr = htonl(0x7f000001)},
        {.source = htons(5), .dest = htons(port_of(receiver)), .len = htons(12)},
        "raw",
    };
    EQ(option(sender, SOL_IP, IP_HDRINCL), 1);
    send_bytes(sender, &packet, sizeof packet, ip_address("127.0.0.1", 0));
    struct message *message = receive_message(receiver, 0, 0);
    STREQ(message->text, "raw");
    CHECK(same_address(message->from, ip_address("127.0.0.1", 5)));
    struct address to = ip_address("127.0.0.1", 0);
    FAILS(sendto(sender, &packet, 19, 0, &to.any, to.len), EINVAL);
    FAILS(setsockopt(receiver, SOL_IP, IP_HDRINCL, &(int){1}, sizeof(int)), ENOPROTOOPT);
}

TEST(protocol_that_nobody_takes_is_reported) {
    int fd = OK(socket(AF_INET, SOCK_RAW, EXPERIMENT));
    OK(bind_to(fd, ip_address("127.0.0.78", 0)));
    set_option(fd, SOL_IP, IP_RECVERR, 1);
    OK(send_to(fd, "eight or more", ip_address("127.0.0.79", 0)));
    await_event(fd, POLLERR);
    struct message *message = receive_message(fd, 128, MSG_ERRQUEUE);
    struct sock_extended_err *error = control_data(message, SOL_IP, IP_RECVERR);
    STREQ(message->text, "eight or more");
    CHECK(error->ee_errno == ENOPROTOOPT && error->ee_origin == SO_EE_ORIGIN_ICMP);
    CHECK(error->ee_type == ICMP_DEST_UNREACH && error->ee_code == ICMP_PROT_UNREACH);
    EQ(events_of(fd), POLLOUT);
}

GUEST_TEST(echo_sockets_are_for_the_groups_in_range) {
    const char *range = "/proc/sys/net/ipv4/ping_group_range";
    FAILS(socket(AF_INET, SOCK_DGRAM, IPPROTO_ICMP), EACCES);
    OK(write_setting(range, "0 10\n"));
    STREQ(contents(range), "0\t10\n");
    int fds[] = {socket(AF_INET, SOCK_DGRAM, IPPROTO_ICMP),
                 socket(AF_INET6, SOCK_DGRAM, IPPROTO_ICMPV6)};
    OK(write_setting(range, "1 0\n"));
    for (int v6 = 0; v6 < 2; v6++) {
        struct address to = ip_address(v6 ? "::1" : "127.0.0.1", 0);
        struct echo echo = {v6 ? ICMP6_ECHO_REQUEST : ICMP_ECHO, .number = 3, .text = "hi"};
        send_bytes(OK(fds[v6]), &echo, sizeof echo, to);
        EQ(read(fds[v6], &echo, sizeof echo), sizeof echo);
        EQ(echo.type, v6 ? ICMP6_ECHO_REPLY : ICMP_ECHOREPLY);
        CHECK(ntohs(echo.ident) == port_of(fds[v6]) && echo.number == 3);
        FAILS(sendto(fds[v6], &echo, sizeof echo, 0, &to.any, to.len), EINVAL);
    }
}

TEST(multicast_reaches_members_until_they_leave) {
    int member = bound_socket(SOCK_DGRAM, ip_address("0.0.0.0", 0));
    int sender = OK(socket(AF_INET, SOCK_DGRAM, 0));
    struct address group = ip_address("239.1.2.3", port_of(member));
    struct ip_mreqn request = {group.v4.sin_addr, .imr_ifindex = 1};
    OK(setsockopt(sender, SOL_IP, IP_MULTICAST_IF, &request, sizeof request));
    OK(send_to(sender, "early", group));
    OK(setsockopt(member, SOL_IP, IP_ADD_MEMBERSHIP, &request, sizeof request));
    FAILS(setsockopt(member, SOL_IP, IP_ADD_MEMBERSHIP, &request, sizeof request), EADDRINUSE);
    set_option(member, SOL_IP, IP_PKTINFO, 1);
    set_option(member, SOL_IP, IP_RECVTTL, 1);
    OK(send_to(sender, "news", group));
    struct message *message = receive_message(member, 128, 0);
    struct in_pktinfo *info = control_data(message, SOL_IP, IP_PKTINFO);
    STREQ(message->text, "news");
    CHECK(info->ipi_ifindex == 1 && info->ipi_addr.s_addr == group.v4.sin_addr.s_addr);
    EQ(*(int *)control_data(message, SOL_IP, IP_TTL), 1);
    OK(setsockopt(member, SOL_IP, IP_DROP_MEMBERSHIP, &request, sizeof request));
    FAILS(setsockopt(member, SOL_IP, IP_DROP_MEMBERSHIP, &request, sizeof request), EADDRNOTAVAIL);
    OK(send_to(sender, "late", group));
    OK(send_to(sender, "direct", ip_address("127.0.0.1", port_of(member))));
    STREQ(take(member), "direct");
    request.imr_multiaddr.s_addr = inet_addr("10.0.0.1");
    FAILS(setsockopt(member, SOL_IP, IP_ADD_MEMBERSHIP, &request, sizeof request), EINVAL);
}

TEST(socket_stays_bound_to_its_device) {
    int fd = bound_socket(SOCK_DGRAM, ip_address("0.0.0.0", 0));
    char name[IFNAMSIZ] = "";
    FAILS(setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, "nothing", 8), ENODEV);
    become(USER);
    OK(setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, "lo", 2));
    OK(getsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, name, &(socklen_t){sizeof name}));
    STREQ(name, "lo");
    EQ(option(fd, SOL_SOCKET, SO_BINDTOIFINDEX), 1);
    OK(send_to(fd, "self", ip_address("127.0.0.1", port_of(fd))));
    STREQ(take(fd), "self");
    FAILS(setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, "", 0), EPERM);
}

GUEST_TEST(alias_gives_loopback_a_subnet_until_it_goes_down) {
    int fd = OK(socket(AF_INET, SOCK_DGRAM, 0));
    struct address inside = ip_address("192.0.2.9", 0);
    struct ifreq request = {.ifr_name = "lo:1", .ifr_addr = ip_address("192.0.2.1", 0).any};
    FAILS(bind_to(fd, inside), EADDRNOTAVAIL);
    OK(ioctl(fd, SIOCSIFADDR, &request));
    OK(ioctl(fd, SIOCGIFNETMASK, &request));
    EQ(((struct sockaddr_in *)&request.ifr_netmask)->sin_addr.s_addr, inet_addr("255.255.255.0"));
    OK(bind_to(fd, inside));
    OK(send_to(fd, "near", own_address(fd)));
    STREQ(take(fd), "near");
    request.ifr_flags = 0;
    OK(ioctl(fd, SIOCSIFFLAGS, &request));
    FAILS(ioctl(fd, SIOCGIFADDR, &request), EADDRNOTAVAIL);
    FAILS(send_to(fd, "gone", own_address(fd)), ENETUNREACH);
}

GUEST_TEST(route_that_rejects_is_listed_and_obeyed) {
    int fd = OK(socket(AF_INET, SOCK_DGRAM, 0));
    struct rtentry route = {.rt_dst = ip_address("198.51.100.0", 0).any,
                            .rt_genmask = ip_address("255.255.255.0", 0).any,
                            .rt_flags = RTF_UP | RTF_REJECT};
    OK(ioctl(fd, SIOCADDRT, &route));
    FAILS(ioctl(fd, SIOCADDRT, &route), EEXIST);
    CHECK(row_with("/proc/net/route", "*\t006433C6\t00000000\t0201\t0\t0\t0\t00FFFFFF"));
    FAILS(connect_to(fd, ip_address("198.51.100.7", 9)), EHOSTUNREACH);
    OK(ioctl(fd, SIOCDELRT, &route));
    FAILS(ioctl(fd, SIOCDELRT, &route), ESRCH);
    become(USER);
    FAILS(ioctl(fd, SIOCADDRT, &route), EPERM);
}

TEST(procfs_lists_sockets) {
    char row[128];
    struct pair pair = tcp_pair();
    put(pair.a, "12345");
    await_event(pair.b, POLLIN);
    sprintf(row, ": 0100007F:%04X 0100007F:%04X 01 00000000:00000005 ", port_of(pair.b),
            port_of(pair.a));
    CHECK(row_with("/proc/net/tcp", row));
    int listener = listening_socket(SOCK_STREAM, ip_address("::1", 0), 1);
    sprintf(row, ": %024d01000000:%04X %032d:0000 0A ", 0, port_of(listener), 0);
    CHECK(row_with("/proc/net/tcp6", row));
    int udp = bound_socket(SOCK_DGRAM, ip_address("127.0.0.3", 0));
    sprintf(row, ": 0300007F:%04X 00000000:0000 07 ", port_of(udp));
    CHECK(row_with("/proc/net/udp", row));
    close(udp);
    CHECK(!row_with("/proc/net/udp", row));
    listening_socket(SOCK_SEQPACKET, unix_address("@listed"), 1);
    const char *line = row_with("/proc/net/unix", " @listed\n");
    CHECK(line && strstr(line, " 00010000 0005 01 "));
}
