// Keeps the router configured and serves its status page; or prints that.
#include "router.h"
#include <arpa/inet.h>
#include <err.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <unistd.h>

static const char USAGE[] = "usage: router [--outside LINK[=ADDRESS/BITS]] [--inside LINK[=ADDRESS/BITS]] "
                            "[--gateway ADDRESS] [--port N] | --status | --watch";

static struct plan plan = {.outside.link = "eth0"};

static in_addr_t parse_address(const char *text) {
    struct in_addr address;
    if (inet_pton(AF_INET, text, &address) != 1)
        errx(2, "`%s` is not an IPv4 address", text);
    return address.s_addr;
}

static long parse_number(const char *text, long most) {
    char *end;
    long number = strtol(text, &end, 10);
    if (*end || number < 1 || number > most)
        errx(2, "`%s` is not a number from 1 to %ld", text, most);
    return number;
}

static struct side parse_side(char *text) {
    struct side side = {.link = strsep(&text, "=")};
    if (text) {
        side.address = parse_address(strsep(&text, "/"));
        side.mask = htonl(~0u << (32 - parse_number(text ? text : "", 32)));
    }
    return side;
}

// A link may appear late, and net may restart.
static void keep_configured(void) {
    static const char *last;
    const char *failure = configure(&plan);
    if (failure && failure != last)
        warn("cannot %s", failure);
    last = failure;
}

static int print_status(bool again) {
    for (;; sleep(10), puts("")) {
        write_status(stdout);
        if (fflush(stdout) || !again)
            return ferror(stdout);
    }
}

int main(int argc, char **argv) {
    static const struct option options[] = {
        {"outside", 1, 0, 'o'}, {"inside", 1, 0, 'i'}, {"gateway", 1, 0, 'g'}, {"port", 1, 0, 'p'},
        {"status", 0, 0, 's'},  {"watch", 0, 0, 'w'},  {0},
    };
    static char usual_inside[] = "eth1=192.168.1.1/24";
    plan.inside = parse_side(usual_inside);
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(80)};
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        switch (option) {
        case 'o': plan.outside = parse_side(optarg); break;
        case 'i': plan.inside = parse_side(optarg); break;
        case 'g': plan.gateway = parse_address(optarg); break;
        case 'p': address.sin_port = htons(parse_number(optarg, 65535)); break;
        case 's': return print_status(false);
        case 'w': return print_status(true);
        default: errx(2, USAGE);
        }
    }
    if (optind != argc)
        errx(2, USAGE);
    if (!strcmp(plan.outside.link, plan.inside.link))
        errx(2, "%s cannot be both outside and inside", plan.inside.link);

    // In a built image, nothing has run before this.
    if (access("/proc/self", F_OK) && mount("proc", "/proc", "proc", 0, NULL))
        err(1, "cannot mount /proc");
    if (access("/sys/class", F_OK) && mount("sysfs", "/sys", "sysfs", 0, NULL))
        err(1, "cannot mount /sys");
    int listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    if (listener < 0 || bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 64))
        err(1, "cannot listen on port %d", ntohs(address.sin_port));
    serve(listener, keep_configured);
}
