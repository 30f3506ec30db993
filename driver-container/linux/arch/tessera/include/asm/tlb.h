/* SPDX-License-Identifier: GPL-2.0 */
/* There is no TLB to look after. */
#ifndef _ASM_TESSERA_TLB_H
#define _ASM_TESSERA_TLB_H

#include <asm-generic/tlb.h>

#endif
