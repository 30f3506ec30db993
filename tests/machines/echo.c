// A cell with two vCPUs. It tries its hypercalls, and then sends back what comes on port 3, in capitals.
#include <tessera-cell.h>

#define CHECK(condition) ((condition) ? (void)0 : fail("cell failed: " #condition "\n", sizeof "cell failed: " #condition))
enum { PORT = 3 };

static void fail(const char *text, size_t len) {
    cell_print(text, len);
    cell_power_off();
}

static uint64_t await(void) {
    uint64_t taken;
    while (!(taken = cell_take()))
        __asm__ volatile("wfi");
    return taken;
}

static void answer(void) {
    cell_enable(1 << 4);
    CHECK(await() == 1 << 4);
    cell_raise(0, 5);
}

static uint64_t counter(void) {
    uint64_t ticks;
    __asm__ volatile("isb; mrs %0, cntvct_el0" : "=r"(ticks));
    return ticks;
}

void cell_main(void) {
    static _Alignas(16) char stack[4096];
    CHECK(cell_version() == 1 && cell_vcpus() == 2 && cell_call(99, 0, 0, 0) == -1);
    CHECK(cell_channel_size(PORT) == 100 && cell_send(PORT + 1, stack, 1) == -2 && cell_raise(2, 0) == -2);
    cell_enable(1 << 5 | CELL_TIMER);
    CHECK(cell_spawn(1, answer, stack + sizeof stack) == 0 && cell_start_vcpu(0, 0, 0) == -4);
    cell_raise(1, 4);
    CHECK(await() == 1 << 5);

    uint64_t deadline = counter() + 500000;
    __asm__ volatile("msr cntv_cval_el0, %0; msr cntv_ctl_el0, %1" : : "r"(deadline), "r"(1L));
    CHECK(await() == CELL_TIMER && counter() >= deadline);
    __asm__ volatile("msr cntv_ctl_el0, xzr");

    cell_enable(CELL_CHANNEL);
    for (char text[64];;) {
        long len = cell_receive(PORT, text, sizeof text);
        if (len == 0)
            await();
        for (long at = 0; at < len; at++) {
            if (text[at] == '!')
                *(volatile char *)(CELL_RAM - 8) = 0;
            text[at] -= text[at] >= 'a' ? 'a' - 'A' : 0;
        }
        for (long sent = 0; (sent += cell_send(PORT, text + sent, len - sent)) < len;)
            await();
    }
}
