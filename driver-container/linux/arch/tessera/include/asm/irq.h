/* SPDX-License-Identifier: GPL-2.0 */
/* Room for every bit of the interrupt word, and for twice as many lines as devices. */
#ifndef _ASM_TESSERA_IRQ_H
#define _ASM_TESSERA_IRQ_H

#define NR_IRQS 144

#include <asm-generic/irq.h>

#endif
