// Work on sockets and terminals.
#include "faults.h"
#include <netinet/ip_icmp.h>
#include <termios.h>

static const char *server;

static void await_restart_since(long starts) { EVENTUALLY(starts_of(server) > starts); }

static void note_server(const char *service, struct disk *) { server = service; }

static void close_nothing(long) {}

static struct address doors[WAYS_OF_WAITING];
static pid_t servers[WAYS_OF_WAITING];

// Each listener is made once, and its server fails if `accept` does.
static void start_servers(const char *service, struct disk *) {
    server = service;
    doors[0] = ip_address("127.0.0.1", 7000), doors[1] = unix_address("@door");
    doors[2] = ip_address("::1", 7000);
    for (int how = 0; how < WAYS_OF_WAITING; how++) {
        int listener = listening_socket(SOCK_STREAM, doors[how], 4);
        servers[how] = start_server(listener, how);
        OK(close(listener));
    }
}

static bool call_servers(long n) {
    long starts = starts_of(server);
    for (int how = 0; how < WAYS_OF_WAITING; how++) {
        if (!is_echoed(doors[how], text("exchange %ld", n))) {
            EQ(errno, EIO);
            await_restart_since(starts);
            return false;
        }
    }
    return true;
}

static void stop_servers(long) {
    for (int how = 0; how < WAYS_OF_WAITING; how++) {
        end_process(servers[how]);
        CHECK(!is_echoed(doors[how], "anyone?") && errno == ECONNREFUSED);
    }
}

const struct work sockets_work = {"sockets", start_servers, call_servers, stop_servers};

// QEMU's own gateway answers. A link may lose packets, so only the time until one returns counts.
static bool ping(long n) {
    struct icmphdr echo = {.type = ICMP_ECHO, .un.echo.sequence = n % 1000};
    struct {
        struct iphdr packet;
        struct icmphdr echo;
    } answer;
    struct address gateway = ip_address("10.0.2.2", 0);
    echo.checksum = ~(ICMP_ECHO + echo.un.echo.sequence);
    struct pollfd raw = {OK(socket(AF_INET, SOCK_RAW, IPPROTO_ICMP)), POLLIN, 0};
    bool is_back = false;
    if (sendto(raw.fd, &echo, sizeof echo, 0, &gateway.any, gateway.len) == -1)
        usleep(500);
    else
        while (!is_back && poll(&raw, 1, 4) == 1 && read(raw.fd, &answer, sizeof answer) > 0)
            is_back = answer.echo.type == ICMP_ECHOREPLY && answer.echo.un.gateway == echo.un.gateway;
    OK(close(raw.fd));
    return is_back;
}

const struct work link_work = {"link", note_server, ping, close_nothing};

static struct pty pty;
static pid_t parrot;

static void start_talking(const char *service, struct disk *) {
    server = service, pty = open_pty(), parrot = start_parrot(pty, BY_CALLING);
}

// Only a restart may lose a line, or bring an earlier one late.
static bool talk(long n) {
    static long starts_at[256];
    long starts = starts_at[n % COUNT(starts_at)] = starts_of(server);
    struct pty brief = open_pty();
    struct termios settings;
    OK(close(n % 2 ? brief.master : brief.slave));
    OK(close(n % 2 ? brief.slave : brief.master));
    EQ(count_ptys(), 1);
    EQ(tcgetpgrp(pty.master), parrot);
    OK(tcgetattr(pty.slave, &settings));
    EQ(settings.c_lflag & (ECHO | ICANON), ICANON);

    OK(fcntl(pty.master, F_SETFL, O_NONBLOCK));
    put(pty.master, text("%07ld\n", n));
    for (struct pollfd master = {pty.master, POLLIN, 0}; starts_of(server) == starts;) {
        char line[9] = {};
        if (!OK(poll(&master, 1, 4)))
            continue;
        EQ(master.revents, POLLIN);
        if (read(pty.master, line, 8) == -1) {
            EQ(errno, EAGAIN);
            await_restart_since(starts);
        } else if (atol(line) == n) {
            return true;
        } else {
            CHECK(atol(line) < n && line[7] == '\n');
            await_restart_since(starts_at[atol(line) % COUNT(starts_at)]);
        }
    }
    return false;
}

static void stop_talking(long) {
    end_process(parrot);
    OK(close(pty.master));
    OK(close(pty.slave));
    EQ(count_ptys(), 0);
}

const struct work pty_work = {"pty", start_talking, talk, stop_talking};

// The host looks for every line.
static bool print(long n) {
    EQ(write_setting("/dev/console", text("line %07ld\n", n)), 13);
    return true;
}

const struct work console_work = {"console", note_server, print, close_nothing};
