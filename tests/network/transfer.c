// Usage: transfer PORT [ADDRESS BYTES]
// Accepts one connection, checks the stream that comes, and then sends the same stream back. With
// an IPv6 address, which may be a mapped one, it is the caller, and sends first.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <err.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { WORDS = 8000 };
static uint64_t words[WORDS];

static uint64_t word(uint64_t index) { return (index + 1) * 0x9e3779b97f4a7c15; }

// Returns how many words came.
static uint64_t check_stream(int fd) {
    uint64_t count = 0;
    for (long got; (got = recv(fd, words, sizeof words, MSG_WAITALL));) {
        if (got < 0 || got % sizeof *words)
            err(1, "recv gave %ld", got);
        for (size_t i = 0; i < got / sizeof *words; i++, count++)
            if (words[i] != word(count))
                errx(1, "word %lu is wrong", count);
    }
    return count;
}

static void send_stream(int fd, uint64_t count) {
    for (uint64_t sent = 0; sent < count;) {
        size_t len = 0;
        while (len < WORDS && sent < count)
            words[len++] = word(sent++);
        if (write(fd, words, len * sizeof *words) != (long)(len * sizeof *words))
            err(1, "write");
    }
    if (shutdown(fd, SHUT_WR))
        err(1, "shutdown");
}

int main(int argc, char **argv) {
    if (argc != 2 && argc != 4)
        errx(2, "usage: transfer PORT [ADDRESS BYTES]");
    struct sockaddr_in6 address = {.sin6_family = AF_INET6, .sin6_port = htons(atoi(argv[1]))};
    int fd = socket(AF_INET6, SOCK_STREAM, 0);
    uint64_t count;
    if (argc == 4) {
        inet_pton(AF_INET6, argv[2], &address.sin6_addr);
        if (connect(fd, (struct sockaddr *)&address, sizeof address))
            err(1, "connect");
        send_stream(fd, atol(argv[3]) / sizeof *words);
        count = check_stream(fd);
    } else {
        if (bind(fd, (struct sockaddr *)&address, sizeof address) || listen(fd, 1))
            err(1, "listen");
        dprintf(1, "listening\n");
        fd = accept(fd, NULL, NULL);
        send_stream(fd, count = check_stream(fd));
    }
    printf("%lu bytes each way\n", count * sizeof *words);
}
