// Usage: transfer PORT
// Accepts one connection, checks the stream that comes, and then sends the same stream back.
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

int main(int argc, char **argv) {
    if (argc != 2)
        errx(2, "usage: transfer PORT");
    struct sockaddr_in own = {.sin_family = AF_INET, .sin_port = htons(atoi(argv[1]))};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (struct sockaddr *)&own, sizeof own) || listen(listener, 1))
        err(1, "listen");
    dprintf(1, "listening\n");
    int fd = accept(listener, NULL, NULL);
    uint64_t count = 0;
    for (long got; (got = recv(fd, words, sizeof words, MSG_WAITALL));) {
        if (got < 0 || got % sizeof *words)
            err(1, "recv gave %ld", got);
        for (size_t i = 0; i < got / sizeof *words; i++, count++)
            if (words[i] != word(count))
                errx(1, "word %lu is wrong", count);
    }
    for (uint64_t sent = 0; sent < count;) {
        size_t len = 0;
        while (len < WORDS && sent < count)
            words[len++] = word(sent++);
        if (write(fd, words, len * sizeof *words) != (long)(len * sizeof *words))
            err(1, "write");
    }
    printf("%lu bytes each way\n", count * sizeof *words);
}
