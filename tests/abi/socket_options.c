// Making sockets, their options, and what they say of the interfaces.
#include "sockets.h"
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/tcp.h>

TEST(wrong_arguments_are_told_apart) {
    int fds[2];
    FAILS(socket(AF_MAX + 10, SOCK_STREAM, 0), EAFNOSUPPORT);
    FAILS(socket(AF_INET, SOCK_STREAM | 0x100, 0), EINVAL);
    FAILS(socket(AF_INET, SOCK_STREAM, IPPROTO_UDP), EPROTONOSUPPORT);
    FAILS(socket(AF_UNIX, SOCK_RDM, 0), ESOCKTNOSUPPORT);
    FAILS(socketpair(AF_INET, SOCK_STREAM, 0, fds), EOPNOTSUPP);
    FAILS(listen(make_pipe().read, 1), ENOTSOCK);
    FAILS(listen(-1, 1), EBADF);
    int fd = OK(socket(AF_INET, SOCK_DGRAM, 0));
    struct address name = ip_address("127.0.0.1", 0);
    FAILS(listen(fd, 1), EOPNOTSUPP);
    FAILS(accept(fd, NULL, NULL), EOPNOTSUPP);
    FAILS(bind(fd, &name.any, 8), EINVAL);
    FAILS(bind(fd, &name.any, 129), EINVAL);
    FAILS(ioctl(fd, TIOCGWINSZ, &name), ENOTTY);
    name.len = 2;
    OK(getsockname(fd, &name.any, &name.len));
    EQ(name.len, sizeof name.v4);
    EQ(name.v4.sin_addr.s_addr, inet_addr("127.0.0.1"));
}

TEST(options_are_checked_kept_and_inherited) {
    int fd = listening_socket(SOCK_STREAM, ip_address("127.0.0.1", 0), 1), zero = 0;
    EQ(option(fd, SOL_SOCKET, SO_DOMAIN), AF_INET);
    EQ(option(fd, SOL_SOCKET, SO_TYPE), SOCK_STREAM);
    EQ(option(fd, SOL_SOCKET, SO_PROTOCOL), IPPROTO_TCP);
    FAILS(setsockopt(fd, SOL_SOCKET, SO_TYPE, &zero, 4), ENOPROTOOPT);
    FAILS(setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &zero, 2), EINVAL);
    FAILS(setsockopt(fd, SOL_TCP, TCP_KEEPIDLE, &zero, 4), EINVAL);
    FAILS(setsockopt(fd, SOL_IPV6, IPV6_V6ONLY, &zero, 4), ENOPROTOOPT);
    FAILS(setsockopt(unix_pair(SOCK_STREAM).a, SOL_TCP, TCP_NODELAY, &zero, 4), EOPNOTSUPP);
    FAILS(setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, 1000000}, 16), EDOM);
    set_option(fd, SOL_SOCKET, SO_RCVBUF, 10000);
    set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 7);
    set_option(fd, SOL_TCP, TCP_NODELAY, 1);
    set_option(fd, SOL_TCP, TCP_KEEPCNT, 3);
    connected_socket(SOCK_STREAM, own_address(fd));
    int accepted = OK(accept(fd, NULL, NULL));
    EQ(option(accepted, SOL_SOCKET, SO_RCVBUF), 20000);
    EQ(option(accepted, SOL_SOCKET, SO_KEEPALIVE), 1);
    EQ(option(accepted, SOL_TCP, TCP_NODELAY), 1);
    EQ(option(accepted, SOL_TCP, TCP_KEEPCNT), 3);
    EQ(option(accepted, SOL_SOCKET, SO_ACCEPTCONN), 0);
}

TEST(ioctls_describe_loopback) {
    int fd = OK(socket(AF_INET, SOCK_DGRAM, 0));
    struct ifreq request = {.ifr_name = "lo"}, all[32];
    EQ(if_nametoindex("lo"), 1);
    EQ(if_nametoindex("nothing"), 0);
    STREQ(if_indextoname(1, all[0].ifr_name), "lo");
    OK(ioctl(fd, SIOCGIFFLAGS, &request));
    EQ(request.ifr_flags, IFF_UP | IFF_LOOPBACK | IFF_RUNNING);
    OK(ioctl(fd, SIOCGIFMTU, &request));
    EQ(request.ifr_mtu, 65536);
    OK(ioctl(fd, SIOCGIFNETMASK, &request));
    EQ(((struct sockaddr_in *)&request.ifr_netmask)->sin_addr.s_addr, inet_addr("255.0.0.0"));
    struct ifconf list = {sizeof all[0] + 1, {.ifcu_req = all}};
    OK(ioctl(fd, SIOCGIFCONF, &list));
    EQ(list.ifc_len, sizeof all[0]);
    EQ(((struct sockaddr_in *)&all[0].ifr_addr)->sin_addr.s_addr, inet_addr("127.0.0.1"));
    FAILS(ioctl(fd, SIOCGIFMTU, unmapped_page()), EFAULT);
}

GUEST_TEST(only_root_sets_an_interfaces_flags) {
    int fd = OK(socket(AF_INET, SOCK_DGRAM, 0));
    struct ifreq request = {.ifr_name = "lo"};
    for (int extra = IFF_DEBUG; extra >= 0; extra -= IFF_DEBUG) {
        request.ifr_flags = IFF_UP | extra;
        OK(ioctl(fd, SIOCSIFFLAGS, &request));
        OK(ioctl(fd, SIOCGIFFLAGS, &request));
        EQ(request.ifr_flags, IFF_UP | IFF_LOOPBACK | IFF_RUNNING | extra);
    }
    become(USER);
    FAILS(ioctl(fd, SIOCSIFFLAGS, &request), EPERM);
}

TEST(netlink_lists_loopback_and_its_addresses) {
    struct if_nameindex *names = if_nameindex();
    CHECK(names && names[0].if_index == 1);
    STREQ(names[0].if_name, "lo");
    struct ifaddrs *list;
    int found = 0;
    OK(getifaddrs(&list));
    for (; list; list = list->ifa_next) {
        if (strcmp(list->ifa_name, "lo") || list->ifa_addr->sa_family == AF_PACKET)
            continue;
        CHECK(list->ifa_flags & IFF_LOOPBACK);
        if (list->ifa_addr->sa_family == AF_INET6)
            found += IN6_IS_ADDR_LOOPBACK(&((struct sockaddr_in6 *)list->ifa_addr)->sin6_addr);
        else
            found += !memcmp(list->ifa_addr, &(struct address[]){ip_address("127.0.0.1", 0)}, 8);
    }
    EQ(found, 2);
}
