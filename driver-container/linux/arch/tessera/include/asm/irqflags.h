/* SPDX-License-Identifier: GPL-2.0 */
/* The interrupt flag is a variable. Enabling it may deliver interrupts: see kernel/irq.c. */
#ifndef _ASM_TESSERA_IRQFLAGS_H
#define _ASM_TESSERA_IRQFLAGS_H

#ifndef __ASSEMBLY__
#include <linux/compiler.h>

extern unsigned long tessera_irqs_enabled;

static inline unsigned long arch_local_save_flags(void)
{
	return tessera_irqs_enabled;
}
#define arch_local_save_flags arch_local_save_flags

static inline unsigned long arch_local_irq_save(void)
{
	unsigned long flags = tessera_irqs_enabled;

	tessera_irqs_enabled = 0;
	barrier();
	return flags;
}
#define arch_local_irq_save arch_local_irq_save
#define arch_local_irq_disable() ((void)arch_local_irq_save())

#include <asm-generic/irqflags.h>
#endif

#endif
