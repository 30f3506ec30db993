// The status page, and a server for it that no one client can hold up.
#include "router.h"
#include <arpa/inet.h>
#include <ifaddrs.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysinfo.h>
#include <time.h>
#include <unistd.h>

enum { CLIENTS = 16, PATIENCE_SECONDS = 5 };

static long counter(const char *link, const char *name) {
    char path[96];
    snprintf(path, sizeof path, "/sys/class/net/%s/statistics/%s", link, name);
    return read_number(path);
}

void write_status(FILE *out) {
    struct sysinfo system = {0};
    sysinfo(&system);
    fprintf(out, "Tessera router\nforwarding: %s\n", read_number(SETTINGS "ip_forward") == 1 ? "on" : "off");
    fprintf(out, "translated flows: %ld\n", read_number(SETTINGS "masquerade_flows"));
    fprintf(out, "uptime: %ld s\nfree memory: %lu KiB\n", system.uptime, system.freeram * system.mem_unit >> 10);
    struct ifaddrs *all;
    if (getifaddrs(&all))
        return;
    for (struct ifaddrs *it = all; it; it = it->ifa_next) {
        if (!it->ifa_addr || it->ifa_addr->sa_family != AF_INET)
            continue;
        struct in_addr address = ((struct sockaddr_in *)it->ifa_addr)->sin_addr;
        int prefix = __builtin_popcount(((struct sockaddr_in *)it->ifa_netmask)->sin_addr.s_addr);
        fprintf(out, "%s: %s/%d, %ld packets received, %ld sent\n", it->ifa_name, inet_ntoa(address), prefix,
                counter(it->ifa_name, "rx_packets"), counter(it->ifa_name, "tx_packets"));
    }
    freeifaddrs(all);
}

// All of it fits in the socket's buffer.
static void answer(int client, const char *request) {
    bool is_head = !strncmp(request, "HEAD ", 5), is_get = !strncmp(request, "GET ", 4);
    const char *path = request + (is_head ? 5 : 4), *status = "200 OK";
    if (!is_head && !is_get)
        status = "501 Not Implemented";
    else if (strncmp(path, "/ ", 2) && strncmp(path, "/?", 2))
        status = "404 Not Found";
    char body[2048] = "", whole[2304];
    FILE *out = fmemopen(body, sizeof body - 1, "w");
    if (!out)
        return;
    *status == '2' ? write_status(out) : (void)fprintf(out, "%s\n", status);
    fclose(out);
    int len = snprintf(whole, sizeof whole,
                       "HTTP/1.0 %s\r\nContent-Type: text/plain\r\nContent-Length: %zu\r\n\r\n%s", status,
                       strlen(body), is_head ? "" : body);
    send(client, whole, len, MSG_NOSIGNAL | MSG_DONTWAIT);
}

struct client {
    time_t deadline;
    size_t len;
    char request[2048];
};

// Returns whether the client is done with.
static bool hear(int socket, struct client *client) {
    size_t room = sizeof client->request - 1 - client->len;
    ssize_t more = recv(socket, client->request + client->len, room, MSG_DONTWAIT);
    if (more <= 0)
        return true;
    client->request[client->len += more] = 0;
    if (!strstr(client->request, "\r\n\r\n") && !strstr(client->request, "\n\n") && (size_t)more < room)
        return false;
    answer(socket, client->request);
    return true;
}

static time_t seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec;
}

void serve(int listener, void (*each_second)(void)) {
    static struct client clients[CLIENTS];
    struct pollfd watched[CLIENTS + 1];
    for (int i = 0; i <= CLIENTS; i++)
        watched[i] = (struct pollfd){.fd = i == CLIENTS ? listener : -1, .events = POLLIN};
    for (time_t last = -1;;) {
        if (last != seconds()) {
            last = seconds();
            each_second();
        }
        poll(watched, CLIENTS + 1, 1000);
        int oldest = 0;
        for (int i = 0; i < CLIENTS; i++) {
            int socket = watched[i].fd;
            if (socket >= 0 && (watched[i].revents ? hear(socket, &clients[i]) : clients[i].deadline < last)) {
                close(socket);
                watched[i].fd = -1, clients[i].deadline = 0;
            }
            oldest = clients[i].deadline < clients[oldest].deadline ? i : oldest;
        }
        int new = watched[CLIENTS].revents ? accept(listener, NULL, NULL) : -1;
        if (new >= 0) {
            if (watched[oldest].fd >= 0)
                close(watched[oldest].fd);
            watched[oldest].fd = new;
            clients[oldest].deadline = last + PATIENCE_SECONDS, clients[oldest].len = 0;
        }
    }
}
