// A cell: a bare-metal guest at EL1 with no MMU and no devices. It has RAM from CELL_RAM, the virtual counter and
// timer, virtual interrupts, channels, and the hypercalls below. Its first vCPU starts in `cell_main`.
//
// A hypercall is `hvc #0`, with its number in x0 and its arguments in x1 to x3. It changes only x0. One that is
// unknown gives -1, and a wrong argument -2. A buffer outside the cell's RAM ends the cell, as any access there does.
#pragma once
#include <stddef.h>
#include <stdint.h>

#define CELL_RAM 0x40000000UL

// A vCPU has an IRQ for as long as one of its interrupts is pending and enabled. `wfi` ends then, even if IRQs are masked.
// 0 to 15 are for the cell's own use.
#define CELL_TIMER (1UL << 27)   // Pending for as long as the virtual timer has expired.
#define CELL_CHANNEL (1UL << 32) // On the first vCPU: a channel is no longer empty, or no longer full.

static inline long cell_call(long number, long a, long b, long c) {
    register long x0 __asm__("x0") = number, x1 __asm__("x1") = a, x2 __asm__("x2") = b, x3 __asm__("x3") = c;
    __asm__ volatile("hvc #0" : "+r"(x0) : "r"(x1), "r"(x2), "r"(x3) : "memory");
    return x0;
}

// The version of these calls, 1.
static inline long cell_version(void) { return cell_call(0, 0, 0, 0); }
// Prints on the machine's console. This and the calls on channels move up to 4 KiB, and return how much.
static inline long cell_print(const void *text, size_t len) { return cell_call(1, (long)text, len, 0); }
static inline void cell_power_off(void) { cell_call(2, 0, 0, 0); }
// Starts again from its image, with its RAM zeroed.
static inline void cell_reset(void) { cell_call(3, 0, 0, 0); }

static inline long cell_vcpus(void) { return cell_call(4, 0, 0, 0); }
// The vCPU starts with `argument` in x0, and no stack. It gives -4 if that is running. MPIDR_EL1 has a vCPU's number.
static inline long cell_start_vcpu(long vcpu, void *entry, long argument) { return cell_call(5, vcpu, (long)entry, argument); }
// Stops the caller. The cell powers off with its last.
static inline void cell_stop_vcpu(void) { cell_call(6, 0, 0, 0); }

// Sets the caller's enabled interrupts, and returns the old set.
static inline uint64_t cell_enable(uint64_t interrupts) { return cell_call(7, interrupts, 0, 0); }
// Returns those that are pending and enabled, and clears them.
static inline uint64_t cell_take(void) { return cell_call(8, 0, 0, 0); }
static inline long cell_raise(long vcpu, long number) { return cell_call(9, vcpu, number, 0); }

// Neither waits.
static inline long cell_send(long port, const void *bytes, size_t len) { return cell_call(10, port, (long)bytes, len); }
static inline long cell_receive(long port, void *room, size_t len) { return cell_call(11, port, (long)room, len); }
static inline long cell_channel_size(long port) { return cell_call(12, port, 0, 0); }

// Entries for the first vCPU, which is given the end of RAM, and for `cell_spawn`. Each turns FP/SIMD on.
__asm__(".pushsection .text\n"
        ".weak _start, cell_entry\n"
        "_start: adr x1, cell_main\n"
        "b 1f\n"
        "cell_entry: ldr x1, [x0]\n"
        "1: mov sp, x0\n"
        "mov x0, #3 << 20\n"
        "msr cpacr_el1, x0\n"
        "isb\n"
        "blr x1\n"
        "mov x0, #6\n"
        "hvc #0\n"
        ".popsection");
void cell_main(void), cell_entry(void);

// Runs `body` on a vCPU, with a stack that ends at `top`, which is a multiple of 16.
static inline long cell_spawn(long vcpu, void (*body)(void), void *top) {
    void (**slot)(void) = (void (**)(void))top - 2;
    *slot = body;
    return cell_start_vcpu(vcpu, cell_entry, (long)slot);
}
