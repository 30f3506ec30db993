/* SPDX-License-Identifier: GPL-2.0 */
/* ARCH_BCM2835 also compiles the older Pis' interrupt controllers, which are never given to a container. */
#ifndef _ASM_TESSERA_EXCEPTION_H
#define _ASM_TESSERA_EXCEPTION_H

#include <linux/interrupt.h>

#define __exception_irq_entry

#endif
