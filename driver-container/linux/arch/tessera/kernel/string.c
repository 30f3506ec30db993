// SPDX-License-Identifier: GPL-2.0
/* Copying and filling, many words at a time. Both instruction sets allow any alignment. */
#include <linux/string.h>

typedef unsigned __int128 __aligned(1) __attribute__((may_alias)) pair_t;
typedef u64 __aligned(1) __attribute__((may_alias)) word_t;

void *memcpy(void *start, const void *from, size_t size)
{
	void *to = start;

	for (; size >= 64; size -= 64, to += 64, from += 64) {
		((pair_t *)to)[0] = ((const pair_t *)from)[0];
		((pair_t *)to)[1] = ((const pair_t *)from)[1];
		((pair_t *)to)[2] = ((const pair_t *)from)[2];
		((pair_t *)to)[3] = ((const pair_t *)from)[3];
	}
	for (; size >= 8; size -= 8, to += 8, from += 8)
		*(word_t *)to = *(const word_t *)from;
	while (size--)
		*(u8 *)to++ = *(const u8 *)from++;
	return start;
}

void *memset(void *start, int byte, size_t size)
{
	const u64 word = (u8)byte * 0x0101010101010101;
	void *to = start;

	for (; size >= 64; size -= 64, to += 64) {
#pragma GCC unroll 8
		for (unsigned int index = 0; index < 8; index++)
			((word_t *)to)[index] = word;
	}
	for (; size >= 8; size -= 8, to += 8)
		*(word_t *)to = word;
	while (size--)
		*(u8 *)to++ = byte;
	return start;
}
