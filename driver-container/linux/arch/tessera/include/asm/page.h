/* SPDX-License-Identifier: GPL-2.0 */
/* RAM is the container's DMA memory, and its physical addresses are those that devices use. */
#ifndef _ASM_TESSERA_PAGE_H
#define _ASM_TESSERA_PAGE_H

#include <linux/const.h>

#define PAGE_SHIFT	CONFIG_PAGE_SHIFT
#define PAGE_SIZE	(_AC(1, UL) << PAGE_SHIFT)
#define PAGE_MASK	(~(PAGE_SIZE - 1))

#ifndef __ASSEMBLY__
/* What a physical address gains as a virtual one, and RAM's first frame. */
extern unsigned long tessera_page_offset, tessera_first_pfn;

#define PAGE_OFFSET		tessera_page_offset
#define ARCH_PFN_OFFSET		tessera_first_pfn

#define __pa(address)		((unsigned long)(address) - PAGE_OFFSET)
#define __va(physical)		((void *)((unsigned long)(physical) + PAGE_OFFSET))
#define virt_to_pfn(address)	(__pa(address) >> PAGE_SHIFT)
#define pfn_to_virt(pfn)	__va((pfn) << PAGE_SHIFT)
#define virt_to_page(address)	pfn_to_page(virt_to_pfn(address))
#define page_to_phys(page)	((phys_addr_t)page_to_pfn(page) << PAGE_SHIFT)
/* The image itself lies outside RAM. */
#define virt_addr_valid(address) pfn_valid(virt_to_pfn(address))

#define clear_page(page)			memset(page, 0, PAGE_SIZE)
#define copy_page(to, from)			memcpy(to, from, PAGE_SIZE)
#define clear_user_page(address, user, page)	clear_page(address)
#define copy_user_page(to, from, user, page)	copy_page(to, from)

typedef struct { unsigned long pte; } pte_t;
typedef struct { unsigned long pgd; } pgd_t;
typedef struct { unsigned long pgprot; } pgprot_t;
typedef struct page *pgtable_t;

#define pte_val(x)	((x).pte)
#define pgd_val(x)	((x).pgd)
#define pgprot_val(x)	((x).pgprot)
#define __pte(x)	((pte_t) { (x) })
#define __pgd(x)	((pgd_t) { (x) })
#define __pgprot(x)	((pgprot_t) { (x) })
#endif

#include <asm-generic/getorder.h>
#include <asm-generic/memory_model.h>

#endif
