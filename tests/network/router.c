// Usage: router LINK
// Sends back every datagram that comes to port 7, and joins one group of each family on LINK.
#include <arpa/inet.h>
#include <err.h>
#include <net/if.h>
#include <stdio.h>

int main(int argc, char **argv) {
    static char bytes[65536];
    int fd = socket(AF_INET6, SOCK_DGRAM, 0), link = if_nametoindex(argv[argc - 1]);
    struct sockaddr_in6 peer = {.sin6_family = AF_INET6, .sin6_port = htons(7)};
    struct ip_mreqn group = {{inet_addr("239.0.0.7")}, {0}, link};
    struct ipv6_mreq group6 = {{{{0xff, 0x05, [15] = 7}}}, link};
    if (bind(fd, (struct sockaddr *)&peer, sizeof peer) ||
        setsockopt(fd, IPPROTO_IP, IP_ADD_MEMBERSHIP, &group, sizeof group) ||
        setsockopt(fd, IPPROTO_IPV6, IPV6_JOIN_GROUP, &group6, sizeof group6))
        err(1, "socket");
    puts("listening");
    fflush(stdout);
    for (;;) {
        socklen_t size = sizeof peer;
        long len = recvfrom(fd, bytes, sizeof bytes, 0, (struct sockaddr *)&peer, &size);
        if (len < 0 || sendto(fd, bytes, len, 0, (struct sockaddr *)&peer, size) != len)
            err(1, "echo");
    }
}
