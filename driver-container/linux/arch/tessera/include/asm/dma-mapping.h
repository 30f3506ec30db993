/* SPDX-License-Identifier: GPL-2.0 */
/* Every device has the operations of kernel/dma.c. */
#ifndef _ASM_TESSERA_DMA_MAPPING_H
#define _ASM_TESSERA_DMA_MAPPING_H

extern const struct dma_map_ops tessera_dma_ops;

static inline const struct dma_map_ops *get_arch_dma_ops(void)
{
	return &tessera_dma_ops;
}

#endif
