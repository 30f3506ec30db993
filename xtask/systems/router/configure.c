// Addresses, the default route, translation and forwarding.
#include "router.h"
#include <errno.h>
#include <net/if.h>
#include <net/route.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

long read_number(const char *path) {
    long number = -1;
    FILE *file = fopen(path, "r");
    if (file) {
        if (fscanf(file, "%ld", &number) != 1)
            number = -1;
        fclose(file);
    }
    return number;
}

static bool write_number(const char *path, unsigned number) {
    FILE *file = fopen(path, "w");
    return file && (fprintf(file, "%u\n", number) > 0) & (fclose(file) == 0);
}

static struct sockaddr inet(in_addr_t address) {
    struct sockaddr plain;
    memcpy(&plain, &(struct sockaddr_in){.sin_family = AF_INET, .sin_addr = {address}}, sizeof plain);
    return plain;
}

static bool set(int control, const struct side *side, int command, in_addr_t address) {
    struct ifreq request = {.ifr_addr = inet(address)};
    snprintf(request.ifr_name, sizeof request.ifr_name, "%s", side->link);
    return ioctl(control, command, &request) == 0;
}

static bool set_up(int control, const struct side *side) {
    return !side->mask || (set(control, side, SIOCSIFADDR, side->address) &&
                           set(control, side, SIOCSIFNETMASK, side->mask));
}

static const char *configure_with(int control, const struct plan *plan) {
    unsigned outside = if_nametoindex(plan->outside.link);
    if (!outside)
        return "find the outside link";
    if (!if_nametoindex(plan->inside.link))
        return "find the inside link";
    if (!set_up(control, &plan->outside) || !set_up(control, &plan->inside))
        return "set an address";
    struct rtentry route = {.rt_dst = inet(0), .rt_genmask = inet(0), .rt_flags = RTF_UP | RTF_GATEWAY};
    route.rt_gateway = inet(plan->gateway);
    if (plan->gateway && ioctl(control, SIOCADDRT, &route) && errno != EEXIST)
        return "add the default route";
    // In this order, no packet leaves with an address from inside.
    if (!write_number(SETTINGS "masquerade", outside) || !write_number(SETTINGS "ip_forward", 1))
        return "turn forwarding on";
    return NULL;
}

// A restart of net forgets all of it, forwarding included.
const char *configure(const struct plan *plan) {
    if (read_number(SETTINGS "ip_forward") == 1)
        return NULL;
    int control = socket(AF_INET, SOCK_DGRAM, 0);
    if (control < 0)
        return "make a socket";
    const char *failure = configure_with(control, plan);
    int cause = errno;
    close(control);
    errno = cause;
    return failure;
}
