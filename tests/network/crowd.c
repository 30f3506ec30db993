// Usage: crowd PORT COUNT
// Opens COUNT connections to a web server on loopback, and keeps them all open while it fetches two
// pages on each. Then it prints the server's status page.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { ROUNDS = 2, PAGES = 10 };

static int open_connection(int port) {
    struct sockaddr_in to = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {0}};
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    if (fd < 0 || connect(fd, (struct sockaddr *)&to, sizeof to))
        err(1, "connection %d", fd);
    return fd;
}

static void ask(int fd, const char *page) {
    char request[64];
    int len = sprintf(request, "GET /%s HTTP/1.1\r\nHost: guest\r\n\r\n", page);
    if (write(fd, request, len) != len)
        err(1, "request on %d", fd);
}

// The body of the next answer, in a buffer that the next call reuses.
static const char *answer(int fd) {
    static char text[1024];
    for (size_t len = 0;;) {
        long got = read(fd, text + len, sizeof text - 1 - len);
        if (got <= 0)
            err(1, "answer on %d gave %ld", fd, got);
        text[len += got] = 0;
        char *size = strstr(text, "Content-Length: "), *body = strstr(text, "\r\n\r\n");
        if (!size || !body || strlen(body + 4) < strtoul(size + 16, NULL, 10))
            continue;
        if (strncmp(text, "HTTP/1.1 200 ", 13))
            errx(1, "answer on %d is %s", fd, text);
        return body + 4;
    }
}

int main(int argc, char **argv) {
    if (argc != 3)
        errx(2, "usage: crowd PORT COUNT");
    int port = atoi(argv[1]), count = atoi(argv[2]), answers = 0;
    int *fds = calloc(count, sizeof *fds);
    for (int i = 0; i < count; i++)
        fds[i] = open_connection(port);
    for (int round = 0; round < ROUNDS; round++) {
        char text[16];
        for (int i = 0; i < count; i++) {
            sprintf(text, "%d", (i + round) % PAGES);
            ask(fds[i], text);
        }
        for (int i = 0; i < count; i++, answers++) {
            sprintf(text, "page %d\n", (i + round) % PAGES);
            if (strcmp(answer(fds[i]), text))
                errx(1, "connection %d got the wrong page", i);
        }
    }
    int last = open_connection(port);
    ask(last, "status");
    printf("%d answers\n%s", answers, answer(last));
}
