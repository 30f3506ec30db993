/* SPDX-License-Identifier: GPL-2.0 */
/* What the architecture's own files need of each other. No other header includes this. */
#ifndef _ASM_TESSERA_MACHINE_H
#define _ASM_TESSERA_MACHINE_H

#include <asm/host.h>

struct device;
struct task_struct;

extern struct tessera_boot tessera_boot;

static inline bool tessera_is_pci(unsigned int unit)
{
	return !tessera_boot.claims[unit].compatible[0];
}

/* entry-*.S */
/* Returns the `from` of the call that switches back. A new stack's function gets it instead. */
struct task_struct *tessera_switch_stack(struct task_struct *from, unsigned long *save,
					 unsigned long load);
unsigned long tessera_prepare_stack(unsigned long top, void (*start)(struct task_struct *from));
void tessera_pause(void);

/* setup.c, console.c and tree.c */
void __noreturn tessera_start(const struct tessera_boot *boot);
void tessera_setup_console(void);
void tessera_setup_tree(void);

/* irq.c. Returns the source that stands for a unit's `nth` line in the device tree. */
unsigned int tessera_line_source(unsigned int unit, unsigned int nth);
/* Each of these returns Linux's number, or 0. */
unsigned int tessera_line_irq(unsigned int unit);
unsigned int tessera_bit_irq(unsigned int bit);

/* time.c */
extern u64 tessera_deadline;
void tessera_timer_interrupt(void);
void tessera_follow_wall_clock(void);

/* memory.c */
void tessera_setup_memory(void);
void tessera_shrink(void);
void tessera_watch_memory(void);

/* pci.c */
void tessera_pci_tame(struct device *dev);
void tessera_pci_line_in_use(unsigned int unit, bool in_use);
void *tessera_pci_shadow_table(unsigned int unit, phys_addr_t start, size_t size);

/* uaccess.c: a copy of the application's memory at `address`, and the part that was written. */
struct tessera_window {
	unsigned long address, size;
	void *copy;
	unsigned long written_from, written_to;
};

/* exports/scan.c */
void tessera_watch_devices(void);

#endif
