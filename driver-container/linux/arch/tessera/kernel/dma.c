// SPDX-License-Identifier: GPL-2.0
/*
 * DMA. Devices reach all of RAM at its physical addresses, and it is coherent or uncached, so a
 * mapping takes no work. A function's first one says that its driver is ready for it to do DMA.
 */
#include <linux/dma-map-ops.h>
#include <linux/memblock.h>
#include <linux/scatterlist.h>
#include <asm/machine.h>

static dma_addr_t map_page(struct device *dev, struct page *page, unsigned long offset,
			   size_t size, enum dma_data_direction direction, unsigned long attributes)
{
	phys_addr_t start = page_to_phys(page) + offset;

	/* Static data is not in RAM, as a module's is not in the linear map of any other machine. */
	if (WARN_ON_ONCE(!pfn_valid(PFN_DOWN(start))))
		return DMA_MAPPING_ERROR;
	if (unlikely(dev->archdata.untamed))
		tessera_pci_tame(dev);
	return start;
}

static int map_list(struct device *dev, struct scatterlist *list, int count,
		    enum dma_data_direction direction, unsigned long attributes)
{
	struct scatterlist *entry;
	int index;

	for_each_sg(list, entry, count, index) {
		sg_dma_address(entry) = map_page(dev, sg_page(entry), entry->offset, entry->length,
						 direction, attributes);
		if (sg_dma_address(entry) == DMA_MAPPING_ERROR)
			return -EIO;
		sg_dma_len(entry) = entry->length;
	}
	return count;
}

static void unmap_page(struct device *dev, dma_addr_t address, size_t size,
		       enum dma_data_direction direction, unsigned long attributes)
{
}

static void unmap_list(struct device *dev, struct scatterlist *list, int count,
		       enum dma_data_direction direction, unsigned long attributes)
{
}

static void *allocate(struct device *dev, size_t size, dma_addr_t *address, gfp_t flags,
		      unsigned long attributes)
{
	void *memory = alloc_pages_exact(size, flags | __GFP_ZERO);

	if (memory)
		*address = map_page(dev, virt_to_page(memory), 0, size, DMA_BIDIRECTIONAL, 0);
	return memory;
}

static void release(struct device *dev, size_t size, void *memory, dma_addr_t address,
		    unsigned long attributes)
{
	free_pages_exact(memory, size);
}

static int reaches_ram(struct device *dev, u64 mask)
{
	return mask >= PFN_PHYS(max_pfn) - 1;
}

const struct dma_map_ops tessera_dma_ops = {
	.alloc = allocate,
	.free = release,
	.alloc_pages_op = dma_common_alloc_pages,
	.free_pages = dma_common_free_pages,
	.get_sgtable = dma_common_get_sgtable,
	.map_page = map_page,
	.unmap_page = unmap_page,
	.map_sg = map_list,
	.unmap_sg = unmap_list,
	.dma_supported = reaches_ram,
};
