// The command in the router's tests. `page` prints when it started, and the status page. `serve` waits
// until the router forwards and then for the end of its input, and `restart` kills net before that.
#include <arpa/inet.h>
#include <err.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static void await_text(const char *path, const char *text, const char *wanted) {
    for (int tries = 0; tries < 3000; tries++, usleep(10000)) {
        char all[4096] = "";
        FILE *file = fopen(path, "r");
        if (file && fread(all, 1, sizeof all - 1, file) && strstr(all, text))
            return (void)fclose(file);
        if (file)
            fclose(file);
    }
    errx(1, "there is no %s", wanted);
}

static void await_router(void) {
    await_text("/proc/sys/net/ipv4/ip_forward", "1", "forwarding");
    await_text("/proc/net/route", "eth0", "lease");
}

int main(int argc, char **argv) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    char text[4096];
    if (argc == 2 && !strcmp(argv[1], "page")) {
        printf("%lld\n", now.tv_sec * 1000000000LL + now.tv_nsec);
        await_text("/proc/net/tcp", ":0050", "listener");
        int server = socket(AF_INET, SOCK_STREAM, 0);
        struct sockaddr_in address = {AF_INET, htons(80), {htonl(INADDR_LOOPBACK)}, {0}};
        if (connect(server, (void *)&address, sizeof address) || write(server, "GET / HTTP/1.0\n\n", 16) != 16)
            err(1, "cannot ask for the page");
        for (ssize_t len; (len = read(server, text, sizeof text)) > 0;)
            fwrite(text, 1, len, stdout);
        return 0;
    }
    await_router();
    if (argc == 2 && !strcmp(argv[1], "restart")) {
        FILE *kill = fopen("/sys/services/net/kill", "w");
        if (!kill || fputs("1", kill) < 0 || fclose(kill))
            err(1, "cannot kill net");
        await_text("/sys/services/net/starts", "2", "restart");
        await_router();
    }
    puts("=== serving");
    fflush(stdout);
    while (read(0, text, sizeof text) > 0) {}
    puts("=== passed");
}
