// A link whose driver is in the container `linux`. $ADAPTER says which, and its peer only echoes.
#include "monitor.h"
#include <arpa/inet.h>
#include <net/if.h>
#include <sys/ioctl.h>

enum { WORDS = 4000, BLOCK = WORDS * sizeof(uint64_t) };

static bool is_usb(void) { return !strcmp(getenv("ADAPTER"), "usb"); }
static bool is_on_linux(void) { return access("/proc/tessera", F_OK) != 0; }
static long attribute(const char *name) {
    return atol(contents(text("/sys/class/net/eth0/%s", name)));
}

static bool is_leased(void) {
    struct ifreq request = {.ifr_name = "eth0"};
    int fd = OK(socket(AF_INET, SOCK_DGRAM, 0)), failed = ioctl(fd, SIOCGIFADDR, &request);
    close(fd);
    struct sockaddr_in *address = (void *)&request.ifr_addr;
    return !failed && address->sin_addr.s_addr == inet_addr("10.0.2.15");
}

// No two words of the stream are the same.
static void fill(uint64_t *words, long block) {
    for (long at = 0; at < WORDS; at++)
        words[at] = (block * WORDS + at + 1) * 0x9e3779b97f4a7c15;
}

// Streams to the peer and checks all that comes back. `upset` runs `times` times on the way, while
// data is travelling in both directions.
static void echo(void (*upset)(void), int times) {
    static uint64_t wanted[WORDS], got[WORDS];
    // QEMU's USB adapter moves 64 bytes at a time.
    long blocks = is_usb() ? 30 : 240;
    long sent = attribute("statistics/tx_bytes"), received = attribute("statistics/rx_bytes");
    struct sockaddr_in peer = {AF_INET, htons(7), {inet_addr("10.0.2.100")}, {0}};
    int fd = OK(socket(AF_INET, SOCK_STREAM, 0));
    OK(connect(fd, (struct sockaddr *)&peer, sizeof peer));
    IN_CHILD(sender) {
        for (long block = 0; block < blocks; block++) {
            fill(wanted, block);
            EQ(write(fd, wanted, BLOCK), BLOCK);
        }
    }
    for (long block = 0; block < blocks; block++) {
        if (block && block % (blocks / (times + 1)) == 0)
            upset();
        fill(wanted, block);
        EQ(recv(fd, got, BLOCK, MSG_WAITALL), BLOCK);
        if (memcmp(got, wanted, BLOCK))
            FAIL("block %ld came back changed", block);
    }
    EXITS(sender, 0);
    OK(shutdown(fd, SHUT_WR));
    EQ(read(fd, got, 1), 0);
    CHECK(attribute("statistics/tx_bytes") - sent > blocks * BLOCK);
    CHECK(attribute("statistics/rx_bytes") - received > blocks * BLOCK);
}

GUEST_TEST(data_arrives_intact_both_ways) { echo(NULL, 0); }

GUEST_TEST(a_lease_is_there_when_the_command_starts) {
    CHECK(is_leased());
    CHECK(is_on_linux() || strstr(contents("/proc/net/pnp"), "#PROTO: DHCP\n"));
}

// A thread that asked again and again would make tens of thousands of traps.
static void check_idle(void) {
    if (is_on_linux())
        return;
    long before = field("/proc/tessera/counters", "traps");
    sleep(1);
    long traps = field("/proc/tessera/counters", "traps") - before;
    if (traps > 3000)
        FAIL("%ld traps in an idle second", traps);
}

static void pull_cable(void) {
    for (int is_in = 0; is_in <= 1; is_in++) {
        ask_qemu("set_link", "'name': 'net0-device', 'up': %s", is_in ? "true" : "false");
        EVENTUALLY(attribute("carrier") == is_in);
        if (!is_in)
            check_idle();
    }
}

GUEST_TEST(a_transfer_outlasts_a_pulled_cable) { echo(pull_cable, 1); }

// QEMU's netdev goes on when its adapter has gone, with the connections that it carries.
static void replug(void) {
    char *address = strndup(contents("/sys/class/net/eth0/address"), 17);
    ask_qemu("device_del", "'id': 'net0-device'");
    EVENTUALLY(attribute("carrier") == 0);
    check_idle();
    ask_qemu("device_add",
             "'driver': 'usb-net', 'id': 'net0-device', 'netdev': 'net0', 'port': '1', 'mac': '%s'",
             address);
    EVENTUALLY(attribute("carrier") == 1);
}

GUEST_TEST(a_transfer_outlasts_an_unplugged_adapter) { echo(replug, 1); }

static void kill_container(void) { restart_service("linux"); }

GUEST_TEST(a_transfer_outlasts_two_kills_of_the_container) {
    echo(kill_container, 2);
    CHECK(is_leased());
}
