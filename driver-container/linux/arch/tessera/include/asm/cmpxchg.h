/* SPDX-License-Identifier: GPL-2.0 */
/* Interrupts arrive only where they are enabled or waited for, so plain accesses are atomic. */
#ifndef _ASM_TESSERA_CMPXCHG_H
#define _ASM_TESSERA_CMPXCHG_H

#include <linux/compiler.h>

#define arch_xchg(pointer, value) ({					\
	typeof(pointer) __xchg_at = (pointer);				\
	typeof(*__xchg_at) __xchg_new = (typeof(*__xchg_at))(value);	\
	barrier();							\
	typeof(*__xchg_at) __xchg_was = *__xchg_at;			\
	*__xchg_at = __xchg_new;					\
	barrier();							\
	__xchg_was;							\
})

#define arch_cmpxchg(pointer, old, new) ({				\
	typeof(pointer) __cas_at = (pointer);				\
	typeof(*__cas_at) __cas_old = (typeof(*__cas_at))(old);		\
	typeof(*__cas_at) __cas_new = (typeof(*__cas_at))(new);		\
	barrier();							\
	typeof(*__cas_at) __cas_was = *__cas_at;			\
	if (__cas_was == __cas_old)					\
		*__cas_at = __cas_new;					\
	barrier();							\
	__cas_was;							\
})

#define arch_cmpxchg_local	arch_cmpxchg
#define arch_cmpxchg64		arch_cmpxchg
#define arch_cmpxchg64_local	arch_cmpxchg

#endif
