/* SPDX-License-Identifier: GPL-2.0 */
/* There are no page tables. */
#ifndef _ASM_TESSERA_PGTABLE_H
#define _ASM_TESSERA_PGTABLE_H

#include <asm/page.h>
#include <asm-generic/pgtable-nopmd.h>

#define PAGE_NONE	__pgprot(0)
#define PAGE_SHARED	__pgprot(0)
#define PAGE_KERNEL	__pgprot(0)

#define swapper_pg_dir	NULL
#define VMALLOC_START	0UL
#define VMALLOC_END	(~0UL)

extern void *empty_zero_page;
#define ZERO_PAGE(address) virt_to_page(empty_zero_page)

#endif
