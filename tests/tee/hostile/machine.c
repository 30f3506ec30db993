#include "machine.h"

// An abort sets x0, and skips the instruction.
__asm__(".section .text.startup\n"
        ".global _start\n"
        "_start: b 1f\n"
        ".long 0\n"
        ".quad 0, 1 << 20\n"
        "1: adr x0, vectors\n"
        "msr vbar_el1, x0\n"
        "adr x0, _start\n"
        "add sp, x0, #1 << 20\n"
        "b start\n"
        ".balign 2048\n"
        "vectors: .skip 0x200\n"
        "mrs x0, elr_el1\n"
        "add x0, x0, #4\n"
        "msr elr_el1, x0\n"
        "mov x0, #1\n"
        "eret\n"
        ".global load_aborts, store_aborts, smc\n"
        "load_aborts: mov x1, x0\n"
        "mov x0, #0\n"
        "ldr x1, [x1]\n"
        "ret\n"
        "store_aborts: mov x1, x0\n"
        "mov x0, #0\n"
        "str xzr, [x1]\n"
        "ret\n"
        "smc: mov x8, x0\n"
        "ldp x6, x7, [x8, #48]\n"
        "ldp x4, x5, [x8, #32]\n"
        "ldp x2, x3, [x8, #16]\n"
        "ldp x0, x1, [x8]\n"
        "smc #0\n"
        "stp x0, x1, [x8]\n"
        "stp x2, x3, [x8, #16]\n"
        "ret\n"
        ".text");

static void put(const char *text) {
    while (*text)
        *(volatile uint32_t *)0x09000000 = (unsigned char)*text++;
}

void say(const char *text, uint64_t number) {
    char digits[22] = {[20] = '\n'}, *at = digits + 20;
    do
        *--at = '0' + number % 10;
    while (number /= 10);
    put(text), put(at);
}

// It ends with the launcher's frame for an exit status.
__attribute__((noreturn)) static void end(const char *frame) {
    put(frame);
    for (;;)
        __asm__ volatile("wfi");
}

void fail(const char *condition, int line) {
    put(condition), say(" is false, at line ", line);
    end("\xf9\x81\x80\xff");
}

void start(void) {
    attack();
    end("\xf9\x80\x80\xff");
}

uint64_t random_below(uint64_t limit) {
    static uint64_t state = SEED;
    state ^= state << 13, state ^= state >> 7, state ^= state << 17;
    return state % limit;
}

void *memcpy(void *to, const void *from, size_t len) {
    for (size_t at = 0; at < len; at++)
        ((volatile char *)to)[at] = ((const char *)from)[at];
    return to;
}

void *memset(void *to, int byte, size_t len) {
    for (size_t at = 0; at < len; at++)
        ((volatile char *)to)[at] = byte;
    return to;
}

int memcmp(const void *one, const void *other, size_t len) {
    while (len--)
        if (((const char *)one)[len] != ((const char *)other)[len])
            return 1;
    return 0;
}
