/* SPDX-License-Identifier: GPL-2.0 */
/* The generic ones move a byte at a time. */
#ifndef _ASM_TESSERA_STRING_H
#define _ASM_TESSERA_STRING_H

#define __HAVE_ARCH_MEMCPY
#define __HAVE_ARCH_MEMSET
void *memcpy(void *to, const void *from, size_t size);
void *memset(void *to, int byte, size_t size);

#endif
