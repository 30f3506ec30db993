/* SPDX-License-Identifier: GPL-2.0 */
/* Registers are mapped before Linux starts. There are no I/O ports. */
#ifndef _ASM_TESSERA_IO_H
#define _ASM_TESSERA_IO_H

#include <linux/types.h>
#include <asm/barrier.h>
#include <asm/byteorder.h>

/* A write follows earlier writes to memory, and a read precedes later reads and delays. */
#define __io_bw()	dma_wmb()
#ifdef CONFIG_TESSERA_ARM64
#define __io_ar(value)	rmb()
#else
#define __io_ar(value)	barrier()
#endif

void __iomem *ioremap(phys_addr_t start, size_t size);
#define ioremap ioremap

/* memcpy() may make unaligned accesses, which registers do not allow. */
void memcpy_fromio(void *to, const volatile void __iomem *from, size_t size);
void memcpy_toio(volatile void __iomem *to, const void *from, size_t size);
void memset_io(volatile void __iomem *to, int byte, size_t size);
#define memcpy_fromio memcpy_fromio
#define memcpy_toio memcpy_toio
#define memset_io memset_io

/* Warns once, and reads as a port with nothing behind it does. */
u32 tessera_absent_port(unsigned long port);

#define TESSERA_PORT(letter, type)					\
static inline type in##letter(unsigned long port)			\
{									\
	return tessera_absent_port(port);				\
}									\
static inline void out##letter(type value, unsigned long port)		\
{									\
	tessera_absent_port(port);					\
}
TESSERA_PORT(b, u8)
TESSERA_PORT(w, u16)
TESSERA_PORT(l, u32)
#define inb inb
#define inw inw
#define inl inl
#define outb outb
#define outw outw
#define outl outl

#include <asm-generic/io.h>

#endif
