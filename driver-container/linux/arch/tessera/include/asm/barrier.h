/* SPDX-License-Identifier: GPL-2.0 */
/* Only devices see memory from outside the one CPU. */
#ifndef _ASM_TESSERA_BARRIER_H
#define _ASM_TESSERA_BARRIER_H

#ifdef CONFIG_TESSERA_ARM64
#define __mb()		asm volatile("dsb sy" ::: "memory")
#define __rmb()		asm volatile("dsb ld" ::: "memory")
#define __wmb()		asm volatile("dsb st" ::: "memory")
#define __dma_mb()	asm volatile("dmb osh" ::: "memory")
#define __dma_rmb()	asm volatile("dmb oshld" ::: "memory")
#define __dma_wmb()	asm volatile("dmb oshst" ::: "memory")
#else
#define __mb()		asm volatile("mfence" ::: "memory")
#define __rmb()		asm volatile("lfence" ::: "memory")
#define __wmb()		asm volatile("sfence" ::: "memory")
#define __dma_rmb()	barrier()
#define __dma_wmb()	barrier()
#endif

#include <asm-generic/barrier.h>

#endif
