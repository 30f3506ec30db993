// SPDX-License-Identifier: GPL-2.0
/* Devices' registers, which devmgr has already mapped. */
#include <linux/io.h>
#include <linux/mm.h>
#include <linux/printk.h>
#include <linux/unaligned.h>
#include <asm/machine.h>

void __iomem *ioremap(phys_addr_t start, size_t size)
{
	for (unsigned int unit = 0; unit < tessera_boot.units; unit++) {
		const struct tessera_claim *claim = &tessera_boot.claims[unit];
		void *table = tessera_pci_shadow_table(unit, start, size);

		if (table)
			return (void __iomem *)table;
		for (unsigned int index = 0; index < ARRAY_SIZE(claim->regions); index++) {
			struct tessera_region region = claim->regions[index];
			u64 offset = start - region.physical;

			/* Drivers round sizes up, and whole pages are mapped. */
			if (region.address && offset < region.size &&
			    size <= PAGE_ALIGN(region.physical + region.size) - start)
				return (void __iomem *)region.address + offset;
		}
	}
	pr_err("%pa is not among this container's registers\n", &start);
	return NULL;
}

static bool is_word(const volatile void __iomem *address, size_t size)
{
	return size >= 4 && IS_ALIGNED((unsigned long)address, 4);
}

void memcpy_fromio(void *to, const volatile void __iomem *from, size_t size)
{
	for (size_t done = 0; done < size;) {
		if (is_word(from + done, size - done)) {
			put_unaligned(__raw_readl(from + done), (u32 *)(to + done));
			done += 4;
		} else {
			*(u8 *)(to + done) = __raw_readb(from + done);
			done++;
		}
	}
}

void memcpy_toio(volatile void __iomem *to, const void *from, size_t size)
{
	for (size_t done = 0; done < size;) {
		if (is_word(to + done, size - done)) {
			__raw_writel(get_unaligned((u32 *)(from + done)), to + done);
			done += 4;
		} else {
			__raw_writeb(*(u8 *)(from + done), to + done);
			done++;
		}
	}
}

void memset_io(volatile void __iomem *to, int byte, size_t size)
{
	const u32 word = (u8)byte * 0x01010101;

	for (size_t done = 0; done < size; done += sizeof(word))
		memcpy_toio(to + done, &word, min(size - done, sizeof(word)));
}

u32 tessera_absent_port(unsigned long port)
{
	pr_err_once("a driver has used the I/O port %#lx, but a container has none\n", port);
	return U32_MAX;
}
