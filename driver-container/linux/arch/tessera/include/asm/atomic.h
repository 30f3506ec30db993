/* SPDX-License-Identifier: GPL-2.0 */
/* Plain accesses, for the reason that cmpxchg.h gives. */
#ifndef _ASM_TESSERA_ATOMIC_H
#define _ASM_TESSERA_ATOMIC_H

#include <asm/barrier.h>
#include <asm/cmpxchg.h>

#define __atomic_update(v, i, op, result) ({			\
	typeof((v)->counter) __by = (i);			\
	typeof(v) __at = (v);					\
	barrier();						\
	typeof(__by) __before = __at->counter;			\
	typeof(__by) __after = __before op __by;		\
	__at->counter = __after;				\
	barrier();						\
	result;							\
})

#define arch_atomic_read(v)		READ_ONCE((v)->counter)
#define arch_atomic_set(v, i)		WRITE_ONCE((v)->counter, i)
#define arch_atomic_add_return(i, v)	__atomic_update(v, i, +, __after)
#define arch_atomic_sub_return(i, v)	__atomic_update(v, i, -, __after)
#define arch_atomic_fetch_add(i, v)	__atomic_update(v, i, +, __before)
#define arch_atomic_fetch_sub(i, v)	__atomic_update(v, i, -, __before)
#define arch_atomic_fetch_and(i, v)	__atomic_update(v, i, &, __before)
#define arch_atomic_fetch_or(i, v)	__atomic_update(v, i, |, __before)
#define arch_atomic_fetch_xor(i, v)	__atomic_update(v, i, ^, __before)
#define arch_atomic_add(i, v)		((void)arch_atomic_fetch_add(i, v))
#define arch_atomic_sub(i, v)		((void)arch_atomic_fetch_sub(i, v))
#define arch_atomic_and(i, v)		((void)arch_atomic_fetch_and(i, v))
#define arch_atomic_or(i, v)		((void)arch_atomic_fetch_or(i, v))
#define arch_atomic_xor(i, v)		((void)arch_atomic_fetch_xor(i, v))

#define ATOMIC64_INIT(i)		{ (i) }
#define arch_atomic64_read		arch_atomic_read
#define arch_atomic64_set		arch_atomic_set
#define arch_atomic64_add_return	arch_atomic_add_return
#define arch_atomic64_sub_return	arch_atomic_sub_return
#define arch_atomic64_fetch_add		arch_atomic_fetch_add
#define arch_atomic64_fetch_sub		arch_atomic_fetch_sub
#define arch_atomic64_fetch_and		arch_atomic_fetch_and
#define arch_atomic64_fetch_or		arch_atomic_fetch_or
#define arch_atomic64_fetch_xor		arch_atomic_fetch_xor
#define arch_atomic64_add		arch_atomic_add
#define arch_atomic64_sub		arch_atomic_sub
#define arch_atomic64_and		arch_atomic_and
#define arch_atomic64_or		arch_atomic_or
#define arch_atomic64_xor		arch_atomic_xor

#endif
