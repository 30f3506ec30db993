/* SPDX-License-Identifier: GPL-2.0 */
/* There is one address space. */
#ifndef _ASM_TESSERA_MMU_CONTEXT_H
#define _ASM_TESSERA_MMU_CONTEXT_H

#include <asm-generic/nommu_context.h>

#endif
