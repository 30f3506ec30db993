/* SPDX-License-Identifier: GPL-2.0 */
/* Without an MMU, vmalloc() is kmalloc(). */
#ifndef _ASM_TESSERA_VMALLOC_H
#define _ASM_TESSERA_VMALLOC_H

#endif
