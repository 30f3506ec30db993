/* SPDX-License-Identifier: GPL-2.0 */
/* Delays watch the clock. */
#ifndef _ASM_TESSERA_DELAY_H
#define _ASM_TESSERA_DELAY_H

void ndelay(unsigned long nanoseconds);
#define ndelay ndelay
#define udelay(microseconds)	ndelay((microseconds) * 1000UL)
#define __delay(loops)		ndelay(loops)

#endif
