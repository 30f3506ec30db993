/* SPDX-License-Identifier: GPL-2.0 */
/* Room for every bit of the interrupt word, and a line for every device. */
#ifndef _ASM_TESSERA_IRQ_H
#define _ASM_TESSERA_IRQ_H

#define NR_IRQS 128

#include <asm-generic/irq.h>

#endif
