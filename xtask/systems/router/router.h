// The program of the router system.
#pragma once
#define _GNU_SOURCE
#include <netinet/in.h>
#include <stdbool.h>
#include <stdio.h>

#define SETTINGS "/proc/sys/net/ipv4/"

struct side {
    const char *link;
    // In network order. With no mask, the link keeps the address that DHCP gives it.
    in_addr_t address, mask;
};

struct plan {
    struct side outside, inside;
    in_addr_t gateway;
};

// Sets the links up, unless they are. Returns what it could not do, with errno set; or NULL.
const char *configure(const struct plan *plan);
// The number in a file of /proc, or -1.
long read_number(const char *path);

void write_status(FILE *out);
// Answers HTTP on `listener`, and calls `each_second` meanwhile.
_Noreturn void serve(int listener, void (*each_second)(void));
