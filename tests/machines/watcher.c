// A cell that keeps all four watchpoints on words of its own, and checks every millisecond that just those fire.
#include <tessera-cell.h>

// The handler sets x0, and skips the store.
__asm__(".pushsection .text\n"
        ".balign 2048\n"
        "vectors: .skip 0x200\n"
        "mrs x0, elr_el1\n"
        "add x0, x0, #4\n"
        "msr elr_el1, x0\n"
        "mov x0, #1\n"
        "eret\n"
        "is_caught: mov x1, x0\n"
        "mov x0, #0\n"
        "str xzr, [x1]\n"
        "ret\n"
        ".popsection");
long is_caught(long *);

#define SET(name, value) __asm__ volatile("msr " name ", %0" : : "r"((uint64_t)(value)))
#define WATCH(nth) SET("dbgwvr" #nth "_el1", words + 2 * nth); SET("dbgwcr" #nth "_el1", 0x1fff)
#define SAY(text) cell_print(text, sizeof text - 1)

void cell_main(void) {
    static long words[8];
    __asm__ volatile("adr x0, vectors; msr vbar_el1, x0" : : : "x0");
    WATCH(0); WATCH(1); WATCH(2); WATCH(3);
    SET("mdscr_el1", 0xa000);
    __asm__ volatile("isb; msr daifclr, #8");
    cell_enable(CELL_TIMER);
    for (long round = 0;; round++) {
        for (int nth = 0; nth < 8; nth++)
            if (is_caught(words + nth) == nth % 2) {
                SAY("a watchpoint is wrong\n");
                *(volatile long *)0 = 0;
            }
        if (round % 250 == 0)
            SAY("its watchpoints fire\n");
        SET("cntv_tval_el0", 62500);
        SET("cntv_ctl_el0", 1);
        __asm__ volatile("wfi");
    }
}
