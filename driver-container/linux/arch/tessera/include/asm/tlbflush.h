/* SPDX-License-Identifier: GPL-2.0 */
/* There is no TLB to look after. */
#ifndef _ASM_TESSERA_TLBFLUSH_H
#define _ASM_TESSERA_TLBFLUSH_H

#endif
